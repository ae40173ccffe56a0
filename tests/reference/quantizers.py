"""The quantizers of the block-scaled formats. The comments use the letters of docs/formats.md.

Every operation is in float32 unless it says otherwise. NumPy keeps that type when the other operand
is a Python number.
"""

from dataclasses import replace

import numpy as np

from .codecs import E4M3, E8M0, Codes, Element, Floats, Minifloat, round_to
from .tensor import Format, Rule, Tensor, block_amax, outer_scale, pack, to_blocks

FLOAT32_FRACTION_BITS = 23
PHASES = 16
SCALE_TILE_ROWS = 16

# K, the block scale that the largest magnitude of the tensor is given.
TOP_SCALE = 448
FOUR_OVER_SIX_TOP_SCALE = 256


def assemble(
    fmt: Format, cols: int, codes: Codes, scale_codes: Codes, tensor_scale: Floats
) -> Tensor:
    """Makes a tensor from element codes and the scale code of every block."""
    assert fmt.scale
    scale_bytes = pack(scale_codes[:: fmt.block_rows], fmt.scale.bits)
    elements, scales = fmt.element.decode(codes), fmt.scale.decode(scale_codes)
    return Tensor(fmt, cols, codes, elements, scale_bytes, scales, tensor_scale)


def divide_or_zero(dividend: Floats | float, divisor: Floats) -> Floats:
    is_zero = divisor == 0
    return np.where(is_zero, 0, dividend / np.where(is_zero, 1, divisor))


def encode_without_negative_zero(element: Element, scaled: Floats) -> Codes:
    """Takes the sign from `y < 0`, so a negative value that rounds to zero still keeps it."""
    return element.encode(np.where(scaled == 0, 0, scaled))


def mx_scale_codes(element: Element, rule: Rule, amax: Floats) -> Codes:
    assert isinstance(element, Minifloat)
    exponent, fraction = np.divmod(amax.view(np.uint32).astype(np.int64), 2**FLOAT32_FRACTION_BITS)
    floor: Codes = exponent - int(np.log2(element.largest))
    match rule:
        case Rule.ROUND_UP:
            codes = E8M0.encode(amax * (1 / np.float32(element.largest)))
        case Rule.EVEN:
            half_ulp = 2 ** (FLOAT32_FRACTION_BITS - element.mantissa_bits - 1)
            codes = floor + (fraction + half_ulp >= 2**FLOAT32_FRACTION_BITS)
        case Rule.CEIL:
            codes = floor + (fraction > 0)
        case _:
            codes = floor
    scales = E8M0.decode(np.maximum(codes, 0))
    overflows = np.isinf(round_to(element, amax / scales) * scales)
    return np.maximum(np.where(overflows, floor, codes), 0)


