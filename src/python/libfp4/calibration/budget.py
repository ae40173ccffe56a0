"""Spends a size budget on FP8, where that lowers the predicted KL divergence most."""

import glob
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from ..errors import ArgumentError
from ..formats import FORMATS
from ..rewrite import Decision, Recipe
from ..tensor import quantize
from .gradients import Curvature
from .model import Model
from .stages import Stage

WIDE_FORMAT = "fp8_row"


class Candidate(NamedTuple):
    """A stage's weights, which readers need in one format."""

    names: list[str]
    loss: float
    """The KL divergence that they are predicted to cause, but for a common factor."""
    added_bits: float


def _bits_of(format: str, rows: int, cols: int) -> float:
    row_bits = 32 if FORMATS[format].has_row_scales else 0
    return rows * (cols * FORMATS[format].bits_per_value + row_bits)


def predict_losses(
    stages: list[Stage], found: Curvature, decisions: Mapping[str, Decision]
) -> list[Candidate]:
    """Weighs each squared rounding error by its input's energy and by its output's curvature."""
    candidates = []
    for stage in stages:
        loss = added_bits = 0.0
        for matrix in stage.matrices:
            format = decisions[matrix.name].format
            added_bits += _bits_of(WIDE_FORMAT, *matrix.shape) - _bits_of(format, *matrix.shape)
            if matrix in found.output_energies:  # An expert may have got no token.
                values, inputs = (
                    matrix.dense(),
                    torch.stack(found.input_energies[matrix]).median(0).values,
                )
                errors = quantize(values, format).dequantize(torch.float32).sub_(values).square_()
                loss += float(found.output_energies[matrix] @ (errors @ inputs))
        if added_bits > 0:
            candidates.append(Candidate(stage.weight_names, loss, added_bits))
    return candidates


def spare_bits(bits: float, decisions: Mapping[str, Decision], model: Model) -> float:
    """Returns what the budget leaves, with every weight in the format that it has so far."""
    used = values = 0.0
    for name, decision in decisions.items():
        struct = model.entry(name)._struct
        used += struct.experts * _bits_of(decision.format, struct.rows, struct.cols)
        values += struct.experts * struct.rows * struct.cols
    if not math.isfinite(bits) or bits * values < used:
        raise ArgumentError(
            f"a budget of {bits} bits is not at least the {used / values:.3f} that the weights take"
        )
    return bits * values - used


def with_wide(recipe: Recipe, names: Iterable[str]) -> Recipe:
    """The recipe's own mix comes last, and so wins."""
    wide = dict.fromkeys(map(glob.escape, names), WIDE_FORMAT)
    own = recipe.mix or {}
    return replace(recipe, mix={key: wide[key] for key in wide if key not in own} | dict(own))


def choose_wide(
    candidates: list[Candidate], spare: float, is_allowed: Callable[[list[str]], bool]
) -> list[str]:
    """Returns the weights to widen, within `spare` bits."""
    chosen: list[str] = []
    for candidate in sorted(candidates, key=lambda c: c.loss / c.added_bits, reverse=True):
        if candidate.added_bits <= spare and is_allowed(chosen + candidate.names):
            spare -= candidate.added_bits
            chosen += candidate.names
    return chosen
