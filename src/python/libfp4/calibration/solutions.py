"""Solved matrices as the arrays of the libfp4 layout, in which fp4io takes them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ..checkpoint import Entry
from ..formats import FORMATS
from ..tensor import Tensor
from .model import Matrix


def by_entry(matrices: Iterable[Matrix]) -> dict[str, list[Matrix]]:
    entries = defaultdict(list)
    for matrix in sorted(matrices, key=lambda matrix: matrix.expert):
        entries[matrix.name].append(matrix)
    return entries


def stored_arrays(entry: Entry, solutions: list[Tensor]) -> dict[str, Any]:
    """Returns a matrix, or a stack of experts, as the arrays of the libfp4 layout."""
    first, leading, prefix = solutions[0], entry.shape[:-2], f"{entry.name}.libfp4.v1."
    format = FORMATS[first.format]
    unit = 1 if format.element_bits == 8 else format.block_size * format.element_bits // 8

    def stacked(arrays: Iterable[Any], *shape: int) -> Any:
        return torch.from_numpy(np.stack(list(arrays)).reshape(*leading, *shape))

    arrays = {
        entry.name: stacked((q.codes for q in solutions), first.shape[0], -1, unit),
        f"{prefix}{format.name}.scales": stacked(
            (q.scales for q in solutions), *first.scales.shape
        ),
    }
    if format.has_row_scales:
        arrays[f"{prefix}tensor_scale"] = stacked((q.row_scales for q in solutions), -1, 1)
    elif format.has_tensor_scale:
        arrays[f"{prefix}tensor_scale"] = torch.tensor(
            [q.tensor_scale for q in solutions], dtype=torch.float32
        )
    if first.rotation:
        points, seed = first.rotation
        arrays[f"{prefix}rotation"] = torch.tensor(
            [points, seed % 2**32, seed >> 32], dtype=torch.uint32
        )
    return arrays
