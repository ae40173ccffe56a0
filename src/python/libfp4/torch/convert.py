"""Converts quantized tensors to and from PyTorch's dtypes and torchao's classes, without loss."""

import math
from typing import Any

import numpy as np
import torch

from .._arrays import Array
from ..errors import ArgumentError, DTypeError, ShapeError
from ..formats import find_format
from ..tensor import Tensor

FP4, E4M3, E5M2 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn, torch.float8_e5m2
E8M0, F32 = torch.float8_e8m0fnu, torch.float32

# The dtypes of each format's elements and block scales.
_DTYPES = {
    "nvfp4": (FP4, E4M3),
    "nvfp4_bs8": (FP4, E4M3),
    "mxfp4": (FP4, E8M0),
    "mxfp4_bs8": (FP4, E8M0),
    "mxfp4_phase": (FP4, E8M0),
    "fp4_f32": (FP4, F32),
    "mxfp8_e4m3": (E4M3, E8M0),
    "mxfp8_e5m2": (E5M2, E8M0),
    "fp8_1x128": (E4M3, F32),
    "fp8_128x128": (E4M3, F32),
    "fp8_tensor": (E4M3, None),
    "fp8_row": (E4M3, None),
}
_MX_FORMATS = {FP4: "mxfp4", E4M3: "mxfp8_e4m3", E5M2: "mxfp8_e5m2"}


def _dtypes_of(format: str) -> tuple[Any, Any]:
    if format not in _DTYPES:
        raise ArgumentError(f"PyTorch has no dtypes for {format}, only for {', '.join(_DTYPES)}")
    return _DTYPES[format]


def _shared(array: Array) -> Any:
    """PyTorch has no read-only tensors, so what is mapped from a file is copied."""
    return torch.from_numpy(np.require(array, requirements=["W", "A"]))


def to_tensors(tensor: Tensor) -> tuple[Any, Any, Any]:
    """Returns the elements, the block scales and the tensor scale, which share the memory.

    The first two have PyTorch's dtypes, such as float4_e2m1fn_x2 and float8_e4m3fn, and the block
    scales are None if the format has none. The tensor scale is a float32 scalar, or a column if
    each row has its own.
    """
    if not isinstance(tensor, Tensor):
        raise DTypeError(
            f"this takes what libfp4.quantize() returns, not a {type(tensor).__name__}"
        )
    element_dtype, scale_dtype = _dtypes_of(tensor.format)
    if tensor.rotation:
        raise ArgumentError("the tensor is rotated, which PyTorch's tensors cannot record")
    if element_dtype == FP4 and tensor.shape[-1] != 2 * tensor.codes.shape[-1]:
        raise ShapeError(f"rows of {tensor.shape[-1]} values end in part of a block")
    scales = _shared(tensor.scales).view(scale_dtype) if scale_dtype else None
    if tensor.row_scales is None:
        tensor_scale = torch.tensor(tensor.tensor_scale, dtype=F32)
    else:
        tensor_scale = _shared(tensor.row_scales).view(*tensor.shape[:-1], 1)
    return _shared(tensor.codes).view(element_dtype), scales, tensor_scale


def _bytes_of(values: Any, dtype: Any, what: str) -> Any:
    allowed = (dtype, torch.uint8) if dtype.itemsize == 1 else (dtype,)
    if not isinstance(values, torch.Tensor) or values.dtype not in allowed:
        found = getattr(values, "dtype", type(values).__name__)
        raise DTypeError(f"{what} must be a tensor of {dtype}, not {found}")
    values = values.detach()
    return (values if dtype.itemsize == 1 else values.contiguous()).view(torch.uint8)


def from_tensors(
    format: str,
    elements: Any,
    scales: Any = None,
    tensor_scale: Any = 1.0,
    *,
    swizzled: bool = False,
) -> Tensor:
    """Undoes `to_tensors()`. The bytes may also come as uint8.

    Args:
        swizzled: The block scales are swizzled for Blackwell, as `torch._scaled_mm()` takes them.
    """
    format = find_format(format).name
    element_dtype, scale_dtype = _dtypes_of(format)
    codes = _bytes_of(elements, element_dtype, "the elements")
    if codes.ndim == 0:
        raise ShapeError("the elements must have at least one axis")
    shape = (*codes.shape[:-1], codes.shape[-1] * (2 if element_dtype == FP4 else 1))
    scales = _bytes_of(scales, scale_dtype, "the scales") if scale_dtype else scales

    multipliers = torch.as_tensor(tensor_scale, dtype=F32).detach()
    if multipliers.numel() == 1 and format != "fp8_row":
        scale, row_scales = float(multipliers), None
    else:
        try:
            scale, row_scales = 1.0, multipliers.expand(*shape[:-1], 1).reshape(-1)
        except RuntimeError:
            raise ShapeError(
                f"tensor scales of shape {tuple(multipliers.shape)} are not a column for {shape}"
            ) from None
    if swizzled:
        scales = Tensor.from_export("tiled-scales", scales, format, shape, codes=codes).scales
    return Tensor(format, shape, codes, scales, scale, row_scales)


