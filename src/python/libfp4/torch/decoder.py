"""A faster `forward` for Llama's decoder layer and its copies: one call into C."""

import ctypes
import inspect
import warnings
from itertools import chain, repeat
from operator import contains
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers.models.granite.modeling_granite import GraniteDecoderLayer
from transformers.models.granitemoe.modeling_granitemoe import GraniteMoeDecoderLayer
from transformers.models.llama import modeling_llama as llama
from transformers.models.mistral.modeling_mistral import MistralAttention
from transformers.models.mixtral.modeling_mixtral import MixtralDecoderLayer
from transformers.models.qwen2.modeling_qwen2 import Qwen2Attention
from transformers.models.qwen3.modeling_qwen3 import Qwen3Attention

from .. import _structs as c
from .._arrays import address
from .._native import support
from ..attention import MAX_HEAD_SIZE, additive
from ..execution import POOL
from ..linalg import set_glu
from .cache import find_kv_cache
from .layers import Linear, RMSNorm, glu_of, has_code_of, is_plain, with_bias

_LAYERS = llama.LlamaDecoderLayer, MixtralDecoderLayer, GraniteDecoderLayer, GraniteMoeDecoderLayer
_ATTENTIONS = llama.LlamaAttention, MistralAttention, Qwen2Attention, Qwen3Attention
_SETTINGS = "scaling", "is_causal", "layer_idx", "variance_epsilon", "residual_multiplier"
_GLOBAL_HOOKS = [
    nn.modules.module._global_forward_hooks,
    nn.modules.module._global_forward_pre_hooks,
]


# These are taken now, so that a class that is patched later is no longer a copy of itself.
_FORWARDS = {known: known.forward for known in (*_LAYERS, *_ATTENTIONS, llama.LlamaMLP)}


def _is_copy(forward: Any, *classes: Any) -> bool:
    return any(has_code_of(forward, _FORWARDS[known]) for known in classes)


class _CannotFuse(Exception):
    """A part of the layer is not what C computes, or someone watches it."""


class _Snapshot:
    """Notices when some modules get a hook, or another child, parameter, setting or `forward`."""

    def __init__(self, layer: Any, parts: list[Any]) -> None:
        names = "_modules", "_parameters", "_forward_hooks", "_forward_pre_hooks"
        self.tables = [layer._modules, *(getattr(part, name) for part in parts for name in names)]
        self.tables += _GLOBAL_HOOKS
        self.attributes = [vars(part) for part in parts]
        self.classes = list({type(part) for part in parts})
        settings = [
            (vars(m), name) for m in (layer, *parts) for name in _SETTINGS if name in vars(m)
        ]
        self.owners, self.settings = (
            [owner for owner, _ in settings],
            [name for _, name in settings],
        )
        self.contents = list(self._contents())  # Holding these keeps their ids from being reused.
        self.floats = [item for item in self.contents if type(item) is nn.Parameter]
        self.storages = [item.untyped_storage() for item in self.floats]
        self.state = self._state()

    def _contents(self) -> Any:
        return chain.from_iterable(map(dict.values, self.tables))

    def _state(self) -> list[Any]:
        # This runs for every layer and token, so its loops are all in C.
        return [
            *map(id, self._contents()),
            *map(torch.Tensor.data_ptr, self.floats),
            *map(contains, self.attributes, repeat("forward")),
            *map(getattr, self.classes, repeat("forward")),
            *map(dict.get, self.owners, self.settings),
        ]

    def is_current(self) -> bool:
        return self._state() == self.state

    def __deepcopy__(self, memo: Any) -> None:
        return None


def _check_unobserved(module: Any) -> None:
    """transformers' own hooks, once installed, stay; they would only collect attention weights."""
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    foreign = [h for h in hooks if not getattr(h, "__module__", "").startswith("transformers.")]
    if foreign or any(_GLOBAL_HOOKS) or "forward" in vars(module):
        raise _CannotFuse


