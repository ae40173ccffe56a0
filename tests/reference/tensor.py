"""What describes a format, and how a quantized tensor is stored and decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from .codecs import Codec, Codes, Element, Floats, Integer


class Rule(StrEnum):
    """The scale rules, by their names in the library. Scale search is not implemented."""

    STANDARD = "standard"
    ROUND_UP = "round-up"
    EVEN = "even"
    CEIL = "ceil"
    FOUR_OVER_SIX = "four-over-six"
    TILED = "tiled"


@dataclass(frozen=True)
class Format:
    name: str
    quantizer: "Callable[[Format, Rule, Floats], Tensor]"
    block_size: int
    element: Element
    scale: Codec | None
    # The number of rows that share a block scale or a lookup table.
    block_rows: int = 1
    # The integer type that a block of an IF format may use in place of `element`.
    integer: Integer | None = None
    # The rules that the format takes besides the standard one.
    other_rules: tuple[Rule, ...] = ()

    def quantize(self, values: Floats, rule: Rule = Rule.STANDARD) -> "Tensor":
        """Quantizes a matrix of finite values."""
        if rule != Rule.STANDARD and rule not in self.other_rules:
            raise ValueError(f"{self.name} does not take the rule {rule}")
        # Overflow and underflow are part of the definitions, which say what follows from them.
        with np.errstate(over="ignore", under="ignore"):
            return self.quantizer(self, rule, values)


@dataclass(frozen=True)
class Tensor:
    """A quantized matrix. `codes` and `elements` have the shape (rows, blocks, block size)."""

    format: Format
    cols: int
    codes: Codes
    # The value of each code, before any scaling.
    elements: Floats
    scale_bytes: bytes
    # The decoded block scales, with the shape (rows, blocks, 1).
    block_scales: Floats
    # The tensor scale, with the shape (1, 1, 1), or the row scales, with the shape (rows, 1, 1).
    outer_scales: Floats
    # In an IF format, the spacing of each block's integers, and 0 for a block of floats.
    integer_steps: Floats | None = None

    def code_bytes(self) -> bytes:
        """Packs the codes. Only those narrower than a byte keep their last block's padding."""
        bits = self.format.element.bits
        rows = self.codes.reshape(len(self.codes), -1)
        return pack(rows if bits < 8 else rows[:, : self.cols], bits)

    def stored_bytes(self) -> bytes:
        """Returns the codes, the block scales, and then the tensor scale or the row scales."""
        return self.code_bytes() + self.scale_bytes + float_bytes(self.outer_scales)

    def dequantize(self) -> Floats:
        elements = self.elements
        if self.integer_steps is not None:
            elements = np.where(self.integer_steps > 0, elements * self.integer_steps, elements)
        with np.errstate(over="ignore", under="ignore"):
            values = elements * (self.block_scales * self.outer_scales)
        return values.reshape(len(values), -1)[:, : self.cols]


def outer_scale(value: float | np.float32) -> Floats:
    return np.full((1, 1, 1), value, dtype=np.float32)


def pack(codes: Codes, bits: int) -> bytes:
    """Writes the codes as a stream of bits, starting from the lowest bit of the first byte."""
    stream = (codes.reshape(-1, 1) >> np.arange(bits)) & 1
    return np.packbits(stream, bitorder="little").tobytes()


def float_bytes(values: Floats) -> bytes:
    return values.astype("<f4").tobytes()


def to_blocks(values: Floats, block_size: int) -> Floats:
    """Pads the rows with zeros, and gives them the shape (rows, blocks, block size)."""
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % block_size)))
    return padded.reshape(len(values), -1, block_size)


def block_amax(blocks: Floats, block_rows: int = 1) -> Floats:
    """Returns the largest magnitude of each block, or of the `block_rows` blocks in its tile."""
    amax: Floats = np.abs(blocks).max(axis=2, keepdims=True)
    of_tiles = np.maximum.reduceat(amax, np.arange(0, len(amax), block_rows))
    return np.repeat(of_tiles, block_rows, axis=0)[: len(amax)]
