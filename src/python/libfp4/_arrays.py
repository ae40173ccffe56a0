"""Presents NumPy's arrays and PyTorch's tensors to C, without a copy wherever C can read them.

Inside the package everything is a NumPy array. PyTorch is never imported here: whoever has a tensor
has imported it.
"""

import ctypes
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _structs as c
from .errors import ArgumentError, DTypeError, ShapeError

Array = npt.NDArray[Any]
Values = Any
"""A NumPy array, a PyTorch tensor on the CPU, or anything else that `np.asarray()` takes."""
DType = Any
"""float32, float16 or bfloat16: a dtype of NumPy, of ml_dtypes or of PyTorch."""

FLOAT32 = np.dtype(np.float32)
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])  # NumPy has no bfloat16 of its own.
DTYPES: dict[int, np.dtype[Any]] = {c.F32: FLOAT32, c.BF16: BFLOAT16_BITS, c.F16: np.dtype("f2")}
_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor | torch.dtype)


def address(array: Any) -> int:
    try:  # This way is four times as fast, but needs a writable, dense array.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        return int(array.ctypes.data)


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise DTypeError(f"the tensor must be dense and on the CPU, but is on {tensor.device}")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise DTypeError(f"a {type(tensor).__name__} has no plain values; dequantize it first")
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy()).view(BFLOAT16_BITS)
    if tensor.is_floating_point() and tensor.itemsize == 1:
        raise DTypeError(f"{tensor.dtype} is quantized already; see libfp4.torch.from_tensors()")
    return np.asarray(tensor.numpy(force=True))


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if dtype_number(array.dtype) == c.BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def like(example: Any, array: Array) -> Any:
    """Returns the array as a tensor, if the example is a tensor or a dtype of PyTorch."""
    return to_torch(array) if is_torch(example) else array


def as_array(values: Values) -> Array:
    if type(values) is np.ndarray:
        return values
    if is_torch(values):
        return _from_torch(values)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ShapeError(f"the values do not form an array: {error}") from None


def dtype_number(dtype: np.dtype[Any]) -> int | None:
    number = _NUMBERS.get(dtype)
    return c.BF16 if number is None and dtype.name == "bfloat16" else number


def as_dtype(dtype: DType) -> tuple[np.dtype[Any], int]:
    """Returns the NumPy dtype that holds such values, and C's number for it."""
    try:
        name = str(dtype).removeprefix("torch.") if is_torch(dtype) else dtype
        held = BFLOAT16_BITS if name is not dtype and name == "bfloat16" else np.dtype(name)
    except TypeError:
        held = None
    if held is None or (number := dtype_number(held)) is None:
        raise DTypeError(
            f"the dtype must be float32, float16, or the bfloat16 of PyTorch or ml_dtypes, "
            f"not {dtype!r}"
        )
    return held, number


def _widened(array: Array) -> Array:
    if array.dtype == BFLOAT16_BITS:
        return (array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)
    if array.dtype.kind not in "fiub" and dtype_number(array.dtype) is None:
        raise DTypeError(f"the values must be real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):  # C reports the infinities.
        return array.astype(np.float32, copy=False)


def row_stride(array: Array) -> int | None:
    """Returns the stride at which C can step through the rows; None if there is none."""
    if array.flags.c_contiguous:
        return 0
    stride, step = array.strides[0], array.strides[-1]
    if array.ndim == 2 and step == array.itemsize and stride >= step * array.shape[1]:
        return stride
    return None


def as_rows(values: Values) -> tuple[Array, int, int]:
    """Returns an array whose rows C can read, C's number for its dtype, and its stride."""
    array = as_array(values)
    number = dtype_number(array.dtype)
    if number is None:
        array, number = _widened(array), c.F32
    if array.ndim == 0:
        raise ShapeError("the values must have at least one axis")
    stride = row_stride(array)
    return (np.ascontiguousarray(array), number, 0) if stride is None else (array, number, stride)


def check_shape(array: Array, shape: tuple[int, ...], what: str) -> None:
    if array.shape != shape:
        raise ShapeError(f"{what} must have the shape {shape}, not {array.shape}")


def as_float32(values: Values, shape: tuple[int, ...] | None = None, what: str = "") -> Array:
    """Returns a dense and aligned array, as a `float *` needs."""
    array = np.require(_widened(as_array(values)), requirements=["C", "A"])
    if shape is not None:
        check_shape(array, shape, what)
    return array


def as_indexes(values: Values, what: str) -> Array:
    """Returns a dense array of int32. An index that does not fit becomes one that C refuses."""
    array = as_array(values)
    if array.dtype.kind not in "iu" and array.size:
        raise DTypeError(f"{what} must be integers, not {array.dtype}")
    narrow = array.astype(np.int32, order="C")
    narrow[narrow != array] = np.iinfo(np.int32).min
    return narrow


def as_bytes(values: Values, what: str) -> Array:
    """Returns the bytes of an array of any one-byte type, such as uint8 or an FP8."""
    if is_torch(values) and values.itemsize == 1:
        values = values.view(sys.modules["torch"].uint8)
    is_buffer = isinstance(values, bytes | bytearray)
    array = np.frombuffer(values, np.uint8) if is_buffer else as_array(values)
    if array.itemsize != 1 or array.dtype.kind in "bS":
        raise DTypeError(f"{what} must have a one-byte type such as uint8, not {array.dtype}")
    return np.require(array.view(np.uint8), requirements="C")


def as_output(out: Values, shape: tuple[int, ...], *inputs: Array) -> tuple[Array, int, int]:
    """As `as_rows()`, for an array that C will write."""
    if not isinstance(out, np.ndarray) and not is_torch(out):
        raise DTypeError(f"out must be an array or a tensor, not {type(out).__name__}")
    array = as_array(out)
    check_shape(array, shape, "out")
    stride = row_stride(array)
    if stride is None or not array.flags.writeable:
        raise ArgumentError("out must be writable, and each of its rows contiguous")
    if any(np.may_share_memory(array, other) for other in inputs):
        raise ArgumentError("out must not overlap an input")
    return array, as_dtype(array.dtype)[1], stride


def narrow_into(out: Array, values: Array) -> None:
    """Rounds float32 values to the type of `out`."""
    if out.dtype == BFLOAT16_BITS:
        to_torch(out).copy_(to_torch(values))
    else:
        out[...] = values


class _ForeignMemory:
    def __init__(self, start: int, shape: tuple[int, ...], owner: Any) -> None:
        self.owner = owner
        self.__array_interface__ = {"data": (start, True), "shape": shape, "typestr": "|u1"}


def view_of(start: int | None, shape: tuple[int, ...], owner: Any) -> Array:
    """Returns a read-only array of bytes that C holds, which keeps their owner alive."""
    if not start or 0 in shape:
        return np.empty(shape, np.uint8)
    return np.asarray(_ForeignMemory(start, shape, owner))
