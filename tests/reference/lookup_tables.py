"""The quantizer of the formats in which each tile has a lookup table of its own."""

import numpy as np

from .codecs import E4M3, E8M0, Codes, Doubles, Floats
from .quantizers import FLOAT32_FRACTION_BITS, modelopt_tensor_scale
from .tensor import Format, Rule, Tensor, block_amax, outer_scale, pack, to_blocks

TILE_COLS = 64
LLOYD_STEPS = 25


def nearest_entry(table: Doubles, values: Floats) -> Codes:
    """Returns the index of the nearest entry of an ascending table, and on a tie the lower."""
    return np.searchsorted((table[:-1] + table[1:]) / 2, values, side="left")


def lloyd(values: Floats, entries: int) -> Floats:
    """Runs Lloyd's method in float64. An entry that no value is nearest to stays where it is."""
    table = np.quantile(values.astype(np.float64), (np.arange(entries) + 0.5) / entries)
    for _ in range(LLOYD_STEPS):
        cells = nearest_entry(table, values)
        counts = np.bincount(cells, minlength=entries)
        sums = np.bincount(cells, weights=values, minlength=entries)
        table = np.where(counts > 0, sums / np.maximum(counts, 1), table)
    return table.astype(np.float32)


def lookup_table(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes a matrix of whole tiles. The format's element type gives only the codes' width."""
    rows, cols = values.shape
    if rows % fmt.block_rows or cols % TILE_COLS:
        raise ValueError(f"the reference takes only whole tiles of {fmt.name}")
    blocks = to_blocks(values, fmt.block_size)
    amax = block_amax(blocks)
    scale_codes = amax.view(np.uint32).astype(np.int64) >> FLOAT32_FRACTION_BITS
    if fmt.scale:
        scales, g = E8M0.decode(scale_codes), outer_scale(1)
    else:
        scales = np.ones_like(amax)
        g = modelopt_tensor_scale(amax.max(keepdims=True), E4M3.largest)
    scaled = blocks / (scales * g)

    codes = np.empty(blocks.shape, dtype=np.int64)
    elements = np.empty_like(blocks)
    scale_bytes = b""
    blocks_per_tile = TILE_COLS // fmt.block_size
    for row in range(0, rows, fmt.block_rows):
        for block in range(0, blocks.shape[1], blocks_per_tile):
            tile = np.s_[row : row + fmt.block_rows, block : block + blocks_per_tile]
            table_codes = E4M3.encode(lloyd(scaled[tile].ravel(), 2**fmt.element.bits))
            table = E4M3.decode(table_codes)
            codes[tile] = nearest_entry(table.astype(np.float64), scaled[tile])
            elements[tile] = table[codes[tile]]
            scale_bytes += pack(table_codes, E4M3.bits)
            if fmt.scale:
                scale_bytes += pack(scale_codes[tile], fmt.scale.bits)
    return Tensor(fmt, cols, codes, elements, scale_bytes, scales, g)
