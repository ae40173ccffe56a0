"""Models in float32, whose weights and activations a script can replace with rounded ones."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from libfp4 import evaluation
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

CALIBRATE = Path(__file__).parents[2] / "examples/calibrate.py"
linear_layers: Callable[[Any], dict[str, Any]] = runpy.run_path(str(CALIBRATE))["linear_layers"]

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


def weights_of(model: Any) -> Tensors:
    return {name: layer.weight.data for name, layer in linear_layers(model).items()}


def windows_of(model: Path, text: Path, count: int, length: int) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(model)
    return evaluation.take_windows(tokenizer, evaluation.read_text(text), count, length)
