"""Solves a stage: gathers its statistics, refits its weights, and quantizes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ..calibrate import drift, gptq, hessian, refit
from ..evaluation import spread_evenly
from ..formats import FORMATS
from ..rewrite import Decision
from ..rotation import Rotation
from ..tensor import quantize
from ..torch.operands import PackedMatrix
from .model import Matrix, amax_of, parts_of
from .stages import Stage
from .streams import ORIGINAL, QUANTIZED, LayerRun

# Sums over a text fit it better than they do others, the more so the fewer tokens there are for
# each input. So the dampings are these times the square root of inputs over tokens.
REFIT_DAMPING = 5.0
GPTQ_DAMPING = 2.5
OUTPUT_DAMPING = 0.5

# An expert that gets fewer tokens than this for each of its inputs borrows other tokens, each of
# which counts for this share of one of its own.
LEAST_TOKENS_PER_INPUT = 4
BORROWED_WEIGHT = 0.25


class Statistics:
    """The sums over a group of matrices' inputs that refitting and GPTQ need."""

    def __init__(self) -> None:
        self.hessian = self.input_drift = self.output_drift = None
        self.amax, self.tokens = 0.0, 0

    def add(self, x: Any, weights: Any, input_error: Any = None, output_error: Any = None) -> None:
        """`weights` is None, or a column by whose square each token counts."""
        self.amax = max(self.amax, amax_of(x))
        self.tokens += len(x)
        x = x if weights is None else x * weights
        self.hessian = hessian(x, add_to=self.hessian)
        if input_error is not None:
            error = input_error if weights is None else input_error.mul_(weights)
            self.input_drift = drift(error, x, add_to=self.input_drift)
        if output_error is not None:
            error = output_error if weights is None else output_error.mul_(weights)
            self.output_drift = drift(error, x, add_to=self.output_drift)


def _inverse_norms(hidden: Any) -> Any:
    """Later layers normalize each token, so its errors count relative to its size."""
    norms = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
    return norms.clamp_(min=1e-6).reciprocal_()


