"""Quantizing weights for the inputs that they will meet."""

import math
from typing import Any

import numpy as np

from . import _arrays, _native
from . import _structs as c
from ._arrays import Array, Values, address
from .errors import ArgumentError, ShapeError, check
from .execution import PARALLEL_FOR
from .formats import find_format
from .rotation import Rotation, as_rotation
from .tensor import Tensor, set_tensor_scale


def _sum_for(add_to: Values | None, shape: tuple[int, int], *inputs: Array) -> Array:
    if add_to is None:
        return np.zeros(shape, np.float32)
    total, dtype, stride = _arrays.as_output(add_to, shape, *inputs)
    if dtype != c.F32 or stride or not total.flags.aligned:
        raise ArgumentError("add_to must be a contiguous array of float32")
    return total


def _check_damping(damping: float) -> float:
    if not damping > 0:
        raise ArgumentError(f"the damping must be positive, not {damping}")
    return damping


def hessian(x: Values, *, add_to: Values | None = None) -> Any:
    """Returns `x.T @ x` in float32, over a layer's inputs x of shape (..., inputs).

    With `add_to`, an earlier result, it adds to that in place and returns it.
    """
    array, dtype, stride = _arrays.as_rows(x)
    rows, cols = math.prod(array.shape[:-1]), array.shape[-1]
    total, options = _sum_for(add_to, (cols, cols), array), c.hessian_options(stride, PARALLEL_FOR)
    add = _native.calibrate().fp4_hessian_add
    check(add(address(total), address(array), dtype, rows, cols, options))
    return _arrays.like(x, total) if add_to is None else add_to


def drift(error: Values, x: Values, *, add_to: Values | None = None) -> Any:
    """Returns `error.T @ x` for `refit()`, where `error` has a row for each of x's."""
    errors, inputs = _arrays.as_float32(error), _arrays.as_float32(x)
    if not errors.ndim or not inputs.ndim or errors.shape[:-1] != inputs.shape[:-1]:
        raise ShapeError(f"errors of shape {errors.shape} do not fit inputs of {inputs.shape}")
    rows, shape = math.prod(inputs.shape[:-1]), (errors.shape[-1], inputs.shape[-1])
    total, options = _sum_for(add_to, shape, errors, inputs), c.hessian_options(0, PARALLEL_FOR)
    operands = address(errors), shape[0], address(inputs), rows, shape[1]
    check(_native.calibrate().fp4_drift_add(address(total), *operands, options))
    return _arrays.like(x, total) if add_to is None else add_to


def refit(
    weights: Values,
    hessian: Values,
    *,
    input_drift: Values | None = None,
    output_drift: Values | None = None,
    damping: float = 0.1,
) -> Any:
    """Returns float32 weights that make up for the errors of the quantized layers before them.

    All the statistics are over the inputs x that the layer gets in the quantized model.

    Args:
        input_drift: `drift(original_x - x, x)`.
        output_drift: `drift(wanted_y - x @ weights.T, x)`.
        damping: More of it keeps the weights nearer to what they were.
    """
    result = _arrays.as_float32(weights).copy()
    if result.ndim != 2:
        raise ShapeError(f"refitting takes one matrix, not an array of shape {result.shape}")
    square = result.shape[1], result.shape[1]
    matrix = _arrays.as_float32(hessian, square, "the Hessian")
    options = c.refit_options(damping=_check_damping(damping), parallel_for=PARALLEL_FOR)
    if input_drift is not None:
        input_drift = _arrays.as_float32(input_drift, square, "the input drift")
        options.input_drift = address(input_drift)
    if output_drift is not None:
        output_drift = _arrays.as_float32(output_drift, result.shape, "the output drift")
        options.output_drift = address(output_drift)
    check(_native.calibrate().fp4_refit(address(result), *result.shape, address(matrix), options))
    return _arrays.like(weights, result)


def gptq(
    weights: Values,
    hessian: Values,
    format: str,
    *,
    damping: float = 0.1,
    output_hessian: Values | None = None,
    output_damping: float = 0.1,
    tensor_amax: float | None = None,
    tensor_scale: float | None = None,
    rotation: Rotation | int | None = None,
) -> Tensor:
    """Quantizes a matrix of (outputs, inputs) so that the layer's output changes least.

    The other options are as for `quantize()`. With a rotation, this is MR-GPTQ.

    Args:
        hessian: What `hessian()` gave for the layer's inputs, before any rotation.
        damping: The share by which to raise each of its diagonal entries.
        output_hessian: What `hessian()` gave for the gradients of the model's loss at the layer's
            outputs. Rows then make up for each other's errors, as columns do.
    """
    array, dtype, stride = _arrays.as_rows(weights)
    if array.ndim != 2:
        raise ShapeError(f"GPTQ takes one matrix, not an array of shape {array.shape}")
    matrix = _arrays.as_float32(hessian, (array.shape[1],) * 2, "the Hessian")
    tensor = Tensor._empty(find_format(format), array.shape, as_rotation(rotation))
    options = c.gptq_options(_check_damping(damping), stride=stride, rotation=tensor.rotation or ())
    options.parallel_for, options.output_damping = PARALLEL_FOR, _check_damping(output_damping)
    if output_hessian is not None:
        output_hessian = _arrays.as_float32(output_hessian, (len(array),) * 2, "the output Hessian")
        options.output_hessian = address(output_hessian)
    set_tensor_scale(options, tensor_amax, tensor_scale)
    solve = _native.calibrate().fp4_gptq
    check(solve(tensor._struct, address(array), dtype, address(matrix), options))
    return tensor
