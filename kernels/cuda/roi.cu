// The entry points of RoIAlign and RoIPool.

#include <cmath>

#include "roi_align.cuh"
#include "roi_pool.cuh"

using namespace cudalock;
using namespace cudalock::roi;

const char* cudalock_roi_shape_error(const cudalock_roi_shape* shape) {
  constexpr int kMaxPooled = 4096;
  constexpr int kMaxSamplingRatio = 64;
  const auto& s = *shape;
  if (!in_range(s.pooled_height, 1, kMaxPooled) || !in_range(s.pooled_width, 1, kMaxPooled)) {
    return "`output_size` must be from 1 to 4,096 on each axis";
  }
  if (!std::isfinite(s.spatial_scale)) return "`spatial_scale` must be finite";
  if (s.sampling_ratio > kMaxSamplingRatio) return "`sampling_ratio` must be at most 64";
  for (const int64_t extent : {s.batch, s.channels, s.height, s.width}) {
    if (!in_range(extent, 0, kMaxCoordinate))
      return "`input` must be at most 2^24 long on each axis";
  }
  if (!product_fits({s.height, s.width}, kMaxCount) ||
      !product_fits({s.batch, s.channels, s.height, s.width}, kMaxElements)) {
    return "`input` must have at most 2^30 pixels in a map and 2^40 elements in all";
  }
  if (!in_range(s.regions, 0, kMaxCount) ||
      !product_fits({s.regions, s.channels, s.pooled_height, s.pooled_width}, kMaxElements)) {
    return "`rois` must number at most 2^30, and give at most 2^40 elements of output";
  }
  return nullptr;
}

int cudalock_roi_align(const cudalock_roi_shape* shape, const float* input, const float* rois,
                       float* output, void* stream) {
  if (cudalock_roi_shape_error(shape) != nullptr) return cudaErrorInvalidValue;
  const Grid grid(*shape, rois);
  const AlignJob job{grid, shape->sampling_ratio, shape->aligned != 0, input, output};
  return launch(align_forward, grid.blocks(), kThreads, stream, job);
}

int cudalock_roi_align_backward(const cudalock_roi_shape* shape, const float* grad_output,
                                const float* rois, float* grad_input, void* stream) {
  if (cudalock_roi_shape_error(shape) != nullptr) return cudaErrorInvalidValue;
  const Grid grid(*shape, rois);
  const AlignJob job{grid, shape->sampling_ratio, shape->aligned != 0, grad_output, grad_input};
  CUDALOCK_TRY(clear(grad_input, grid.input_elements(), stream));
  return launch(align_backward, grid.blocks(), kThreads, stream, job);
}

int cudalock_roi_pool(const cudalock_roi_shape* shape, const float* input, const float* rois,
                      float* output, int32_t* argmax, void* stream) {
  if (cudalock_roi_shape_error(shape) != nullptr) return cudaErrorInvalidValue;
  const Grid grid(*shape, rois);
  return launch(pool_forward, grid.blocks(), kThreads, stream,
                PoolJob{grid, input, output, argmax});
}

int cudalock_roi_pool_backward(const cudalock_roi_shape* shape, const float* grad_output,
                               const float* rois, const int32_t* argmax, float* grad_input,
                               void* stream) {
  if (cudalock_roi_shape_error(shape) != nullptr) return cudaErrorInvalidValue;
  const Grid grid(*shape, rois);
  const UnpoolJob job{grid, grad_output, argmax, grad_input};
  CUDALOCK_TRY(clear(grad_input, grid.input_elements(), stream));
  return launch(pool_backward, grid.slabs(), kThreads, stream, job);
}
