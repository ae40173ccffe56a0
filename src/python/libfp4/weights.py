"""Matrices in the layout that multiplies fastest."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _arrays
from . import _structs as c
from ._arrays import FLOAT32, Array, DType, Values, address
from ._native import core
from .errors import ArgumentError, DTypeError, ShapeError, check
from .execution import PARALLEL_FOR
from .rotation import Rotation, rotate_rows

_FLOAT_NAMES = {c.F32: "float32", c.BF16: "bfloat16", c.F16: "float16"}


class Weights:
    """A packed matrix of (outputs, inputs), or a stack of them with one for each expert.

    `Tensor.pack()`, `Entry.pack()` and `pack()` make one. It never changes, so threads
    may share it.
    """

    __slots__ = ("_format", "_handles", "_memory", "_rotation", "_shape")
    _format: str
    _handles: Any  # C's array of an `fp4_weights *` for each matrix
    _memory: tuple[Array, ...]  # what each of those lies in
    _rotation: Rotation | None
    _shape: tuple[int, ...]

    def __init__(self) -> None:
        raise TypeError("Weights come from Tensor.pack(), Entry.pack() or libfp4.pack()")

    @classmethod
    def _make(
        cls,
        format: str,
        shape: tuple[int, ...],
        rotation: Rotation | None,
        matrices: Sequence[tuple[int | None, Array]],
    ) -> Weights:
        weights = cls.__new__(cls)
        weights._format, weights._shape, weights._rotation = format, shape, rotation
        weights._handles = (ctypes.c_void_p * len(matrices))(*(handle for handle, _ in matrices))
        weights._memory = tuple(memory for _, memory in matrices)
        return weights

    @classmethod
    def _pack(
        cls, format: str, shape: tuple[int, ...], structs: list[Any], rotation: Rotation | None
    ) -> Weights:
        """Packs C's tensors, or its float matrices."""
        if len(shape) not in (2, 3) or not structs:
            raise ShapeError(f"weights are a matrix or a stack of matrices, not of shape {shape}")
        measure, fill = core.fp4_weights_size, core.fp4_weights_pack
        if format in _FLOAT_NAMES.values():
            measure, fill = core.fp4_weights_floats_size, core.fp4_weights_pack_floats
        matrices = []
        for struct in structs:
            size, handle = ctypes.c_size_t(), ctypes.c_void_p()
            check(measure(size, struct))
            memory = np.empty(size.value, np.uint8)
            check(fill(handle, struct, c.pack_options(0, address(memory), memory.size)))
            matrices.append((handle.value, memory))
        return cls._make(format, shape, rotation, matrices)

    @classmethod
    def stack(cls, experts: Sequence[Weights]) -> Weights:
        """Joins matrices of one format, shape and rotation into a stack, without copying them."""
        if not all(isinstance(w, Weights) for w in experts):
            raise DTypeError("a stack is made of packed Weights")
        if (
            len({(w.format, w.shape, w.rotation) for w in experts}) != 1
            or len(experts[0].shape) != 2
        ):
            raise ShapeError(
                "a stack needs one or more matrices, of one format, shape and rotation"
            )
        first = experts[0]
        matrices = [(w._handles[0], w._memory[0]) for w in experts]
        return cls._make(first.format, (len(experts), *first.shape), first.rotation, matrices)

    @property
    def format(self) -> str:
        """The name of the block format, or of the dtype if the values are not quantized."""
        return self._format

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def rotation(self) -> Rotation | None:
        return self._rotation

    @property
    def nbytes(self) -> int:
        return sum(memory.nbytes for memory in self._memory)

    def __repr__(self) -> str:
        return f"libfp4.Weights({self._format}, {self._shape})"

    def __copy__(self) -> Weights:
        return self

    def __deepcopy__(self, memo: Any) -> Weights:
        return self

    def __reduce__(self) -> Any:
        raise ArgumentError("packed weights cannot be pickled; store the Tensor, and pack it again")

    def __getitem__(self, expert: int) -> Weights:
        """Returns one matrix of a stack, without copying it."""
        if len(self._shape) != 3 or not isinstance(expert, int | np.integer):
            raise ShapeError("only a stack of experts takes an index, which is an integer")
        matrix = self._handles[expert], self._memory[expert]
        return self._make(self._format, self._shape[1:], self._rotation, [matrix])

    def lookup(self, rows: Values, dtype: DType = FLOAT32) -> Any:
        """Returns the values of the chosen rows, as an embedding does."""
        if len(self._shape) != 2:
            raise ShapeError("rows are looked up in one matrix, not in a stack")
        chosen = _arrays.as_indexes(rows, "the rows")
        held, number = _arrays.as_dtype(dtype)
        decoded, number = (FLOAT32, c.F32) if self._rotation else (held, number)
        values = np.empty((*chosen.shape, self._shape[1]), decoded)
        options = c.dequantize_options(parallel_for=PARALLEL_FOR)
        operands = self._handles[0], address(chosen), chosen.size
        check(core.fp4_weights_lookup(address(values), number, *operands, options))
        if self._rotation:
            restored = rotate_rows(values, self._rotation, inverse=True)
            values = np.empty(values.shape, held)
            _arrays.narrow_into(values, restored)
        return _arrays.like(dtype if _arrays.is_torch(dtype) else rows, values)


def pack(values: Values) -> Weights:
    """Packs a matrix of float32, float16 or bfloat16, or a stack of them, as it is."""
    array, dtype, stride = _arrays.as_rows(values)
    matrices = array if array.ndim == 3 else [array] if array.ndim == 2 else []
    structs = [c.float_matrix(address(matrix), dtype, *matrix.shape, stride) for matrix in matrices]
    return Weights._pack(_FLOAT_NAMES[dtype], array.shape, structs, None)
