"""The order of operations of docs/products.md, for the formats whose blocks are small integers."""

import numpy as np

from .codecs import E2M1, INT8, Floats, round_to
from .quantizers import divide_or_zero
from .tensor import Rule, Tensor, block_amax, to_blocks

ACTIVATION_BLOCK_SIZE = 32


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


def matmul_int8(x: Floats, weights: Tensor) -> Floats:
    """Multiplies as FP4_ACT_INT8 does."""
    blocks = to_blocks(x, ACTIVATION_BLOCK_SIZE)
    scales = block_amax(blocks) / INT8.largest
    return matmul_integers(round_to(INT8, divide_or_zero(blocks, scales)), scales, weights)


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
