"""A tensor subclass that lets any model's own code use packed weights."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..errors import ArgumentError
from ..formats import FORMATS
from .operands import GateAndUp, Operand, PackedMatrix

aten = torch.ops.aten
logger = logging.getLogger("libfp4")


def _wrapper(cls: type, shape: Any, strides: Any, dtype: Any) -> Any:
    with torch.inference_mode(False):  # A view of a parameter has to be an ordinary tensor.
        return torch.Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device="cpu")


class _ReadOnly(torch.Tensor):
    """A tensor without storage. Operations get a copy of its values, and none may write to it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def dequantize(self) -> Any:
        raise NotImplementedError

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, _values: Any) -> None:
        raise ArgumentError("packed weights cannot be changed; give the module a new Parameter")

    def share_memory_(self) -> Any:
        """A forked process shares it already, since nothing writes to it."""
        return self

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        handle = _HANDLERS.get(op) if _Copy not in types else None
        result = handle(*args, **kwargs) if handle else op.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        written = tree_leaves([args[:1], kwargs.get("out")]) if op._schema.is_mutable else ()
        if any(isinstance(value, _ReadOnly) for value in written):
            raise ArgumentError(f"packed weights cannot be changed, as {op} would")
        logger.debug("dequantizing a weight for %s", op)
        args, kwargs = tree_map_only(_ReadOnly, lambda x: x.dequantize(), (args, kwargs))
        result = op(*args, **kwargs)
        return tree_map_only(torch.Tensor, _Copy, result) if op.is_view else result


class _Copy(_ReadOnly):
    """Stands in for a view of packed weights, where a write would be lost without notice."""

    held: Any

    def __new__(cls, values: Any) -> _Copy:
        tensor = _wrapper(cls, values.shape, values.stride(), values.dtype)
        tensor.held = values
        return tensor

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return repr(self.held)

    def dequantize(self) -> Any:
        return self.held

    def tolist(self) -> Any:
        return self.held.tolist()

    def numpy(self, **options: Any) -> Any:
        return self.held.numpy(**options)


class PackedTensor(_ReadOnly):
    """Stands for a float32 matrix, or a stack of them, whose values stay packed.

    Matmuls, embedding lookups, transposing and choosing an expert run on the packed values. Any
    other operation gets a dequantized copy, and none may write to it.
    """

    matrices: tuple[Operand, ...]
    is_stack: bool
    is_transposed: bool
    """Whether its last two axes are (inputs, outputs)."""
    matrix: PackedMatrix | None
    """The one matrix, if this is no more than that. The fused layers look for it."""

    def __new__(
        cls, matrices: Sequence[Operand], is_stack: bool, is_transposed: bool
    ) -> PackedTensor:
        first = matrices[0]
        shape = (*[len(matrices)] * is_stack, *first.shape[:: -1 if is_transposed else 1])
        tensor = _wrapper(cls, shape, None, torch.float32)
        tensor.matrices, tensor.is_stack = tuple(matrices), is_stack
        tensor.is_transposed = is_transposed
        tensor.matrix = first if isinstance(first, PackedMatrix) and not is_stack else None
        return tensor

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"PackedTensor(shape={tuple(self.shape)}, packed_bytes={self.packed_bytes})"

    def __deepcopy__(self, memo: Any) -> Any:
        return self.detach() if not getattr(self, "_is_param", False) else _as_parameter(self)

    @property
    def packed_bytes(self) -> int:
        return sum(matrix.nbytes for matrix in self.matrices)

    @property
    def has_blocks(self) -> bool:
        """Whether it is in a block format, and not in bfloat16 or the like."""
        first = self.matrices[0]
        first = first.gate if isinstance(first, GateAndUp) else first
        return not isinstance(first, PackedMatrix) or first.weights.format in FORMATS

    def dequantize(self) -> Any:
        """Returns the values as an ordinary tensor."""
        matrices = [matrix.dense() for matrix in self.matrices]
        values = torch.stack(matrices) if self.is_stack else matrices[0]
        return (values.mT if self.is_transposed else values).contiguous()


