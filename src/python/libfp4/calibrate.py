"""Quantizing weights for the inputs that they will meet. These run on OpenBLAS's threads."""

import math
from typing import Any

import numpy as np

from . import _arrays, _native
from . import _structs as c
from ._arrays import Values, address
from .errors import ArgumentError, ShapeError, check
from .formats import find_format
from .rotation import Rotation, as_rotation
from .tensor import Tensor, set_tensor_scale


def hessian(x: Values, *, add_to: Values | None = None) -> Any:
    """Returns `x.T @ x` in float32, over a layer's inputs x of shape (..., inputs).

    With `add_to`, an earlier result, it adds to that in place and returns it.
    """
    array, dtype, stride = _arrays.as_rows(x)
    rows, cols = math.prod(array.shape[:-1]), array.shape[-1]
    if add_to is None:
        add_to = _arrays.like(x, np.zeros((cols, cols), np.float32))
    total, total_dtype, total_stride = _arrays.as_output(add_to, (cols, cols), array)
    if total_dtype != c.F32 or total_stride or not total.flags.aligned:
        raise ArgumentError("add_to must be a contiguous array of float32")
    add = _native.calibrate().fp4_hessian_add
    check(add(address(total), address(array), dtype, rows, cols, c.hessian_options(stride)))
    return add_to


def gptq(
    weights: Values,
    hessian: Values,
    format: str,
    *,
    damping: float = 0.1,
    tensor_amax: float | None = None,
    tensor_scale: float | None = None,
    rotation: Rotation | int | None = None,
) -> Tensor:
    """Quantizes a matrix of (outputs, inputs) so that the layer's output changes least.

    The other options are as for `quantize()`. With a rotation, this is MR-GPTQ.

    Args:
        hessian: What `hessian()` gave for the layer's inputs, before any rotation.
        damping: The share by which to raise each of its diagonal entries.
    """
    array, dtype, stride = _arrays.as_rows(weights)
    if array.ndim != 2:
        raise ShapeError(f"GPTQ takes one matrix, not an array of shape {array.shape}")
    if not damping > 0:
        raise ArgumentError(f"the damping must be positive, not {damping}")
    matrix = _arrays.as_float32(hessian, (array.shape[1],) * 2, "the Hessian")
    tensor = Tensor._empty(find_format(format), array.shape, as_rotation(rotation))
    options = c.gptq_options(damping, stride=stride, rotation=tensor.rotation or ())
    set_tensor_scale(options, tensor_amax, tensor_scale)
    solve = _native.calibrate().fp4_gptq
    check(solve(tensor._struct, address(array), dtype, address(matrix), options))
    return tensor
