"""The order of operations of docs/matmul.md, for the formats whose blocks are small integers."""

from fractions import Fraction

import numpy as np

from .codecs import E2M1, INT8, Floats, round_to
from .quantizers import divide_or_zero
from .tensor import Rule, Tensor, block_amax, to_blocks

ACTIVATION_BLOCK_SIZE = 32
SPAN = 128


def fma(a: Floats, b: Floats, c: Floats) -> Floats:
    """Returns a * b + c with one rounding, which NumPy has no function for.

    The product is exact in float64. Knuth's TwoSum then gives the error of the sum, by which the
    sum is rounded to odd. A float64 that was rounded to odd rounds to float32 as the exact value
    would (Boldo and Melquiond, "Emulation of FMA and correctly rounded sums", 2008).
    """
    product = a.astype(np.float64) * b
    total = product + c
    c_part = total - product
    error = (product - (total - c_part)) + (c - c_part)
    is_even = total.view(np.uint64) % 2 == 0
    neighbour = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(is_even & (error != 0), neighbour, total).astype(np.float32)


def fma_chain(start: Floats, a: Floats, b: Floats) -> Floats:
    """Adds the products along the last axis to `start`, from first to last."""
    for i in range(a.shape[-1]):
        start = fma(a[..., i], b[..., i], start)
    return start


def integer_operand(tensor: Tensor) -> tuple[Floats, Floats]:
    """Returns each block's integers w and its scale s."""
    step = np.float32(0.5 if tensor.format.element == E2M1 else 1)
    integers, scales = tensor.elements / step, tensor.block_scales * step
    if tensor.integer_steps is None:
        return integers, scales
    is_integer = tensor.integer_steps > 0
    return (
        np.where(is_integer, tensor.elements, integers),
        np.where(is_integer, tensor.block_scales * tensor.integer_steps, scales),
    )


def regroup(values: Floats, scales: Floats, block_size: int) -> tuple[Floats, Floats]:
    """Pads the rows to a multiple of 32, and cuts them into blocks with one scale each."""

    def cut(blocks: Floats) -> Floats:
        padded = to_blocks(blocks.reshape(len(blocks), -1), ACTIVATION_BLOCK_SIZE)
        return padded.reshape(len(blocks), -1, block_size)

    return cut(values), cut(np.broadcast_to(scales, values.shape))[..., 0]


def sum_blocks(dots: Floats, scales: Floats, weights: Tensor) -> Floats:
    """Scales and adds the blocks' dot products, which have the shape (m, rows, blocks)."""
    return fma_chain(np.zeros_like(dots[..., 0]), dots, scales) * weights.outer_scales.ravel()


def matmul_integers(integers: Floats, scales: Floats, weights: Tensor) -> Floats:
    block_size = min(integers.shape[2], weights.format.block_size)
    q, t = regroup(integers, scales, block_size)
    w, s = regroup(*integer_operand(weights), block_size)
    dots = np.einsum("mbi,rbi->mrb", q.astype(np.int64), w.astype(np.int64))
    return sum_blocks(dots.astype(np.float32), s * t[:, np.newaxis], weights)


def matmul_float(x: Floats, weights: Tensor) -> Floats:
    """Multiplies x by the transpose of the weights, as FP4_ACT_FLOAT does."""
    block_size = weights.format.block_size
    w, s = regroup(*integer_operand(weights), block_size)
    q = to_blocks(x, ACTIVATION_BLOCK_SIZE).reshape(len(x), 1, -1, block_size)
    return sum_blocks(fma_chain(w[..., 0] * q[..., 0], w[..., 1:], q[..., 1:]), s, weights)


def to_int8(x: Floats, block_size: int) -> tuple[Floats, Floats]:
    """Returns each block's integers q and its scale t."""
    blocks = to_blocks(x, block_size)
    scales = block_amax(blocks) / INT8.largest
    return round_to(INT8, divide_or_zero(blocks, scales)), scales


def matmul_int8(x: Floats, weights: Tensor) -> Floats:
    """Multiplies as FP4_ACT_INT8 does."""
    return matmul_integers(*to_int8(x, ACTIVATION_BLOCK_SIZE), weights)


def nearest_float32(exact: Fraction) -> float:
    """Rounds once, with ties to even. The denominator must be a power of two."""
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    last_place = Fraction(2) ** max(exponent - 23, -149)
    return float(round(exact / last_place) * last_place)


def matmul_int8_fast(x: Floats, weights: Tensor) -> Floats:
    """Multiplies as FP4_ACT_INT8_FAST does, for weights whose block scales take one byte."""
    q, t = to_int8(x, SPAN)
    w, s = integer_operand(weights)
    if weights.integer_steps is not None:  # IF formats are summed block by block
        q, t = regroup(q, t, ACTIVATION_BLOCK_SIZE)
        steps = -(-weights.cols // ACTIVATION_BLOCK_SIZE)
        return matmul_integers(q[:, :steps], t[:, :steps, np.newaxis], weights)

    blocks = w.shape[1]
    per_span = SPAN // weights.format.block_size
    q = q.reshape(len(x), -1, weights.format.block_size)[:, :blocks]
    dots = np.einsum("mbi,rbi->mrb", q.astype(np.int64), w.astype(np.int64))
    spans = np.zeros((len(x), len(w), t.shape[1]), dtype=np.float32)
    for i, row, span in np.ndindex(spans.shape):
        inside = range(span * per_span, min((span + 1) * per_span, blocks))
        terms = (Fraction(float(s[row, b, 0])) * int(dots[i, row, b]) for b in inside)
        spans[i, row, span] = nearest_float32(sum(terms, Fraction(0)))
    return sum_blocks(spans, t[:, np.newaxis, :, 0], weights)


def matmul_quantized(x: Floats, weights: Tensor, rule: Rule) -> Floats:
    """Multiplies as FP4_ACT_QUANTIZED does, with each row of x quantized to the weights' format."""
    outputs = []
    for row in x:
        activations = weights.format.quantize(row[np.newaxis], rule)
        integers, scales = integer_operand(activations)
        outputs.append(matmul_integers(integers, scales * activations.outer_scales, weights))
    return np.concatenate(outputs)


def weighted_sum(x: Floats, tensor: Tensor) -> Floats:
    """Multiplies x by the tensor itself, as fp4_weighted_sum() does."""
    start = np.zeros((len(x), tensor.cols), dtype=np.float32)
    return fma_chain(start, x[:, np.newaxis], tensor.dequantize().T)
