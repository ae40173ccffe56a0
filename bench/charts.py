#!/usr/bin/env python3
"""Draws the README's two charts from the tables in docs/, so that each figure is kept once.

Needs matplotlib.
"""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"
OURS, PEER = "#0072B2", "#999999"

# Each bar's label, and the start of its row.
KERNELS = {
    "libfp4 MXFP4": "MXFP4, `FP4_ACT_INT8_FAST`",
    "libfp4 NVFP4": "NVFP4, `FP4_ACT_INT8_FAST`",
    "ik_llama.cpp IQ4_XS": "ik_llama.cpp IQ4_XS |",
    "ggml Q4_K": "ggml Q4_K",
    "ONNX Runtime": "ONNX Runtime",
    "ggml MXFP4": "ggml MXFP4 repacked",
    "ggml NVFP4": "ggml NVFP4",
}
# Each bar's label, and its page, the start of its row, and its column.
METHODS = {
    "libfp4, calibrated": ("calibration.md", "SmolLM2-135M-Instruct", 2),
    "llm-compressor AWQ, GPTQ": ("calibration.md", "The same, after AWQ", 2),
    "libfp4, on its own text": ("calibration.md", "| The same with no text", 2),
    "Intel AutoRound": ("calibration.md", "Intel's AutoRound", 2),
    "libfp4, no calibration": ("choosing.md", "NVFP4, search", 2),
}


def cell(page: str, start: str, column: int) -> float:
    """Returns a number, without its error, from the first row of a page that starts so."""
    lines = (DOCS / page).read_text().splitlines()
    row = next(line for line in lines if line.startswith(f"| {start}"))
    return float(row.split("|")[1:-1][column].split("±")[0])


def draw(name: str, title: str, unit: str, values: dict[str, float], digits: str) -> None:
    figure, axes = plt.subplots(figsize=(4.4, 2.5), layout="constrained")
    colours = [OURS if label.startswith("libfp4") else PEER for label in values]
    bars: Any = axes.barh(list(values), list(values.values()), color=colours)
    axes.bar_label(bars, fmt=digits, padding=3)
    axes.invert_yaxis()
    axes.set(xlabel=unit, xticks=[], xlim=(0, 1.2 * max(values.values())))
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    figure.suptitle(title, fontsize=11)
    figure.savefig(DOCS / "plots" / f"{name}.png", dpi=150)


def main() -> None:
    rates = {label: cell("benchmarks.md", start, -1) for label, start in KERNELS.items()}
    draw("speed", "4-bit GEMM, 256 rows, one Zen 5 core", "GFLOP/s; more is better", rates, "%.0f")

    errors = {label: cell(*place) for label, place in METHODS.items()}
    draw("accuracy", "NVFP4 weights, SmolLM2-135M", "KL divergence; less is better", errors, "%.3f")


if __name__ == "__main__":
    main()