def _as_parameter(weight: PackedTensor) -> Any:
    return torch.nn.Parameter(weight, requires_grad=False)


def _same(weight: PackedTensor, **_options: Any) -> PackedTensor:
    return PackedTensor(weight.matrices, weight.is_stack, weight.is_transposed)


def _permute(weight: PackedTensor, axes: Sequence[int]) -> Any:
    if [axis % weight.ndim for axis in axes] != ([0, 2, 1] if weight.is_stack else [1, 0]):
        return NotImplemented
    return PackedTensor(weight.matrices, weight.is_stack, not weight.is_transposed)


def _transpose(weight: PackedTensor, first: int = 0, second: int = 1) -> Any:
    axes = list(range(weight.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return _permute(weight, axes)


def _select(weight: PackedTensor, axis: int, index: int) -> Any:
    if not weight.is_stack or axis != 0:
        return NotImplemented
    return PackedTensor([weight.matrices[index]], False, weight.is_transposed)


def _view(weight: PackedTensor, shape: Sequence[int]) -> Any:
    return _same(weight) if tuple(shape) == weight.shape else NotImplemented


def _expand(weight: PackedTensor, shape: Sequence[int], **_options: Any) -> Any:
    """PyTorch multiplies a batch that is not contiguous by a stack of copies of the matrix."""
    if weight.is_stack or tuple(shape[1:]) != weight.shape or shape[0] < 1:
        return _view(weight, shape)
    return PackedTensor(weight.matrices * shape[0], True, weight.is_transposed)


def _is_matmul(x: Any, weight: Any) -> bool:
    is_plain = type(x) is torch.Tensor and x.is_cpu and x.dtype == torch.float32
    return is_plain and isinstance(weight, PackedTensor)


def _mm(x: Any, weight: Any) -> Any:
    if not _is_matmul(x, weight) or weight.is_stack:
        return NotImplemented
    matrix = weight.matrices[0]
    multiply = matrix.multiply if weight.is_transposed else getattr(matrix, "multiply_back", None)
    return multiply(x.contiguous()) if multiply else NotImplemented


def _matmul(x: Any, weight: Any) -> Any:
    result = _mm(x, weight)
    return aten.matmul.default.decompose(x, weight) if result is NotImplemented else result


def _addmm(bias: Any, x: Any, weight: Any, **factors: Any) -> Any:
    product = NotImplemented if factors else _mm(x, weight)
    return product if product is NotImplemented else product.add_(bias)


def _bmm(x: Any, weight: Any) -> Any:
    if not _is_matmul(x, weight) or not weight.is_transposed:
        return NotImplemented
    pairs = zip(weight.matrices, x, strict=True)
    return torch.stack([matrix.multiply(rows.contiguous()) for matrix, rows in pairs])


def _embedding(weight: Any, indexes: Any, *_for_training: Any) -> Any:
    if not isinstance(weight, PackedTensor) or weight.is_stack or weight.is_transposed:
        return NotImplemented
    lookup = getattr(weight.matrices[0], "lookup", None)
    return lookup(indexes) if lookup else NotImplemented


_HANDLERS: dict[Any, Callable[..., Any]] = {
    aten.alias.default: _same,
    aten.detach.default: _same,
    aten.t.default: _transpose,
    aten.transpose.int: _transpose,
    aten.permute.default: _permute,
    aten.select.int: _select,
    aten.expand.default: _expand,
    aten.view.default: _view,
    aten.mm.default: _mm,
    aten.matmul.default: _matmul,
    aten.addmm.default: _addmm,
    aten.bmm.default: _bmm,
    aten.embedding.default: _embedding,
}


def weight_bytes(model: Any) -> int:
    """Returns the memory that a model's parameters take, with packed ones at their true size."""
    sizes: dict[int, int] = {}
    for parameter in model.parameters():
        if isinstance(parameter, PackedTensor):
            sizes |= {id(matrix): matrix.nbytes for matrix in parameter.matrices}
        else:
            sizes[id(parameter)] = parameter.nbytes
    return sum(sizes.values())