def to_torchao(tensor: Tensor, dtype: Any = F32) -> Any:
    """Returns an NVFP4Tensor, an MXTensor or a Float8Tensor that stands for values of `dtype`."""
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
    from torchao.quantization import Float8Tensor
    from torchao.quantization.quantize_.common import KernelPreference

    elements, scales, tensor_scale = to_tensors(tensor)
    stored = elements.view(torch.uint8) if elements.dtype == FP4 else elements
    format = find_format(tensor.format)
    if format.name in _MX_FORMATS.values():
        how = format.block_size, dtype, KernelPreference.EMULATED
        return MXTensor(stored, scales, elements.dtype, *how, None, False)
    if format.name == "nvfp4":
        if tensor_scale.ndim == 3 and tensor_scale.eq(tensor_scale[:, :1]).all():
            tensor_scale = tensor_scale[:, :1]
        elif tensor_scale.ndim or len(tensor.shape) < 2:
            raise ArgumentError("torchao's NVFP4 is a matrix or a stack, with one scale for each")
        return NVFP4Tensor(stored, scales, format.block_size, dtype, tensor_scale)
    if not format.name.startswith("fp8"):
        raise ArgumentError(f"torchao has no class for {format.name}")
    if scales is None:
        scales = tensor_scale if tensor_scale.ndim else tensor_scale.view([1] * elements.ndim)
    block = [size // count for size, count in zip(tensor.shape, scales.shape, strict=False)]
    if scales.ndim != elements.ndim or _float8_format(tensor.shape, block) is None:
        raise ShapeError(f"torchao needs a whole number of blocks, and {tensor.shape} is not one")
    return Float8Tensor(stored, scales, block, dtype=dtype)


def _float8_format(shape: tuple[int, ...], block: list[int]) -> str | None:
    height, width = math.prod(block[:-1]), block[-1]
    if tuple(block) == shape:
        return "fp8_tensor"
    return {(1, 128): "fp8_1x128", (128, 128): "fp8_128x128", (1, shape[-1]): "fp8_row"}.get(
        (height, width)
    )


def from_torchao(tensor: Any) -> Tensor:
    """Takes an NVFP4Tensor, a Float8Tensor, or an MXTensor of 4 or 8 bits in blocks of 32."""
    kind = type(tensor).__name__
    if kind not in ("NVFP4Tensor", "MXTensor", "Float8Tensor"):
        raise DTypeError(f"a {kind} is none of torchao's NVFP4Tensor, MXTensor and Float8Tensor")
    elements, scales = tensor.qdata, tensor.scale
    if kind == "Float8Tensor":
        format = _float8_format(tuple(tensor.shape), list(tensor.block_size))
        if format is None:
            raise ArgumentError(f"libfp4 has no FP8 format with blocks of {tensor.block_size}")
        parts = (None, scales) if format in ("fp8_tensor", "fp8_row") else (scales, 1.0)
        return from_tensors(format, elements, *parts)

    if elements.ndim > 1 and elements.stride(-1) > 1:
        raise ShapeError("the tensor is transposed, so its blocks are not along its last axis")
    format = "nvfp4" if kind == "NVFP4Tensor" else _MX_FORMATS.get(tensor.elem_dtype)
    if format is None or tensor.block_size != find_format(format).block_size:
        raise ArgumentError("an MXTensor must have elements of 4 or 8 bits, in blocks of 32")
    tensor_scale = getattr(tensor, "per_tensor_scale", None)
    tensor_scale = 1.0 if tensor_scale is None else tensor_scale
    return from_tensors(format, elements, scales, tensor_scale, swizzled=tensor.is_swizzled_scales)
