"""Bad input raises an exception that names its cause."""

import pickle
import random

import libfp4
import numpy as np
import pytest
from libfp4 import ArgumentError, DTypeError, InexactError, NotFiniteError, ScaleError, ShapeError

X = np.linspace(-1, 1, 4 * 64, dtype="f4").reshape(4, 64)
Q = libfp4.quantize(X, "nvfp4")
W = Q.pack()
STACK = libfp4.Weights.stack([W, W])
HEADS = X.reshape(1, 4, 2, 32)
READ_ONLY = np.broadcast_to(X, X.shape)
WIDE = libfp4.quantize(X * np.float32([[1e-20], [1], [1], [1]]), "mxfp4")

CASES = [
    (ArgumentError, "there are mxfp4", lambda: libfp4.quantize(X, "fp5")),
    (ArgumentError, "has no rule", lambda: libfp4.quantize(X, "mxfp4", rule="four-over-six")),
    (ArgumentError, "importance", lambda: libfp4.quantize(X, "nvfp4", importance=X[0] ** 2)),
    (ArgumentError, "rotation", lambda: libfp4.quantize(X, "nvfp4", rotation=128)),
    (ArgumentError, "rotation", lambda: libfp4.quantize(X, "nvfp4", rotation=-16)),
    (ShapeError, "importance", lambda: libfp4.quantize(X, "nvfp4", rule="search", importance=[1])),
    (ShapeError, "axis", lambda: libfp4.quantize(1.5, "nvfp4")),
    (ShapeError, "form an array", lambda: libfp4.quantize([[1, 2], [3]], "nvfp4")),
    (DTypeError, "complex", lambda: libfp4.quantize(X + 1j, "nvfp4")),
    (DTypeError, "object", lambda: libfp4.quantize(None, "nvfp4")),
    (NotFiniteError, "NaN", lambda: libfp4.quantize([1, np.nan], "mxfp4")),
    (NotFiniteError, "Inf", lambda: libfp4.quantize([1e300], "nvfp4")),
    (NotFiniteError, "Inf", lambda: libfp4.encode([np.inf], "e5m2")),
    (ScaleError, "positive", lambda: libfp4.quantize(X, "nvfp4", tensor_scale=1e-60)),
    (ScaleError, "scale", lambda: libfp4.Tensor("nvfp4", Q.shape, Q.codes, Q.scales | 0x7F)),
    (ShapeError, "codes", lambda: libfp4.Tensor("nvfp4", (8, 64), Q.codes, Q.scales)),
    (ShapeError, "scales", lambda: libfp4.Tensor("nvfp4", Q.shape, Q.codes)),
    (ShapeError, "shape", lambda: libfp4.Tensor("nvfp4", (2**64 + 4, 64), Q.codes, Q.scales)),
    (DTypeError, "one-byte", lambda: libfp4.Tensor("nvfp4", Q.shape, X, Q.scales)),
    (ShapeError, "data", lambda: libfp4.Tensor.from_export("ggml", b"1", "nvfp4", Q.shape)),
    (ShapeError, "step", lambda: Q[::2]),
    (ShapeError, "share a scale", lambda: libfp4.quantize(X, "fp8_128x128")[1]),
    (DTypeError, "dtype", lambda: Q.dequantize(np.float64)),
    (ShapeError, "out", lambda: Q.dequantize(out=X[:2].copy())),
    (ArgumentError, "writable", lambda: Q.dequantize(out=READ_ONLY)),
    (ShapeError, "original", lambda: Q.measure_error(X[:2])),
    (InexactError, "", lambda: WIDE.convert("nvfp4")),
    (ShapeError, "matrix", lambda: Q[0].pack()),
    (ShapeError, "outputs, inputs", lambda: libfp4.matmul(X.T, W)),
    (ShapeError, "bias", lambda: libfp4.matmul(X, W, bias=X[0])),
    (ShapeError, "2 axes", lambda: libfp4.matmul(X, STACK)),
    (DTypeError, "ndarray", lambda: libfp4.matmul(X, X)),
    (ArgumentError, "overlap", lambda: libfp4.matmul(X, W, out=X[:, :4])),
    (ShapeError, "up", lambda: libfp4.matmul(X, W, glu="swiglu", up=STACK)),
    (ShapeError, "expert", lambda: libfp4.matmul_experts(X, STACK, [[2]] * 4)),
    (ShapeError, "expert", lambda: libfp4.matmul_experts(X, STACK, [[2**32]] * 4)),
    (ShapeError, "choices", lambda: libfp4.matmul_experts(X, STACK, [[0]])),
    (ShapeError, "row", lambda: W.lookup([4])),
    (ArgumentError, "pickled", lambda: pickle.dumps(W)),
    (ShapeError, "Hessian", lambda: libfp4.gptq(X, np.eye(32), "nvfp4")),
    (ArgumentError, "Hessian", lambda: libfp4.gptq(X, -np.eye(64), "nvfp4")),
    (ShapeError, "keys", lambda: libfp4.KVCache(1, 32).attend(HEADS, HEADS, HEADS)),
    (ShapeError, "mask", lambda: libfp4.KVCache(2, 32).attend(HEADS, HEADS, HEADS, mask=X)),
    (DTypeError, "mask", lambda: libfp4.KVCache(2, 32).attend(*[HEADS] * 3, mask=[[[1] * 4] * 4])),
    (ArgumentError, "row_scales", lambda: libfp4.quantize(X, "nvfp4", per_row=True).export("ggml")),
    (DTypeError, "dequantize", lambda: libfp4.quantize(Q, "mxfp4")),
    (ArgumentError, "only mxfp4", lambda: Q.convert("mxfp4")),
    (ArgumentError, "threads", lambda: libfp4.set_num_threads(0)),
    (libfp4.MissingFileError, "absent", lambda: libfp4.Checkpoint("absent")),
    (libfp4.CheckpointError, "test_bad_input", lambda: libfp4.Checkpoint(__file__)),
    (ArgumentError, "null", lambda: libfp4.Checkpoint("a\0b")),
]


