"""Other software's quantizers. Each gives the weights that its reader would decode."""

import ctypes
import math
import time
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import forward_quantize
from floats import Tensors, linear_layers
from llmcompressor import LoggerConfig, configure_logger, oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.gptq.gptq_quantize import quantize_weight
from llmcompressor.modifiers.quantization import QuantizationModifier

configure_logger(LoggerConfig(disabled=True))  # it would write amid the tables

GGML_TYPES = {"q4_0": 2, "q4_K": 12}
GGML_ROW_UNIT = 256


def nvfp4_scheme(observer: str) -> Any:
    scheme = preset_name_to_scheme("NVFP4A16", ["Linear"])
    scheme.weights.observer = observer
    return scheme


def llm_compressor(model: Any, samples: Any, observer: str, uses_gptq: bool) -> Tensors:
    """Takes a fresh model, and changes it."""
    modifier = GPTQModifier if uses_gptq else QuantizationModifier
    recipe = modifier(config_groups={"all": nvfp4_scheme(observer)}, ignore=["lm_head"])
    batches: Any = [{"input_ids": s, "attention_mask": torch.ones_like(s)} for s in samples]
    oneshot(
        model=model,
        recipe=recipe,
        dataset=torch.utils.data.DataLoader(batches) if uses_gptq else None,
        num_calibration_samples=len(samples),
    )
    return {
        name: forward_quantize(layer, layer.weight, "weight", layer.quantization_scheme.weights)
        for name, layer in linear_layers(model).items()
    }


def llama_cpp(library: Path, weights: Tensors, kind: str, statistics: Tensors | None) -> Tensors:
    """Rows too short for Q4_K's blocks are joined, where llama-quantize would spend more bits."""
    ggml = ctypes.CDLL(str(library))
    decoded = {}
    for name, weight in weights.items():
        length = math.lcm(weight.shape[1], GGML_ROW_UNIT)
        importance = None
        if statistics:
            importance = statistics[f"{name}.hessian"].diagonal().repeat(length // weight.shape[1])
        blocks = ctypes.create_string_buffer(weight.numel())
        decoded[name] = torch.empty_like(weight)
        ggml.ggml_quantize_chunk(
            GGML_TYPES[kind],
            ctypes.c_void_p(weight.data_ptr()),
            blocks,
            *map(ctypes.c_int64, (0, weight.numel() // length, length)),
            ctypes.c_void_p(None if importance is None else importance.data_ptr()),
        )
        getattr(ggml, f"dequantize_row_{kind}")(
            blocks, ctypes.c_void_p(decoded[name].data_ptr()), ctypes.c_int64(weight.numel())
        )
    return decoded


def time_gptq(threads: int, side: int = 4096) -> float:
    """llm-compressor's GPTQ of one layer, as bench_gptq times ours, but with its scales given."""
    torch.set_num_threads(threads)
    weights, inputs = torch.randn(1, side, side), torch.randn(2 * side, side)
    hessians = (inputs.T @ inputs)[None]
    scales = weights.unflatten(-1, (-1, 16)).abs().amax(-1) / 6
    arguments = scales, torch.zeros_like(scales), torch.ones(1, 1)
    best = math.inf
    for _ in range(2):
        copies = weights.clone(), hessians.clone()
        start = time.perf_counter()
        quantize_weight(*copies, *arguments, nvfp4_scheme("memoryless_minmax").weights)
        best = min(best, time.perf_counter() - start)
    return best


if __name__ == "__main__":
    for count in (1, 2):
        print(f"llm-compressor's GPTQ, 4096 x 4096, {count} threads: {time_gptq(count):.2f} s")
