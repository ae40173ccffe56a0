"""The number types of elements and block scales, and the conversions between them and float32."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Codes = NDArray[np.int64]


class Codec(Protocol):
    """A number type. Encoding rounds to nearest and saturates; the input is never NaN."""

    @property
    def bits(self) -> int: ...

    def encode(self, values: Floats) -> Codes: ...

    def decode(self, codes: Codes) -> Floats: ...


class Ties(Enum):
    TO_EVEN = auto()
    TOWARD_ZERO = auto()
    AWAY_FROM_ZERO = auto()


def nearest_index(levels: Doubles, values: Floats, ties: Ties) -> Codes:
    """Returns the index of the nearest of the ascending `levels`. The midpoints are exact."""
    midpoints = (levels[:-1] + levels[1:]) / 2
    lower = np.searchsorted(midpoints, values, side="left")
    upper = np.searchsorted(midpoints, values, side="right")
    match ties:
        case Ties.TO_EVEN:
            return np.where(lower % 2 == 0, lower, upper)
        case Ties.TOWARD_ZERO:
            return lower
        case Ties.AWAY_FROM_ZERO:
            return upper


@dataclass(frozen=True)
class Minifloat:
    """A binary floating-point type with subnormals. Only its finite codes can be decoded."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: float
    signed: bool = True
    ties: Ties = Ties.TO_EVEN

    @property
    def bits(self) -> int:
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.mantissa_bits)

    @property
    def magnitudes(self) -> Doubles:
        """The value of each code from zero up to the largest."""
        exponent, mantissa = np.divmod(np.arange(self.sign_bit), 1 << self.mantissa_bits)
        significand = (exponent > 0) + mantissa / (1 << self.mantissa_bits)
        values: Doubles = np.ldexp(significand, np.maximum(exponent, 1) - self.bias)
        return values[values <= self.largest]

    def encode(self, values: Floats) -> Codes:
        codes = nearest_index(self.magnitudes, np.abs(values), self.ties)
        return np.where(np.signbit(values) & self.signed, codes | self.sign_bit, codes)

    def decode(self, codes: Codes) -> Floats:
        magnitudes = self.magnitudes[codes % self.sign_bit]
        return np.where(codes & self.sign_bit, -magnitudes, magnitudes).astype(np.float32)


@dataclass(frozen=True)
class Integer:
    """A symmetric integer type, in two's complement or as a sign and a magnitude."""

    bits: int
    sign_magnitude: bool = False
    ties: Ties = Ties.TO_EVEN

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def largest(self) -> float:
        return self.sign_bit - 1

    def encode(self, values: Floats) -> Codes:
        levels = np.arange(self.sign_bit, dtype=np.float64)
        magnitudes = nearest_index(levels, np.abs(values), self.ties)
        negated = magnitudes | self.sign_bit if self.sign_magnitude else 2**self.bits - magnitudes
        return np.where((values < 0) & (magnitudes > 0), negated, magnitudes)

    def decode(self, codes: Codes) -> Floats:
        negated = self.sign_bit - codes if self.sign_magnitude else codes - 2**self.bits
        return np.where(codes & self.sign_bit, negated, codes).astype(np.float32)


class PowerOfTwo:
    """E8M0, the scale type of the MX formats. Unlike the other types, it rounds up."""

    bits = 8
    bias = 127

    def encode(self, values: Floats) -> Codes:
        powers = np.ldexp(1.0, np.arange(255) - self.bias)
        return np.searchsorted(powers[:-1], np.abs(values), side="left")

    def decode(self, codes: Codes) -> Floats:
        values: Floats = np.ldexp(np.float32(1), codes - self.bias)
        return values


class Float32:
    """A scale that is stored as it is."""

    bits = 32

    def encode(self, values: Floats) -> Codes:
        return values.view(np.uint32).astype(np.int64)

    def decode(self, codes: Codes) -> Floats:
        return codes.astype(np.uint32).view(np.float32)


Element = Minifloat | Integer

E2M0 = Minifloat(2, 0, bias=1, largest=4, ties=Ties.TOWARD_ZERO)
E2M1 = Minifloat(2, 1, bias=1, largest=6)
E2M3 = Minifloat(2, 3, bias=1, largest=7.5)
E3M2 = Minifloat(3, 2, bias=3, largest=28)
E4M3 = Minifloat(4, 3, bias=7, largest=448)
E5M2 = Minifloat(5, 2, bias=15, largest=57344)
UE5M3 = Minifloat(5, 3, bias=15, largest=114688, signed=False)
FLOAT16 = Minifloat(5, 10, bias=15, largest=65504)
BFLOAT16 = Minifloat(8, 7, bias=127, largest=(2 - 2**-7) * 2**127)
FLOAT32 = Float32()
E8M0 = PowerOfTwo()
INT3 = Integer(3, sign_magnitude=True)
INT4 = Integer(4)
INT6 = Integer(6, sign_magnitude=True)
INT8 = Integer(8)


def round_to(codec: Codec, values: Floats) -> Floats:
    return codec.decode(codec.encode(values))
