"""Matrix multiplication by quantized weights. An output's bits are the same in any batch."""

import ctypes
import math
from typing import Any

import numpy as np

from . import _arrays
from . import _structs as c
from ._arrays import DType, Values, address
from ._names import look_up
from ._native import core
from .errors import ArgumentError, DTypeError, ShapeError, check
from .execution import PARALLEL_FOR
from .formats import FORMATS, find_format
from .rotation import rotate_rows
from .tensor import Tensor
from .weights import Weights

ACTIVATIONS = c.ACTIVATIONS | dict.fromkeys(FORMATS, c.ACT_QUANTIZED)


def matmul_options(weights: Weights | Tensor, activations: str, scale: float | None = None) -> Any:
    """Returns C's options for multiplying dense float32 rows by these weights."""
    kind = look_up(ACTIVATIONS, activations, "kind of activations")
    options = c.matmul_options(kind, rotation=weights.rotation or (), parallel_for=PARALLEL_FOR)
    if kind == c.ACT_QUANTIZED:
        options.activation_format = find_format(activations).number
    options.activation_scale = scale or 0
    return options


def set_glu(options: Any, glu: str, weights: Weights | Tensor, up: Weights | None) -> None:
    """Makes the options compute a GLU. They then point into `up`, which must outlive them."""
    options.glu.function = look_up(c.GLUS, glu, "GLU")
    options.glu.is_interleaved = up is None and options.glu.function == c.GLUS["gpt-oss"]
    if up is not None:
        if not isinstance(up, Weights) or (up.shape, up.rotation) != (
            weights.shape,
            weights.rotation,
        ):
            raise ShapeError(f"up must be packed, in the shape and rotation of {weights}, not {up}")
        options.up.weights = ctypes.addressof(up._handles)


class _Call:
    """The operands and options that the two kinds of matmul share."""

    def __init__(
        self,
        x: Values,
        weights: Weights | Tensor,
        options: Any,
        bias: Values | None,
        glu: str | None,
        up: Weights | None,
    ) -> None:
        self.options = options
        self.x, options.dtype, options.x_stride = _arrays.as_rows(x)
        *_, self.outputs, inputs = weights.shape
        if self.x.shape[-1] != inputs:
            raise ShapeError(
                f"x has rows of {self.x.shape[-1]} values, but weights of shape {weights.shape} "
                f"take {inputs}; their shape is (outputs, inputs)"
            )
        if bias is not None:
            self.bias = _arrays.as_float32(bias, weights.shape[:-1], "the bias")
            options.bias = address(self.bias)
        if glu is not None:
            set_glu(options, glu, weights, up)
            self.outputs //= 1 if up else 2
        elif up is not None:
            raise ArgumentError("up goes with a glu")


def _check_weights(weights: Any, rank: int, *types: type) -> None:
    if not isinstance(weights, types):
        raise DTypeError(
            f"the weights must come from libfp4.quantize(...).pack() or libfp4.pack(), "
            f"not be a {type(weights).__name__}"
        )
    if len(weights.shape) != rank:  # type: ignore[attr-defined]
        raise ShapeError(f"the weights must have {rank} axes: {weights}")


