#!/usr/bin/env python3
"""Draws the plots of docs/choosing.md.

Usage: fp4 study --json | bench/plots.py FOLDER
Needs matplotlib.
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

Curve = list[dict[str, Any]]

BLUE, GREEN, ORANGE, PURPLE, GREY = "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#777777"

# By the start of a format's name.
FAMILIES = [
    ("mxfp", "MX: floats, power-of-two scales", ORANGE, "s"),
    ("nvfp", "NV: floats, 8-bit float scales", GREEN, "o"),
    ("nvint", "NVINT: integers", BLUE, "^"),
    ("if", "IF: either, block by block", PURPLE, "D"),
    ("lut", "Lookup tables", GREY, "*"),
]

# Others would only hide these, or lie on top of them.
PLOTTED = {"lut3", "mxfp3", "mxfp4", "mxfp6_e2m3", "nvfp3", "nvfp4", "nvfp6_e2m3"}
PLOTTED |= {"nvint3", "nvint4", "nvint6", "if3", "if4", "if6_e2m3"}


def column(curve: Curve, key: str) -> list[float]:
    return [point[key] for point in curve]


def plot_formats(curves: dict[str, Curve]) -> Any:
    figure, panels = plt.subplots(1, 2, figsize=(9, 4.8), sharey=True, layout="constrained")
    titles = {"gaussian": "Gaussian values, like weights", "proxy": "Heavy tails, like activations"}
    for axes, (data, title) in zip(panels, titles.items(), strict=True):
        for prefix, label, colour, marker in FAMILIES:
            family = [p for p in curves["formats"] if p["format"] in PLOTTED]
            family = [p for p in family if p["format"].startswith(prefix)]
            family.sort(key=lambda point: point["bits"])
            bits, sqnr = column(family, "bits"), column(family, data)
            axes.plot(bits, sqnr, color=colour, marker=marker, lw=1, ms=6, label=label)
        for point in curves["formats"]:
            if point["format"] in ("mxfp4", "nvfp4"):
                axes.annotate(
                    f"{point['format'].upper()}, {point[data]:.1f} dB",
                    (point["bits"], point[data]),
                    xytext=(point["bits"] + 0.6, point[data] - 2),
                    arrowprops={"arrowstyle": "-", "color": GREY},
                    va="center",
                )
        axes.set(title=title, xlabel="Bits a value, with scales")
    panels[0].set_ylabel("SQNR, dB (higher is better)")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("A bit buys about 6 dB; the choice of format, a few")
    return figure


def plot_sawtooth(curves: dict[str, Curve]) -> Any:
    figure, (top, bottom) = plt.subplots(
        2, figsize=(8, 4.8), sharex=True, height_ratios=[2, 1], layout="constrained"
    )
    # The curves repeat exactly with each doubling.
    curve = [p | {"x": 2 ** (p["exponent"] + k)} for k in range(3) for p in curves["sawtooth"]]
    factors = column(curve, "x")
    top.plot(factors, column(curve, "nvfp4"), color=GREEN, label="NVFP4")
    top.plot(factors, column(curve, "floor"), color=ORANGE, label="MXFP4, standard rule")
    top.plot(factors, column(curve, "round_up"), "--", color=BLUE, label="MXFP4, rounded up")
    top.set(ylabel="SQNR, dB", title="MXFP4's error depends on the data's size; NVFP4's does not")
    top.legend(loc="center right")
    bottom.plot(factors, column(curve, "clipped_percent"), color=ORANGE)
    bottom.set(xscale="log", xlabel="Deviation of Gaussian data", ylim=(0, 60))
    bottom.set_ylabel("MXFP4 blocks\nthat clip, %")
    bottom.set_xticks([1, 2, 4, 8], ["1", "2", "4", "8"])
    bottom.minorticks_off()
    return figure


def plot_windows(curves: dict[str, Curve]) -> Any:
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    curve = curves["windows"]
    deviations = column(curve, "deviation")
    axes.axvspan(0.005, 0.1, color="#EEEEEE")
    axes.text(0.022, 22.3, "Typical weights", ha="center", color=GREY)
    for key, label, colour, style, width in [
        ("nvfp4", "E4M3 scales under a tensor scale: NVFP4", GREEN, "-", 4),
        ("ue5m3", "UE5M3 scales alone", BLUE, "--", 1.5),
        ("ue4m3", "E4M3 scales alone", ORANGE, "-", 1.5),
    ]:
        axes.plot(deviations, column(curve, key), style, label=label, color=colour, lw=width)
    axes.set(xscale="log", xlabel="Deviation of Gaussian data", ylabel="SQNR, dB", ylim=(0, 24))
    axes.set_title("Without its tensor scale, NVFP4 works only within a window")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def main(folder: Path) -> None:
    curves = json.load(sys.stdin)["curves"]
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    folder.mkdir(parents=True, exist_ok=True)
    plots = {"formats": plot_formats, "sawtooth": plot_sawtooth, "windows": plot_windows}
    for name, plot in plots.items():
        plot(curves).savefig(folder / f"{name}.png", dpi=100)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
