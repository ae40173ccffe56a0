"""Loads a checkpoint into transformers' own model classes, on libfp4's kernels."""

import json
import os
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from .._names import look_up
from ..attention import BITS
from ..checkpoint import Checkpoint
from ..errors import ArgumentError, CheckpointError, FileError, MissingFileError
from ..linalg import ACTIVATIONS
from . import layers
from .decoder import DecoderLayer
from .experts import Experts
from .packed import PackedTensor
from .state import AS_CALIBRATED, MatricesOf, pack_matrices, read_state

KVBits = int | tuple[int, int] | None


def find_folder(model: str | os.PathLike[str]) -> Path:
    """Returns the folder itself, or downloads the model of that name from Hugging Face."""
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", model):
        path = Path(model)
        if not path.parent.exists():
            patterns = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
            try:
                return Path(
                    huggingface_hub.snapshot_download(
                        model, allow_patterns=patterns, ignore_patterns="*/*"
                    )
                )
            except OSError as error:
                raise FileError(
                    f"{model} is no folder, and cannot be downloaded: {error}"
                ) from None
    path = Path(model)
    if not path.exists():
        raise MissingFileError(
            f"{path} does not exist; a name on Hugging Face has the form OWNER/MODEL"
        )
    if not (path / "config.json").is_file():
        advice = "; run GGUF files in llama.cpp" if path.suffix == ".gguf" else ""
        raise CheckpointError(f"{path} is not a Hugging Face folder with a config.json{advice}")
    return path


def _decode_float(value: dict[str, Any]) -> Any:
    """transformers writes Inf and NaN in this form."""
    return float(value["__float__"]) if value.keys() == {"__float__"} else value


def _read_config(checkpoint: Checkpoint, folder: Path) -> Any:
    """Returns the config of the model as it was before quantizing."""
    settings = json.loads(json.dumps(checkpoint.config or {}), object_hook=_decode_float)
    for section in settings, settings.get("text_config") or {}:
        for key in "quantization_config", "compression_config", "quantization":
            section.pop(key, None)
    model_type = settings.get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        raise CheckpointError(f"{folder}: transformers does not know the model type {model_type!r}")
    if model_type == "rwkv":
        settings["rescale_every"] = 0  # It would rewrite its weights to suit float16.
    try:
        return transformers.CONFIG_MAPPING[model_type].from_dict(settings)
    except Exception as error:  # Its validators raise classes of their own.
        raise CheckpointError(f"{folder}: transformers refuses config.json: {error}") from None


def _model_class(config: Any, folder: Path) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise CheckpointError(f"{folder}: transformers has no class among {config.architectures}")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _are_experts_transposed(model_class: Any, config: Any) -> bool | None:
    """Tells whether the model stacks experts as (experts, inputs, outputs); None if it has none."""
    with torch.device("meta"):
        model = model_class(type(config).from_dict(config.to_dict()))
    for module in model.modules():
        down, gate_up = (module._parameters.get(name) for name in ("down_proj", "gate_up_proj"))
        if down is not None and down.ndim == 3:
            by_shape = gate_up is not None and gate_up.shape[2] == 2 * down.shape[1]
            return bool(getattr(module, "is_transposed", by_shape))
    return None


def _check_complete(report: dict[str, Any], folder: Path) -> None:
    """transformers would fill in what is missing at random."""
    if missing := sorted(report["missing_keys"]):
        raise CheckpointError(
            f"{folder} lacks {len(missing)} of the model's tensors, such as {missing[0]}"
        )
    for name, found, expected in sorted(report["mismatched_keys"]):
        raise CheckpointError(
            f"{folder}: {name} is {tuple(found)}, but its config asks for {tuple(expected)}"
        )


def _accelerate(model: Any, kv_bits: tuple[int, int] | None) -> None:
    for module in model.modules():
        for fast in layers.Linear, layers.RMSNorm, Experts:
            if fast.fits(module):
                layers.accelerate(module, fast)
    fused = [module for module in model.modules() if kv_bits and DecoderLayer.fits(module)]
    for module in fused:
        layers.accelerate(module, DecoderLayer)
        module.kv_bits = kv_bits
    plans = filter(None, (module.current_plan() for module in fused))
    if (
        kv_bits
        and min(kv_bits) < 16
        and all(p.config._attn_implementation != "sdpa" for p in plans)
    ):
        raise ArgumentError(
            f"the layers of this {type(model).__name__} cannot use a quantized KV cache, "
            "which needs Llama's structure and sdpa attention"
        )


