"""Quantized arrays."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays
from . import _structs as c
from ._arrays import FLOAT32, Array, DType, Values, address
from ._names import RULES, look_up
from ._native import core
from .errors import ArgumentError, DTypeError, ScaleError, ShapeError, check
from .execution import PARALLEL_FOR
from .formats import Format, find_format
from .rotation import Rotation, as_rotation, rotate_rows
from .weights import Weights

Shape = tuple[int, ...]

_DENSE_ROWS = c.dequantize_options(parallel_for=PARALLEL_FOR)


@dataclass(frozen=True)
class ErrorStats:
    """What quantizing has cost. The fields are those of C's `fp4_error_stats`."""

    mse: float
    sqnr_db: float
    max_error: float
    signal_energy: float
    error_energy: float
    values: int
    blocks: int
    clipped_blocks: int
    overflowed_blocks: int
    flushed_blocks: int
    zero_blocks: int
    damaged_blocks: int


@functools.lru_cache(maxsize=1024)
def storage_shapes(format: Format, shape: Shape) -> tuple[int, Shape, Shape]:
    """Returns the number of rows, and the shapes of the codes' and the scales' bytes."""
    if not shape or min(shape) < 0 or math.prod(filter(None, shape)) >= 2**63:
        raise ShapeError(f"{shape} is not the shape of a tensor with at least one axis")
    *leading, cols = shape
    rows, sizes = math.prod(leading), c.sizes()
    check(core.fp4_tensor_sizes(sizes, format.number, rows, cols))
    scale_rows = leading if format.block_rows == 1 else [sizes.scale_rows]
    return rows, (*leading, sizes.row_code_bytes), (*scale_rows, sizes.row_scale_bytes)


def _with_shape(array: Array, shape: Shape, what: str) -> Array:
    """Takes an array of that shape, or a flat one. Any other is likely to be transposed."""
    if array.size != math.prod(shape) or (array.ndim > 1 and array.shape[-1] != shape[-1]):
        _arrays.check_shape(array, shape, what)
    return array.reshape(shape)