@pytest.mark.parametrize(("kind", "words", "call"), CASES)
def test_the_exception_names_the_cause(kind, words, call):
    with pytest.raises(libfp4.Error, match=words or None) as caught:
        call()
    assert type(caught.value) is kind


def test_no_mix_of_arguments_crashes():
    """The process survives, and only a value of a wrong type gives one of Python's own errors."""
    values = [X, X.T, X[0], X[:0], X[:, :0], HEADS, Q, W, STACK, Q.codes, Q.scales, Q.shape, None]
    values += [0, -1, 16, 2**70, np.nan, [[0]] * 4, "nvfp4", "lut3", "e2m1", "ggml", "swiglu", b""]
    calls = [
        (libfp4.quantize, [X, "nvfp4"], "rule tensor_amax per_row importance rotation seed"),
        (libfp4.Tensor, ["nvfp4", Q.shape, Q.codes, Q.scales], "tensor_scale row_scales rotation"),
        (libfp4.matmul, [X, W], "activations activation_scale bias glu up dtype"),
        (libfp4.matmul_experts, [X, STACK, [[0]] * 4], "routing_weights bias glu up"),
        (libfp4.KVCache(2, 32).attend, [HEADS] * 3, "scale window causal mask"),
        (libfp4.gptq, [X, np.eye(64), "nvfp4"], "damping tensor_scale rotation"),
        (libfp4.weighted_sum, [X[:, :4], Q], ""),
        (libfp4.Weights.stack, [[W]], ""),
        (libfp4.decode, [Q.codes, "e2m1"], ""),
        (libfp4.rotate, [X, 16], "inverse"),
        (libfp4.pack, [X], ""),
        (W.lookup, [[0]], "dtype"),
    ]
    generator, outcomes = random.Random(1), set()
    for _ in range(6000):
        function, usual, names = generator.choice(calls)
        arguments = [generator.choice(values) if generator.random() < 0.3 else x for x in usual]
        options = {n: generator.choice(values) for n in names.split() if generator.random() < 0.2}
        try:
            result = function(*arguments, **options)
            if isinstance(result, libfp4.Tensor):
                result.dequantize()
            outcomes.add("returned")
        except (libfp4.Error, TypeError, ValueError) as error:
            outcomes.add(type(error).__name__)
    assert outcomes > {"returned", "ShapeError", "ArgumentError", "DTypeError"}
