"""The array interface, against the bytes of other software in tests/data and against NumPy."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import libfp4
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

BLOCKS = Path(__file__).parents[1] / "data/blocks"
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_same(first, second):
    assert (first.format, first.shape) == (second.format, second.shape)
    assert (first.tensor_scale, first.rotation) == (second.tensor_scale, second.rotation)
    for part in "codes", "scales", "row_scales":
        assert_array_equal(getattr(first, part), getattr(second, part))


@pytest.mark.parametrize(
    ("stem", "format", "rule"),
    [
        ("modelopt.nvfp4", "nvfp4", "standard"),
        ("fouroversix.nvfp4_46", "nvfp4", "four_over_six"),
        ("fouroversix.if4", "IF4", "standard"),
        ("torchao.mxfp4_ceil", "mxfp4", "ceil"),
    ],
)
def test_bytes_are_those_of_other_software(stem, format, rule):
    q = libfp4.quantize(np.fromfile(BLOCKS / "bf16.f32", "<f4"), format, rule=rule)
    assert q.codes.tobytes() == (BLOCKS / f"bf16.{stem}.codes").read_bytes()
    assert q.scales.tobytes() == (BLOCKS / f"bf16.{stem}.scales").read_bytes()
    assert q.tensor_scale == np.fromfile(BLOCKS / f"bf16.{stem}.tscale", "<f4")[0]


def test_the_parts_decode_as_documented():
    q = libfp4.quantize(normal(3, 5, 64), "nvfp4")
    elements = E2M1[np.stack([q.codes & 15, q.codes >> 4], -1)].reshape(3, 5, 4, 16)
    scales = q.scales.view(ml_dtypes.float8_e4m3fn).astype("f4") * np.float32(q.tensor_scale)
    assert_array_equal(q.dequantize(), (elements * scales[..., None]).reshape(q.shape))
    assert q.nbytes == 3 * 5 * 64 * 4.5 / 8


@pytest.mark.parametrize("format", libfp4.FORMATS.values(), ids=lambda format: format.name)
def test_every_format_and_rule(format):
    x, a = normal(136, 200), normal(3, 200)
    for rule in format.rules:
        q = libfp4.quantize(x, format.name, rule=rule)
        values = q.dequantize()
        sqnr = 10 * np.log10(np.square(x).sum() / np.square(values - x).sum())
        assert sqnr > 2.2 * format.element_bits
        assert q.measure_error(x).sqnr_db == pytest.approx(sqnr, abs=1e-3)
    assert_same(pickle.loads(pickle.dumps(q)), q)
    assert_array_equal(q[128:].dequantize(), values[128:])
    assert_array_equal(q.pack().lookup([[135, 0]]), values[None, [135, 0]])
    assert_allclose(libfp4.matmul(a, q.pack()), a @ values.T, atol=2e-4)
    assert_array_equal(libfp4.matmul(a, q), libfp4.matmul(a, q.pack()))


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x.astype("f2"),
        lambda x: x.astype(ml_dtypes.bfloat16),
        lambda x: x.astype("f8"),
        lambda x: x.astype(">f4"),
        lambda x: x.astype("i2"),
        lambda x: x.tolist(),
        lambda x: np.pad(x, 3)[3:-3, 3:-3],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.repeat(2, 1)[:, ::2],
        np.asfortranarray,
        unaligned,
    ],
)
def test_any_dtype_and_strides_give_the_same_results(disguise):
    x = (normal(6, 64) * 30).round() + 0  # Integers have no -0.
    q = libfp4.quantize(x, "nvfp4")
    assert_same(libfp4.quantize(disguise(x), "nvfp4"), q)
    assert_array_equal(libfp4.matmul(disguise(x), q, dtype="f4"), libfp4.matmul(x, q))
    assert_array_equal(libfp4.matmul(x, libfp4.pack(disguise(x))), x @ x.T)
    assert_array_equal(libfp4.rotate(disguise(x), 16), libfp4.rotate(x, 16))
    assert_array_equal(libfp4.encode(disguise(x), "e4m3"), libfp4.encode(x, "e4m3"))
    assert_array_equal(libfp4.hessian(disguise(x)), x.T @ x)


@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16])
def test_rows_are_read_and_written_in_place(dtype):
    x = normal(512, 1024).astype(dtype)[:, :1000]
    out = np.ones((512, 1024), dtype)
    tracemalloc.start()
    q = libfp4.quantize(x, "mxfp4")
    q.dequantize(out=out[:, :1000])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.1 * q.nbytes
    assert_array_equal(out[:, :1000], q.dequantize().astype(dtype))
    assert (out[:, 1000:] == 1).all()


@pytest.mark.parametrize("shape", [(0,), (0, 32), (4, 0), (2, 0, 5), (1,), (2, 3, 1, 17)])
@pytest.mark.parametrize("format", ["nvfp4", "fp8_row", "fp8_128x128"])
def test_any_shape(shape, format):
    q = libfp4.quantize(np.full(shape, 3, "f4"), format)
    assert_allclose(copy.deepcopy(q).dequantize(), np.full(shape, 3), rtol=1e-6)


def test_tensor_scales():
    x = normal(2, 3, 32) * np.float32([1, 1e3, 1e-3])[:, None]
    assert libfp4.quantize(x, "nvfp4", tensor_amax=2688 * 4).tensor_scale == 4
    assert libfp4.quantize(x, "nvfp4", tensor_scale=8).tensor_scale == 8
    q = libfp4.quantize(x, "nvfp4", per_row=True)
    assert_allclose(q.row_scales, np.abs(x).max(-1) / 2688, rtol=1e-6)
    assert_array_equal(q[-1][2].dequantize(), libfp4.quantize(x[1, 2], "nvfp4").dequantize())


def test_importance_moves_the_error_to_other_columns():
    x, importance = normal(256, 64), (np.arange(64) % 16 == 0) + 1e-3
    errors = [
        np.square(libfp4.quantize(x, "nvfp4", rule="search", importance=i).dequantize() - x)[
            :, ::16
        ]
        for i in (None, importance)
    ]
    assert errors[1].mean() < errors[0].mean() / 2


def test_stochastic_rounding_is_seeded_and_unbiased():
    x = np.tile(np.float32([6, 0.2] * 16), (4000, 1))
    first, again, other = (libfp4.quantize(x, "mxfp4", seed=seed) for seed in (0, 0, 1))
    assert_same(first, again)
    assert (first.codes != other.codes).any()
    assert first.dequantize()[:, 1::2].mean() == pytest.approx(0.2, abs=0.005)


def test_rotation_is_hadamards_and_is_undone_everywhere():
    hadamard = np.ones((1, 1))
    for _ in range(4):
        hadamard = np.kron([[1, 1], [1, -1]], hadamard)
    x, a = normal(40, 64), normal(3, 64)
    assert_allclose(
        libfp4.rotate(x, 16), (x.reshape(-1, 16) @ hadamard / 4).reshape(x.shape), atol=1e-5
    )
    rotation = libfp4.Rotation(32, sign_seed=7)
    q = libfp4.quantize(x, "mxfp8_e4m3", rotation=rotation)
    assert_array_equal(q.codes, libfp4.quantize(libfp4.rotate(x, rotation), q.format).codes)
    values = q.dequantize()
    assert_allclose(values, x, atol=0.2)
    assert_array_equal(q.pack().lookup([3], "f2"), q.dequantize("f2")[3:4])
    assert_allclose(libfp4.matmul(a, q.pack()), a @ values.T, atol=1e-4)
    assert_allclose(libfp4.weighted_sum(a[:, :40], q), a[:, :40] @ values, atol=1e-4)


@pytest.mark.parametrize(
    ("codec", "dtype"),
    [
        ("e2m1", ml_dtypes.float4_e2m1fn),
        ("e2m3", ml_dtypes.float6_e2m3fn),
        ("e3m2", ml_dtypes.float6_e3m2fn),
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
        ("e8m0", ml_dtypes.float8_e8m0fnu),
    ],
)
def test_codecs_agree_with_ml_dtypes(codec, dtype):
    x = np.abs(normal(7, 100)) if codec == "e8m0" else normal(7, 100)
    assert_array_equal(libfp4.encode(x, codec), x.astype(dtype).view("u1"))
    assert_array_equal(libfp4.decode(x.astype(dtype), codec), x.astype(dtype).astype("f4"))


def test_the_options_of_codecs():
    assert [libfp4.encode(2.9, "e2m1", rounding=r) for r in ("toward-zero", "up")] == [4, 5]
    assert [libfp4.encode(1e3, "e4m3", saturate=s) for s in (True, False)] == [0x7E, 0x7F]
    assert libfp4.encode(np.nan, "ue5m3", check_finite=False) == 0xFF


def test_packings_and_conversions():
    q = libfp4.quantize(normal(130, 128), "mxfp4")
    assert_array_equal(q.export("high-first"), (q.codes << 4 | q.codes >> 4).ravel())
    assert_array_equal(q.export("ggml").reshape(-1, 17)[:, 0], q.scales.ravel())
    lacking = {"ggml": {}, "high-first": {"scales": q.scales}, "tiled-scales": {"codes": q.codes}}
    for packing, rest in lacking.items():
        assert_same(
            libfp4.Tensor.from_export(packing, q.export(packing), "mxfp4", q.shape, **rest), q
        )
    for format in "nvfp4", "fp8_128x128", "fp8_1x128":
        assert_array_equal(q.convert(format).dequantize(), q.dequantize())
    assert 15 < q.convert("int4_g32").measure_error(q.dequantize()).sqnr_db < 30


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def test_the_options_of_matmul():
    x, bias, q = normal(2, 3, 96), normal(64), libfp4.quantize(normal(64, 96) / 8, "nvfp4")
    values, w = q.dequantize(), q.pack()
    exact = x @ values.T
    gated = swiglu(*np.split(exact + bias, 2, -1))
    assert_allclose(libfp4.matmul(x, w, bias=bias, glu="swiglu"), gated, atol=1e-4)
    apart = libfp4.matmul(x, q[:32], glu="swiglu", up=q[32:].pack())
    assert_allclose(apart, swiglu(*np.split(exact, 2, -1)), atol=1e-4)
    errors = [
        np.abs(libfp4.matmul(x, w, activations=a) - exact).mean() for a in ("int8", "int8_fast")
    ]
    assert 1e-4 < errors[0] < errors[1] < 0.02
    rounded = libfp4.quantize(x, "nvfp4", tensor_scale=0.01).dequantize()
    w4a4 = libfp4.matmul(x, w, activations="nvfp4", activation_scale=0.01)
    assert_allclose(w4a4, rounded @ values.T, atol=1e-4)
    out = np.empty((2, 3, 64), "f2")
    assert libfp4.matmul(x, w, out=out) is out
    assert_array_equal(out, libfp4.matmul(x, w).astype("f2"))


def test_experts():
    x, q, bias = normal(3, 64), libfp4.quantize(normal(4, 40, 64), "mxfp4"), normal(4, 40)
    choices, shares = np.array([[3, 0], [1, -1], [0, 0]]), normal(3, 2)
    expected = np.einsum("tkoi,ti->tko", q.dequantize()[choices], x) + bias[choices]
    expected[choices < 0] = 0
    assert_allclose(libfp4.matmul_experts(x, q.pack(), choices, bias=bias), expected, atol=1e-4)
    stack = libfp4.Weights.stack([q[i].pack() for i in range(4)])
    rows = x[:, None].repeat(2, 1)
    summed = libfp4.matmul_experts(rows, stack, choices, routing_weights=shares, bias=bias)
    assert_allclose(summed, np.einsum("tko,tk->to", expected, shares), atol=1e-4)


@pytest.mark.parametrize("rotation", [None, 16])
def test_gptq_lowers_the_error_of_the_outputs(rotation):
    x, w = normal(500, 8) @ normal(8, 128) + normal(500, 128) / 4, normal(48, 128)
    hessian = libfp4.hessian(x[200:], add_to=libfp4.hessian(x[:200]))
    assert_allclose(hessian, x.T @ x, atol=0.02)
    ways = (
        libfp4.gptq(w, hessian, "nvfp4", rotation=rotation),
        libfp4.quantize(w, "nvfp4", rule="search"),
    )
    errors = [np.square(x @ (q.dequantize() - w).T).mean() for q in ways]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("how", ["causal", "window", "mask"])
def test_attention(how):
    q, k, v = normal(2, 300, 4, 32), normal(2, 300, 2, 32), normal(2, 300, 2, 32, seed=1)
    distance = np.arange(300)[:, None] - np.arange(300)
    sees = (distance >= 0) & {"causal": True, "window": distance < 9, "mask": distance % 3 == 0}[
        how
    ]
    scores = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k.repeat(2, 2)) / 32**0.5) * sees
    expected = np.einsum("bhqk,bkhd->bqhd", scores / scores.sum(-1, keepdims=True), v.repeat(2, 2))
    cache = libfp4.KVCache(2, 32, batch=2, key_bits=8, value_bits=16)
    for part in slice(0, 10), slice(10, 300):
        mask = np.stack([sees[part, : part.stop]] * 2)
        options = {"causal": {}, "window": {"window": 9}, "mask": {"mask": mask, "causal": False}}[
            how
        ]
        found = cache.attend(q[:, part], k[:, part], v[:, part], **options)
        assert_allclose(found, expected[:, part], atol=0.04)
    cache.truncate(100)
    assert_array_equal(
        cache.select([1]).read()[1], v[1:, :100].astype(ml_dtypes.bfloat16).astype("f4")
    )