def matmul(
    x: Values,
    weights: Weights | Tensor,
    *,
    activations: str = "float",
    activation_scale: float | None = None,
    bias: Values | None = None,
    glu: str | None = None,
    up: Weights | None = None,
    dtype: DType | None = None,
    out: Values | None = None,
) -> Any:
    """Returns `x @ weights.T + bias`, as a linear layer does. A tensor gives a tensor.

    Args:
        x: Activations of shape (..., inputs).
        weights: A matrix of shape (outputs, inputs). Packed, it gives the same bits faster.
        activations: What x is rounded to. "float" leaves it exact, "int8" is several times as fast,
            and "int8-fast" is coarser and faster still. A format's name, such as "nvfp4", gives
            W4A4.
        activation_scale: For a format, a calibrated tensor scale. By default each row has its own.
        glu: "swiglu", "geglu" or "gpt-oss". The first half of the weights' rows are then the gates
            and the second the up projections; under "gpt-oss" they alternate.
        up: The up projections of the GLU, if `weights` holds only the gates.
        dtype: The type of the result, by default that of x. Sums are in float32.
        out: Where the result goes.
    """
    _check_weights(weights, 2, Weights, Tensor)
    options = matmul_options(weights, activations, activation_scale)
    call = _Call(x, weights, options, bias, glu, up)
    shape = (*call.x.shape[:-1], call.outputs)
    if out is None:
        held, options.y_dtype = _arrays.as_dtype(call.x.dtype if dtype is None else dtype)
        y = np.empty(shape, held)
    else:
        y, options.y_dtype, options.y_stride = _arrays.as_output(out, shape, call.x)
    operands = address(y), address(call.x), math.prod(y.shape[:-1])
    if isinstance(weights, Weights):
        check(core.fp4_matmul(*operands, weights._handles[0], options))
    else:
        borrowed = ctypes.c_void_p()
        check(core.fp4_weights_borrow(borrowed, weights._struct))
        status = core.fp4_matmul(*operands, borrowed, options)
        core.fp4_weights_free(borrowed)
        check(status)
    return _arrays.like(dtype if _arrays.is_torch(dtype) else x, y) if out is None else out


def matmul_experts(
    x: Values,
    experts: Weights,
    choices: Values,
    *,
    routing_weights: Values | None = None,
    activations: str = "float",
    activation_scale: float | None = None,
    bias: Values | None = None,
    glu: str | None = None,
    up: Weights | None = None,
) -> Any:
    """Multiplies each token by the experts that it chose, and returns float32.

    The other options are as for `matmul()`.

    Args:
        x: Activations of shape (tokens, inputs), or (tokens, k, inputs) with a row for each choice.
        experts: A stack of shape (experts, outputs, inputs).
        choices: Indexes of shape (tokens, k). -1 is no expert, and gives zeros.
        routing_weights: A weight for each choice. The result is then each token's weighted sum, of
            shape (tokens, outputs), instead of (tokens, k, outputs).
    """
    _check_weights(experts, 3, Weights)
    options = matmul_options(experts, activations, activation_scale)
    call = _Call(x, experts, options, bias, glu, up)
    chosen = _arrays.as_indexes(choices, "the choices")
    if chosen.ndim != 2 or call.x.shape[:-1] not in (chosen.shape[:1], chosen.shape):
        raise ShapeError(f"choices of shape {chosen.shape} do not fit x of {call.x.shape}")
    routing = c.routing(ctypes.addressof(experts._handles), experts.shape[0], address(chosen))
    routing.choices_per_token, routing.input_per_choice = chosen.shape[1], call.x.ndim == 3
    leading = chosen.shape
    if routing_weights is not None:
        shares = _arrays.as_float32(routing_weights, chosen.shape, "the routing weights")
        routing.weights, leading = address(shares), chosen.shape[:1]
    y = np.zeros((*leading, call.outputs), np.float32)
    check(core.fp4_matmul_experts(address(y), address(call.x), len(chosen), routing, options))
    return _arrays.like(x, y)


def weighted_sum(x: Values, tensor: Tensor) -> Any:
    """Returns `x @ tensor` in float32, for a matrix whose blocks run along its outputs."""
    _check_weights(tensor, 2, Tensor)
    array = _arrays.as_float32(x)
    rows, cols = tensor.shape
    _arrays.check_shape(array, (*array.shape[:-1], rows), "x")
    y = np.empty((*array.shape[:-1], cols), np.float32)
    options = c.weighted_sum_options(parallel_for=PARALLEL_FOR)
    count = math.prod(array.shape[:-1])
    check(core.fp4_weighted_sum(address(y), address(array), count, tensor._struct, options))
    return _arrays.like(x, rotate_rows(y, tensor.rotation, inverse=True) if tensor.rotation else y)
