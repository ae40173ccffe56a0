"""Fused attention over a quantized KV cache."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _arrays
from . import _structs as c
from ._arrays import Array, Values, address
from ._native import core
from .errors import ArgumentError, DTypeError, ShapeError, check
from .execution import PARALLEL_FOR

BITS = (4, 5, 8, 16)
MAX_HEAD_SIZE = 256


class KVCache:
    """The keys and values of one layer, for a batch of sequences of one length. It grows as needed.

    Keys and values take 4, 5 or 8 bits, or 16 for bfloat16. The latest tokens stay in bfloat16.
    """

    def __init__(
        self,
        kv_heads: int,
        head_size: int,
        *,
        batch: int = 1,
        key_bits: int = 5,
        value_bits: int = 4,
    ) -> None:
        if key_bits not in BITS or value_bits not in BITS:
            raise ArgumentError(f"keys and values take one of {BITS} bits")
        if not (0 < kv_heads < 2**16 and 0 < head_size <= MAX_HEAD_SIZE and 0 < batch < 2**31):
            raise ShapeError(f"sizes must be positive, and head_size at most {MAX_HEAD_SIZE}")
        self._config = c.kv_config(kv_heads, head_size, 0, key_bits, value_bits, batch)
        self._handle = ctypes.c_void_p()
        self._memory: Array | None = None
        self._length = self._capacity = 0
        self._sequences = (c.kv_sequence * batch)(*((index,) for index in range(batch)))
        self._lock = threading.Lock()  # C needs the cache to itself, and runs without the GIL.

    def __len__(self) -> int:
        """Returns the number of tokens in each sequence."""
        return self._length

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """That of the keys: (batch, tokens, kv_heads, head_size)."""
        config = self._config
        return config.sequences, self._length, config.kv_heads, config.head_size

    def _fill(self, source: KVCache, indexes: Sequence[int], capacity: int) -> None:
        """Moves to new memory for `capacity` tokens, with those sequences of `source`."""
        config, size, handle = self._config, ctypes.c_size_t(), ctypes.c_void_p()
        config.capacity = capacity
        check(core.fp4_kv_size(size, config))
        memory = np.empty(size.value, np.uint8)
        config.memory, config.memory_bytes = address(memory), memory.size
        check(core.fp4_kv_create(handle, config))
        length = len(source)
        for new, old in enumerate(indexes if length else ()):
            target, origin = c.kv_sequence(new), c.kv_sequence(old)
            check(core.fp4_kv_copy(handle, target, source._handle, origin, length))
        self._handle, self._memory, self._capacity, self._length = handle, memory, capacity, length

    def _append(
        self, tokens: int, mask: Array | None, function: Any, before: Any, after: Any = ()
    ) -> None:
        """Calls a C function that appends, with the cache and its sequences amid its arguments."""
        with self._lock:
            sequences, start = self._sequences, self._length
            if start + tokens > self._capacity:
                self._fill(self, range(len(sequences)), max(start + tokens, 2 * start) + 256)
            if mask is not None:
                _arrays.check_shape(mask, (len(sequences), tokens, start + tokens), "the mask")
            for index in range(len(sequences)):
                sequence = sequences[index]
                sequence.position, sequence.count = start, tokens
                sequence.mask = None if mask is None else address(mask[index])
            check(function(*before, self._handle, sequences, len(sequences), *after))
            self._length += tokens

    def attend(
        self,
        queries: Values,
        keys: Values,
        values: Values,
        *,
        scale: float | None = None,
        window: int | None = None,
        causal: bool = True,
        mask: Values | None = None,
    ) -> Any:
        """Appends new tokens, and returns the attention of their queries in float32.

        Args:
            queries: Of shape (batch, tokens, heads, head_size), as is the result. Consecutive heads
                share a KV head.
            keys: Of shape (batch, tokens, kv_heads, head_size), as are the values.
            scale: The factor on the scores; by default 1 / sqrt(head_size).
            window: Lets a query see only the tokens that are fewer positions from it.
            causal: If false, a query sees later tokens too.
            mask: Of shape (batch, tokens, all tokens). It is added to the scores, or if it is
                boolean, says which tokens a query may see.
        """
        batch, _, kv_heads, head_size = self.shape
        q = _arrays.as_float32(queries)
        if q.ndim != 4 or (q.shape[0], q.shape[3]) != (batch, head_size):
            raise ShapeError(
                f"queries must be ({batch}, tokens, heads, {head_size}), not {q.shape}"
            )
        if window is not None and window < 1:
            raise ArgumentError(f"the window must be positive, not {window}")
        _, tokens, heads, _ = q.shape
        k = _arrays.as_float32(keys, (batch, tokens, kv_heads, head_size), "the keys")
        v = _arrays.as_float32(values, k.shape, "the values")
        output = np.empty_like(q)
        if output.size:
            operands = *map(address, (output, q, k, v)), heads
            options = c.attention_options(
                scale or 0, window=window or 0, is_bidirectional=not causal
            )
            options.parallel_for = PARALLEL_FOR
            scores = None if mask is None else additive(mask)
            self._append(tokens, scores, core.fp4_append_and_attend, operands, [options])
        return _arrays.like(queries, output)

    def read(self) -> tuple[Array, Array]:
        """Returns the keys and the values as the last query sees them, in float32."""
        with self._lock:
            keys, values = np.empty((2, *self.shape), np.float32)
            for index in range(len(keys) if self._length else 0):
                sequence = c.kv_sequence(index, 0, self._length)
                outputs = address(keys[index]), address(values[index])
                check(core.fp4_kv_read(*outputs, self._handle, sequence))
        return keys, values

    def truncate(self, length: int) -> None:
        """Keeps the first `length` tokens of each sequence."""
        with self._lock:
            if not 0 <= length <= self._length:
                raise ShapeError(f"cannot keep {length} of {self._length} tokens")
            for sequence in self._sequences if self._length else ():
                check(core.fp4_kv_truncate(self._handle, c.kv_sequence(sequence.index), length))
            self._length = length

    def select(self, indexes: Values) -> KVCache:
        """Returns a new cache with copies of the chosen sequences, as beam search needs."""
        chosen = _arrays.as_indexes(indexes, "the indexes").reshape(-1).tolist()
        batch, _, kv_heads, head_size = self.shape
        if not all(0 <= index < batch for index in chosen):
            raise ShapeError(f"the indexes must be 0 to {batch - 1}")
        bits = {"key_bits": self._config.key_type, "value_bits": self._config.value_type}
        copy = KVCache(kv_heads, head_size, batch=len(chosen), **bits)
        with self._lock:
            copy._fill(self, chosen, max(self._capacity, 1))
        return copy

    def __copy__(self) -> KVCache:
        return self.select(range(self.shape[0]))

    def __deepcopy__(self, memo: Any) -> KVCache:
        return self.__copy__()


def additive(mask: Values) -> Array:
    array = _arrays.as_array(mask)
    if array.dtype.kind in "iu":
        raise DTypeError(
            "a mask is boolean, or floats to add to the scores; integers could be either"
        )
    if array.dtype == bool:
        array = np.where(array, np.float32(0), np.float32(-np.inf))
    return _arrays.as_float32(array)
