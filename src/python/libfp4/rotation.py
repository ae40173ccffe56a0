"""Block Hadamard rotation, which spreads outliers over their neighbours."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import _structs as c
from ._arrays import Array, Values, address, as_rows, like
from ._native import core
from .errors import ArgumentError, check
from .execution import PARALLEL_FOR


class Rotation(NamedTuple):
    """An orthonormal rotation of each `points` consecutive values: 16, 32, 64 or 128.

    A `sign_seed` other than 0 picks signs to flip first. Wherever a Rotation is asked for, the
    number of points alone will do.
    """

    points: int
    sign_seed: int = 0


def as_rotation(rotation: Rotation | int | None) -> Rotation | None:
    if not rotation:
        return None
    given = Rotation(*rotation) if isinstance(rotation, tuple) else Rotation(rotation)
    if not all(isinstance(n, int | np.integer) and 0 <= n < 2**64 for n in given):
        raise ArgumentError(f"a rotation is a number of points and a seed, not {rotation!r}")
    return given if any(given) else None


def rotate_rows(values: Values, rotation: Rotation | None, inverse: bool) -> Array:
    array, dtype, stride = as_rows(values)
    result = np.empty(array.shape, np.float32)
    options = c.rotate_options(inverse, stride, parallel_for=PARALLEL_FOR)
    shape = math.prod(array.shape[:-1]), array.shape[-1]
    how = c.rotation(*rotation or ())
    check(core.fp4_rotate(address(result), address(array), dtype, *shape, how, options))
    return result


def rotate(values: Values, rotation: Rotation | int, *, inverse: bool = False) -> Any:
    """Rotates along the last axis, and returns float32."""
    return like(values, rotate_rows(values, as_rotation(rotation), inverse))
