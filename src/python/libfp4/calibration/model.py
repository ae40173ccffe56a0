"""A transformers model that reads its weights when they are used, and runs one layer at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..checkpoint import Checkpoint, Entry
from ..errors import CheckpointError, NotFiniteError
from ..evaluation import check_language_model
from ..tensor import Tensor, quantize
from ..torch import layers
from ..torch.loader import build_model, unpack_other_floats
from ..torch.operands import GateAndUp, Operand, PackedMatrix
from ..torch.packed import PackedTensor
from ..torch.state import pack_matrices
from ..weights import pack
from .attention import use_fused_attention

# The largest magnitudes of a matrix for which the float16 scales of int8_g32 have room.
INT8_RANGE = 2.0**-10, 2.0**20


def amax_of(values: Any) -> float:
    return max(abs(float(bound)) for bound in values.aminmax())


class Stop(Exception):
    """Ends a forward pass that has given what was wanted of it."""


class Matrix:
    """One of the checkpoint's matrices. All its matmuls go through its model's observers."""

    def __init__(self, model: Model, name: str, expert: int, shape: tuple[int, ...]) -> None:
        self.model, self.name, self.expert, self.shape, self.nbytes = model, name, expert, shape, 0
        self.release()

    def release(self) -> None:
        self._original: Operand | None = None
        self._transposed: Operand | None = None
        self._in_int8: Operand | None = None
        self.solution: Tensor | None = None
        self.solved: Operand | None = None
        """The solution, ready to multiply."""

    @property
    def original(self) -> Any:
        if self._original is None:
            self._original = self.model.read(self.name)[self.expert]
        return self._original

    @property
    def in_int8(self) -> Operand:
        """The original as an int8 GEMM: several times as fast, and still far finer than 4 bits."""
        if self._in_int8 is None:
            values, self._in_int8 = self.dense(), self.original
            if INT8_RANGE[0] <= amax_of(values) <= INT8_RANGE[1]:
                rounded = quantize(values, "int8_g32", rule="search")
                self._in_int8 = PackedMatrix(rounded.pack(), "int8", None)
        return self._in_int8

    def change(self, values: Any) -> None:
        """Gives the original other values, until it is released."""
        self._original = PackedMatrix(pack(values), "float", None)
        self._in_int8 = None

    def dense(self) -> Any:
        return self.original.dense()

    def lookup(self, rows: Any) -> Any:
        return self.original.lookup(rows)

    def multiply(self, x: Any) -> Any:
        try:
            return self.model.on_matmul(self, x)
        except NotFiniteError:
            raise NotFiniteError(f"NaN or Inf arises at {self.name}, or just before it") from None

    def multiply_back(self, gradient: Any) -> Any:
        self.model.on_gradient(self, gradient)
        if self._transposed is None:
            self._transposed = PackedMatrix(pack(self.dense().T), "float", None)
        return self._transposed.multiply(gradient)


def original_matmul(matrix: Matrix, x: Any) -> Any:
    return matrix.original.multiply(x)


def parts_of(operand: Any) -> list[Matrix]:
    """Returns the matrices whose rows make up one of transformers' weights."""
    parts: list[Any] = [operand.gate, operand.up] if isinstance(operand, GateAndUp) else [operand]
    return parts


def matrices_in(module: Any) -> list[Matrix]:
    weights = [weight for weight in module.parameters() if isinstance(weight, PackedTensor)]
    return [part for weight in weights for operand in weight.matrices for part in parts_of(operand)]


def draw_tokens(probabilities: Any, generator: Any) -> Any:
    """Samples a token from each row. torch.multinomial() takes many times as long."""
    totals = probabilities.cumsum(-1)
    draws = torch.rand(*totals.shape[:-1], 1, generator=generator) * totals[..., -1:]
    return torch.searchsorted(totals, draws).clamp_(max=totals.shape[-1] - 1)


def first_of(output: Any) -> Any:
    """Returns a module's hidden states, which some modules put first in a tuple."""
    return output[0] if isinstance(output, tuple | list) else output


