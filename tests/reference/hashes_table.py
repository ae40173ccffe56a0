"""The rows of hashes.tsv: the results of the main formats on the inputs of tests/test_hashes.c."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .codecs import BFLOAT16, FLOAT16, Floats
from .data import Row, fnv1a
from .formats import VARIANTS
from .matmul import matmul_float, matmul_int8, matmul_int8_fast, matmul_quantized, weighted_sum
from .tensor import float_bytes, pack

M, ROWS, COLS = 19, 70, 840


def splitmix64(seed: int, count: int) -> NDArray[np.uint64]:
    counter = np.arange(1, count + 1, dtype=np.uint64)
    z: NDArray[np.uint64] = counter * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    z ^= z >> 31
    return z


def random_matrix(rows: int, seed: int) -> Floats:
    """Returns the values of the test's fill(): random bits in binades that move every 48 values."""
    bits = splitmix64(seed, rows * COLS)
    run = np.arange(rows * COLS, dtype=np.uint64) // 48
    exponents = 110 + run % 13 + (bits >> 32) % 5
    kept_bits = np.where(run % 2, 0x807FFFFF, 0x80780000).astype(np.uint64)
    return (bits & kept_bits | exponents << 23).astype(np.uint32).view(np.float32).reshape(rows, -1)


def rows() -> Iterator[Row]:
    yield "way", "result", "hash"
    values, x = random_matrix(ROWS, seed=1), random_matrix(M, seed=2)
    # The test reads the start of x as two rows of coefficients for the weighted sum.
    coefficients = x.ravel()[: 2 * ROWS].reshape(2, ROWS)
    for variant, (fmt, rule) in VARIANTS.items():
        weights = fmt.quantize(values, rule)
        decoded = weights.dequantize()
        results = {
            "stored": weights.stored_bytes(),
            "decoded": float_bytes(decoded),
            "bf16": pack(BFLOAT16.encode(decoded), BFLOAT16.bits),
            "f16": pack(FLOAT16.encode(decoded), FLOAT16.bits),
            "weighted": float_bytes(weighted_sum(coefficients, weights)),
            "floats": float_bytes(matmul_float(x, weights)),
            "int8": float_bytes(matmul_int8(x, weights)),
            "quantized": float_bytes(matmul_quantized(x, weights, rule)),
            "int8_fast": float_bytes(matmul_int8_fast(x, weights)),
        }
        for name, result in results.items():
            yield variant, name, fnv1a(result)
