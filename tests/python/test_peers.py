"""Bytes, values and conversions, against PyTorch, torchao and compressed-tensors."""

import libfp4
import pytest
import torch
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8, unpack_fp4_from_uint8
from libfp4.torch import from_tensors, from_torchao, to_tensors, to_torchao
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.quantization import Float8Tensor, PerBlock, PerRow, PerTensor

MX = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
}
RULES = {"standard": "FLOOR", "round-up": "RCEIL", "even": "EVEN", "ceil": "CEIL"}


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def same_bytes(tensor, array):
    return torch.equal(tensor.view(torch.uint8), torch.from_numpy(array))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rule", RULES)
def test_mxfp4_has_torchaos_bytes(rule, dtype):
    x = normal(64, 256).to(dtype)
    theirs = MXTensor.to_mx(x, MX["mxfp4"], scaling_mode=ScaleCalculationMode[RULES[rule]])
    ours = libfp4.quantize(x, "mxfp4", rule=rule)
    assert same_bytes(theirs.qdata, ours.codes) and same_bytes(theirs.scale, ours.scales)
    assert torch.equal(theirs.dequantize(dtype), ours.dequantize(dtype))


def test_nvfp4_has_torchaos_bytes_and_compressed_tensors_packing():
    x = normal(64, 256)
    theirs = NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max()))
    ours = libfp4.quantize(x, "nvfp4")
    assert same_bytes(theirs.qdata, ours.codes) and same_bytes(theirs.scale, ours.scales)
    elements, scales, tensor_scale = to_tensors(ours)
    values = unpack_fp4_from_uint8(elements.view(torch.uint8), 64, 256, torch.float32)
    assert same_bytes(pack_fp4_to_uint8(values), ours.codes)
    values *= (scales.float() * tensor_scale).repeat_interleave(16, 1)
    assert torch.equal(values, ours.dequantize(torch.float32))


def torchaos_tensors():
    x, stack = normal(256, 384), normal(2, 128, 64) * torch.tensor([1, 100]).view(2, 1, 1)
    for swizzled in False, True:
        for scale in None, torch.tensor(0.01):
            yield NVFP4Tensor.to_nvfp4(x[:70], per_tensor_scale=scale, is_swizzled_scales=swizzled)
        scales = per_tensor_amax_to_scale(stack.abs().amax((1, 2), keepdim=True))
        yield NVFP4Tensor.to_nvfp4(stack, per_tensor_scale=scales, is_swizzled_scales=swizzled)
        for dtype in MX.values():
            yield MXTensor.to_mx(x, dtype, is_swizzled_scales=swizzled)
    for granularity in PerTensor(), PerRow(), PerBlock([1, 128]), PerBlock([128, 128]):
        yield Float8Tensor.from_hp(x, granularity=granularity)


@pytest.mark.parametrize("theirs", list(torchaos_tensors()), ids=lambda t: type(t).__name__)
def test_torchaos_tensors_keep_their_values_both_ways(theirs):
    expected, ours = theirs.dequantize(torch.float32), from_torchao(theirs)
    assert torch.equal(ours.dequantize(torch.float32), expected)
    back = to_torchao(ours)
    assert type(back) is type(theirs) and torch.equal(back.dequantize(torch.float32), expected)


@pytest.mark.parametrize(
    "format", ["nvfp4", "mxfp4", "fp4_f32", "mxfp8_e5m2", "fp8_row", "fp8_1x128"]
)
def test_pytorchs_dtypes_share_the_memory(format):
    q = libfp4.quantize(normal(3, 5, 128), format)
    back = from_tensors(format, *to_tensors(q))
    assert (back.dequantize() == q.dequantize()).all()
    assert back.codes.ctypes.data == q.codes.ctypes.data


def test_fp8_codecs_agree_with_pytorch():
    x = normal(1000) * 50
    for codec, dtype in ("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2):
        assert torch.equal(libfp4.encode(x, codec), x.to(dtype).view(torch.uint8))
        assert torch.equal(libfp4.decode(x.to(dtype), codec), x.to(dtype).float())


def test_tensors_give_tensors():
    x = torch.nn.Parameter(normal(64, 5).bfloat16()).T
    q = libfp4.quantize(normal(7, 64), "nvfp4", rotation=16)
    y = libfp4.matmul(x, q.pack())
    torch.testing.assert_close(y, (x.float() @ q.dequantize(torch.float32).T).bfloat16())
    assert torch.equal(q.dequantize(torch.bfloat16), q.dequantize(torch.float32).bfloat16())


def test_what_cannot_be_converted_is_refused():
    x = normal(32, 64)
    for kind, words, call in [
        (libfp4.DTypeError, "meta", lambda: libfp4.quantize(x.to("meta"), "nvfp4")),
        (libfp4.DTypeError, "quantized", lambda: libfp4.quantize(x.to(MX["mxfp8_e4m3"]), "nvfp4")),
        (
            libfp4.DTypeError,
            "NVFP4Tensor",
            lambda: libfp4.quantize(NVFP4Tensor.to_nvfp4(x), "mxfp4"),
        ),
        (libfp4.ShapeError, "transposed", lambda: from_torchao(NVFP4Tensor.to_nvfp4(x).t())),
        (libfp4.ArgumentError, "if4", lambda: to_tensors(libfp4.quantize(x, "if4"))),
        (
            libfp4.ArgumentError,
            "rotated",
            lambda: to_torchao(libfp4.quantize(x, "mxfp4", rotation=32)),
        ),
        (
            libfp4.ShapeError,
            "part of a block",
            lambda: to_tensors(libfp4.quantize(x[:, :40], "nvfp4")),
        ),
        (
            libfp4.DTypeError,
            "e8m0",
            lambda: from_tensors("mxfp4", *to_tensors(libfp4.quantize(x, "nvfp4"))),
        ),
    ]:
        with pytest.raises(kind, match=words):
            call()
