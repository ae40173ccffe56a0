"""A faster `forward` for transformers' mixtures of experts: one call for each projection."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers.integrations import moe

from .. import _structs as c
from .._native import core
from ..errors import error_for
from ..linalg import matmul_options, set_glu
from ..weights import Weights
from .layers import glu_of, is_plain, with_bias
from .operands import GateAndUp, Operand, PackedMatrix
from .packed import PackedTensor


class _Projection:
    """One projection of all the experts of a layer."""

    def __init__(
        self, experts: Sequence[PackedMatrix], up: "_Projection | None", glu: str | None
    ) -> None:
        self.weights, self.up = Weights.stack([expert.weights for expert in experts]), up
        self.count, self.rows, self.inputs = self.weights.shape
        self.outputs = self.rows // 2 if glu and not up else self.rows
        # One call has one scale for its inputs. vLLM too takes the largest of the experts'.
        self.input_scale = max(expert.input_scale or 0 for expert in experts)
        input_scale = max(self.input_scale, up.input_scale if up else 0)
        self.options = matmul_options(self.weights, experts[0].activations, input_scale)
        if glu:
            set_glu(self.options, glu, self.weights, up.weights if up else None)

    def __deepcopy__(self, memo: Any) -> "_Projection":
        return self

    def multiply(self, x: Any, choices: Any, options: Any, routing_weights: Any = None) -> Any:
        tokens, per_token = choices.shape
        experts = ctypes.addressof(self.weights._handles)
        routing = c.routing(experts, self.count, choices.data_ptr(), per_token, x.ndim == 3)
        if routing_weights is None:
            y = x.new_empty((tokens, per_token, self.outputs))
        else:
            y, routing.weights = x.new_empty((tokens, self.outputs)), routing_weights.data_ptr()
        if status := core.fp4_matmul_experts(y.data_ptr(), x.data_ptr(), tokens, routing, options):
            raise error_for(status)
        return y


def _project(
    matrices: Sequence[Operand], up: _Projection | None = None, glu: str | None = None
) -> _Projection | None:
    """Returns None unless C can take all the experts in one call."""
    packed = [matrix for matrix in matrices if isinstance(matrix, PackedMatrix)]
    kinds = {
        (matrix.activations, matrix.weights.format, matrix.weights.rotation) for matrix in packed
    }
    return (
        _Projection(packed, up, glu) if len(packed) == len(matrices) and len(kinds) == 1 else None
    )


def _fused_glu(module: Any) -> str | None:
    if type(module).__name__ == "GptOssExperts":
        return "gpt-oss" if (module.alpha, module.limit) == (1.702, 7) else None
    is_usual = module.is_concatenated and type(module)._apply_gate is moe._default_apply_gate
    return glu_of(module.act_fn) if module.has_gate and is_usual else None


class _ExpertsPlan:
    """How a module's experts run. `first` is empty, or `down` None, if they cannot run fused."""

    def __init__(self, module: Any, first: PackedTensor, down: PackedTensor) -> None:
        self.matrices = first.matrices, down.matrices
        self.glu = _fused_glu(module)
        self.down = _project(down.matrices)
        pairs = [matrix for matrix in first.matrices if isinstance(matrix, GateAndUp)]
        if not pairs:
            parts = [_project(first.matrices, None, self.glu)]
        else:
            gates, up = [pair.gate for pair in pairs], _project([pair.up for pair in pairs])
            parts = [up and _project(gates, up, self.glu)] if self.glu else [_project(gates), up]
        is_usable = all(parts) and not (pairs and module.has_bias)
        self.first = [part for part in parts if part and is_usable]

    def __deepcopy__(self, memo: Any) -> "_ExpertsPlan":
        return self


class Experts(nn.Module):
    _plan: _ExpertsPlan | None = None

    @staticmethod
    def fits(module: Any) -> bool:
        """`use_experts_implementation` gives these facts to every module that it decorates."""
        facts = "has_gate", "has_bias", "is_concatenated", "is_transposed"
        is_known = all(hasattr(module, fact) for fact in facts)
        return is_known and not getattr(module, "has_post_expert_norm", False)

    def _current_plan(self, first: Any, down: Any) -> _ExpertsPlan | None:
        for weight in first, down:
            if type(weight) is not PackedTensor or weight.is_transposed != self.is_transposed:
                return None
        plan = self._plan
        if (
            not plan
            or plan.matrices[0] is not first.matrices
            or plan.matrices[1] is not down.matrices
        ):
            plan = self._plan = _ExpertsPlan(self, first, down)
        return plan

    @torch.compiler.disable
    def forward(self, *arguments: Any, **named: Any) -> Any:
        y = self._run(*arguments) if len(arguments) == 3 and not named else None
        return super().forward(*arguments, **named) if y is None else y

    def _run(self, x: Any, choices: Any, routing_weights: Any) -> Any:
        parameters, name = self._parameters, "gate_up_proj" if self.has_gate else "up_proj"
        plan = self._current_plan(parameters.get(name), parameters.get("down_proj"))
        routing_weights = routing_weights.contiguous()
        if not (plan and plan.first and plan.down and is_plain(x) and is_plain(routing_weights)):
            return None
        first, down = plan.first[0], plan.down
        if choices.ndim != 2 or (x.shape, routing_weights.shape) != (
            (len(choices), first.inputs),
            choices.shape,
        ):
            return None
        first_bias, down_bias = parameters.get(f"{name}_bias"), parameters.get("down_proj_bias")
        first_options = with_bias(first.options, first_bias, first.count * first.rows)
        down_options = with_bias(down.options, down_bias, down.count * down.rows)
        if first_options is None or down_options is None:
            return None

        choices = choices.to("cpu", torch.int32).contiguous()
        hidden = first.multiply(x, choices, first_options)
        if not plan.glu:
            ups = [up.multiply(x, choices, up.options) for up in plan.first[1:]]
            rows = torch.cat([hidden, *ups], -1).flatten(0, 1)
            rows = self._apply_gate(rows) if self.has_gate else self.act_fn(rows)
            hidden = rows.view(*choices.shape, down.inputs).float().contiguous()
        return down.multiply(hidden, choices, down_options, routing_weights)
