"""Finds the order in which each layer's weights are solved, by watching it run on a few tokens.

Nothing here knows a model family. Weights that read the same input make a stage, and so does a
mixture of experts.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from ..errors import CheckpointError, NotFiniteError
from ..torch.experts import Experts
from .model import Matrix, Model, first_of, matrices_in, original_matmul, replacing

TRACED_TOKENS = 32
TOLERANCE = 0.02  # of a layer's own contribution; attention in bfloat16 is coarser than float32


@dataclass
class Stage:
    matrices: list[Matrix]
    experts: Any = None
    """The module, if these are the matrices of a mixture of experts."""
    reader: Any = None
    """The norm, or the layer itself for its output, that reads what this stage adds to."""
    factor: float = 0
    """What the stage's output is multiplied by on its way there; 0 if there is no such way."""
    norm: Any = None
    """The norm whose output is the stage's input, if there is one."""
    inputs: Any = field(default=None, repr=False)
    """Those of the trace, by which the stage's matrices are found."""

    @property
    def name(self) -> str:
        """Differs from that of any matrix."""
        return f"stage of {self.matrices[0].name}"

    @property
    def weight_names(self) -> list[str]:
        return sorted({matrix.name for matrix in self.matrices})


def norms_of(layer: Any) -> list[Any]:
    return [child for child in layer.children() if "Norm" in type(child).__name__]


@contextlib.contextmanager
def watching(layer: Any, see: Callable[[Any, Any], None]) -> Iterator[None]:
    """Shows `see` each of the layer's norms with its input, and the layer with its output."""
    with contextlib.ExitStack() as stack:
        for norm in norms_of(layer):
            stack.enter_context(norm.register_forward_pre_hook(lambda m, inputs: see(m, inputs[0])))
        stack.enter_context(
            layer.register_forward_hook(lambda m, _, output: see(m, first_of(output)))
        )
        yield


def is_close(found: Any, expected: Any, scale: Any, tolerance: float = TOLERANCE) -> bool:
    return bool(
        found.shape == expected.shape and (found - expected).norm() <= tolerance * scale.norm()
    )


class _Tracer:
    def __init__(self, model: Model, index: int, run: Callable[[], Any]) -> None:
        self.model, self.layer, self.run = model, model.layers[index], run
        self.mixtures = [module for module in self.layer.modules() if Experts.fits(module)]
        self.routed = {matrix for module in self.mixtures for matrix in matrices_in(module)}

    def trace(
        self, change: Callable[[Any, Any], Any] = lambda _source, y: y
    ) -> list[tuple[Any, Any, Any]]:
        """Returns each matmul, mixture and norm in turn, with its input and any output."""
        events: list[tuple[Any, Any, Any]] = []

        def matmul(matrix: Matrix, x: Any) -> Any:
            y = original_matmul(matrix, x)
            if matrix in self.routed:
                return y
            events.append((matrix, x.clone(), y.clone()))
            return change(matrix, y)

        def mixture(module: Any, inputs: Any, y: Any) -> Any:
            events.append((module, inputs[0], y.clone()))
            return change(module, y)

        with contextlib.ExitStack() as stack:
            stack.enter_context(replacing(self.model, "on_matmul", matmul))
            stack.enter_context(
                watching(self.layer, lambda m, x: events.append((m, x.clone(), None)))
            )
            for module in self.mixtures:
                stack.enter_context(module.register_forward_hook(mixture))
            self.run()
        return events

    def find_reader(self, stage: Stage, events: list[tuple[Any, Any, Any]]) -> None:
        """Disturbs the stage's output, and looks where that arrives as it is, but for a factor."""
        source = stage.experts or stage.matrices[0]
        (output,) = (y for owner, _, y in events if owner is source)
        if output.numel() != events[-1][1].numel():
            return
        push = (
            torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
            * events[-1][1].abs().mean()
        )
        disturbed = self.trace(lambda owner, y: y + push if owner is source else y)
        for (owner, before, y), (_, after, _) in zip(events, disturbed, strict=False):
            if y is None and before.numel() == push.numel() and not torch.equal(before, after):
                moved = (after - before).view_as(push)
                factor = float((moved * push).sum() / push.square().sum())
                if is_close(moved, factor * push, moved):
                    stage.reader, stage.factor = owner, factor
                return

    def find_stages(self, planned: set[str]) -> list[Stage]:
        events = self.trace()
        owners = [owner for owner, _, _ in events]
        normalized = [(norm, x) for norm, x, _ in events if norm in norms_of(self.layer)]
        stages: list[Stage] = []
        for owner, x, y in events:
            matrices = (
                [] if y is None else [owner] if isinstance(owner, Matrix) else matrices_in(owner)
            )
            if (
                not matrices
                or owners.count(owner) > 1
                or any(m.name not in planned for m in matrices)
            ):
                continue
            if not isinstance(owner, Matrix):
                stages.append(Stage(matrices, owner))
            elif same := [
                s for s in stages if s.inputs is not None and torch.equal(s.inputs, x.flatten())
            ]:
                same[0].matrices.append(owner)
            else:
                norms = [
                    n for n, h in normalized if torch.equal(first_of(n(h)).flatten(), x.flatten())
                ]
                stages.append(Stage(matrices, norm=norms[0] if norms else None, inputs=x.flatten()))
        for stage in stages:
            if stage.experts or len(stage.matrices) == 1:
                self.find_reader(stage, events)
        return stages


def find_stages(model: Model, tokens: Any, planned: set[str]) -> list[list[Stage]]:
    """Returns each layer's stages, once it is sure that the layers can run one at a time."""
    tokens = tokens[:1, :TRACED_TOKENS]
    passes: list[tuple[Any, Any]] = []

    def run_whole(index: int, hidden: Any, arguments: Any, named: Any) -> Any:
        layer, before = model.layers[index], hidden.clone()
        output = type(layer).forward(layer, hidden, *arguments, **named)
        model.output_lengths[index] = None if torch.is_tensor(output) else len(output)
        passes.append((before, first_of(output).clone()))
        model.release()
        return output

    def checked_matmul(matrix: Matrix, x: Any) -> Any:
        y = original_matmul(matrix, x)
        if not y.isfinite().all():
            raise NotFiniteError
        return y

    with replacing(model, "on_matmul", checked_matmul):
        model.run(tokens, run_whole)
    stages, hidden = [], model.embed(tokens)
    for index, (before, after) in enumerate(passes):
        try:
            run = partial(lambda layer, x: layer(x.clone()), model.layer_for(index, tokens), before)
            is_alone = is_close(hidden, before, before) and is_close(run(), after, after - before)
        except (LookupError, TypeError, AttributeError):
            is_alone = False
        if not is_alone or len(passes) != len(model.layers):
            raise CheckpointError(
                f"{model.folder}: layer {index} takes more than hidden states from earlier ones, "
                "so it cannot be calibrated alone; `fp4 quantize` needs no calibration"
            )
        stages.append(_Tracer(model, index, run).find_stages(planned))
        hidden = after
        model.release()
    return stages
