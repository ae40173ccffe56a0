"""Reading models: safetensors, GGUF and .npy files, and folders, in any layout."""

from __future__ import annotations

import ctypes
import json
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _arrays
from . import _structs as c
from ._arrays import Array, address
from ._names import LAYOUTS, ROLES, name_of
from ._native import core, io
from .errors import ArgumentError, CheckpointError, MissingFileError, ShapeError, call_io
from .formats import BY_NUMBER
from .rotation import Rotation, as_rotation
from .tensor import Tensor, storage_shapes
from .weights import Weights, pack

Path = str | os.PathLike[str]

# The types of safetensors and GGUF that NumPy has, beside those of the core.
_OTHER_DTYPES = {"BOOL": "?", "F64": "f8"} | {
    f"{kind}{bits}": f"{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)
}


def encoded(text: Path) -> bytes:
    """Returns a path or a pattern as C takes it."""
    result = os.fsencode(text)
    if b"\0" in result:
        raise ArgumentError(f"{text!r} holds a null character")
    return result


class _Mapping:
    """Keeps an `fp4_model` open for as long as anything points into it."""

    def __init__(self, path: Path) -> None:
        self.handle = ctypes.c_void_p()
        if not os.path.lexists(encoded(path)):
            raise MissingFileError(f"{os.fsdecode(path)} does not exist")
        call_io(io.fp4_model_open, self.handle, encoded(path))
        weakref.finalize(self, io.fp4_model_close, self.handle).atexit = False


class _LoadedTensor:
    """Likewise for an `fp4_tensor`, which points into the mapping or into a copy of its own."""

    def __init__(self, mapping: _Mapping) -> None:
        self.mapping, self.struct = mapping, c.tensor()
        weakref.finalize(self, core.fp4_tensor_free, self.struct).atexit = False

    def rows(self, start: int | None, shape: tuple[int, ...], stride: int) -> Array:
        count, length = shape
        stride = stride or length
        flat = _arrays.view_of(start, ((count - 1) * stride + length if count else 0,), self)
        return np.lib.stride_tricks.as_strided(flat, shape, (stride, 1), writeable=False)


class ExpertPlace(NamedTuple):
    """Where a weight belongs in a mixture of experts."""

    block: str
    """The start of its name, such as "model.layers.3.mlp."."""
    projection: str
    """One of "gate", "up", "gate_up" and "down"."""
    expert: int
    """The expert's number, or 0 for a stack of them all."""


