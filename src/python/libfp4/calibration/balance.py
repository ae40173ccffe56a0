"""Evens out a layer's activations for W4A4, in ways that leave its function as it was.

A channel is divided by a factor where it is made, and the weights that read it are multiplied by
that. An MLP's channels are also sorted, so that a block holds channels of one size. Each change is
tried on the layer, and undone unless the layer's output stays the same.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from .model import Matrix, original_matmul, replacing
from .stages import Stage, is_close
from .streams import ORIGINAL, LayerRun

MEASURED_BATCHES = 4
STRENGTH = 0.25
TOLERANCE = 2e-4  # of the layer's own contribution, which leaves room only for float32's rounding
_DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}


def _input_energies(run: LayerRun) -> dict[Matrix, Any]:
    energies: dict[Matrix, Any] = {}

    def matmul(matrix: Matrix, x: Any) -> Any:
        squares = x.flatten(0, -2).square()
        # A few tokens have huge activations, and would stand for all.
        energies[matrix] = energies.get(matrix, 0) + (
            squares / squares.mean(1, keepdim=True).clamp(min=1e-30)
        ).mean(0)
        return original_matmul(matrix, x)

    with replacing(run.model, "on_matmul", matmul):
        for batch in run.batches[:: max(len(run.batches) // MEASURED_BATCHES, 1)]:
            run.functions[batch](run.store[ORIGINAL, batch])
    return energies


def _factors(inputs: Any, weights: Any) -> Any:
    factors = ((inputs + 1e-3 * inputs.mean()) / (weights + 1e-3 * weights.mean())) ** STRENGTH
    return (factors / factors.median()).nan_to_num(1, 1, 1)


class _Balancer:
    def __init__(self, run: LayerRun, curvature: dict[str, Any]) -> None:
        self.run, self.curvature, self.energies = run, curvature, _input_energies(run)
        self.function = run.model.layer_for(run.index, run.sample)
        self.hidden = run.store[ORIGINAL, 0][:1, : run.sample.shape[1]]
        self.expected = self._output()
        self.changed_norms: dict[str, Any] = {}

    @torch.enable_grad()
    def _output(self) -> Any:
        """With gradients enabled, attention runs in float32 and not in bfloat16."""
        return self.function(self.hidden.clone())

    def _try(self, changes: Mapping[Matrix, Callable[[Any], Any]]) -> bool:
        before = {matrix: matrix.dense() for matrix in changes}
        for matrix, change in changes.items():
            matrix.change(change(before[matrix]))
        if is_close(self._output(), self.expected, self.expected - self.hidden, TOLERANCE):
            return True
        for matrix, values in before.items():
            matrix.change(values)
        return False

    def _energies_of(self, stage: Stage) -> tuple[Any, Any]:
        weights = torch.cat([matrix.dense() for matrix in stage.matrices]).square().mean(0)
        return self.energies[stage.matrices[0]], weights

    def fold_into_norm(self, stage: Stage) -> None:
        gains = getattr(stage.norm, "weight", None)
        name = None if gains is None else self.run.model.name_of(gains)
        if gains is None or name is None or getattr(stage.norm, "bias", None) is not None:
            return
        before, dtype = gains.clone(), _DTYPES[self.run.model.entry(name).type]
        wanted = _factors(*self._energies_of(stage))
        for offset in 0, 1:  # Gemma's norms add 1 to their weights.
            stored = ((before + offset) / wanted - offset).to(dtype)
            factors = ((before + offset) / (stored.float() + offset)).nan_to_num(1, 1, 1)
            gains.copy_(stored)
            if self._try(dict.fromkeys(stage.matrices, factors.mul)):
                self.changed_norms[name] = stored
                return
        gains.copy_(before)

    def _move_rows(self, matrix: Matrix, factors: Any, order: Any) -> None:
        """The output Hessian follows the rows that it describes."""
        if matrix.name in self.curvature:
            scaled = self.curvature[matrix.name] * factors * factors[:, None]
            self.curvature[matrix.name] = scaled[order][:, order]

    def fold_into_rows(self, stage: Stage, makers: list[Matrix]) -> None:
        """Takes the makers from the last, since that is the up or the value projection."""
        (reader,), (inputs, weights) = stage.matrices, self._energies_of(stage)
        for maker in reversed(makers):
            rows, cols = maker.shape[0], reader.shape[1]
            if cols % rows:
                continue
            # Under grouped-query attention, several heads' outputs come from one head's values.
            sizes = (getattr(module, "head_dim", None) for module in self.run.layer.modules())
            size = next((size for size in sizes if size and rows % size == 0), rows)
            shape = rows // size, cols // rows, size
            factors = _factors(*(x.view(shape).mean(1).flatten() for x in (inputs, weights)))
            spread = factors.view(shape[0], 1, size).expand(shape).flatten()
            if self._try(
                {maker: lambda w, f=factors: w / f[:, None], reader: lambda w, f=spread: w * f}
            ):
                self._move_rows(maker, factors, slice(None))
                break
        if all(maker.shape[0] == reader.shape[1] for maker in makers) and len(makers) < 3:
            order = (inputs * weights).argsort()
            if self._try(
                {reader: lambda w: w[:, order]} | dict.fromkeys(makers, lambda w: w[order])
            ):
                for maker in makers:
                    self._move_rows(maker, torch.ones(len(order)), order)


def balance_layer(run: LayerRun, stages: list[Stage], curvature: dict[str, Any]) -> dict[str, Any]:
    """Changes the layer's weights in memory, and returns its changed norms as they are stored."""
    balancer = _Balancer(run, curvature)
    for before, stage in zip([None, *stages], stages, strict=False):
        if stage.norm:
            balancer.fold_into_norm(stage)
        elif before and not (before.experts or stage.experts) and len(stage.matrices) == 1:
            balancer.fold_into_rows(stage, before.matrices)
    return balancer.changed_norms