def _is_quantized(tensor: Any) -> bool:
    return isinstance(tensor, PackedTensor) and tensor.has_blocks


def _warn_of_unpacked(state: dict[str, Any], model: Any) -> None:
    """Values that are not quantized in the model, but were in the state, have been dequantized."""
    floats = sum(p.numel() for p in model.parameters() if not _is_quantized(p))
    if floats > sum(tensor.numel() for tensor in state.values() if not _is_quantized(tensor)):
        message = (
            "transformers rearranges some of the quantized weights, so they are now in float32"
        )
        warnings.warn(message, stacklevel=3)


def unpack_other_floats(model: Any, is_quantized: Callable[[Any], bool] = _is_quantized) -> None:
    """Only layers and embeddings gain from packing. Routers and tables are read in other ways."""
    for module in model.modules():
        for name, weight in module._parameters.items():
            is_layer = isinstance(module, torch.nn.Linear | torch.nn.Embedding | Conv1D)
            if isinstance(weight, PackedTensor) and not (
                is_layer or weight.is_stack or is_quantized(weight)
            ):
                module._parameters[name] = torch.nn.Parameter(
                    weight.dequantize(), requires_grad=False
                )


class _PackedModel:
    """Goes in front of a model's class, and refuses what its packed weights cannot follow."""

    def save_pretrained(self, *_arguments: Any, **_named: Any) -> None:
        raise ArgumentError(
            "a packed model is saved already; for floats, use libfp4.dequantize_model()"
        )

    def _apply(self, function: Any, *_arguments: Any, **_named: Any) -> Any:
        """`to()`, `half()`, `cuda()` and `share_memory()` all come here."""
        sample = function(torch.empty(1, dtype=torch.float32, device="cpu"))
        if sample.dtype != torch.float32 or not sample.is_cpu:
            raise ArgumentError(
                "a packed model runs only in float32 on the CPU; see libfp4.dequantize_model()"
            )
        return self


def build_model(
    path: Path, matrices_of: MatricesOf, attn_implementation: str | None = None
) -> tuple[Any, dict[str, Any]]:
    """Returns the model as transformers builds it, and the state dict that it was given."""
    checkpoint = Checkpoint(path)
    config = _read_config(checkpoint, path)
    model_class = _model_class(config, path)
    state = read_state(checkpoint, matrices_of, _are_experts_transposed(model_class, config))
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=state,
        dtype=torch.float32,
        attn_implementation=attn_implementation,
        experts_implementation="eager",  # It takes one expert at a time, which stays packed.
        use_kernels=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    _check_complete(report, path)
    return model.requires_grad_(False), state


@torch.inference_mode(False)
def load(
    folder: str | os.PathLike[str],
    *,
    activations: str = "int8",
    kv_bits: KVBits = 16,
    attn_implementation: str | None = None,
) -> Any:
    """Returns a transformers model for inference on the CPU, whose weights stay packed.

    The checkpoint may be in any safetensors layout that libfp4 reads, or not quantized at all. The
    model computes in float32, and does not need its files once it is loaded.

    Args:
        folder: A Hugging Face folder, or the name of a model there.
        activations: What the inputs of quantized layers are rounded to, as in `libfp4.matmul()`.
            "calibrated" quantizes them where the checkpoint has input scales, as W4A4 and W8A8
            checkpoints do, and otherwise leaves them exact.
        kv_bits: The bits of the KV cache's keys and values, or a pair: 4, 5, 8, or 16 for bfloat16.
            None keeps transformers' own attention and float32 cache, as do the families whose
            layers are not Llama's.
        attn_implementation: As in `from_pretrained()`. "eager" can return attention weights.
    """
    kinds = {name: name for name in (*ACTIVATIONS, AS_CALIBRATED)}
    activations = look_up(kinds, activations, "kind of activations")
    bits = (kv_bits, kv_bits) if isinstance(kv_bits, int) else kv_bits
    if bits is not None and (len(bits) != 2 or not set(bits) <= set(BITS)):
        raise ArgumentError(f"kv_bits must be one of {BITS}, a pair of them, or None")

    path = find_folder(folder)
    model, state = build_model(
        path, partial(pack_matrices, activations=activations), attn_implementation
    )
    _warn_of_unpacked(state, model)
    unpack_other_floats(model)
    if (path / "generation_config.json").exists() and model.can_generate():
        model.generation_config = transformers.GenerationConfig.from_pretrained(path)
    model.name_or_path = model.config.name_or_path = str(path)
    layers.accelerate(model, _PackedModel)
    _accelerate(model, bits)
    return model
