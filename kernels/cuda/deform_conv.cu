// The entry points of deformable convolution, versions 1 and 2.

#include <algorithm>
#include <numeric>

#include "deform_products.cuh"

namespace cudalock::deform {

constexpr int64_t kMaxExtent = 1 << 24;

static const char* axis_error(const cudalock_conv_axis& axis) {
  if (!in_range(axis.input, 1, kMaxExtent)) return "`input` must be from 1 to 2^24 high and wide";
  if (!in_range(axis.kernel, 1, kMaxExtent)) return "`weight` must be from 1 to 2^24 high and wide";
  if (!in_range(axis.stride, 1, kMaxExtent)) return "`stride` must be from 1 to 2^24";
  if (!in_range(axis.padding, 0, kMaxExtent)) return "`padding` must be from 0 to 2^24";
  if (!in_range(axis.dilation, 1, kMaxExtent)) return "`dilation` must be from 1 to 2^24";
  if (axis.dilation * (axis.kernel - 1) >= axis.input + 2 * axis.padding) {
    return "`weight` must fit in the padded input, once dilated";
  }
  return nullptr;
}

static Images images(int64_t count, int64_t channels, int64_t height, int64_t width, int border,
                     int64_t run) {
  Images images{};
  images.count = count;
  images.height = height;
  images.width = width;
  images.border = border;
  images.packing.channels = channels;
  images.packing.run = run;
  images.packing.run_quads = ceil_div(run, kQuad);
  images.packing.quads = channels / run * images.packing.run_quads;
  return images;
}

static ConvAxis narrow(const cudalock_conv_axis& axis) {
  return {static_cast<int>(axis.stride), static_cast<int>(axis.padding),
          static_cast<int>(axis.dilation)};
}

static Job plan(const cudalock_deform_shape& s, Arena& arena) {
  // Within such a run of channels, neither the weight group nor the offset group changes.
  const int64_t run = std::gcd(s.channels / s.groups, s.channels / s.offset_groups);
  Job job{};
  job.groups = s.groups;
  job.group_outputs = s.out_channels / s.groups;
  job.input = images(s.batch, s.channels, s.y.input, s.x.input, 1, run);
  job.output = images(s.batch, s.out_channels, cudalock_conv_output_extent(&s.y),
                      cudalock_conv_output_extent(&s.x), 0, job.group_outputs);
  job.y = narrow(s.y);
  job.x = narrow(s.x);
  job.kernel_width = s.x.kernel;
  job.taps = s.y.kernel * s.x.kernel;
  job.points = s.offset_groups * job.taps;
  job.group_quads = Divisor::of(job.input.packing.quads / s.groups);
  job.offset_group_quads = Divisor::of(job.input.packing.quads / s.offset_groups);
  job.depth_quads = job.taps * job.group_quads.value;
  job.pixels = job.output.packed_pixels();
  job.output_area = Divisor::of(job.output.area());
  job.packed_input = arena.take<float4>(job.input.packed_quads());
  job.packed_weight = arena.take<float4>(s.out_channels * job.depth_quads);
  job.samples = arena.take<Sample>(int64_t{job.points} * job.pixels);
  return job;
}

static BackwardJob plan_backward(const cudalock_deform_shape& shape, Arena& arena) {
  BackwardJob job{};
  job.conv = plan(shape, arena);
  job.packed_grad_output = arena.take<float4>(job.conv.output.packed_quads());
  job.packed_grad_input = arena.take<float>(job.conv.input.packed_quads() * kQuad);

  // Enough slices to fill a large GPU a few times, each long enough to outweigh its atomic adds.
  constexpr int64_t kWantedBlocks = 1024;
  constexpr int kShortestSlice = 16;
  const int slices = std::max<int64_t>(kWantedBlocks / weight_tiling(job.conv).blocks(), 1);
  job.slice_stages =
      std::max(ceil_div(ceil_div(job.conv.pixels, kStageDepth), slices), kShortestSlice);
  return job;
}

static cudaError_t repack(void (*kernel)(RepackJob), const Images& images, const float* source,
                          void* target, void* stream) {
  const RepackJob job{images, source, static_cast<float*>(target)};
  return launch(kernel, ceil_div(images.packed_pixels(), kPackPixels), kPackThreads, stream, job);
}

static cudaError_t fill_workspace(const Job& job, void* stream) {
  const int64_t sample_blocks = int64_t{job.points} * ceil_div(job.pixels, kPackThreads);
  CUDALOCK_TRY(repack(pack_images, job.input, job.tensors.input, job.packed_input, stream));
  CUDALOCK_TRY(launch(pack_weight, job.output.packing.channels, kPackThreads, stream, job));
  return launch(place_samples, sample_blocks, kPackThreads, stream, job);
}

static cudaError_t run_forward(const Job& conv, float* output, void* stream) {
  // With about one block for each multiprocessor, nothing would run while a block waits.
  constexpr int kFewBlocks = 160;
  constexpr int kDeepQuads = 256;
  const int64_t blocks = forward_tiling(conv).blocks();
  const int slices = blocks <= kFewBlocks && conv.depth_quads >= kDeepQuads ? 2 : 1;
  if (slices > 1)
    CUDALOCK_TRY(clear(output, int64_t{conv.pixels} * conv.output.packing.channels, stream));
  CUDALOCK_TRY(fill_workspace(conv, stream));
  return launch(forward, blocks * slices, tile::kThreads, stream, ForwardJob{conv, output, slices});
}

static cudaError_t run_column_gradient(const BackwardJob& job, void* stream) {
  const Job& conv = job.conv;
  const cudalock_deform_gradients& wanted = job.gradients;
  const int64_t samples = int64_t{conv.points} * conv.pixels;
  CUDALOCK_TRY(clear(wanted.offset, 2 * samples, stream));
  CUDALOCK_TRY(clear(wanted.mask, samples, stream));
  if (wanted.input != nullptr) {
    CUDALOCK_TRY(clear(job.packed_grad_input, conv.input.packed_quads() * kQuad, stream));
  }
  CUDALOCK_TRY(launch(column_gradient, column_tiling(conv).blocks(), tile::kThreads, stream, job));
  if (wanted.input == nullptr) return cudaSuccess;
  return repack(unpack_gradient, conv.input, job.packed_grad_input, wanted.input, stream);
}

static cudaError_t run_backward(const BackwardJob& job, void* stream) {
  const Job& conv = job.conv;
  const cudalock_deform_gradients& wanted = job.gradients;
  const int64_t out_channels = conv.output.packing.channels;
  CUDALOCK_TRY(fill_workspace(conv, stream));
  CUDALOCK_TRY(repack(pack_images, conv.output, job.grad_output, job.packed_grad_output, stream));
  if (wanted.input != nullptr || wanted.offset != nullptr || wanted.mask != nullptr) {
    CUDALOCK_TRY(run_column_gradient(job, stream));
  }
  if (wanted.weight != nullptr) {
    const int slices = ceil_div(ceil_div(conv.pixels, kStageDepth), job.slice_stages);
    CUDALOCK_TRY(clear(wanted.weight, out_channels * conv.filter_size(), stream));
    CUDALOCK_TRY(launch(weight_gradient, weight_tiling(conv).blocks() * slices, tile::kThreads,
                        stream, job));
  }
  if (wanted.bias == nullptr) return cudaSuccess;
  return launch(bias_gradient, out_channels, kPackThreads, stream, job);
}

}  // namespace cudalock::deform

