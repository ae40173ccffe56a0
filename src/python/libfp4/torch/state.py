"""Turns a checkpoint into the state dict that transformers would find in the unquantized model."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import address
from .._native import io
from ..checkpoint import Checkpoint, Entry
from ..errors import CheckpointError, call_io
from ..formats import FORMATS
from ..weights import Weights
from .operands import GateAndUp, Operand, PackedMatrix, Prescaled, Transposed
from .packed import PackedTensor

AS_CALIBRATED = "calibrated"

MatricesOf = Callable[[Entry], Sequence[Operand]]


def _quantized_matrix(entry: Entry, expert: int, activations: str) -> Operand:
    struct, tensor = entry._struct, entry._load(io.fp4_entry_load_stored, expert)
    if struct.blocks_along_outputs:
        return Transposed(copy.deepcopy(tensor))  # The model must not depend on its files.
    input_scale = entry.input_scale(expert)
    if activations == AS_CALIBRATED:
        activations = _input_format(tensor.format) if input_scale else "float"
    if activations != _input_format(tensor.format):
        input_scale = None
    packed = PackedMatrix(tensor.pack(), activations, input_scale)
    if not struct.has_input_multipliers:
        return packed
    multipliers = np.empty(struct.cols, np.float32)
    call_io(io.fp4_entry_input_multipliers, address(multipliers), struct)
    return Prescaled(packed, multipliers)


def _input_format(weight_format: str) -> str:
    """Returns the format of the activations that a weight's input scale was calibrated for."""
    is_fp8 = weight_format.startswith("fp8") or not FORMATS[weight_format].has_tensor_scale
    return "fp8_tensor" if is_fp8 else weight_format


def pack_matrices(entry: Entry, activations: str) -> list[Operand]:
    """Returns the entry's matrix, or one for each of its experts."""
    if entry.format:
        return [_quantized_matrix(entry, i, activations) for i in range(entry._struct.experts)]
    weights: Weights = entry.pack()
    each = [weights[i] for i in range(weights.shape[0])] if len(weights.shape) == 3 else [weights]
    return [PackedMatrix(matrix, "float", None) for matrix in each]


def _tensor(entry: Entry, matrices_of: MatricesOf) -> Any:
    struct = entry._struct
    ranks = (2, 3) if entry.format else (2,) if struct.has_dtype else ()
    if len(entry.shape) not in ranks or 0 in entry.shape:
        return torch.from_numpy(entry.read()).contiguous()
    is_transposed = entry.is_transposed != struct.blocks_along_outputs
    return PackedTensor(matrices_of(entry), len(entry.shape) == 3, is_transposed)


def _stack(name: str, entries: dict[int, Entry], matrices_of: MatricesOf) -> list[Operand]:
    if sorted(entries) != list(range(len(entries))):
        raise CheckpointError(f"some of the experts of {name} are missing")
    matrices = [m for _, entry in sorted(entries.items()) for m in matrices_of(entry)]
    if len({matrix.shape for matrix in matrices}) != 1:
        raise CheckpointError(f"the experts of {name} differ in shape")
    return matrices


def _experts(
    block: str, entries: dict[str, dict[int, Entry]], matrices_of: MatricesOf, are_transposed: bool
) -> Iterator[tuple[str, PackedTensor]]:
    """Whatever the checkpoint calls them, they get the names that they have in memory."""
    stacks = {name: _stack(block + name, entries[name], matrices_of) for name in entries}
    if "gate" in stacks and len(stacks["gate"]) == len(stacks.get("up", ())):
        stacks["gate_up"] = list(map(GateAndUp, stacks.pop("gate"), stacks.pop("up")))
    for name, matrices in stacks.items():
        yield f"{block}experts.{name}_proj", PackedTensor(matrices, True, are_transposed)


def read_state(
    checkpoint: Checkpoint, matrices_of: MatricesOf, experts_are_transposed: bool | None
) -> dict[str, Any]:
    """`experts_are_transposed` is None for a model that does not hold its experts in stacks."""
    state = {}
    blocks: dict[str, dict[str, dict[int, Entry]]] = defaultdict(lambda: defaultdict(dict))
    for name, entry in checkpoint.items():
        place = None if experts_are_transposed is None else entry.expert_place
        if entry.role == "draft":
            continue
        if place:
            blocks[place.block][place.projection][place.expert] = entry
        else:
            state[name] = _tensor(entry, matrices_of)
    for block, entries in blocks.items():
        state.update(_experts(block, entries, matrices_of, bool(experts_are_transposed)))
    return state
