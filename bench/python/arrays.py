#!/usr/bin/env python3
"""Times quantizing and dequantizing from Python, beside torchao, compressed-tensors and C.

Every contender gets the same PyTorch tensor, measures its tensor scale, and allocates its result.
The "C call" is libfp4's function alone, on memory that is already there. "With out" is the Python
call on such memory.
"""

import argparse
from collections.abc import Callable
from typing import Any

import libfp4
import torch
from compressed_tensors.compressors.mxfp4.base import MXFP4PackedCompressor
from compressed_tensors.compressors.nvfp4.base import NVFP4PackedCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from libfp4 import _arrays, _structs
from libfp4._native import core
from libfp4.execution import PARALLEL_FOR
from timing import median_seconds
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

Calls = dict[str, Callable[[], object]]

PEERS = "torchao", "compressed-tensors"
COMPRESSORS = {"nvfp4": NVFP4PackedCompressor, "mxfp4": MXFP4PackedCompressor}
SCHEMES = {name: preset_name_to_scheme(f"{name.upper()}A16", ["Linear"]) for name in COMPRESSORS}


def with_torchao(x: Any, format_name: str) -> Any:
    if format_name == "mxfp4":
        return MXTensor.to_mx(x, torch.float4_e2m1fn_x2)
    return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max()))


def with_compressed_tensors(x: Any, format_name: str) -> Any:
    scheme, state = SCHEMES[format_name], {"weight": x}
    blocks = x.unflatten(-1, (-1, scheme.weights.group_size))
    least, largest = blocks.amin(-1), blocks.amax(-1)
    if format_name == "nvfp4":
        state["weight_global_scale"] = generate_gparam(least.min(), largest.max())
    global_scale = state.get("weight_global_scale")
    state["weight_scale"], _ = calculate_qparams(least, largest, scheme.weights, global_scale)
    return COMPRESSORS[format_name].compress(state, scheme)


def quantizers(x: Any, format_name: str) -> Calls:
    q = libfp4.quantize(x, format_name)
    options = _structs.quantize_options(parallel_for=PARALLEL_FOR)
    arguments = q._struct, x.data_ptr(), _arrays.as_dtype(x.dtype)[1], options
    return {
        "libfp4": lambda: libfp4.quantize(x, format_name),
        "C call": lambda: (q, core.fp4_quantize(*arguments)),
        "torchao": lambda: with_torchao(x, format_name),
        "compressed-tensors": lambda: with_compressed_tensors(x, format_name),
    }


def dequantizers(x: Any, format_name: str) -> Calls:
    q, out = libfp4.quantize(x, format_name), torch.empty_like(x)
    options = _structs.dequantize_options(parallel_for=PARALLEL_FOR)
    arguments = out.data_ptr(), _arrays.as_dtype(x.dtype)[1], q._struct, options
    theirs, state = with_torchao(x, format_name), with_compressed_tensors(x, format_name)
    return {
        "libfp4": lambda: q.dequantize(x.dtype),
        "with out": lambda: q.dequantize(out=out),
        "C call": lambda: core.fp4_dequantize(*arguments),
        "torchao": lambda: theirs.dequantize(x.dtype),
        "compressed-tensors": lambda: COMPRESSORS[format_name].decompress(
            state, SCHEMES[format_name]
        ),
    }


def print_row(work: str, seconds: dict[str, float]) -> None:
    cells = [f"{seconds[name] * 1e6:,.1f}" for name in ("libfp4", *PEERS)]
    lead = min(seconds[peer] for peer in PEERS) / seconds["libfp4"]
    share = f"{seconds['C call'] / seconds['libfp4']:.2f}"
    if "with out" in seconds:
        share += f" ({seconds['C call'] / seconds['with out']:.2f} with `out`)"
    print(f"| {work} | {' | '.join(cells)} | {lead:.0f}x | {share} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print("| µs | libfp4 | torchao | compressed-tensors ", end="")
    print("| Speedup over the faster peer | Rate as a share of the C call's |")
    print("|---|--:|--:|--:|--:|--:|")
    for shape in (4096, 4096), (1, 256):
        x = torch.randn(shape, dtype=getattr(torch, args.dtype))
        for verb, contenders in ("Quantize", quantizers), ("Dequantize", dequantizers):
            for name in COMPRESSORS:
                work = f"{verb} {name.upper()}, {shape[0]} x {shape[1]}"
                calls = contenders(x, name)
                # The peers leave the caches cold and the heap trimmed for whoever comes next.
                peers = {peer: calls.pop(peer) for peer in PEERS}
                ours = median_seconds(calls, 30 * args.rounds)
                print_row(work, ours | median_seconds(peers, args.rounds))


if __name__ == "__main__":
    main()
