"""Checks the reference itself against the bytes that other software wrote."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .codecs import E2M1, E2M3, E3M2, E4M3, E5M2, E8M0, UE5M3, Codec
from .data import DATA, read_floats, read_input
from .formats import VARIANTS
from .tensor import float_bytes

# The fouroversix package multiplies in another order when it decodes.
FOUROVERSIX_DECODE_ULPS = 4

# The file in tests/data/codecs that holds each codec's encodings.
CODEC_FILES: dict[str, Codec] = {
    "e2m1.sat.u8": E2M1,
    "e2m3.sat.u8": E2M3,
    "e3m2.sat.u8": E3M2,
    "e4m3.sat.u8": E4M3,
    "e5m2.sat.u8": E5M2,
    "ue5m3.sat.u8": UE5M3,
    "e8m0.up.u8": E8M0,
}


def compare_codecs() -> Iterator[tuple[Path, bool]]:
    """Yields each file of codec vectors, and whether the reference agrees on its finite codes."""
    folder = DATA / "codecs"
    for file_name, codec in CODEC_FILES.items():
        name = file_name.partition(".")[0]
        path = folder / f"{name}.decode.f32"
        decoded = read_floats(path)
        codes = np.flatnonzero(np.isfinite(decoded))
        yield path, float_bytes(codec.decode(codes)) == float_bytes(decoded[codes])

        path = folder / file_name
        values, encoded = read_floats(folder / f"{name}.in.f32"), np.fromfile(path, dtype=np.uint8)
        finite = np.isfinite(values) & np.isfinite(decoded[encoded])
        yield path, np.array_equal(codec.encode(values[finite]), encoded[finite])


def compare_blocks() -> Iterator[tuple[Path, bool]]:
    """Yields each file of the peers' quantized tensors, and whether the reference agrees."""
    folder = DATA / "blocks"
    manifest = (folder / "manifest.tsv").read_text().splitlines()
    for case in csv.DictReader(manifest, delimiter="\t"):
        fmt, rule = VARIANTS[case["format"]]
        tensor = fmt.quantize(read_input(case["input"]), rule)
        parts = {
            "codes": tensor.code_bytes(),
            "scales": tensor.scale_bytes,
            "tscale": float_bytes(tensor.outer_scales),
        }
        for suffix, part in parts.items():
            path = folder / f"{case['case']}.{suffix}"
            yield path, part == path.read_bytes()

        path = folder / f"{case['case']}.deq"
        if path.exists():
            expected = read_floats(path)
            ulps = FOUROVERSIX_DECODE_ULPS if case["peer"] == "fouroversix" else 0
            errors = np.abs(tensor.dequantize().ravel() - expected)
            yield path, bool(np.all(errors <= ulps * np.spacing(np.abs(expected))))
