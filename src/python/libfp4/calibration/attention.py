"""Runs plain causal attention on libfp4's kernel, and measures the keys and values."""

from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ..attention import MAX_HEAD_SIZE, KVCache

_NAME = "libfp4"


def _attend(
    module: Any, queries: Any, keys: Any, values: Any, attention_mask: Any, **options: Any
) -> Any:
    if (maxima := getattr(module, "kv_maxima", None)) is not None:
        torch.maximum(
            maxima, torch.stack([x.detach().abs().max() for x in (keys, values)]), out=maxima
        )
    is_causal = options.get("is_causal")
    if (
        attention_mask is not None
        or not (getattr(module, "is_causal", True) if is_causal is None else is_causal)
        or any(options.get(name) is not None for name in ("position_bias", "softcap"))
        or keys.shape != values.shape
        or queries.shape[2:] != keys.shape[2:]
        or keys.shape[-1] > MAX_HEAD_SIZE
        or torch.is_grad_enabled()
    ):
        return sdpa_attention_forward(module, queries, keys, values, attention_mask, **options)
    batch, kv_heads, _, head_size = keys.shape
    cache = KVCache(kv_heads, head_size, batch=batch, key_bits=16, value_bits=16)
    operands = (x.transpose(1, 2) for x in (queries, keys, values))
    return cache.attend(*operands, scale=options.get("scaling")), None


def use_fused_attention(model: Any) -> None:
    """Changes only models that take their attention function from transformers' table."""
    transformers.AttentionInterface.register(_NAME, _attend)
    transformers.AttentionMaskInterface.register(_NAME, sdpa_mask)
    config = model.config.get_text_config()
    if config._attn_implementation == "sdpa" and model._supports_attention_backend:
        config._attn_implementation_internal = _NAME


def attentions_in(module: Any) -> list[Any]:
    """Returns the attention modules whose keys and values can be measured."""
    return [
        child
        for child in module.modules()
        if {"k_proj", "qkv_proj"} & child._modules.keys()
        and getattr(getattr(child, "config", None), "_attn_implementation", None) == _NAME
    ]


def start_measuring(attention: Any) -> None:
    """From now on, the module keeps its largest key and value in `kv_maxima`."""
    attention.kv_maxima = torch.zeros(2)
