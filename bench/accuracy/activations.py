#!/usr/bin/env python3
"""Measures what int8 activations cost a model, and how FP4_ACT_INT8_FAST sums its weights' spans.

Needs torch and transformers. `kl` runs every linear layer but the output head through fp4_matmul().
The ± are standard errors over windows. `spans` reads the weights alone, stacked experts included.
"""

import argparse
import ctypes
import json
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import judge
import torch
from safetensors import safe_open

LENGTH = 512
BLOCK_SIZES = {"mxfp4": 32, "nvfp4": 16}

# The value of fp4_activation_kind, and the block of a round trip through int8 beforehand.
KINDS = {
    "`FP4_ACT_FLOAT`": (0, 0),
    "`FP4_ACT_INT8`": (1, 0),
    "`FP4_ACT_INT8_FAST`": (3, 0),
    "ggml's Q8_K, simulated": (0, 256),
}

# As in src/kernel/gemm/integer_spans.h.
SPAN, PANEL_ROWS, SHIFT_BINADES = 128, 32, 3
MULTIPLIER_REACH = {"mxfp4": 12, "nvfp4": 9}
WAYS = SHIFTS, MULTIPLIERS, FALLBACK = range(3)


def address(tensor: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def padded(matrix: Any, multiple: int) -> Any:
    """Repeats the last column, which changes no block's largest or least value."""
    return torch.cat([matrix, matrix[:, -1:].expand(-1, -matrix.shape[1] % multiple)], dim=1)


def through_int8(x: Any, block: int) -> Any:
    blocks = padded(x, block).view(len(x), -1, block)
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / scales).nan_to_num().round() * scales).flatten(1)[:, : x.shape[1]]


