"""A model's matrices of (outputs, inputs), as libfp4 holds them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from .._arrays import Array
from .._native import core
from ..errors import ShapeError, error_for
from ..linalg import matmul_options, weighted_sum
from ..tensor import Tensor
from ..weights import Weights


class Operand(Protocol):
    """It may also have `lookup()` for rows, and `multiply_back()` for x @ matrix.

    Without them, those operations get a dequantized copy.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def nbytes(self) -> int: ...

    def multiply(self, x: Any) -> Any:
        """Returns x @ matrix.T, for a contiguous float32 x on the CPU."""

    def dense(self) -> Any:
        """Returns the values in float32."""


class PackedMatrix:
    """The usual operand. Its options are made once, as decoding has little time for Python."""

    def __init__(self, weights: Weights, activations: str, input_scale: float | None) -> None:
        self.weights, self.activations, self.input_scale = weights, activations, input_scale
        self.shape, self.nbytes = weights.shape, weights.nbytes
        self.outputs, self.inputs = weights.shape
        self.handle = weights._handles[0]
        self.options = matmul_options(weights, activations, input_scale)

    def __deepcopy__(self, memo: Any) -> PackedMatrix:
        return self

    def multiply(self, x: Any, options: Any = None) -> Any:
        *leading, inputs = x.shape
        if inputs != self.inputs:
            raise ShapeError(f"a layer of {self.inputs} inputs was given {inputs}")
        y = x.new_empty((*leading, self.outputs))
        rows = x.numel() // inputs
        options = options or self.options
        if status := core.fp4_matmul(y.data_ptr(), x.data_ptr(), rows, self.handle, options):
            raise error_for(status)
        return y

    def lookup(self, rows: Any) -> Any:
        return self.weights.lookup(rows)

    def dense(self) -> Any:
        return self.weights.lookup(np.arange(self.outputs), torch.float32)


@dataclass(frozen=True)
class Prescaled:
    """A weight whose inputs are each multiplied by a number first, as AWQ leaves them."""

    operand: Operand
    multipliers: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operand.shape

    @property
    def nbytes(self) -> int:
        return self.operand.nbytes + self.multipliers.nbytes

    def multiply(self, x: Any) -> Any:
        return self.operand.multiply(x * torch.from_numpy(self.multipliers))

    def dense(self) -> Any:
        return self.operand.dense() * torch.from_numpy(self.multipliers)


@dataclass(frozen=True)
class Transposed:
    """A matrix that is stored as (inputs, outputs), with its blocks along its outputs."""

    tensor: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape[::-1]

    @property
    def nbytes(self) -> int:
        return self.tensor.nbytes

    def multiply(self, x: Any) -> Any:
        return weighted_sum(x, self.tensor)

    def dense(self) -> Any:
        return self.tensor.dequantize(torch.float32).T


@dataclass(frozen=True)
class GateAndUp:
    """Two weights that a checkpoint keeps apart, and transformers as one: the gate's rows first."""

    gate: Operand
    up: Operand

    @property
    def shape(self) -> tuple[int, ...]:
        outputs, inputs = self.gate.shape
        return outputs + self.up.shape[0], inputs

    @property
    def nbytes(self) -> int:
        return self.gate.nbytes + self.up.nbytes

    def multiply(self, x: Any) -> Any:
        return torch.cat([self.gate.multiply(x), self.up.multiply(x)], -1)

    def dense(self) -> Any:
        return torch.cat([self.gate.dense(), self.up.dense()])
