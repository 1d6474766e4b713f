#!/usr/bin/env python3
"""Time torchvision on the cases that `gpu-bench --save FOLDER` wrote, and compare.

Each result of cudalock-kernels is first checked against torchvision's. Needs torch,
torchvision and safetensors.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torchvision
from safetensors import safe_open
from torchvision import ops

TOLERANCE = 1e-4
ROUNDS = 5
ROUND_SECONDS = 0.04
TARGET = 1.5

Tensors = dict[str, torch.Tensor]
Call = Callable[[], object]


def load(path: Path, device: str) -> tuple[Tensors, dict[str, str]]:
    with safe_open(path, framework="pt", device=device) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, file.metadata()


def operator(tensors: Tensors, settings: dict[str, str]) -> Callable[[], torch.Tensor]:
    """Return torchvision's forward pass on this case."""
    op = settings["op"]
    if op in ("nms", "batched_nms"):
        inputs = [
            tensors[name] for name in ("boxes", "scores", "idxs") if name in tensors
        ]
        return partial(getattr(ops, op), *inputs, float(settings["iou_threshold"]))
    if op == "deform_conv2d":
        inputs = [tensors[name] for name in ("input", "offset", "weight", "bias")]
        pairs = {
            name: (int(settings[f"{name}_h"]), int(settings[f"{name}_w"]))
            for name in ("stride", "padding", "dilation")
        }
        return partial(ops.deform_conv2d, *inputs, mask=tensors["mask"], **pairs)
    size = (int(settings["pooled_height"]), int(settings["pooled_width"]))
    common = (tensors["input"], tensors["rois"], size, float(settings["spatial_scale"]))
    if op == "roi_pool":
        return partial(ops.roi_pool, *common)
    ratio, aligned = int(settings["sampling_ratio"]), settings["aligned"] == "true"
    return partial(ops.roi_align, *common, ratio, aligned)


def check(name: str, ours: torch.Tensor, theirs: torch.Tensor) -> None:
    if ours.shape != theirs.shape:
        agree = False
    elif ours.is_floating_point():
        limit = TOLERANCE * max(1.0, float(theirs.abs().max()))
        agree = float((ours - theirs).abs().max()) <= limit
    else:
        agree = torch.equal(ours, theirs)
    if not agree:
        raise ValueError(f"`{name}` differs from torchvision's")


def checked_passes(tensors: Tensors, settings: dict[str, str]) -> dict[str, Call]:
    """Return torchvision's passes by name, once their results agree with ours."""
    forward = operator(tensors, settings)
    if "keep" in tensors:
        check("keep", tensors["keep"], forward())
        return {"forward": forward}

    leaves = {
        name: tensor.detach().requires_grad_()
        for name, tensor in tensors.items()
        if f"grad_{name}" in tensors and name != "output"
    }
    output = operator(tensors | leaves, settings)()
    backward = partial(
        torch.autograd.grad,
        output,
        list(leaves.values()),
        tensors["grad_output"],
        retain_graph=True,
    )
    check("output", tensors["output"], output.detach())
    for name, gradient in zip(leaves, backward(), strict=True):
        check(f"grad_{name}", tensors[f"grad_{name}"], gradient)
    return {"forward": forward, "backward": backward}


def microseconds(call: Call, device: str) -> float:
    """Time a call as gpu-bench does."""

    def timed_round(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    timed_round(1)
    calls = 1
    while timed_round(calls) < ROUND_SECONDS:
        calls *= 2
    return statistics.median(timed_round(calls) for _ in range(ROUNDS)) * 1e6 / calls


def compare(folder: Path, device: str) -> bool:
    """Print a row for each pass, and return whether all results agreed."""
    print(
        f"| Case | Pass | cudalock, µs | torchvision, µs | Speed-up (target {TARGET}) |"
    )
    print("|---|---|--:|--:|--:|")
    agreed = True
    for line in (folder / "times.tsv").read_text().splitlines():
        name, which, text = line.split("\t")
        try:
            passes = checked_passes(*load(folder / f"{name}.safetensors", device))
        except ValueError as error:
            print(f"| {name} | {which} | | | not timed: {error} |")
            agreed = False
            continue
        ours, theirs = float(text), microseconds(passes[which], device)
        print(f"| {name} | {which} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |")
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not (folder / "times.tsv").is_file():
        parser.error(
            f"{folder} has no times.tsv; run `gpu-bench --save {folder}` first"
        )
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    torch.backends.cuda.matmul.allow_tf32 = False
    print(
        f"{torch.cuda.get_device_name()}, torchvision {torchvision.__version__}, f32\n"
    )
    sys.exit(0 if compare(folder, "cuda") else 1)


if __name__ == "__main__":
    main()