@contextlib.contextmanager
def replacing(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Gives an object an attribute of its own for a while."""
    before = vars(owner).get(name)
    vars(owner)[name] = value
    try:
        yield
    finally:
        if before is None:
            del vars(owner)[name]
        else:
            vars(owner)[name] = before


class Model:
    def __init__(self, folder: Path, planned: set[str], length: int) -> None:
        """`planned` names the weights that will be quantized, by which the layers are found."""
        self.folder = folder
        self.on_matmul: Callable[[Matrix, Any], Any] = original_matmul
        self.on_gradient: Callable[[Matrix, Any], None] = lambda _matrix, _gradient: None
        self._matrices: list[Matrix] = []
        self._checkpoint: Checkpoint | None = None
        self._read: dict[str, list[Operand]] = {}
        self.module, state = build_model(folder, self._matrices_of)
        check_language_model(self.module, folder, length)
        unpack_other_floats(self.module, lambda w: parts_of(w.matrices[0])[0].name in planned)
        use_fused_attention(self.module)
        for module in self.module.modules():
            if layers.RMSNorm.fits(module):
                layers.accelerate(module, layers.RMSNorm)
            elif isinstance(module, torch.nn.Linear):  # so that each call is one matmul
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        self._names = {x.data_ptr(): name for name, x in state.items() if type(x) is torch.Tensor}

        def planned_in(module: Any) -> int:
            return sum(matrix.name in planned for matrix in matrices_in(module))

        lists = [
            module for module in self.module.modules() if isinstance(module, torch.nn.ModuleList)
        ]
        self.layers = max(lists, key=planned_in, default=())
        if not self.layers or not planned_in(self.layers):
            raise CheckpointError(f"{folder} has no stack of layers with weights to quantize")
        self.output_lengths: list[int | None] = [None] * len(self.layers)
        """For each layer that returns a tuple, its length."""

    def _matrices_of(self, entry: Entry) -> list[Matrix]:
        struct = entry._struct
        shape = struct.rows, struct.cols
        matrices = [Matrix(self, entry.name, expert, shape) for expert in range(struct.experts)]
        self._matrices += matrices
        return matrices

    def name_of(self, parameter: Any) -> str | None:
        """Returns the checkpoint's name for a parameter that is not packed, if it is just that."""
        return (
            self._names.get(parameter.data_ptr()) if type(parameter) is torch.nn.Parameter else None
        )

    def entry(self, name: str) -> Entry:
        self._checkpoint = self._checkpoint or Checkpoint(self.folder)
        return self._checkpoint[name]

    def read(self, name: str) -> list[Operand]:
        if name not in self._read:
            self._read[name] = pack_matrices(self.entry(name), "float")
        return self._read[name]

    def release(self) -> None:
        """Frees every weight, and unmaps the files, whose pages would count as our memory."""
        self._checkpoint = None
        self._read.clear()
        for matrix in self._matrices:
            matrix.release()

    def run(self, tokens: Any, stand_in: Callable[[int, Any, Any, Any], Any]) -> Any:
        """Returns the logits, with `stand_in(index, hidden, arguments, named)` for each layer."""

        def forward(index: int, *arguments: Any, **named: Any) -> Any:
            hidden = arguments[0] if arguments else named.pop("hidden_states")
            output, length = (
                stand_in(index, hidden, arguments[1:], named),
                self.output_lengths[index],
            )
            return (
                (output, *[None] * (length - 1)) if length and torch.is_tensor(output) else output
            )

        with contextlib.ExitStack() as stack:
            for index, layer in enumerate(self.layers):
                stack.enter_context(replacing(layer, "forward", partial(forward, index)))
            return self.module(input_ids=tokens, use_cache=False).logits

    def _inputs(self, index: int, tokens: Any) -> tuple[Any, Any, Any]:
        def stand_in(number: int, *inputs: Any) -> Any:
            if number == index:
                raise Stop(*inputs)
            return inputs[0]

        try:
            self.run(tokens, stand_in)
        except Stop as stop:
            return stop.args
        raise CheckpointError(f"{self.folder}: layer {index} never runs")

    def embed(self, tokens: Any) -> Any:
        return self._inputs(0, tokens)[0]

    def layer_for(self, index: int, tokens: Any) -> Callable[[Any], Any]:
        """Returns a layer as a function of its hidden states, with masks and positions bound."""
        _, arguments, named = self._inputs(index, tokens)
        return lambda hidden: first_of(self.layers[index](hidden, *arguments, **named))
