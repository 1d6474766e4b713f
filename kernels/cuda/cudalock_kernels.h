// The C entry points of cudalock-kernels. The `raw` module is generated from this file, and its
// documentation states the rules that hold for all of them.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Where an operator runs, and the scratch memory that it may use.
typedef struct cudalock_queue {
  /// A `cudaStream_t` or `CUstream` of the current device. Null is the legacy default stream.
  void* stream;
  /// Device memory aligned to 16 bytes, or null to allocate it in stream order.
  void* workspace;
  /// The size of `workspace`.
  uint64_t workspace_bytes;
} cudalock_queue;

/// The size and setting of non-maximum suppression.
typedef struct cudalock_nms_shape {
  /// `N`, the number of boxes: at most 393,216.
  int64_t boxes;
  /// A box is dropped if its IoU with a kept one is strictly greater. Not negative.
  float iou_threshold;
} cudalock_nms_shape;

/// Says what is wrong with `shape` in a static string, or returns null.
const char* cudalock_nms_shape_error(const cudalock_nms_shape* shape);

/// The workspace that `cudalock_nms` needs, about `N * N / 16` bytes; 0 for a wrong shape.
uint64_t cudalock_nms_workspace_bytes(const cudalock_nms_shape* shape);

/// Non-maximum suppression of `boxes` `[N, 4]` by `scores` `[N]`, within each of `classes` `[N]`
/// unless that is null. Writes the number of survivors to `kept` `[1]`, and their indices by
/// falling score to `keep` `[N]`, followed by -1.
int cudalock_nms(const cudalock_nms_shape* shape, const float* boxes, const float* scores,
                 const int64_t* classes, int64_t* keep, int64_t* kept, cudalock_queue queue);

/// The sizes and settings of RoIAlign and RoIPool.
typedef struct cudalock_roi_shape {
  /// The input's `N`.
  int64_t batch;
  /// The input's `C`.
  int64_t channels;
  /// The input's `H`.
  int64_t height;
  /// The input's `W`.
  int64_t width;
  /// `K`, the number of regions.
  int64_t regions;
  /// `PH`, from 1 to 4,096.
  int64_t pooled_height;
  /// `PW`, from 1 to 4,096.
  int64_t pooled_width;
  /// Turns a region's coordinates into pixels of the input.
  float spatial_scale;
  /// RoIAlign only: samples along each axis of a bin, at most 64. Adaptive unless positive.
  int32_t sampling_ratio;
  /// RoIAlign only: unless 0, coordinates are shifted by half a pixel.
  int32_t aligned;
} cudalock_roi_shape;

/// Says what is wrong with `shape` in a static string, or returns null.
const char* cudalock_roi_shape_error(const cudalock_roi_shape* shape);

/// RoIAlign of `input` `[N, C, H, W]` over `rois` `[K, 5]` into `output` `[K, C, PH, PW]`.
int cudalock_roi_align(const cudalock_roi_shape* shape, const float* input, const float* rois,
                       float* output, void* stream);

/// Writes RoIAlign's `grad_input` `[N, C, H, W]`, given `grad_output` `[K, C, PH, PW]`.
int cudalock_roi_align_backward(const cudalock_roi_shape* shape, const float* grad_output,
                                const float* rois, float* grad_input, void* stream);

/// RoIPool of `input` `[N, C, H, W]` over `rois` `[K, 5]` into `output` and `argmax`, both
/// `[K, C, PH, PW]`.
int cudalock_roi_pool(const cudalock_roi_shape* shape, const float* input, const float* rois,
                      float* output, int32_t* argmax, void* stream);

/// Writes RoIPool's `grad_input` `[N, C, H, W]`, given `grad_output` and `argmax`, both
/// `[K, C, PH, PW]`. An `argmax` outside the map is skipped.
int cudalock_roi_pool_backward(const cudalock_roi_shape* shape, const float* grad_output,
                               const float* rois, const int32_t* argmax, float* grad_input,
                               void* stream);

/// A convolution along one axis of the image.
typedef struct cudalock_conv_axis {
  /// The input's extent: `H` or `W`.
  int64_t input;
  /// The kernel's extent: `KH` or `KW`.
  int64_t kernel;
  /// The step between outputs.
  int64_t stride;
  /// Zeros on each side of the input.
  int64_t padding;
  /// The step between the kernel's points.
  int64_t dilation;
} cudalock_conv_axis;

/// The output's extent, `OH` or `OW`, along an axis; 0 for a wrong axis.
int64_t cudalock_conv_output_extent(const cudalock_conv_axis* axis);

/// The sizes and settings of a deformable convolution.
typedef struct cudalock_deform_shape {
  /// `N`.
  int64_t batch;
  /// `C`, the input's channels.
  int64_t channels;
  /// `O`, the output's channels.
  int64_t out_channels;
  /// `G`, which divides `C` and `O`.
  int64_t groups;
  /// `OG`, which divides `C`.
  int64_t offset_groups;
  /// The vertical axis.
  cudalock_conv_axis y;
  /// The horizontal axis.
  cudalock_conv_axis x;
} cudalock_deform_shape;

/// What a deformable convolution reads.
typedef struct cudalock_deform_inputs {
  /// `[N, C, H, W]`.
  const float* input;
  /// `[O, C / G, KH, KW]`.
  const float* weight;
  /// `[N, 2 * OG * KH * KW, OH, OW]`, dy before dx.
  const float* offset;
  /// `[N, OG * KH * KW, OH, OW]`, or null for version 1.
  const float* mask;
  /// `[O]`, or null.
  const float* bias;
} cudalock_deform_inputs;

/// Where the gradients go, each shaped like its input. A null one is not computed.
typedef struct cudalock_deform_gradients {
  /// The gradient of the input.
  float* input;
  /// The gradient of the weight.
  float* weight;
  /// The gradient of the offset.
  float* offset;
  /// The gradient of the mask.
  float* mask;
  /// The gradient of the bias.
  float* bias;
} cudalock_deform_gradients;

/// Says what is wrong with `shape` in a static string, or returns null.
const char* cudalock_deform_shape_error(const cudalock_deform_shape* shape);

/// The workspace that `cudalock_deform_conv2d` needs; 0 for a wrong shape.
uint64_t cudalock_deform_conv2d_workspace_bytes(const cudalock_deform_shape* shape);

/// Deformable convolution into `output` `[N, O, OH, OW]`.
int cudalock_deform_conv2d(const cudalock_deform_shape* shape, const cudalock_deform_inputs* inputs,
                           float* output, cudalock_queue queue);

/// The workspace that `cudalock_deform_conv2d_backward` needs; 0 for a wrong shape.
uint64_t cudalock_deform_conv2d_backward_workspace_bytes(const cudalock_deform_shape* shape);

/// Writes the gradients of a deformable convolution, given `grad_output` `[N, O, OH, OW]`.
int cudalock_deform_conv2d_backward(const cudalock_deform_shape* shape,
                                    const cudalock_deform_inputs* inputs, const float* grad_output,
                                    const cudalock_deform_gradients* gradients,
                                    cudalock_queue queue);

#ifdef __cplusplus
}
#endif
