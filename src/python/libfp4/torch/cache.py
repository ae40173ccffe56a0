"""Keeps libfp4's KV caches inside transformers' DynamicCache."""

from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from ..attention import KVCache


class KVLayer(DynamicLayer):
    """A layer of a DynamicCache that is held in a KVCache.

    It turns into an ordinary layer if anything but the fused layer writes to it.
    """

    def __init__(self, cache: KVCache) -> None:
        self.cache, self.is_initialized, self.device = cache, True, torch.device("cpu")

    @property
    def sizes(self) -> tuple[int, int, int]:
        batch, _, kv_heads, head_size = self.cache.shape
        return batch, kv_heads, head_size

    def _read(self) -> tuple[Any, Any]:
        keys, values = (torch.from_numpy(array).transpose(1, 2) for array in self.cache.read())
        return keys, values

    def _make_ordinary(self) -> Any:
        keys, values = self._read()
        self.__class__ = DynamicLayer
        self.__dict__.update(keys=keys, values=values)
        del self.cache
        return self

    keys = property(
        lambda self: self._read()[0], lambda self, new: setattr(self._make_ordinary(), "keys", new)
    )
    values = property(
        lambda self: self._read()[1],
        lambda self, new: setattr(self._make_ordinary(), "values", new),
    )

    def get_seq_length(self) -> int:
        return len(self.cache)

    def update(self, *arguments: Any, **named: Any) -> Any:
        return self._make_ordinary().update(*arguments, **named)

    def reset(self) -> None:
        self._make_ordinary().reset()

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            self._make_ordinary().crop(tokens_to_remove)
        else:
            self.cache.truncate(max(len(self.cache) + int(tokens_to_remove), 0))

    def reorder_cache(self, beam_idx: Any) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.cache = self.cache.select(torch.arange(self.cache.shape[0]).repeat_interleave(repeats))

    def batch_select_indices(self, indices: Any) -> None:
        self.cache = self.cache.select(torch.arange(self.cache.shape[0])[indices])


def find_kv_cache(
    cache: Any, index: int, shape: tuple[int, int, int], bits: tuple[int, int]
) -> KVCache | None:
    """Returns a layer's cache of (batch, kv_heads, head_size), and makes it if the layer is empty.

    The result is None if transformers' cache is of another kind, or holds other tensors.
    """
    batch, kv_heads, head_size = shape
    if cache is not None:
        if type(cache) is not DynamicCache or index >= len(cache.layers):
            return None
        layer = cache.layers[index]
        if type(layer) is KVLayer:
            return layer.cache if layer.sizes == shape else None
        if type(layer) is not DynamicLayer or layer.is_initialized:
            return None
    made = KVCache(kv_heads, head_size, batch=batch, key_bits=bits[0], value_bits=bits[1])
    if cache is not None:
        cache.layers[index] = KVLayer(made)
    return made