def _norm(module: Any, size: int) -> Any:
    _check_unobserved(module)
    norm = module.describe() if isinstance(module, RMSNorm) else None
    if norm is None or norm.size != size:
        raise _CannotFuse
    return norm


class _LayerPlan:
    """A layer as C takes it. It points into the modules, which the layer's snapshot keeps alive."""

    def __init__(self, layer: Any) -> None:
        attention, self.mlp = layer.self_attn, layer.mlp_module()
        _check_unobserved(attention)
        forward = type(attention).forward
        if not _is_copy(forward, *_ATTENTIONS) or attention.head_dim > MAX_HEAD_SIZE:
            raise _CannotFuse
        for name in "apply_rotary_pos_emb", "rotate_half":
            if not has_code_of(inspect.unwrap(forward).__globals__.get(name), getattr(llama, name)):
                raise _CannotFuse

        self.factor = ctypes.c_float(getattr(layer, "residual_multiplier", 1))
        self.index, self.is_causal, self.config = (
            attention.layer_idx,
            attention.is_causal,
            attention.config,
        )
        self.head_size = attention.head_dim
        width, self.hidden_size = self._operand(attention.q_proj).shape
        kv_width = self._operand(attention.k_proj).outputs
        self.kv_heads = kv_width // self.head_size
        if width % self.head_size or kv_width % self.head_size or self.head_size % 2:
            raise _CannotFuse

        struct = self.struct = c.python_layer(self.head_size, attention.scaling, pool=POOL)
        struct.attention_norm = _norm(layer.input_layernorm, self.hidden_size)
        struct.query = self._linear(attention.q_proj, (width, self.hidden_size))
        struct.key = self._linear(attention.k_proj, (kv_width, self.hidden_size))
        struct.value = self._linear(attention.v_proj, (kv_width, self.hidden_size))
        struct.shares_inputs = self._share_inputs(
            attention.q_proj, attention.k_proj, attention.v_proj
        )
        struct.output = self._residual(attention.o_proj, width)
        if _is_copy(forward, Qwen3Attention):
            struct.query_norm = _norm(attention.q_norm, self.head_size)
            struct.key_norm = _norm(attention.k_norm, self.head_size)
        try:
            struct.mlp_norm = _norm(layer.post_attention_layernorm, self.hidden_size)
            struct.glu, struct.down = self._glu_and_down(self.mlp)
            self.has_mlp = True
        except _CannotFuse:
            self.has_mlp = False
        self.scratch = support.fp4_python_layer_scratch(struct)

    def __deepcopy__(self, memo: Any) -> None:
        return None

    @staticmethod
    def _operand(module: Any) -> Any:
        _check_unobserved(module)
        packed = module.operand() if isinstance(module, Linear) else None
        if packed is None:
            raise _CannotFuse
        return packed

    def _share_inputs(self, *modules: Any) -> bool:
        """Tells whether one conversion of the activations serves them all."""
        return len({bytes(self._operand(module).options) for module in modules}) == 1

    def _linear(self, module: Any, shape: tuple[int, int]) -> Any:
        packed = self._operand(module)
        options = with_bias(packed.options, module.bias, packed.outputs)
        if options is None or packed.shape != shape:
            raise _CannotFuse
        return c.python_linear(
            packed.handle, ctypes.pointer(c.matmul_options.from_buffer_copy(options))
        )

    def _residual(self, module: Any, inputs: int) -> Any:
        """Returns a projection that adds its result, times the multiplier, to its output."""
        linear = self._linear(module, (self.hidden_size, inputs))
        options = linear.options.contents
        options.accumulate, options.scales = True, ctypes.addressof(self.factor)
        if options.bias and self.factor.value != 1:
            raise _CannotFuse
        return linear

    def _glu_and_down(self, mlp: Any) -> tuple[Any, Any]:
        if not _is_copy(type(mlp).forward, llama.LlamaMLP) or not (glu := glu_of(mlp.act_fn)):
            raise _CannotFuse
        _check_unobserved(mlp)
        _check_unobserved(mlp.act_fn)
        gate, up = self._operand(mlp.gate_proj), self._operand(mlp.up_proj)
        if not self._share_inputs(mlp.gate_proj, mlp.up_proj):
            raise _CannotFuse
        shape = gate.outputs, self.hidden_size
        linear = self._linear(mlp.gate_proj, shape)
        options = linear.options.contents
        options.up.bias = self._linear(mlp.up_proj, shape).options.contents.bias
        set_glu(options, glu, gate.weights, up.weights)
        return linear, self._residual(mlp.down_proj, gate.outputs)

    def takes(self, x: Any, cosines: Any, sines: Any, mask: Any) -> bool:
        if not (is_plain(x) and is_plain(cosines) and is_plain(sines) and x.ndim == 3):
            return False
        batch, tokens, hidden_size = x.shape
        angles = cosines.shape
        return (
            hidden_size == self.hidden_size
            and batch * tokens > 0
            and angles == sines.shape
            and angles in ((1, tokens, self.head_size), (batch, tokens, self.head_size))
            and (mask is None or (type(mask) is torch.Tensor and mask.shape[1:3] == (1, tokens)))
            and vars(self.config)["_attn_implementation_internal"] == "sdpa"
        )


