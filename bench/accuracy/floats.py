"""Scores a model's quantized versions against the original, window by window."""

import ctypes
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

CALIBRATE = Path(__file__).parents[2] / "examples/calibrate.py"
_calibrate = runpy.run_path(str(CALIBRATE))
linear_layers: Callable[[Any], dict[str, Any]] = _calibrate["linear_layers"]
take_samples: Callable[[str, Path, int, int], Any] = _calibrate["take_samples"]

Tensors = dict[str, Any]  # by the name of the weight; weights are [outputs, inputs]
Scores = dict[str, list[float]]  # "loss" and "kl", for each window


@dataclass(frozen=True)
class Activations:
    format: str
    rotation: int = 0
    is_calibrated: bool = True  # else each window has a tensor scale of its own


def load_model(path: Path) -> Any:
    """In float32, with GPT-2's transposed layers as ordinary ones, which llm-compressor needs."""
    model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = torch.nn.Linear(*layer.weight.shape)
            linear.weight.data, linear.bias = layer.weight.data.T.contiguous(), layer.bias
            model.set_submodule(name, linear)
    return model.requires_grad_(False)


def weights_of(model: Any) -> Tensors:
    return {name: layer.weight.data for name, layer in linear_layers(model).items()}


class Judge:
    def __init__(self, path: Path, windows: Any, statistics: Tensors, build: Path) -> None:
        self.model = load_model(path)
        self.original = weights_of(self.model)
        self.windows = windows
        self.statistics = statistics
        self.module = ctypes.CDLL(str(build / "bench/libround_trip.so"))
        self.reference = [self.predict(window) for window in windows]

    def predict(self, window: Any) -> Any:
        return self.model(window[None], use_cache=False).logits[0, :-1].log_softmax(-1)

    def round_trip(self, values: Any, how: Activations, amax: float = 0) -> Any:
        result = values.clone(memory_format=torch.contiguous_format)
        status = self.module.round_trip(
            ctypes.c_void_p(result.data_ptr()),
            ctypes.c_size_t(result.numel() // result.shape[-1]),
            ctypes.c_size_t(result.shape[-1]),
            how.format.encode(),
            ctypes.c_float(amax),
            ctypes.c_size_t(how.rotation),
        )
        if status != 0:
            raise RuntimeError(f"{how} failed with status {status}")
        return result

    def quantize_input(self, how: Activations, name: str, _layer: Any, inputs: Any) -> Any:
        amax = self.statistics[f"{name}.input_amax"].item() if how.is_calibrated else 0
        return self.round_trip(inputs[0], how, amax)

    def score(self, weights: Tensors, how: Activations | None) -> Scores:
        hooks = []
        for name, layer in linear_layers(self.model).items():
            layer.weight.data = weights[name]
            if how:
                hooks.append(
                    layer.register_forward_pre_hook(partial(self.quantize_input, how, name))
                )
        scores: Scores = {"loss": [], "kl": []}
        for window, reference in zip(self.windows, self.reference, strict=True):
            predicted = self.predict(window)
            scores["loss"].append(torch.nn.functional.nll_loss(predicted, window[1:]).item())
            predicted.neg_().add_(reference).mul_(reference.exp())
            scores["kl"].append(predicted.sum(-1).mean().item())
        for hook in hooks:
            hook.remove()
        return scores
