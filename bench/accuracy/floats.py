"""Models in float32, whose weights and activations a script can replace with rounded ones."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from libfp4 import evaluation
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

Tensors = dict[str, Any]  # by the name of the weight; weights are [outputs, inputs]


def load_model(path: Path) -> Any:
    """GPT-2's transposed layers become ordinary ones, which llm-compressor needs."""
    model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = torch.nn.Linear(*layer.weight.shape)
            linear.weight.data, linear.bias = layer.weight.data.T.contiguous(), layer.bias
            model.set_submodule(name, linear)
    return model.requires_grad_(False)


def linear_layers(model: Any) -> dict[str, Any]:
    """By the name of the weight, without the output head."""
    return {
        f"{name}.weight": layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings()
    }


def gather_statistics(model: Any, windows: Any) -> Tensors:
    """Returns the arrays of a calibration file."""
    statistics: Tensors = {}

    def observe(name: str, _layer: Any, inputs: Any) -> None:
        x = inputs[0].flatten(0, -2)
        hessian, amax = f"{name}.hessian", f"{name}.input_amax"
        statistics[hessian] = statistics.get(hessian, 0) + x.T @ x / windows.numel()
        statistics[amax] = statistics.get(amax, x.new_zeros(1)).clamp(min=x.abs().max())

    for name, layer in linear_layers(model).items():
        layer.register_forward_pre_hook(partial(observe, name))
    for window in windows:
        model.base_model(window[None], use_cache=False)
    return statistics


def weights_of(model: Any) -> Tensors:
    return {name: layer.weight.data for name, layer in linear_layers(model).items()}


def windows_of(model: Path, text: Path, count: int, length: int) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(model)
    return evaluation.take_windows(tokenizer, evaluation.read_text(text), count, length)
