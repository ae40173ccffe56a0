"""Access to the files in tests/data, and the hash that its tables use."""

from pathlib import Path

import numpy as np

from .codecs import Floats

DATA = Path(__file__).resolve().parent.parent / "data"
INPUT_COLS = 256

# The fields of one line of a table.
Row = tuple[str, ...]


def read_floats(path: Path) -> Floats:
    return np.fromfile(path, dtype="<f4").astype(np.float32)


def read_input(name: str) -> Floats:
    return read_floats(DATA / "blocks" / f"{name}.f32").reshape(-1, INPUT_COLS)


def fnv1a(data: bytes) -> str:
    """Returns the 64-bit FNV-1a hash, in hexadecimal."""
    state = 0xCBF29CE484222325
    for byte in data:
        state = (state ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return f"{state:016x}"