def mx(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes with power-of-two block scales, as MXFP4 does."""
    blocks = to_blocks(values, fmt.block_size)
    scale_codes = mx_scale_codes(fmt.element, rule, block_amax(blocks))
    codes = fmt.element.encode(blocks / E8M0.decode(scale_codes))
    return assemble(fmt, values.shape[1], codes, scale_codes, outer_scale(1))


def mx_best_phase(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes as `mx` does, under the tensor scale 2^(k/16) that gives the least error."""
    blocks = to_blocks(values, fmt.block_size)
    amax = block_amax(blocks)

    def candidate(phase: int) -> Tensor:
        tensor_scale = outer_scale(2 ** (phase / PHASES))
        scale_codes = mx_scale_codes(fmt.element, rule, amax * np.reciprocal(tensor_scale))
        codes = fmt.element.encode(blocks * (1 / (E8M0.decode(scale_codes) * tensor_scale)))
        return assemble(fmt, values.shape[1], codes, scale_codes, tensor_scale)

    def squared_error(tensor: Tensor) -> float:
        return float(np.square(tensor.dequantize().astype(np.float64) - values).sum())

    return min(map(candidate, range(PHASES)), key=squared_error)


def modelopt_tensor_scale(amax: Floats, largest: float) -> Floats:
    """Returns the g that maps A to `largest`."""
    return np.where(amax == 0, 1, np.clip(amax / largest, 2.0**-140, 2.0**119))


def modelopt_blocks(fmt: Format, blocks: Floats, amax: Floats, g: Floats, cols: int) -> Tensor:
    assert fmt.scale
    ideal_scales = amax / (fmt.element.largest * g)
    scale_codes = np.maximum(fmt.scale.encode(np.where(ideal_scales == 0, 1, ideal_scales)), 1)
    codes = encode_without_negative_zero(fmt.element, blocks / (fmt.scale.decode(scale_codes) * g))
    return assemble(fmt, cols, codes, scale_codes, g)


def nvfp4(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes with block scales under a tensor scale, in ModelOpt's order of operations."""
    if rule == Rule.FOUR_OVER_SIX:
        return fouroversix(fmt, rule, values)
    blocks = to_blocks(values, fmt.block_size)
    amax = block_amax(blocks, SCALE_TILE_ROWS if rule == Rule.TILED else fmt.block_rows)
    g = modelopt_tensor_scale(amax.max(keepdims=True), fmt.element.largest * TOP_SCALE)
    return modelopt_blocks(fmt, blocks, amax, g, values.shape[1])


def block_scaled(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes as `nvfp4` does, but with no tensor scale."""
    blocks = to_blocks(values, fmt.block_size)
    if rule == Rule.FOUR_OVER_SIX:
        unit_amax = outer_scale(fmt.element.largest * FOUR_OVER_SIX_TOP_SCALE)
        return fouroversix_blocks(fmt, rule, blocks, unit_amax, values.shape[1])
    amax = block_amax(blocks, fmt.block_rows)
    return modelopt_blocks(fmt, blocks, amax, outer_scale(1), values.shape[1])


def without_block_scales(fmt: Format, blocks: Floats, amax: Floats, cols: int) -> Tensor:
    g = modelopt_tensor_scale(amax, fmt.element.largest)
    codes = encode_without_negative_zero(fmt.element, blocks / g)
    ones = np.ones_like(blocks[..., :1])
    return Tensor(fmt, cols, codes, fmt.element.decode(codes), b"", ones, g)


def per_tensor(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes with a tensor scale alone."""
    blocks = to_blocks(values, fmt.block_size)
    return without_block_scales(fmt, blocks, np.abs(blocks).max(keepdims=True), values.shape[1])


def per_row(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes with one scale for each row."""
    blocks = to_blocks(values, fmt.block_size)
    amax = np.abs(blocks).max(axis=(1, 2), keepdims=True)
    return without_block_scales(fmt, blocks, amax, values.shape[1])


def ggml(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes as ggml's Q8_0 does: by the reciprocal of the scale before it is rounded."""
    assert fmt.scale
    blocks = to_blocks(values, fmt.block_size)
    scales = block_amax(blocks) / fmt.element.largest
    scale_codes = fmt.scale.encode(scales)
    # Where ggml's scale or its reciprocal would be Inf, the block saturates or becomes zeros.
    saturates = np.isinf(scales.astype(np.float16))
    inverses = divide_or_zero(1, np.where(saturates, fmt.scale.decode(scale_codes), scales))
    codes = fmt.element.encode(blocks * np.where(np.isinf(inverses), 0, inverses))
    return assemble(fmt, values.shape[1], codes, scale_codes, outer_scale(1))


def block_squared_error(restored: Floats, blocks: Floats) -> Floats:
    """Adds a block's squared errors that lie 8 apart, and then those sums from left to right."""
    squares = np.square(restored - blocks).reshape(*blocks.shape[:2], -1, 8)
    sums = np.add.accumulate(squares, axis=2)[:, :, -1]
    return np.add.accumulate(sums, axis=2)[..., -1:]


def top_value(fmt: Format, rule: Rule) -> float:
    """Returns M * K."""
    top_scale = FOUR_OVER_SIX_TOP_SCALE if rule == Rule.FOUR_OVER_SIX else TOP_SCALE
    return fmt.element.largest * top_scale


def fouroversix_blocks(
    fmt: Format, rule: Rule, blocks: Floats, tensor_amax: Floats, cols: int
) -> Tensor:
    scale, integer = fmt.scale, fmt.integer
    assert scale
    top = top_value(fmt, rule)
    encode_multiplier = np.float32(top) / tensor_amax  # G
    g = np.reciprocal(encode_multiplier)
    ideal_scales = (block_amax(blocks) / np.float32(fmt.element.largest)) * encode_multiplier  # h

    def scaled_by(scales: Floats) -> Floats:
        return np.where(scales == 0, 0, blocks * divide_or_zero(1, g * scales))

    def candidate(scale_codes: Codes) -> Tensor:
        codes = encode_without_negative_zero(fmt.element, scaled_by(scale.decode(scale_codes)))
        return assemble(fmt, cols, codes, scale_codes, g)

    def error(elements: Floats, scales: Floats, step: float = 1) -> Floats:
        restored = (((elements * scales) * tensor_amax) * np.float32(step)) / np.float32(top)
        return block_squared_error(restored, blocks)

    scale_codes = scale.encode(ideal_scales)
    first = candidate(scale_codes)
    first_error = error(first.elements, first.block_scales)

    if rule == Rule.FOUR_OVER_SIX:
        larger_codes = scale.encode(ideal_scales * np.float32(1.5))
        second = candidate(larger_codes)
        is_better = error(second.elements, second.block_scales) < first_error
        return candidate(np.where(is_better, larger_codes, scale_codes))
    if integer is None:
        return first

    step = fmt.element.largest / integer.largest
    codes = integer.encode(scaled_by(first.block_scales) * (integer.largest / fmt.element.largest))
    is_better = error(integer.decode(codes), first.block_scales, step) < first_error
    return replace(
        first,
        codes=np.where(is_better, codes, first.codes),
        elements=np.where(is_better, integer.decode(codes), first.elements),
        scale_bytes=pack(np.where(is_better, scale_codes | E4M3.sign_bit, scale_codes), scale.bits),
        integer_steps=np.where(is_better, step, 0).astype(np.float32),
    )


def fouroversix(fmt: Format, rule: Rule, values: Floats) -> Tensor:
    """Quantizes in the fouroversix package's order of operations: NVINT4, IF4 and Four Over Six."""
    blocks = to_blocks(values, fmt.block_size)
    top = top_value(fmt, rule)
    amax = np.abs(blocks).max(keepdims=True)
    amax = np.where(amax == 0, top, np.maximum(amax, top * 2.0**-118))
    return fouroversix_blocks(fmt, rule, blocks, amax, values.shape[1])
