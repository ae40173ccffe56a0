"""A backward pass, one layer at a time, which tells how much each layer's outputs matter.

The loss is that of tokens drawn from the model's own predictions. The sums of its squared gradients
are then Fisher matrices: the curvature of the KL divergence from the original model.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from ..calibrate import hessian
from .model import Matrix, Model, draw_tokens, original_matmul, replacing
from .stages import Stage
from .streams import Store

LARGEST_OUTPUT_HESSIAN = 8192  # rows; it takes 256 MB


@dataclass
class Curvature:
    """What the pass finds for one layer."""

    output_hessians: dict[str, Any] = field(default_factory=dict)
    output_energies: dict[Matrix, Any] = field(default_factory=lambda: defaultdict(float))
    """The sum of each output's squared gradients."""
    input_energies: dict[Matrix, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """The mean of each input's squares, in each matmul."""

    def add(self, name: str, gradient: Any) -> None:
        if gradient.shape[-1] <= LARGEST_OUTPUT_HESSIAN:
            self.output_hessians[name] = hessian(gradient, add_to=self.output_hessians.get(name))


def _gradient_of_loss(model: Model, tokens: Any, hidden: Any, generator: Any) -> Any:
    with torch.enable_grad():
        logits = model.run(tokens, lambda *_: hidden.requires_grad_())
    slopes = logits.detach().softmax(-1)
    drawn = draw_tokens(slopes, generator)
    slopes.scatter_add_(-1, drawn, slopes.new_full(drawn.shape, -1))
    return torch.autograd.grad(logits, hidden, slopes)[0]


def _observers(model: Model, stages: list[Stage], found: Curvature) -> contextlib.ExitStack:
    dense = {matrix for stage in stages if not stage.experts for matrix in stage.matrices}

    def matmul(matrix: Matrix, x: Any) -> Any:
        found.input_energies[matrix].append(x.flatten(0, -2).square().mean(0))
        return original_matmul(matrix, x)

    def gradient(matrix: Matrix, slopes: Any) -> None:
        found.output_energies[matrix] += slopes.flatten(0, -2).square().sum(0)
        if matrix in dense and matrix.expert == 0:
            found.add(matrix.name, slopes)

    def mixture(stage: Stage, _module: Any, _inputs: Any, output: Any) -> None:
        output.register_hook(partial(found.add, stage.name))

    stack = contextlib.ExitStack()
    stack.enter_context(replacing(model, "on_matmul", matmul))
    stack.enter_context(replacing(model, "on_gradient", gradient))
    for stage in stages:
        if stage.experts:
            stack.enter_context(stage.experts.register_forward_hook(partial(mixture, stage)))
    return stack


def find_curvatures(
    model: Model,
    stages: list[list[Stage]],
    batches: Sequence[Any],
    store: Store,
    step: Callable[[float], None],
) -> Iterator[tuple[int, Curvature]]:
    """Yields each layer's index and findings, from the last layer to the first."""
    count, generator = len(stages), torch.Generator().manual_seed(1)
    for batch, tokens in enumerate(batches):
        store["input", 0, batch] = model.embed(tokens)
    for index in range(count):
        for batch, tokens in enumerate(batches):
            store["input", index + 1, batch] = model.layer_for(index, tokens)(
                store["input", index, batch]
            )
        model.release()
        step(0.2 / count)
    for batch, tokens in enumerate(batches):
        pairs = zip(tokens.split(1), store["input", count, batch].split(1), strict=True)
        store["gradient", batch] = torch.cat(
            [_gradient_of_loss(model, *pair, generator) for pair in pairs]
        )
        store.discard(("input", count, batch))
        step(0.1 / len(batches))
    for index in reversed(range(count)):
        model.release()
        found = Curvature()
        for batch, tokens in enumerate(batches):
            layer, hidden = (
                model.layer_for(index, tokens),
                store["input", index, batch].requires_grad_(),
            )
            with _observers(model, stages[index], found), torch.enable_grad():
                (store["gradient", batch],) = torch.autograd.grad(
                    layer(hidden.clone()), hidden, store["gradient", batch]
                )
            store.discard(("input", index, batch))
        yield index, found
        step(0.7 / count)
    for batch in range(len(batches)):
        store.discard(("gradient", batch))
