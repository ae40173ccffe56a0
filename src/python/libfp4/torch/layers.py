"""Faster `forward` methods for a model's own modules.

Each class here goes in front of a module's class, and leaves to that class whatever it cannot do
exactly: inputs that need gradients, children that have hooks or were replaced, other dtypes. A
module gets one if its code is that of the module that the class was written for, whatever its name.

torch.compile() must leave them alone: it would free a buffer of which C has only the address.
"""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor, float32, nn
from transformers import activations
from transformers.models.llama import modeling_llama as llama

from .. import _structs as c
from .._native import support
from ..execution import POOL
from .operands import PackedMatrix
from .packed import PackedTensor

_GLUS = {nn.SiLU: "swiglu", activations.SiLUActivation: "swiglu", activations.GELUTanh: "geglu"}


def _code_of(function: Any) -> Any:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return None
    return (
        code.co_code,
        code.co_names,
        [x for x in code.co_consts if x != function.__doc__ or not x],
    )


def has_code_of(function: Any, reference: Any) -> bool:
    """transformers copies Llama's code into hundreds of models, each with classes of its own."""
    return bool(_code_of(function) == _code_of(reference))


@functools.cache
def _in_front_of(fast: type, original: type) -> type:
    return type(original.__name__, (fast, original), {"__module__": original.__module__})


def accelerate(module: Any, fast: type) -> None:
    module.__class__ = _in_front_of(fast, module.__class__)


def is_plain(x: Any) -> bool:
    """Tells whether C can read a tensor's values, and nothing is lost by its doing so."""
    return (
        (type(x) is Tensor or type(x) is nn.Parameter)
        and x.dtype is float32
        and x.is_cpu
        and not (x.requires_grad and torch.is_grad_enabled())
        and x.is_contiguous()
    )


def with_bias(options: Any, bias: Any, count: int) -> Any:
    """Returns options that add the bias; None if C cannot read it."""
    if bias is None:
        return options
    if not is_plain(bias) or bias.numel() != count:
        return None
    options = type(options).from_buffer_copy(options)
    options.bias = bias.data_ptr()
    return options


def glu_of(activation: Any) -> str | None:
    return _GLUS.get(type(activation))


class Linear(nn.Module):
    @staticmethod
    def fits(module: Any) -> bool:
        return type(module).forward is nn.Linear.forward and type(module.weight) is PackedTensor

    def operand(self) -> PackedMatrix | None:
        weight = self._parameters.get("weight")
        return weight.matrix if type(weight) is PackedTensor and not weight.is_transposed else None

    @torch.compiler.disable
    def forward(self, input: Any) -> Any:
        packed = self.operand()
        if packed and is_plain(input):
            options = with_bias(packed.options, self._parameters["bias"], packed.outputs)
            if options is not None:
                return packed.multiply(input, options)
        return super().forward(input)


class RMSNorm(nn.Module):
    @staticmethod
    def fits(module: Any) -> bool:
        return has_code_of(type(module).forward, llama.LlamaRMSNorm.forward)

    def describe(self) -> Any:
        """Returns the norm as C takes it; None if C cannot read its weight."""
        weight = self._parameters.get("weight")
        if not is_plain(weight) or weight.ndim != 1 or not len(weight):
            return None
        return c.python_norm(weight.data_ptr(), len(weight), self.variance_epsilon)

    @torch.compiler.disable
    def forward(self, hidden_states: Any) -> Any:
        x, norm = hidden_states, self.describe()
        if norm is None or not is_plain(x) or x.shape[-1:] != (norm.size,):
            return super().forward(x)
        y = torch.empty_like(x)
        support.fp4_python_rms_norm(y.data_ptr(), x.data_ptr(), x.numel() // norm.size, norm, POOL)
        return y
