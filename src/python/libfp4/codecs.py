"""Small floating-point numbers, to and from float32, with one code in each byte."""

from typing import Any

import numpy as np

from . import _structs as c
from ._arrays import Values, address, as_bytes, as_float32, like
from ._names import look_up
from ._native import core
from .errors import NotFiniteError, check, error_for


def encode(
    values: Values,
    codec: str,
    *,
    rounding: str = "nearest",
    saturate: bool = True,
    check_finite: bool = True,
) -> Any:
    """Returns the uint8 codes of `values`.

    Args:
        codec: "e2m1", "e2m3", "e3m2", "e4m3", "e5m2", "ue5m3" or "e8m0".
        rounding: "nearest", "toward-zero" or "up".
        saturate: If false, a value beyond the largest code becomes Inf or NaN where there is one.
        check_finite: If false, NaN and Inf are encoded too, instead of raising NotFiniteError.
    """
    array = as_float32(values)
    codes = np.empty(array.shape, np.uint8)
    options = c.encode_options(look_up(c.ROUNDINGS, rounding, "rounding"), not saturate)
    number = look_up(c.CODECS, codec, "codec")
    if status := core.fp4_encode(address(codes), number, address(array), array.size, options):
        error = error_for(status)
        if check_finite or not isinstance(error, NotFiniteError):
            raise error
    return like(values, codes)


def decode(codes: Values, codec: str) -> Any:
    """Returns the exact float32 values of `codes`, whose unused high bits are ignored."""
    array = as_bytes(codes, "the codes")
    values = np.empty(array.shape, np.float32)
    number = look_up(c.CODECS, codec, "codec")
    check(core.fp4_decode(address(values), address(array), number, array.size, None))
    return like(codes, values)