@dataclass
class Solver:
    stages: list[Stage]
    """All those of the layer."""
    decisions: Mapping[str, Decision]
    rotation: Rotation | None
    activation_format: str | None
    """For W4A4, the format of the weights whose inputs are quantized too."""
    output_hessians: Mapping[str, Any]
    maxima: dict[Matrix, float] = field(default_factory=dict)
    """The largest magnitude among each solved matrix's inputs."""
    tensor_maxima: dict[tuple[str, int], float] = field(default_factory=dict)

    def _fused_group(self, matrix: Matrix) -> tuple[str, int]:
        return self.decisions[matrix.name].fused_with, matrix.expert

    def _tensor_amax(self, matrix: Matrix, together: list[Matrix], amax: float) -> float:
        """A fused group can span stages. The first then leaves room for the others' weights."""
        group = self._fused_group(matrix)
        if group not in self.tensor_maxima:
            later = (
                other
                for stage in self.stages
                for other in stage.matrices
                if other not in together and self._fused_group(other) == group
            )
            self.tensor_maxima[group] = max([amax, *(amax_of(other.dense()) for other in later)])
        return self.tensor_maxima[group]

    def _quantizes_inputs(self, matrix: Matrix) -> bool:
        return self.decisions[matrix.name].format == self.activation_format

    def round_inputs(self, matrix: Matrix, x: Any) -> Any:
        if not self.activation_format or not self._quantizes_inputs(matrix):
            return x
        return quantize(x, self.activation_format, rotation=self.rotation).dequantize(torch.float32)

    def _solve(self, matrices: list[Matrix], sums: Statistics, output_hessian: Any = None) -> None:
        drifts = {"input_drift": sums.input_drift, "output_drift": sums.output_drift}
        scarcity = (matrices[0].shape[1] / sums.tokens) ** 0.5
        originals = torch.cat([matrix.dense() for matrix in matrices])
        targets = refit(originals, sums.hessian, **drifts, damping=REFIT_DAMPING * scarcity)
        del originals
        amax = amax_of(targets)
        for matrix, target in zip(
            matrices, targets.split([m.shape[0] for m in matrices]), strict=True
        ):
            decision = self.decisions[matrix.name]
            format = FORMATS[decision.format]
            options: dict[str, Any] = {"rotation": self.rotation}
            if not format.has_row_scales and decision.has_tensor_scale:
                options["tensor_amax"] = self._tensor_amax(matrix, matrices, amax)
            elif not format.has_row_scales:
                options["tensor_scale"] = 1
            if format.block_rows > 1 or format.has_row_scales:  # GPTQ does not take these.
                matrix.solution = quantize(target, format.name, rule=format.best_rule, **options)
            else:
                options["output_hessian"] = self.output_hessians.get(matrix.name, output_hessian)
                options |= {"damping": GPTQ_DAMPING * scarcity, "output_damping": OUTPUT_DAMPING}
                matrix.solution = gptq(target, sums.hessian, format.name, **options)
            activations = format.name if self._quantizes_inputs(matrix) else "int8"
            matrix.solved = PackedMatrix(matrix.solution.pack(), activations, None)
            self.maxima[matrix] = sums.amax

    def solve(self, stage: Stage, run: LayerRun) -> None:
        (self._solve_experts if stage.experts else self._solve_dense)(stage, run)
        run.unsolved -= set(stage.matrices)

    def _solve_dense(self, stage: Stage, run: LayerRun) -> None:
        sums = Statistics()
        for batch in run.batches:
            original, quantized = (
                run.watch(stream, batch, stage) for stream in (ORIGINAL, QUANTIZED)
            )
            (x,) = quantized.inputs
            if stage.reader:
                wanted = (original.read - quantized.read).div_(stage.factor)
                sums.add(x, _inverse_norms(original.read), output_error=wanted)
            else:
                sums.add(x, None, input_error=original.inputs[0] - x)
        if stage.reader:
            # What the weights give already is far cheaper to take from the sums than by token.
            given = stage.matrices[0].dense().T.neg().contiguous()
            sums.output_drift = drift(given, sums.hessian, add_to=sums.output_drift)
        self._solve(stage.matrices, sums)

    def _solve_experts(self, stage: Stage, run: LayerRun) -> None:
        module, batches = stage.experts, []
        for batch in run.batches:
            original, quantized = (
                run.watch(stream, batch, stage) for stream in (ORIGINAL, QUANTIZED)
            )
            x, choices, shares = quantized.inputs
            error, weights = torch.zeros_like(x), torch.ones(len(x), 1)
            if stage.reader:
                # Each chosen expert takes on a part of what the hidden states lack already.
                lack = (original.read - quantized.read) / stage.factor - original.output
                error = lack / shares.square().sum(-1, keepdim=True).clamp(min=1e-12)
                weights = _inverse_norms(original.read)
            batches.append((original.inputs[0], x, error, weights, choices, shares))
        original_x, x, error, weights, choices, shares = map(torch.cat, zip(*batches, strict=True))
        del batches

        first = module.gate_up_proj if module.has_gate else module.up_proj
        for expert, (operand, down) in enumerate(
            zip(first.matrices, module.down_proj.matrices, strict=True)
        ):
            own_shares = (shares * (choices == expert)).sum(-1, keepdim=True)
            tokens = _tokens_for(own_shares[:, 0] != 0, max(down.shape))
            own_shares = own_shares[tokens]
            borrowed = BORROWED_WEIGHT**0.5 * float(shares.abs().mean())
            counts = torch.where(own_shares != 0, own_shares.abs(), borrowed) * weights[tokens]
            inputs = original_x[tokens], x[tokens]

            sums, parts = Statistics(), parts_of(operand)
            rounded = self.round_inputs(parts[0], inputs[1])
            sums.add(rounded, counts, input_error=inputs[0] - rounded)
            self._solve(parts, sums)

            wanted, hidden = (
                _activate(module, expert, [run.matmul(stream, part, rows) for part in parts])
                for stream, rows in zip((ORIGINAL, QUANTIZED), inputs, strict=True)
            )
            sums, hidden = Statistics(), self.round_inputs(down, hidden)
            lacking = down.original.multiply(wanted - hidden) + own_shares * error[tokens]
            sums.add(hidden, counts, output_error=lacking)
            self._solve([down], sums, self.output_hessians.get(stage.name))


def _tokens_for(is_chosen: Any, width: int) -> Any:
    """Returns an expert's own tokens, with enough others spread over the text."""
    own, others = is_chosen.nonzero()[:, 0], (~is_chosen).nonzero()[:, 0]
    lacking = max(LEAST_TOKENS_PER_INPUT * width - len(own), 0)
    return torch.cat([own, spread_evenly(others, lacking)])


def _activate(module: Any, expert: int, matmuls: list[Any]) -> Any:
    y = torch.cat(matmuls, -1)
    if module.has_bias:
        y += (module.gate_up_proj_bias if module.has_gate else module.up_proj_bias)[expert]
    return (module._apply_gate(y) if module.has_gate else module.act_fn(y)).contiguous()
