#!/usr/bin/env python3
"""Write reference vectors for NMS, RoIAlign, RoIPool and deformable convolution.

    generate.py OUTPUT_FOLDER SET_NAME

One .safetensors file per case. Inputs are seeded f32. Expected values come from
torchvision.ops on the CPU, in f64 (NMS: f32), and are stored as f32. Random inputs that
land near a discontinuity of the operator are drawn again, so that no expected value
depends on how an f32 implementation rounds.

Needs numpy, safetensors, torch and torchvision.
"""

import argparse
import json
import math
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import torchvision
from torchvision import ops

F32 = np.float32
IOU_MARGIN = 1e-4  # least distance of an IoU from the threshold
COORD_MARGIN = 1e-3  # least distance, in pixels, of a coordinate from a discontinuity


def normal(rng, *shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(F32)


def differentiate(op, inputs, grad_output, dtype):
    """Return op's output and its gradient for each input, computed in dtype."""
    leaves = {
        k: torch.tensor(v, dtype=dtype, requires_grad=True) for k, v in inputs.items()
    }
    output = op(**leaves)
    output.backward(torch.tensor(grad_output, dtype=dtype))
    grads = {f"grad_{k}": v.grad.numpy() for k, v in leaves.items()}
    return {"output": output.detach().numpy(), **grads}


def expected(op, inputs, grad_output):
    """Return the f64 results as f32, and the error of torchvision's own f32 results."""
    wide = differentiate(op, inputs, grad_output, torch.float64)
    narrow = differentiate(op, inputs, grad_output, torch.float32)
    results = {k: v.astype(F32) for k, v in wide.items()}
    errors = {
        k: float(np.abs(narrow[k] - v).max(initial=0) / np.abs(v).max(initial=1))
        for k, v in results.items()
    }
    assert max(errors.values()) < 1e-5, errors
    return {**inputs, "grad_output": grad_output, **results}, errors


# ---------------------------------------------------------------------------------- NMS


def iou(box, boxes):
    box, boxes = box.astype(np.float64), boxes.astype(np.float64)
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    overlap = sides.clip(min=0).prod(axis=1)
    union = (
        (box[2:] - box[:2]).prod()
        + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        - overlap
    )
    with np.errstate(invalid="ignore"):
        return overlap / union


def clustered_boxes(rng, n, threshold):
    """Boxes scattered around n/8 objects, no pair of them near the threshold."""
    objects = n // 8 + 1
    centres = rng.uniform(-20, 40 * math.sqrt(objects), (objects, 2))
    sizes = rng.uniform(15, 70, (objects, 2))
    boxes = np.zeros((n, 4), F32)
    count = 0
    while count < n:
        k = rng.integers(objects)
        centre = centres[k] + rng.normal(0, 0.12, 2) * sizes[k]
        half = sizes[k] * rng.uniform(0.4, 0.6, 2)
        box = np.concatenate([centre - half, centre + half]).astype(F32)
        if not (np.abs(iou(box, boxes[:count]) - threshold) < IOU_MARGIN).any():
            boxes[count] = box
            count += 1
    return boxes


def distinct_scores(rng, n):
    return ((rng.permutation(n) + 0.5) / max(n, 1)).astype(F32)


def nms_case(boxes, scores, threshold):
    boxes, scores = np.asarray(boxes, F32).reshape(-1, 4), np.asarray(scores, F32)
    keep = ops.nms(torch.tensor(boxes), torch.tensor(scores), threshold)
    wide = ops.nms(
        torch.tensor(boxes).double(), torch.tensor(scores).double(), threshold
    )
    assert torch.equal(keep, wide)
    tensors = {"boxes": boxes, "scores": scores, "keep": keep.numpy()}
    return tensors, {"op": "nms", "iou_threshold": threshold}, {}


def nms_random(rng, n, threshold):
    return nms_case(
        clustered_boxes(rng, n, threshold), distinct_scores(rng, n), threshold
    )


def nms_tied(rng, n, threshold):
    """Six score values only, among them negative ones and both zeros."""
    scores = rng.choice(np.array([-1.5, -0.25, -0.0, 0.0, 0.5, 2.0], F32), n)
    return nms_case(clustered_boxes(rng, n, threshold), scores, threshold)


def nms_at_threshold(rng, pairs, threshold):
    """Separate pairs of nested boxes: IoU 1/64 below, exactly at or 1/64 above threshold."""
    boxes = []
    for k in range(pairs):
        x, y = 100 * k, rng.integers(-50, 50)
        boxes += [[x, y, x + 64, y + 8], [x, y, x + 64 * threshold + k % 3 - 1, y + 8]]
    return nms_case(rng.permutation(boxes), distinct_scores(rng, 2 * pairs), threshold)


def nms_zero_area(rng, n, threshold):
    """Ordinary boxes, points, lines and inverted boxes, with exact copies of each kind."""
    boxes = clustered_boxes(rng, n, threshold)
    boxes[0::6, 2:] = boxes[0::6, :2]
    boxes[1::6, 2] = boxes[1::6, 0]
    boxes[2::6] = boxes[2::6][:, [2, 3, 0, 1]]
    boxes[3::12] = boxes[3::12][:, [2, 1, 0, 3]]
    boxes[-6:] = boxes[:6]
    return nms_case(boxes, distinct_scores(rng, n), threshold)


def nms_chain(rng, n):
    """Each box overlaps only its neighbours enough, so each decision needs the last one."""
    rank = rng.permutation(n)
    boxes = [[2 * k, 0, 2 * k + 10, 10] for k in rank]
    return nms_case(boxes, 1 - rank / n, 0.5)


def batched_nms(rng, n, classes, threshold):
    boxes, scores = clustered_boxes(rng, n, threshold), distinct_scores(rng, n)
    idxs = rng.choice(np.array(classes, np.int64), n)
    args = (torch.tensor(boxes), torch.tensor(scores), torch.tensor(idxs), threshold)
    keep = ops.batched_nms(*args)
    # torchvision picks one of two methods by size. The case must not depend on which.
    assert torch.equal(keep, ops.boxes._batched_nms_vanilla(*args))
    assert torch.equal(keep, ops.boxes._batched_nms_coordinate_trick(*args))
    tensors = {"boxes": boxes, "scores": scores, "idxs": idxs, "keep": keep.numpy()}
    return tensors, {"op": "batched_nms", "iou_threshold": threshold}, {}


# ------------------------------------------------------------------ RoIAlign and RoIPool


def draw_rois(rng, count, shape, scale, spill, is_stable):
    """Random regions that reach up to `spill` map sizes past each edge."""
    batch, _, height, width = shape
    rois = []
    while len(rois) < count:
        x1, x2 = np.sort(rng.uniform(-spill, 1 + spill, 2)) * width / scale
        y1, y2 = np.sort(rng.uniform(-spill, 1 + spill, 2)) * height / scale
        roi = np.array([rng.integers(batch), x1, y1, x2, y2], F32)
        if is_stable(roi):
            rois.append(roi)
    return np.array(rois, F32).reshape(-1, 5)


def edge_rois(shape, scale, shift):
    """Awkward regions. With a power-of-two scale every coordinate is exact in f32."""
    batch, _, h, w = shape
    corners = [
        (0, 0, w, h),  # the whole map
        (3, 2, 3, 2),  # a point
        (2.5, 1, 2.5, 5),  # no width
        (2.25, 3.25, 2.5, 3.75),  # smaller than a pixel
        (6, 5, 2, 1),  # inverted on both axes
        (6, 1, 2, 5),  # inverted on one axis
        (-12, -12, -4, -4),  # wholly before the map
        (w + 2, h + 2, w + 10, h + 6),  # wholly after the map
        (-1.5, -1.5, 2.5, 2.5),  # halves; with unit steps, samples at exactly -1
        (w - 3.5, h - 3.5, w + 0.5, h + 0.5),  # likewise at exactly the size
        (-1.25, -1.25, 0.75, 0.75),  # the same two with half steps
        (w - 1.75, h - 1.75, w + 0.25, h + 0.25),
        (-0.5, 0.5, 4.5, 6.5),  # halves on which the rounding rules disagree
        (-w, -h, 2 * w, 2 * h),  # much larger than the map
    ]
    rois = [
        [k % batch, *((v + shift) / scale for v in c)] for k, c in enumerate(corners)
    ]
    return np.array(rois, F32)


def align_axis_is_stable(low, high, size, bins, scale, ratio, aligned):
    start = float(low) * scale - 0.5 * aligned
    extent = (float(high) - float(low)) * scale
    step = (extent if aligned else max(extent, 1)) / bins
    if ratio <= 0 and abs(step - round(step)) < COORD_MARGIN:
        return False
    grid = ratio if ratio > 0 else math.ceil(step)
    samples = start + (np.arange(bins * grid) + 0.5) * step / grid
    return np.abs(samples[:, None] - [-1, size]).min() > COORD_MARGIN


def pool_axis_is_stable(low, high, bins, scale):
    ends = np.array([low, high], np.float64) * scale
    if np.abs(ends % 1 - 0.5).min() < COORD_MARGIN:
        return False
    extent = max(round(ends[1]) - round(ends[0]) + 1, 1)
    k = np.arange(bins + 1)
    return all(
        (np.floor(edges) == k * extent // bins).all()
        and (np.ceil(edges) == -(-k * extent // bins)).all()
        for edges in (k.astype(t) * (t(extent) / t(bins)) for t in (F32, np.float64))
    )


def roi_align(rng, shape, count, pooled, scale, ratio, aligned, spill=0.0):
    """`count` random regions, or the awkward ones if count is "edges"."""
    scale32 = float(F32(scale))

    def is_stable(roi):
        rest = (scale32, ratio, aligned)
        return align_axis_is_stable(
            roi[2], roi[4], shape[2], pooled[0], *rest
        ) and align_axis_is_stable(roi[1], roi[3], shape[3], pooled[1], *rest)

    if count == "edges":
        rois = edge_rois(shape, scale, 0.5 * aligned)
        if aligned and ratio <= 0:
            # torchvision raises an error if the adaptive grid is negative on one axis only.
            rois = rois[(rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2]) >= 0]
    else:
        rois = draw_rois(rng, count, shape, scale32, spill, is_stable)

    def op(input):
        regions = torch.tensor(rois, dtype=input.dtype)
        return ops.roi_align(input, regions, pooled, scale32, ratio, aligned)

    inputs = {"input": normal(rng, *shape)}
    tensors, errors = expected(op, inputs, normal(rng, len(rois), shape[1], *pooled))
    params = {
        "op": "roi_align",
        "pooled_height": pooled[0],
        "pooled_width": pooled[1],
        "spatial_scale": scale,
        "sampling_ratio": ratio,
        "aligned": aligned,
    }
    return {**tensors, "rois": rois}, params, errors


def roi_pool(rng, shape, count, pooled, scale, spill=0.0, tied=False):
    """As roi_align. With `tied` the map holds three negative values only."""
    scale32 = float(F32(scale))

    def is_stable(roi):
        return pool_axis_is_stable(
            roi[2], roi[4], pooled[0], scale32
        ) and pool_axis_is_stable(roi[1], roi[3], pooled[1], scale32)

    if count == "edges":
        rois = edge_rois(shape, scale, 0)
    else:
        rois = draw_rois(rng, count, shape, scale32, spill, is_stable)
    argmaxes = []

    def op(input):
        regions = torch.tensor(rois, dtype=input.dtype)
        output, argmax = torch.ops.torchvision.roi_pool(
            input, regions, scale32, *pooled
        )
        argmaxes.append(argmax.numpy())
        return output

    inputs = {
        "input": rng.integers(-3, 0, shape).astype(F32) if tied else normal(rng, *shape)
    }
    tensors, errors = expected(op, inputs, normal(rng, len(rois), shape[1], *pooled))
    assert np.array_equal(*argmaxes) and errors["output"] == 0
    params = {
        "op": "roi_pool",
        "pooled_height": pooled[0],
        "pooled_width": pooled[1],
        "spatial_scale": scale,
    }
    return {**tensors, "rois": rois, "argmax": argmaxes[0]}, params, errors


# --------------------------------------------------------------- Deformable convolution


def draw_offsets(rng, shape, offsets):
    """`offsets` is "zero", "halves" (exact multiples of 0.5) or a standard deviation."""
    if offsets == "zero":
        return np.zeros(shape, F32)
    if offsets == "halves":
        return (rng.integers(-4, 5, shape) / 2).astype(F32)
    values = normal(rng, *shape, scale=offsets)
    while (near := np.abs(values - values.round()) < COORD_MARGIN).any():
        values[near] = normal(rng, near.sum(), scale=offsets)
    return values


def deform_conv2d(
    rng,
    shape,
    out_channels,
    kernel,
    stride=(1, 1),
    padding=(0, 0),
    dilation=(1, 1),
    groups=1,
    offset_groups=1,
    mask=True,
    bias=True,
    offsets=1.0,
):
    batch, channels, *size = shape
    out_size = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, p, d, k, s in zip(size, padding, dilation, kernel, stride)
    ]
    taps = math.prod(kernel)
    weight_shape = (out_channels, channels // groups, *kernel)
    inputs = {
        "input": normal(rng, *shape),
        "weight": normal(rng, *weight_shape, scale=math.prod(weight_shape[1:]) ** -0.5),
        "offset": draw_offsets(
            rng, (batch, 2 * offset_groups * taps, *out_size), offsets
        ),
    }
    if mask:
        values = rng.uniform(-0.25, 1.25, (batch, offset_groups * taps, *out_size))
        inputs["mask"] = np.where(rng.random(values.shape) < 0.05, 0, values).astype(
            F32
        )
    if bias:
        inputs["bias"] = normal(rng, out_channels)
    op = partial(ops.deform_conv2d, stride=stride, padding=padding, dilation=dilation)
    tensors, errors = expected(op, inputs, normal(rng, batch, out_channels, *out_size))
    params = {"op": "deform_conv2d", "groups": groups, "offset_groups": offset_groups}
    for name, (h, w) in {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
    }.items():
        params |= {f"{name}_h": h, f"{name}_w": w}
    return tensors, params, errors


# --------------------------------------------------------------------------------- Sets


def case(build, *args, **kwargs):
    return lambda rng: build(rng, *args, **kwargs)


# fmt: off
SETS = {}

SETS["public"] = (1, {
    "nms_n0": case(nms_random, 0, 0.5),
    "nms_n1": case(nms_random, 1, 0.5),
    "nms_n63": case(nms_random, 63, 0.3),
    "nms_n64": case(nms_random, 64, 0.5),
    "nms_n65": case(nms_random, 65, 0.45),
    "nms_n129": case(nms_random, 129, 0.7),
    "nms_n1000": case(nms_random, 1000, 0.5),
    "nms_n5000": case(nms_random, 5000, 0.6),
    "nms_tied_scores": case(nms_tied, 200, 0.5),
    "nms_at_threshold": case(nms_at_threshold, 48, 0.5),
    "nms_zero_area": case(nms_zero_area, 72, 0.3),
    "nms_chain": case(nms_chain, 150),
    "batched_nms_n130": case(batched_nms, 130, [0, 1, 2], 0.5),
    "batched_nms_n1500": case(batched_nms, 1500, [0, 3, 4, 17, 79], 0.4),
    "roi_align_aligned_ratio2": case(roi_align, (2, 5, 20, 27), 9, (7, 7), 0.25, 2, True),
    "roi_align_unaligned_ratio2": case(roi_align, (2, 3, 17, 13), 11, (3, 5), 1.0, 2, False, 0.3),
    "roi_align_aligned_adaptive": case(roi_align, (3, 4, 25, 31), 12, (5, 3), 0.0625, -1, True, 0.3),
    "roi_align_unaligned_adaptive": case(roi_align, (1, 3, 30, 22), 10, (7, 7), 0.3, 0, False, 0.2),
    "roi_align_c67": case(roi_align, (2, 67, 9, 11), 5, (7, 7), 0.5, 2, True, 0.1),
    "roi_align_edges_aligned": case(roi_align, (2, 2, 8, 10), "edges", (2, 2), 0.5, 2, True),
    "roi_align_edges_aligned_adaptive": case(roi_align, (2, 2, 9, 8), "edges", (4, 2), 1.0, 0, True),
    "roi_align_edges_unaligned": case(roi_align, (2, 2, 10, 9), "edges", (2, 4), 0.25, -1, False),
    "roi_align_no_rois": case(roi_align, (1, 2, 4, 5), 0, (2, 2), 1.0, 2, True),
    "roi_pool_7x7": case(roi_pool, (2, 5, 24, 33), 10, (7, 7), 0.0625),
    "roi_pool_c65_outside": case(roi_pool, (2, 65, 10, 12), 7, (3, 5), 0.3, 0.4),
    "roi_pool_tied_negative": case(roi_pool, (1, 3, 14, 15), 12, (3, 3), 1.0, 0.2, tied=True),
    "roi_pool_edges": case(roi_pool, (2, 2, 9, 11), "edges", (2, 4), 0.5),
    "deform_conv2d_v1": case(deform_conv2d, (1, 3, 8, 9), 4, (3, 3), mask=False, bias=False),
    "deform_conv2d_v2": case(deform_conv2d, (2, 4, 9, 11), 5, (3, 3), padding=(1, 1)),
    "deform_conv2d_anisotropic": case(deform_conv2d, (2, 3, 13, 12), 4, (3, 2), (2, 1), (1, 2), (1, 3), bias=False),
    "deform_conv2d_groups2_offset3": case(deform_conv2d, (2, 12, 8, 7), 6, (3, 3), padding=(1, 1), groups=2, offset_groups=3),
    "deform_conv2d_depthwise": case(deform_conv2d, (1, 6, 10, 9), 12, (1, 3), (1, 2), (0, 1), groups=6, offset_groups=2, mask=False),
    "deform_conv2d_c35_to_67": case(deform_conv2d, (1, 35, 12, 11), 67, (3, 3), padding=(1, 1)),
    "deform_conv2d_batch33_far": case(deform_conv2d, (33, 2, 5, 6), 3, (1, 1), offsets=4.0),
    "deform_conv2d_zero_offsets": case(deform_conv2d, (1, 3, 6, 7), 2, (3, 3), padding=(1, 1), offsets="zero"),
    "deform_conv2d_half_offsets": case(deform_conv2d, (2, 2, 6, 5), 3, (3, 3), padding=(2, 2), dilation=(2, 2), offsets="halves"),
})
# fmt: on


def serialize(tensors, metadata):
    """safetensors.numpy.save with the header's keys sorted, for repeatable bytes."""
    data = safetensors.numpy.save(tensors, metadata)
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]), sort_keys=True, separators=(",", ":"))
    return data[:8] + header.encode().ljust(end - 8) + data[end:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("set", choices=SETS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    seed, cases = SETS[args.set]
    worst = {}
    for name, build in cases.items():
        tensors, params, errors = build(
            np.random.default_rng([seed, zlib.crc32(name.encode())])
        )
        params |= {"torch": torch.__version__, "torchvision": torchvision.__version__}
        data = serialize(
            {k: np.ascontiguousarray(v) for k, v in tensors.items()},
            {k: str(v).lower() for k, v in params.items()},
        )
        (args.folder / f"{name}.safetensors").write_bytes(data)
        for tensor, error in errors.items():
            key = f"{params['op']} {tensor}"
            worst[key] = max(worst.get(key, 0), error)

    print(
        f"{len(cases)} cases. Worst f32 error, as max|error| / max(1, max|expected|):"
    )
    for key, error in worst.items():
        print(f"  {key:28}{error:.1e}")


if __name__ == "__main__":
    main()