class Entry:
    """A tensor of a checkpoint. A quantized weight is one entry, with all its scales."""

    def __init__(self, mapping: _Mapping, struct: Any) -> None:
        self._mapping, self._struct = mapping, struct
        self.name: str = os.fsdecode(struct.name)
        self.type: str = struct.type.decode()
        """The format's name, or else the file's word, such as "BF16"."""
        self.format: str | None = self.type if struct.format else None
        self.layout: str | None = name_of(LAYOUTS, struct.layout)
        self.role: str | None = name_of(ROLES, struct.role)
        """What it is for, such as "linear", "embedding" or "router"."""
        self.rotation: Rotation | None = as_rotation(
            (struct.rotation.points, struct.rotation.sign_seed)  # type: ignore[arg-type]
        )
        self.nbytes: int = struct.bytes
        self.is_transposed: bool = struct.is_transposed
        """Whether `load()` and `pack()` give the transpose of the original, as for GPT-2."""
        shape = tuple(struct.shape[: struct.rank])
        if self.format and self.is_transposed:
            shape = (*shape[:-2], shape[-1], shape[-2])
        self.shape: tuple[int, ...] = shape
        """The shape that the tensor had before quantizing."""

    def __repr__(self) -> str:
        return f"libfp4.Entry({self.name}, {self.type}, {self.shape})"

    @property
    def expert_place(self) -> ExpertPlace | None:
        """None, unless this is a routed expert's weight or a stack of them."""
        place = c.expert_place()
        if not io.fp4_entry_expert_place(place, self._struct):
            return None
        block = os.fsdecode(self._struct.name[: place.block_length])
        return ExpertPlace(block, str(name_of(c.PROJECTIONS, place.projection)), place.expert)

    def _stored(self) -> Array:
        """Returns a read-only view of a tensor that is not quantized."""
        struct = self._struct
        dtype = _arrays.DTYPES[struct.dtype] if struct.has_dtype else _OTHER_DTYPES.get(self.type)
        if dtype is None:
            raise CheckpointError(f"{self.name} is in {self.type}, which libfp4 does not decode")
        data = _arrays.view_of(struct.data, (self.nbytes,), self._mapping)
        return data.view(dtype).reshape(self.shape)

    def read(self) -> Array:
        """Returns the values, in `shape` and with every transform undone.

        Quantized weights and floats of up to 32 bits give float32. Other types stay as they are.
        """
        struct = self._struct
        if not self.format:
            stored = self._stored()
            return np.array(_arrays.as_float32(stored) if struct.has_dtype else stored)
        values = np.empty((struct.experts, struct.rows, struct.cols), np.float32)
        for expert, matrix in enumerate(values):
            call_io(io.fp4_entry_read, address(matrix), struct, expert)
        return (values.swapaxes(1, 2) if self.is_transposed else values).reshape(self.shape)

    def _check_expert(self, expert: int | None) -> int:
        count = self._struct.experts
        if not (count == 1 if expert is None else 0 <= expert < count):
            raise ShapeError(f"{self.name} holds {count} experts; choose one, counting from 0")
        return expert or 0

    def _load(self, function: Any, expert: int) -> Tensor:
        loaded = _LoadedTensor(self._mapping)
        struct = loaded.struct
        call_io(function, struct, self._struct, expert)
        format, shape = BY_NUMBER[struct.format], (struct.rows, struct.cols)
        _, code_shape, scale_shape = storage_shapes(format, shape)
        codes = loaded.rows(struct.codes, code_shape, struct.codes_stride)
        scales = loaded.rows(struct.scales, scale_shape, struct.scales_stride)
        if not struct.row_scales:
            return Tensor(
                format.name, shape, codes, scales, struct.tensor_scale, None, self.rotation
            )
        row_scales = _arrays.view_of(struct.row_scales, (4 * struct.rows,), loaded).view("f4")
        return Tensor(format.name, shape, codes, scales, 1, row_scales, self.rotation)

    def load(self, expert: int | None = None) -> Tensor:
        """Returns a quantized matrix of (outputs, inputs), or one expert of a stack.

        It is read-only, and is a view of the file unless the layout forces a copy.
        """
        return self._load(io.fp4_entry_load_rotated, self._check_expert(expert))

    def pack(self) -> Weights:
        """Returns a matrix or a whole stack, quantized or not, ready to multiply."""
        if not self.format:
            stored = self._stored()
            return pack(stored.swapaxes(-1, -2) if self.is_transposed else stored)
        matrices = [self.load(expert).pack() for expert in range(self._struct.experts)]
        return matrices[0] if len(self.shape) == 2 else Weights.stack(matrices)

    def input_scale(self, expert: int | None = None) -> float | None:
        """Returns a W4A4 checkpoint's calibrated `activation_scale`, if it has one."""
        scale = ctypes.c_float()
        if self.format:
            call_io(io.fp4_entry_input_scale, scale, self._struct, self._check_expert(expert))
        return scale.value or None


class Checkpoint(Mapping[str, Entry]):
    """A model's tensors, by their names before quantizing.

    The files are mapped, not read, and must not change until the Checkpoint, its entries and the
    tensors loaded from them are all gone.
    """

    def __init__(self, path: Path) -> None:
        self._mapping = _Mapping(path)
        handle = self._mapping.handle
        structs = (io.fp4_model_entry(handle, i)[0] for i in range(io.fp4_model_count(handle)))
        entries = (Entry(self._mapping, struct) for struct in structs)
        self._entries = {entry.name: entry for entry in entries}

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def config(self) -> dict[str, Any] | None:
        """The contents of the folder's config.json, if it has one."""
        text = io.fp4_model_config_json(self._mapping.handle)
        return None if text is None else dict(json.loads(text))
