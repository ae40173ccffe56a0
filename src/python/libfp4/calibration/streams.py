"""The text's hidden states in two models at once: the original, and the quantized one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import CheckpointError
from .model import Matrix, Model, Stop, first_of, matrices_in, replacing
from .stages import TRACED_TOKENS, Stage, watching

ORIGINAL, QUANTIZED = STREAMS = "original", "quantized"


class Store:
    """Tensors by key: in memory up to a limit, and beyond that in a folder."""

    def __init__(self, folder: Path, memory_bytes: int) -> None:
        self.folder, self.room = folder, memory_bytes
        self.items: dict[tuple[Any, ...], Any] = {}

    def __contains__(self, key: tuple[Any, ...]) -> bool:
        return key in self.items

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        """Returns a copy, since a model's code may change its operands in place."""
        item = self.items[key]
        return torch.from_numpy(np.load(item)) if isinstance(item, Path) else item.clone()

    def __setitem__(self, key: tuple[Any, ...], tensor: Any) -> None:
        self.discard(key)
        if tensor.nbytes <= self.room:
            self.room -= tensor.nbytes
            self.items[key] = tensor.detach().clone()
        else:
            self.items[key] = self.folder / f"{'-'.join(map(str, key))}.npy"
            np.save(self.items[key], tensor.detach().numpy())

    def discard(self, key: tuple[Any, ...]) -> None:
        item = self.items.pop(key, None)
        if isinstance(item, Path):
            item.unlink()
        elif item is not None:
            self.room += item.nbytes


class Seen(NamedTuple):
    """What a stage meets in one stream, with a row for each token."""

    inputs: tuple[Any, ...]
    """The activations, and for experts also the router's choices and weights."""
    output: Any
    read: Any
    """The hidden states that the stage's reader gets; None if it has no reader."""


class LayerRun:
    """Runs one layer on both streams, as far as a stage needs.

    In the quantized stream, each matrix that has been solved is used in place of its original.
    The originals run in int8, whose noise averages out over the text.
    """

    def __init__(self, model: Model, index: int, batches: Sequence[Any], store: Store) -> None:
        self.model, self.layer, self.store = model, model.layers[index], store
        self.functions = [model.layer_for(index, tokens) for tokens in batches]
        self.index, self.sample = index, batches[0][:1, :TRACED_TOKENS]
        self.batches = range(len(batches))
        self.round_inputs: Callable[[Matrix, Any], Any] = lambda _matrix, x: x
        children = (
            (name, child, set(matrices_in(child))) for name, child in self.layer.named_children()
        )
        self.children = [child for child in children if child[2]]
        self.unsolved: set[Matrix] = set()
        self._lengths: dict[str, int | None] = {}

    def matmul(self, stream: str, matrix: Matrix, x: Any) -> Any:
        if stream == QUANTIZED and matrix.solved:
            return matrix.solved.multiply(x)
        return matrix.in_int8.multiply(x)

    def _remembering(self, stream: str, batch: int, stage: Stage | None) -> contextlib.ExitStack:
        """Keeps the final outputs of attention and the MLP, so that each runs once."""

        def forward(
            key: Any, run: Any, is_final: bool, is_watched: bool, *args: Any, **named: Any
        ) -> Any:
            if key in self.store and not is_watched:
                length = self._lengths[key[0]]
                return (
                    self.store[key] if length is None else (self.store[key], *[None] * (length - 1))
                )
            output = run(*args, **named)
            is_plain = torch.is_tensor(output) or all(more is None for more in output[1:])
            if is_final and is_plain and stage:
                self._lengths[key[0]] = None if torch.is_tensor(output) else len(output)
                self.store[key] = first_of(output)
            return output

        stack = contextlib.ExitStack()
        for name, child, matrices in self.children:
            is_final = stream == ORIGINAL or matrices.isdisjoint(self.unsolved)
            is_watched = bool(stage and stage.matrices[0] in matrices)
            remembering = partial(
                forward, (name, stream, batch), child.forward, is_final, is_watched
            )
            stack.enter_context(replacing(child, "forward", remembering))
        return stack

    def watch(self, stream: str, batch: int, stage: Stage) -> Seen:
        """In the quantized stream, the stage itself is not run, and gives zeros."""
        seen: dict[str, Any] = {"output": None, "read": None}

        def arrive(*inputs: Any) -> None:
            seen["inputs"] = tuple(x.reshape(-1, x.shape[-1]) for x in inputs)
            if not stage.reader:
                raise Stop

        def matmul(matrix: Matrix, x: Any) -> Any:
            if matrix is stage.matrices[0] and not stage.experts:
                x = self.round_inputs(matrix, x) if stream == QUANTIZED else x
                arrive(x)
                if stream == QUANTIZED:
                    return x.new_zeros(*x.shape[:-1], matrix.shape[0])
            return self.matmul(stream, matrix, x)

        def experts(run: Any, *inputs: Any) -> Any:
            arrive(*inputs)
            seen["output"] = run(*inputs) if stream == ORIGINAL else torch.zeros_like(inputs[0])
            return seen["output"].clone()

        def see(module: Any, hidden: Any) -> None:
            if module is stage.reader and "inputs" in seen:
                seen["read"] = hidden.reshape(-1, hidden.shape[-1])
                raise Stop

        with self._remembering(stream, batch, stage) as stack, contextlib.suppress(Stop):
            stack.enter_context(replacing(self.model, "on_matmul", matmul))
            stack.enter_context(watching(self.layer, see))
            if stage.experts:
                stack.enter_context(
                    replacing(stage.experts, "forward", partial(experts, stage.experts.forward))
                )
            self.functions[batch](self.store[stream, batch])
        if "inputs" not in seen:
            raise CheckpointError(
                f"{stage.matrices[0].name} is used for some text and not for other; exclude it"
            )
        return Seen(**seen)

    def advance(self) -> None:
        """Moves both streams on to the layer's output."""
        for stream in STREAMS:
            for batch in self.batches:
                with self._remembering(stream, batch, None) as stack:
                    stack.enter_context(
                        replacing(self.model, "on_matmul", partial(self.matmul, stream))
                    )
                    self.store[stream, batch] = self.functions[batch](self.store[stream, batch])
                for name, _, _ in self.children:
                    self.store.discard((name, stream, batch))
