#!/usr/bin/env python3
"""Measures what int8 activations cost a model, and how FP4_ACT_INT8_FAST sums its weights' spans.

Needs libfp4[transformers]. The ± are standard errors over windows. `spans` reads the weights alone,
stacked experts included.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import floats
import libfp4
import torch
from libfp4.evaluation import Estimate, predict, score

LENGTH = 512
FORMATS = "mxfp4", "nvfp4"
Q8_K_BLOCK = 256

# As in src/kernel/gemm/integer_spans.h.
SPAN, PANEL_ROWS, SHIFT_BINADES = 128, 32, 3
MULTIPLIER_REACH = {"mxfp4": 12, "nvfp4": 9}
WAYS = SHIFTS, MULTIPLIERS, FALLBACK = range(3)


def padded(matrix: Any, multiple: int) -> Any:
    """Repeats the last column, which changes no block's largest or least value."""
    return torch.cat([matrix, matrix[:, -1:].expand(-1, -matrix.shape[1] % multiple)], dim=1)


def through_q8_k(_layer: Any, inputs: Any) -> Any:
    x = inputs[0][0]
    blocks = padded(x, Q8_K_BLOCK).view(len(x), -1, Q8_K_BLOCK)
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / scales).nan_to_num().round() * scales).flatten(1)[None, :, : x.shape[1]]


def contenders(folder: Path) -> dict[str, Any]:
    def load(kind: str) -> Any:
        return libfp4.torch.load(folder, activations=kind, kv_bits=None)

    simulated = load("float")
    for layer in floats.linear_layers(simulated).values():
        layer.register_forward_pre_hook(through_q8_k)
    return {
        "`FP4_ACT_FLOAT`": load("float"),
        "`FP4_ACT_INT8`": load("int8"),
        "`FP4_ACT_INT8_FAST`": load("int8-fast"),
        "ggml's Q8_K, simulated": simulated,
    }


def print_divergences(args: argparse.Namespace) -> None:
    original = libfp4.torch.load(args.model, kv_bits=None)
    windows = floats.windows_of(args.model, args.text, args.windows, LENGTH)
    print("| Weights | Activations | KL | Added KL | KL from float activations |")
    print("|---|---|--:|--:|--:|")
    for name in FORMATS:
        with tempfile.TemporaryDirectory() as work:
            libfp4.quantize_model(
                args.model, Path(work, "q"), name, rule=args.scale_rule, layout="libfp4"
            )
            models = contenders(Path(work, "q"))
        rows = defaultdict(list)
        for window in windows:
            reference = predict(original, window)
            logits = {kind: predict(model, window) for kind, model in models.items()}
            with_floats = logits["`FP4_ACT_FLOAT`"]
            base = score(reference, with_floats, window).kl.mean().item()
            for kind, found in logits.items():
                total, own = (
                    score(r, found, window).kl.mean().item() for r in (reference, with_floats)
                )
                rows[kind].append((total, total - base, own))
        for kind, row in rows.items():
            cells = ("{:.4f} ± {:.4f}".format(*Estimate.of(x)) for x in zip(*row, strict=True))
            print(f"| {name.upper()} | {kind} | {' | '.join(cells)} |", flush=True)


def ways_of_spans(q: libfp4.Tensor) -> Any:
    """For each span of each row, the fastest way that fits its scales."""
    format_name, scales = q.format, torch.from_numpy(q.scales)
    codes = torch.from_numpy(q.codes).view(*scales.shape, -1)
    per_span = SPAN // libfp4.FORMATS[format_name].block_size
    exponents = scales.int() if format_name == "mxfp4" else (scales.int() >> 3).clamp(min=1)
    exponents = padded(exponents, per_span).view(len(scales), -1, per_span)
    matters = padded((codes & 0x77).amax(-1) > 0, per_span).view_as(exponents)
    depths = exponents.amax(-1, keepdim=True) - exponents

    can_shift = (depths.amax(-1) <= SHIFT_BINADES) & (format_name == "mxfp4")
    is_inexact = (matters & (depths > MULTIPLIER_REACH[format_name])).any(-1)
    return torch.where(is_inexact, FALLBACK, torch.where(can_shift, SHIFTS, MULTIPLIERS))


def layer_weights(model: Path) -> Iterator[Any]:
    for entry in libfp4.Checkpoint(model).values():
        if entry.role == "linear":
            yield from entry.read().reshape(-1, *entry.shape[-2:])


def print_ways(args: argparse.Namespace) -> None:
    print("| Weights | Spans of | Count | Shifts | Multipliers | Exact fallback |")
    print("|---|---|--:|--:|--:|--:|")
    for name in FORMATS:
        counts = torch.zeros(2, len(WAYS), dtype=torch.long)
        for weight in layer_weights(args.model):
            rows = ways_of_spans(libfp4.quantize(weight, name, rule=args.scale_rule))
            panels = padded(rows.T, PANEL_ROWS).reshape(-1, PANEL_ROWS).amax(-1)
            counts += torch.stack(
                [w.flatten().bincount(minlength=len(WAYS)) for w in (rows, panels)]
            )
        for unit, row in zip(("a row", "a panel"), counts.tolist(), strict=True):
            shares = " | ".join(f"{count / sum(row):.4%} ({count})" for count in row)
            print(f"| {name.upper()} | {unit} | {sum(row)} | {shares} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale-rule", default="standard", help="for the weights")
    commands = parser.add_subparsers(required=True)
    kl, spans = commands.add_parser("kl"), commands.add_parser("spans")
    for command, run in ((kl, print_divergences), (spans, print_ways)):
        command.add_argument("model", type=Path, help="a Hugging Face folder")
        command.set_defaults(run=run)
    kl.add_argument("text", type=Path, help="to score, such as WikiText-2's test set")
    kl.add_argument("--windows", type=int, default=8, help=f"of {LENGTH} tokens each")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
