"""The rows of family.tsv: the other formats on the inputs in tests/data/blocks."""

from collections.abc import Iterator

from .data import Row, fnv1a, read_input
from .formats import FAMILY_FORMATS, FORMATS
from .lookup_tables import lookup_table
from .quantizers import ggml, mx, mx_best_phase
from .tensor import Format, Rule, float_bytes

SMOOTH_INPUTS = ("gauss", "silu", "bf16")
INPUTS = (*SMOOTH_INPUTS, "edge", "near", "wide", "subnorm")

# The source of a row that no other software has confirmed.
NO_PEER = "numpy"

# This is a record of the peers that were found to write the same codes and scales, at the versions
# in tests/data/README.md. They are not run here.
PEERS = {
    "torchao": ("mxfp4_bs8", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e4m3", "mxfp8_e5m2"),
    "fouroversix": (
        "nvfp4_bs8",
        "nvint4_bs8",
        "if4_bs8",
        "nvfp6_e2m3",
        "nvfp6_e3m2",
        "if6_e2m3",
        "if6_e3m2",
    ),
    "gguf": ("int8_g32",),
}

# The tiled rule breaks ties as ModelOpt does, so fouroversix agrees only on these inputs.
TILED_PEER_INPUTS = (*SMOOTH_INPUTS, "wide")


def inputs_of(fmt: Format) -> tuple[str, ...]:
    if fmt.quantizer is lookup_table:
        # Over a very wide range of values, a table can depend on the order of Lloyd's sums.
        return SMOOTH_INPUTS
    return (*INPUTS, "mxrange") if fmt.quantizer in (ggml, mx, mx_best_phase) else INPUTS


def source_of(fmt: Format, rule: Rule, input_name: str) -> str:
    if fmt.quantizer is ggml and input_name == "mxrange":
        return NO_PEER  # it has blocks for which gguf's result is not finite
    if rule == Rule.TILED:
        return "fouroversix" if input_name in TILED_PEER_INPUTS else NO_PEER
    return next((peer for peer, names in PEERS.items() if fmt.name in names), NO_PEER)


def rows() -> Iterator[Row]:
    yield "format", "rule", "input", "source", "stored", "decoded"
    cases = [(fmt, rule) for fmt in FAMILY_FORMATS for rule in (Rule.STANDARD, *fmt.other_rules)]
    for fmt, rule in (*cases, (FORMATS["nvfp4"], Rule.TILED)):
        for input_name in inputs_of(fmt):
            tensor = fmt.quantize(read_input(input_name), rule)
            stored, decoded = fnv1a(tensor.stored_bytes()), fnv1a(float_bytes(tensor.dequantize()))
            yield fmt.name, rule, input_name, source_of(fmt, rule, input_name), stored, decoded


def contradicted_rows(committed: list[Row], generated: list[Row]) -> list[Row]:
    """Returns the committed rows whose stored bytes would change while still credited to a peer."""
    confirmed = {row[:4]: row[4:5] for row in generated if row[3] != NO_PEER}
    return [row for row in committed if row[:4] in confirmed and row[4:5] != confirmed[row[:4]]]