@dataclass
class Library:
    module: ctypes.CDLL
    rule: str

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.module, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")

    def quantize(self, weight: Any, format_name: str, packed: Any = None) -> tuple[Any, Any]:
        """Returns each block's codes and its scale's."""
        values, block = weight.float().contiguous(), BLOCK_SIZES[format_name]
        scales = torch.empty(len(values), math.ceil(values.shape[1] / block), dtype=torch.uint8)
        codes = torch.empty(*scales.shape, block // 2, dtype=torch.uint8)
        outputs = address(codes), address(scales), packed
        shape = map(ctypes.c_size_t, values.shape)
        names = format_name.encode(), self.rule.encode()
        self.call("quantize_into", *outputs, address(values), *shape, *names)
        return codes, scales

    def pack(self, weight: Any, format_name: str) -> ctypes.c_void_p:
        packed = ctypes.c_void_p()
        self.quantize(weight, format_name, ctypes.byref(packed))
        return packed

    def forward(self, layer: Any, packed: ctypes.c_void_p, kind: str, inputs: Any) -> Any:
        number, block = KINDS[kind]
        x = inputs.flatten(0, -2)
        x = (through_int8(x, block) if block else x).contiguous()
        y = torch.empty(*inputs.shape[:-1], layer.out_features)
        self.call("multiply", address(y), address(x), ctypes.c_size_t(len(x)), packed, number)
        return y if layer.bias is None else y + layer.bias


def divergence(reference: Any, predicted: Any) -> float:
    return float((reference - predicted).mul_(reference.exp()).sum(-1).mean())


def score_windows(library: Library, args: argparse.Namespace, first: int) -> Iterator[Any]:
    """For each format and kind: the KL from the unquantized model, and from float activations."""
    model = judge.load_model(args.model)
    layers = list(judge.linear_layers(model).values())
    packed = {name: [library.pack(layer.weight, name) for layer in layers] for name in BLOCK_SIZES}

    def predict(window: Any) -> Any:
        return model(window[None], use_cache=False).logits[0, :-1].log_softmax(-1)

    for window in judge.take_samples(args.model, args.text, args.windows, LENGTH)[first:]:
        original, scores = predict(window), {}
        for name in BLOCK_SIZES:
            with_floats = None
            for kind in KINDS:
                for layer, weights in zip(layers, packed[name], strict=True):
                    layer.forward = partial(library.forward, layer, weights, kind)
                predicted = predict(window)
                with_floats = predicted if with_floats is None else with_floats
                scores[name + kind] = [divergence(r, predicted) for r in (original, with_floats)]
        for layer in layers:
            del layer.forward
        yield scores


def cell(values: list[float]) -> str:
    error = statistics.stdev(values) / math.sqrt(len(values))
    return f"{statistics.fmean(values):.4f} ± {error:.4f}"


def print_divergences(library: Library, args: argparse.Namespace) -> None:
    windows = json.loads(args.record.read_text()) if args.record and args.record.exists() else []
    for scores in score_windows(library, args, len(windows)):
        windows.append(scores)
        if args.record:
            args.record.write_text(json.dumps(windows))

    print("| Weights | Activations | KL | Added KL | KL from float activations |")
    print("|---|---|--:|--:|--:|")
    for name in BLOCK_SIZES:
        base = [scores[name + next(iter(KINDS))][0] for scores in windows]
        for kind in KINDS:
            total, own = map(list, zip(*(scores[name + kind] for scores in windows), strict=True))
            added = [a - b for a, b in zip(total, base, strict=True)]
            print(f"| {name.upper()} | {kind} | {cell(total)} | {cell(added)} | {cell(own)} |")


def ways_of_spans(codes: Any, scales: Any, format_name: str) -> Any:
    """For each span of each row, the fastest way that fits its scales."""
    per_span = SPAN // BLOCK_SIZES[format_name]
    exponents = scales.int() if format_name == "mxfp4" else (scales.int() >> 3).clamp(min=1)
    exponents = padded(exponents, per_span).view(len(scales), -1, per_span)
    matters = padded((codes & 0x77).amax(-1) > 0, per_span).view_as(exponents)
    depths = exponents.amax(-1, keepdim=True) - exponents

    can_shift = (depths.amax(-1) <= SHIFT_BINADES) & (format_name == "mxfp4")
    is_inexact = (matters & (depths > MULTIPLIER_REACH[format_name])).any(-1)
    return torch.where(is_inexact, FALLBACK, torch.where(can_shift, SHIFTS, MULTIPLIERS))


def layer_weights(model: Path) -> Iterator[Any]:
    for path in sorted(model.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in sorted(file.keys()):
                if ".layers." in name and "router" not in name:
                    tensor = file.get_tensor(name)
                    if tensor.dim() >= 2:
                        yield from tensor.view(-1, *tensor.shape[-2:])


def print_ways(library: Library, args: argparse.Namespace) -> None:
    print("| Weights | Spans of | Count | Shifts | Multipliers | Exact fallback |")
    print("|---|---|--:|--:|--:|--:|")
    for name in BLOCK_SIZES:
        counts = torch.zeros(2, len(WAYS), dtype=torch.long)
        for weight in layer_weights(args.model):
            rows = ways_of_spans(*library.quantize(weight, name), name)
            panels = padded(rows.T, PANEL_ROWS).reshape(-1, PANEL_ROWS).amax(-1)
            counts += torch.stack(
                [w.flatten().bincount(minlength=len(WAYS)) for w in (rows, panels)]
            )
        for unit, row in zip(("a row", "a panel"), counts.tolist(), strict=True):
            shares = " | ".join(f"{count / sum(row):.4%} ({count})" for count in row)
            print(f"| {name.upper()} | {unit} | {sum(row)} | {shares} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="libfp4's build folder")
    parser.add_argument("--scale-rule", default="standard", help="for the weights")
    commands = parser.add_subparsers(required=True)
    kl, spans = commands.add_parser("kl"), commands.add_parser("spans")
    for command, run in ((kl, print_divergences), (spans, print_ways)):
        command.add_argument("model", type=Path, help="a Hugging Face folder")
        command.set_defaults(run=run)
    kl.add_argument("text", type=Path, help="to score, such as WikiText-2's test set")
    kl.add_argument("--windows", type=int, default=8, help=f"of {LENGTH} tokens each")
    kl.add_argument("--record", type=Path, help="keeps finished windows, to resume the same run")
    args = parser.parse_args()
    if args.run is print_divergences and args.windows < 2:
        parser.error("an uncertainty takes two windows or more")
    args.run(Library(ctypes.CDLL(str(args.build / "bench/liblinear.so")), args.scale_rule), args)


if __name__ == "__main__":
    main()