using namespace cudalock;
using namespace cudalock::deform;

int64_t cudalock_conv_output_extent(const cudalock_conv_axis* axis) {
  if (axis_error(*axis) != nullptr) return 0;
  return (axis->input + 2 * axis->padding - axis->dilation * (axis->kernel - 1) - 1) /
             axis->stride +
         1;
}

const char* cudalock_deform_shape_error(const cudalock_deform_shape* shape) {
  const auto& s = *shape;
  if (const char* error = axis_error(s.y)) return error;
  if (const char* error = axis_error(s.x)) return error;
  if (!in_range(s.channels, 1, kMaxExtent)) return "`input` must have from 1 to 2^24 channels";
  if (!in_range(s.out_channels, 1, kMaxExtent)) return "`weight` must have from 1 to 2^24 filters";
  if (s.groups < 1 || s.channels % s.groups != 0 || s.out_channels % s.groups != 0) {
    return "`groups` must divide the channels of both the input and the output";
  }
  if (s.offset_groups < 1 || s.channels % s.offset_groups != 0) {
    return "`offset_groups` must divide the channels of the input";
  }
  if (!product_fits({s.batch, s.y.input + 2, s.x.input + 2}, kMaxCount) ||
      !product_fits({s.batch, s.channels, s.y.input, s.x.input}, kMaxElements)) {
    return "`input` must have at most 2^30 pixels, with a border of one, and 2^40 elements";
  }
  if (!product_fits({s.channels, s.y.kernel, s.x.kernel, kQuad}, kMaxCount) ||
      !product_fits({s.out_channels, s.channels / s.groups, s.y.kernel, s.x.kernel},
                    kMaxElements)) {
    return "`weight` must have C * KH * KW at most 2^28, and at most 2^40 elements";
  }
  const int64_t height = cudalock_conv_output_extent(&s.y);
  const int64_t width = cudalock_conv_output_extent(&s.x);
  const int64_t planes = std::max(s.out_channels, 2 * s.offset_groups * s.y.kernel * s.x.kernel);
  if (!product_fits({s.batch, height, width}, kMaxCount) ||
      !product_fits({s.batch, planes, height, width}, kMaxElements)) {
    return "`offset` and the output must have at most 2^30 pixels and 2^40 elements";
  }
  return nullptr;
}

uint64_t cudalock_deform_conv2d_workspace_bytes(const cudalock_deform_shape* shape) {
  Arena arena;
  if (cudalock_deform_shape_error(shape) == nullptr) plan(*shape, arena);
  return arena.used();
}

int cudalock_deform_conv2d(const cudalock_deform_shape* shape, const cudalock_deform_inputs* inputs,
                           float* output, cudalock_queue queue) {
  if (cudalock_deform_shape_error(shape) != nullptr) return cudaErrorInvalidValue;
  return with_workspace(queue, cudalock_deform_conv2d_workspace_bytes(shape), [&](Arena arena) {
    Job job = plan(*shape, arena);
    job.tensors = *inputs;
    return run_forward(job, output, queue.stream);
  });
}

uint64_t cudalock_deform_conv2d_backward_workspace_bytes(const cudalock_deform_shape* shape) {
  Arena arena;
  if (cudalock_deform_shape_error(shape) == nullptr) plan_backward(*shape, arena);
  return arena.used();
}

int cudalock_deform_conv2d_backward(const cudalock_deform_shape* shape,
                                    const cudalock_deform_inputs* inputs, const float* grad_output,
                                    const cudalock_deform_gradients* gradients,
                                    cudalock_queue queue) {
  if (cudalock_deform_shape_error(shape) != nullptr) return cudaErrorInvalidValue;
  const uint64_t bytes = cudalock_deform_conv2d_backward_workspace_bytes(shape);
  return with_workspace(queue, bytes, [&](Arena arena) {
    BackwardJob job = plan_backward(*shape, arena);
    job.conv.tensors = *inputs;
    job.grad_output = grad_output;
    job.gradients = *gradients;
    return run_backward(job, queue.stream);
  });
}