class Tensor:
    """An array in a block format, with its blocks along the last axis.

    A value is its element, times its block's scale, times the tensor scale. `quantize()` makes a
    Tensor. The constructor wraps codes and scales that you have, without copying them, and raises
    ScaleError if a scale is not valid.
    """

    __slots__ = ("_codes", "_format", "_rotation", "_row_scales", "_scales", "_shape", "_struct")

    def __init__(
        self,
        format: str,
        shape: Sequence[int],
        codes: Values,
        scales: Values | None = None,
        tensor_scale: float = 1.0,
        row_scales: Values | None = None,
        rotation: Rotation | int | None = None,
    ) -> None:
        described, sizes = find_format(format), tuple(map(operator.index, shape))
        _, code_shape, scale_shape = storage_shapes(described, sizes)
        codes = _arrays.as_bytes(codes, "the codes")
        scales = _arrays.as_bytes(b"" if scales is None else scales, "the scales")
        if row_scales is not None:
            row_scales = _with_shape(
                _arrays.as_float32(row_scales), sizes[:-1] or (1,), "row_scales"
            )
        self._rotation = as_rotation(rotation)
        self._hold(
            described,
            sizes,
            _with_shape(codes, code_shape, "the codes"),
            _with_shape(scales, scale_shape, "the scales"),
            row_scales,
        )
        self._struct.tensor_scale = float(tensor_scale)
        check(core.fp4_tensor_validate(self._struct, None))

    def _hold(
        self, format: Format, shape: Shape, codes: Array, scales: Array, row_scales: Array | None
    ) -> None:
        self._format, self._shape = format, shape
        self._codes, self._scales, self._row_scales = codes, scales, row_scales
        rows = math.prod(shape[:-1])
        self._struct = c.tensor(format.number, rows, shape[-1], address(codes), address(scales), 1)
        if row_scales is not None:
            self._struct.row_scales = address(row_scales)

    @classmethod
    def _empty(
        cls, format: Format, shape: Shape, rotation: Rotation | None, per_row: bool = False
    ) -> Tensor:
        _, code_shape, scale_shape = storage_shapes(format, shape)
        codes, scales = np.empty(code_shape, np.uint8), np.empty(scale_shape, np.uint8)
        has_row_scales = per_row or format.has_row_scales
        tensor = cls.__new__(cls)
        tensor._rotation = rotation
        tensor._hold(
            format, shape, codes, scales, np.ones(shape[:-1] or 1, "f4") if has_row_scales else None
        )
        return tensor

    @property
    def format(self) -> str:
        return self._format.name

    @property
    def shape(self) -> Shape:
        """The shape of the values."""
        return self._shape

    @property
    def codes(self) -> Array:
        """The elements' bits, as uint8. 4-bit element 2i is the low half of byte i."""
        return self._codes.view()

    @property
    def scales(self) -> Array:
        """The block scales' bytes, as uint8. 2-D blocks have one row for all of theirs."""
        return self._scales.view()

    @property
    def tensor_scale(self) -> float:
        """The multiplier of all values. It is 1 if the format has none, or under `row_scales`."""
        return 1.0 if self._row_scales is not None else float(self._struct.tensor_scale)

    @property
    def row_scales(self) -> Array | None:
        """None, or a float32 multiplier for each row, in place of the tensor scale."""
        return None if self._row_scales is None else self._row_scales.view()

    @property
    def rotation(self) -> Rotation | None:
        """What was applied before quantizing. `dequantize()` and `matmul()` allow for it."""
        return self._rotation

    @property
    def nbytes(self) -> int:
        arrays = self._codes, self._scales, self._row_scales
        return sum(array.nbytes for array in arrays if array is not None)

    def __repr__(self) -> str:
        return f"libfp4.Tensor({self.format}, {self._shape}, tensor_scale={self.tensor_scale:g})"

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self._codes, self._scales, self.tensor_scale, self._row_scales
        return Tensor, (self.format, self._shape, *arrays, self._rotation)

    def __array__(self, *_arguments: Any, **_named: Any) -> Array:
        raise DTypeError("a libfp4.Tensor is quantized; dequantize() gives its values")

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, index: int | slice) -> Tensor:
        """Returns a view of one entry, or of a run of entries, along the first axis."""
        if len(self._shape) < 2 or not isinstance(index, int | np.integer | slice):
            raise ShapeError("only the first of two or more axes takes an index or a slice")
        chosen = range(self._shape[0])[index]
        run = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
        if run.step != 1:
            raise ShapeError("a slice of a Tensor must have a step of 1")
        inner_rows, tile_rows = math.prod(self._shape[1:-1]), self._format.block_rows
        first, count = run.start * inner_rows, len(run) * inner_rows
        check(core.fp4_tensor_slice(c.tensor(), self._struct, first, count))

        codes = self._codes[index]
        if tile_rows == 1:
            scales = self._scales[index]
        else:
            scales = self._scales[first // tile_rows : math.ceil((first + count) / tile_rows)]
        row_scales = None if self._row_scales is None else self._row_scales[run.start : run.stop]
        view = Tensor.__new__(Tensor)
        view._rotation = self._rotation
        leading = codes.shape[:-1]
        row_scales = None if row_scales is None else row_scales.reshape(leading or 1)
        view._hold(self._format, (*leading, self._shape[-1]), codes, scales, row_scales)
        view._struct.tensor_scale = self._struct.tensor_scale
        return view

    def dequantize(self, dtype: DType = FLOAT32, *, out: Values | None = None) -> Any:
        """Returns the values, with any rotation undone.

        A dtype of PyTorch gives a tensor, and any other a NumPy array. With `out`, the values go
        there, in its dtype.
        """
        options = _DENSE_ROWS
        if out is None:
            held, number = (FLOAT32, c.F32) if dtype is FLOAT32 else _arrays.as_dtype(dtype)
            array = np.empty(self._shape, held)
        else:
            array, number, stride = _arrays.as_output(out, self._shape, self._codes, self._scales)
            options = c.dequantize_options(stride, parallel_for=PARALLEL_FOR)
        if self._rotation:
            rotated = np.empty(self._shape, FLOAT32)
            check(core.fp4_dequantize(address(rotated), c.F32, self._struct, _DENSE_ROWS))
            _arrays.narrow_into(array, rotate_rows(rotated, self._rotation, inverse=True))
        else:
            check(core.fp4_dequantize(address(array), number, self._struct, options))
        if out is not None:
            return out
        return array if dtype is FLOAT32 else _arrays.like(dtype, array)

    def pack(self) -> Weights:
        """Copies a matrix, or a stack of experts' matrices, into the fastest layout to multiply."""
        matrices = [self[i] for i in range(len(self))] if len(self._shape) == 3 else [self]
        structs = [matrix._struct for matrix in matrices]
        return Weights._pack(self.format, self._shape, structs, self._rotation)

    def measure_error(self, original: Values) -> ErrorStats:
        """Compares the tensor with the values that it was made from."""
        array, dtype, stride = _arrays.as_rows(original)
        _arrays.check_shape(array, self._shape, "the original")
        options, stats = c.error_options(stride, rotation=self._rotation or ()), c.error_stats()
        check(core.fp4_measure_error(stats, self._struct, address(array), dtype, options))
        return ErrorStats(**{name: getattr(stats, name) for name, _ in stats._fields_})

    def convert(self, format: str) -> Tensor:
        """Rewrites MXFP4 in another format.

        "nvfp4", "fp8_128x128" and "fp8_1x128" keep every value, or raise InexactError.
        "int4_g32" quantizes the values again.
        """
        result = Tensor._empty(find_format(format), self._shape, self._rotation)
        targets = "nvfp4", "fp8_128x128", "fp8_1x128", "int4_g32"
        if self.format != "mxfp4" or result.format not in targets:
            raise ArgumentError(f"only mxfp4 converts, and only to {', '.join(targets)}")
        if result.format == "nvfp4":
            check(core.fp4_mxfp4_to_nvfp4(result._struct, self._struct, 0))
        elif result.format == "int4_g32":
            rule = result._format.rule_number("search")
            check(core.fp4_mxfp4_to_int4(result._struct, self._struct, rule, None))
        else:
            check(core.fp4_mxfp4_to_fp8(result._struct, self._struct, None))
        return result

    def _packing(self, packing: str) -> tuple[int, int]:
        """Returns C's number for a packing, and the bytes that this tensor takes in it."""
        number, size, struct = (
            look_up(c.PACKINGS, packing, "packing"),
            ctypes.c_size_t(),
            self._struct,
        )
        check(core.fp4_export_size(size, number, struct.format, struct.rows, struct.cols))
        return number, size.value

    def export(self, packing: str) -> Array:
        """Returns the bytes as other software stores them, without the tensor scale.

        "high-first" gives the codes, with element 2i in the high half of byte i. "tiled-scales"
        gives the scales swizzled for Blackwell. "ggml" gives both, as ggml's blocks.
        """
        if self._rotation or self._row_scales is not None:
            raise ArgumentError(
                "no packing holds a rotation or row_scales, which this tensor needs"
            )
        number, size = self._packing(packing)
        data = np.empty(size, np.uint8)
        check(core.fp4_export(address(data), number, self._struct))
        return data

    @classmethod
    def from_export(
        cls,
        packing: str,
        data: Values,
        format: str,
        shape: Sequence[int],
        *,
        codes: Values | None = None,
        scales: Values | None = None,
        tensor_scale: float = 1.0,
    ) -> Tensor:
        """Undoes `export()`. Give the `codes` or the `scales` if the packing lacks them."""
        read = cls._empty(find_format(format), tuple(map(operator.index, shape)), None)
        number, size = read._packing(packing)
        array = _arrays.as_bytes(data, "the data").reshape(-1)
        _arrays.check_shape(array, (size,), "the data")
        has_codes, has_scales = (
            number != c.PACKINGS["tiled-scales"],
            number != c.PACKINGS["high-first"],
        )
        if has_codes == (codes is not None) or has_scales == (scales is not None):
            lacking = (
                "neither codes nor scales"
                if has_codes == has_scales
                else ("the scales" if has_codes else "the codes")
            )
            raise ArgumentError(f"{packing} needs {lacking} beside the data")
        check(core.fp4_import(read._struct, address(array), number))
        arrays = read._codes if has_codes else codes, read._scales if has_scales else scales
        return cls(format, shape, *arrays, tensor_scale)


def set_tensor_scale(options: Any, amax: float | None, scale: float | None) -> None:
    """Fills in two options, for which C takes 0 to mean that they were not given."""
    if amax is not None:
        options.tensor_amax = float(amax)
    if scale is not None:
        options.tensor_scale = float(scale)
        if options.tensor_scale == 0:
            raise ScaleError(f"the tensor scale must be a positive float32, not {scale}")


def quantize(
    values: Values,
    format: str,
    *,
    rule: str = "standard",
    tensor_amax: float | None = None,
    tensor_scale: float | None = None,
    per_row: bool = False,
    importance: Values | None = None,
    rotation: Rotation | int | None = None,
    seed: int | None = None,
) -> Tensor:
    """Quantizes an array of any shape, in blocks along its last axis.

    float32, float16 and bfloat16 are read in place. Other real types are rounded to float32 first.

    Args:
        format: One of `FORMATS`, such as "nvfp4" or "mxfp4".
        rule: How block scales are chosen; one of `FORMATS[format].rules`. "search" has the least
            error, and "standard" gives the bytes that other software does.
        tensor_amax: The largest magnitude, from which the tensor scale follows. By default it is
            measured.
        tensor_scale: The tensor scale itself. 1 means none.
        per_row: Gives each row a tensor scale of its own, in `row_scales`.
        importance: For "search", the weight of each column's squared error.
        rotation: A Hadamard rotation to apply first.
        seed: Turns on stochastic rounding, with this seed.

    Raises:
        NotFiniteError: A value is NaN or Inf.
    """
    array, dtype, stride = _arrays.as_rows(values)
    described = find_format(format)
    options = c.quantize_options(0, 0, 0, stride, 0, PARALLEL_FOR)
    if rule != "standard":
        options.scale_rule = described.rule_number(rule)
    set_tensor_scale(options, tensor_amax, tensor_scale)
    if importance is not None:
        if options.scale_rule != RULES["search"]:
            raise ArgumentError('importance goes with rule="search"')
        importance = _arrays.as_float32(importance, array.shape[-1:], "the importance")
        options.importance = address(importance)
    rotation = as_rotation(rotation)
    if rotation:
        options.rotation = rotation
    if seed is not None:
        options.stochastic, options.seed = True, seed
    tensor = Tensor._empty(described, array.shape, rotation, per_row)
    check(core.fp4_quantize(tensor._struct, address(array), dtype, options))
    return tensor