class DecoderLayer(nn.Module):
    kv_bits: tuple[int, int]
    _snapshot: _Snapshot | None = None
    _plan: _LayerPlan | None = None

    @staticmethod
    def fits(module: Any) -> bool:
        return _is_copy(type(module).forward, *_LAYERS)

    def mlp_module(self) -> Any:
        return self._modules.get("block_sparse_moe") or self.mlp

    def current_plan(self) -> _LayerPlan | None:
        if not (self._snapshot and self._snapshot.is_current()):
            mlp = self.mlp_module()
            skipped = set() if _is_copy(type(mlp).forward, llama.LlamaMLP) else set(mlp.modules())
            parts = [part for part in self.modules() if part is not self and part not in skipped]
            try:
                self._plan = _LayerPlan(self)
            except _CannotFuse:
                self._plan = None
            self._snapshot = _Snapshot(self, parts)
        return self._plan

    @torch.compiler.disable
    def forward(self, hidden_states: Any, *arguments: Any, **named: Any) -> Any:
        plan = None if arguments or self.training else self.current_plan()
        y = self._run(plan, hidden_states, named) if plan else None
        if y is not None:
            return y
        if min(self.kv_bits) < 16:
            message = (
                "a layer that cannot run fused keeps its KV cache in float32, whatever kv_bits is"
            )
            warnings.warn(message, stacklevel=1)
        return super().forward(hidden_states, *arguments, **named)

    def _run(self, plan: _LayerPlan, x: Any, named: dict[str, Any]) -> Any:
        cosines, sines = named.get("position_embeddings", (None, None))
        mask = named.get("attention_mask")
        if "past_key_values" in named or not plan.takes(x, cosines, sines, mask):
            return None
        if torch.is_grad_enabled() and any(p.requires_grad for p in self.parameters()):
            return None
        batch, count, _ = x.shape
        shape = batch, plan.kv_heads, plan.head_size
        cache = find_kv_cache(named.get("cache"), plan.index, shape, self.kv_bits)
        if cache is None:
            return None

        # A mask says all that there is to say, and need not be causal.
        is_causal = mask is None and named.get("is_causal", plan.is_causal) is not False
        scores = None if mask is None else additive(mask[:, 0].expand(batch, -1, -1))
        angles = cosines.data_ptr(), sines.data_ptr(), cosines.numel() // plan.head_size
        tokens = c.python_tokens(x.data_ptr(), *angles, is_causal)
        y, scratch = torch.empty_like(x), np.empty(batch * count * plan.scratch, np.float32)
        operands = y.data_ptr(), address(scratch), plan.struct, tokens
        cache._append(count, scores, support.fp4_python_run_layer, operands)
        if plan.has_mlp:
            return y
        return y.add(plan.mlp(self.post_attention_layernorm(y)), alpha=plan.factor.value)
