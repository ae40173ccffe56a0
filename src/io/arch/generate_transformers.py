#!/usr/bin/env python3
"""Writes transformers.inc: where each model family departs from conventions.h.

Every model is built on the meta device, so nothing is downloaded and no weight is allocated. The
facts are read off its modules and off the conversions that transformers applies while it loads a
compressed-tensors checkpoint. This needs torch, transformers and compressed-tensors.

With no arguments, it rewrites the table beside it. Given model types, it prints only their rows.
"""

import argparse
import copy
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch import nn
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.quantizer_compressed_tensors import CompressedTensorsHfQuantizer

HERE = Path(__file__).resolve().parent
COLUMNS = 100
FEWEST_OUTPUTS = 32

AUTO_MAPPINGS = (
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
)

# Some default configs leave these unset, in any of their parts, and then cannot be built.
MISSING_SETTINGS: dict[str, Any] = {
    "deepstack_layer_map": [[0, 0]],
    "downsample_rate": "1/2",
    "head_dim": 128,
    "indexer_budget": 64,
    "indexer_compress_ratio": 4,
    "indexer_head_dim": 64,
    "indexer_kv_heads": 1,
    "indexer_n_heads": 4,
    "moe_intermediate_size": 256,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "num_key_value_heads": 4,
    "spatial_target_layers": [0],
    "top_k_experts": 2,
    "vocab_size": 512,
    "vocabulary_map": {"<image>": 0},
}

# Other default configs need a setting of their own. The keys are the model types of the parts.
REPAIRS: dict[str, dict[str, Any]] = {
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "deepseek_ocr2_text": {"num_hidden_layers": 2, "mlp_layer_types": ["dense", "sparse"]},
    "lfm2_moe": {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2},
    "moonshine_streaming": {"num_key_value_heads": 8},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 256},
    "reformer": {"is_decoder": True},
    "siglip_vision_model": {"num_attention_heads": 16},
    "timm_wrapper": {"model_args": {"embed_dim": 1024}},
}

# These default configs are made only with arguments.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "dbrx": {"d_model": 2048, "attn_config": {"rope_theta": 1e4}},
    "gemma4_assistant": {
        "text_config": {
            "model_type": "gemma4_text",
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
        }
    },
    "qwen3_omni_moe": {"talker_config": {"spatial_merge_size": 2}},
}

# These bring out kinds of layer that a default config may switch off.
SWITCHES: dict[str, Any] = {
    "enable_moe_block": True,
    "is_gated_act": True,
    "is_moe": True,
    "moe_intermediate_size": 256,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "num_local_experts": 8,
    "ple_layer_ids": [2],
    "q_lora_rank": 256,
    "shared_intermediate_size": 256,
    "top_k_experts": 2,
}

# Linear layers under these names are small, and steer a whole layer's input or output.
DELICATE = re.compile("norm|hyper_connection|pos_embeddings")

# These subclasses of nn.Linear have a forward of their own that is still a plain product.
PLAIN_SUBCLASSES = ("FalconLinear",)


def read_conventions() -> dict[str, list[str]]:
    """Returns the lists of words in conventions.h, such as "LINEAR_NAMES"."""
    text = (HERE / "conventions.h").read_text().replace("\\\n", " ")
    return {
        name: "".join(re.findall(r'"([^"]*)"', strings)).split()
        for name, strings in re.findall(r'#define FP4_(\w+) +(".*)', text)
    }


CONVENTIONS = read_conventions()


def matches(parts: Iterable[str], *kinds: str) -> bool:
    """Tells whether any of the parts is a word of one of the lists FP4_KIND_NAMES."""
    words = [word for kind in kinds for word in CONVENTIONS[f"{kind}_NAMES"]]
    return any(fnmatchcase(part, word) for part in parts for word in words)


def without_wrappers(name: str) -> str:
    parts = name.split(".")
    while parts and matches(parts[:1], "WRAPPER"):
        del parts[0]
    return ".".join(parts)


@dataclass(frozen=True)
class Place:
    """A module's name, cut at its layer number."""

    stack: str
    layer: int
    path: str

    @staticmethod
    def of(name: str) -> "Place | None":
        found = re.fullmatch(r"(.+?)\.(\d+)\.(.+)", name)
        if not found:
            return None
        path = ".".join("#" if part.isdigit() else part for part in found[3].split("."))
        return Place(found[1], int(found[2]), path)


def is_never_packed(path: str) -> bool:
    """Tells whether conventions.h leaves this path in floats for a reason that always holds."""
    parts = path.split(".")
    return matches(parts[-1:], "FLOAT_LINEAR") or matches(parts, "DRAFT", "INDEXER", "ADAPTER")


def has_linear_name(path: str) -> bool:
    return matches(path.split(".")[-1:], "LINEAR") and not is_never_packed(path)


def is_conventional(path: str) -> bool:
    """Tells whether conventions.h takes this path for a linear layer."""
    parts = path.split(".")
    return (
        has_linear_name(path)
        and not matches(parts, "TOWER", "ROUTER")
        and not matches(parts[-1:], "EMBEDDING", "HEAD", "NORM")
    )


@dataclass
class Facts:
    """What is known of a family. A path that is unsafe in any of its models stays in floats."""

    worthwhile: set[str] = field(default_factory=set)
    unsafe: set[str] = field(default_factory=set)
    stack_renames: set[tuple[str, str]] = field(default_factory=set)
    module_paths: set[tuple[str, str]] = field(default_factory=set)
    merges_experts: bool = False
    has_expert_modules: bool = False
    has_expert_stacks: bool = False
    stacks_are_transposed: bool = False
    has_conv1d: bool = False
    reads_weights_at_init: bool = False
    takes_no_packed_weights: bool = False

    def add(self, other: "Facts") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) | value)

    def packs(self, path: str) -> bool:
        return path not in self.unsafe and (path in self.worthwhile or is_conventional(path))

    def fields(self) -> tuple[tuple[str, str], ...]:
        """Returns the names and values of the C fields that are not empty."""
        renames = {f"^{old}>{new}" for old, new in self.stack_renames if old != new}
        renames |= {
            f"{old}>{new}" for old, new in self.module_paths if old != new and self.packs(old)
        }
        lists = {
            "linears": {p for p in self.worthwhile if self.packs(p) and not is_conventional(p)},
            "floats": {p for p in self.unsafe if has_linear_name(p)},
            "renames": renames,
        }
        fields = [(name, f'"{" ".join(sorted(words))}"') for name, words in lists.items() if words]
        if self.merges_experts:
            fields.append(("split_experts", "FP4_EXPERTS_MERGED"))
        elif self.has_expert_modules:
            fields.append(("split_experts", "FP4_EXPERTS_AS_MODULES"))
        flags = (
            "has_expert_stacks",
            "stacks_are_transposed",
            "has_conv1d",
            "reads_weights_at_init",
            "takes_no_packed_weights",
        )
        return (*fields, *((flag, "true") for flag in flags if getattr(self, flag)))


def make_quantizer() -> Any:
    """Returns the quantizer that from_pretrained makes for an NVFP4 checkpoint."""
    weights = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    settings: dict[str, Any] = {
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "format": "nvfp4-pack-quantized",
        "quantization_status": "compressed",
    }
    config = transformers.CompressedTensorsConfig(**settings)
    quantizer = CompressedTensorsHfQuantizer(config, pre_quantized=True)
    quantizer.validate_environment()
    return quantizer


def has_operation(converter: Any, *names: str) -> bool:
    return any(type(operation).__name__ in names for operation in converter.operations)


def merges_experts(converter: Any) -> bool:
    return has_operation(converter, "MergeModulelist", "ErnieFuseAndSplitTextVisionExperts")


class Loader:
    """Follows a checkpoint's names into a model, as from_pretrained does."""

    def __init__(self, model: Any, quantizer: Any = None) -> None:
        transforms = get_model_conversion_mapping(model, hf_quantizer=quantizer)
        self.renamings = [t for t in transforms if isinstance(t, loading.WeightRenaming)]
        self.converters = [t for t in transforms if isinstance(t, loading.WeightConverter)]
        self.prefix = model.base_model_prefix
        self.names = {name + end: True for name in model.state_dict() for end in ("", "_packed")}

    def follow(self, key: str) -> tuple[str, Any]:
        """Returns the parameter's name, and the converter that it passes through, if any."""
        renamed, pattern = loading.rename_source_key(
            key, self.renamings, self.converters, self.prefix, self.names
        )
        return renamed, next((c for c in self.converters if pattern in c.source_patterns), None)


def distinct_layers(model: Any) -> dict[str, torch.Tensor]:
    """Returns the state dict, less each layer that only repeats an earlier one."""
    layers: dict[tuple[str, int], dict[str, torch.Tensor]] = defaultdict(dict)
    kept = {}
    for name, tensor in model.state_dict().items():
        if place := Place.of(name):
            layers[place.stack, place.layer][name] = tensor
        else:
            kept[name] = tensor
    seen = set()
    for (stack, layer), tensors in layers.items():
        kind = (stack, *(name.removeprefix(f"{stack}.{layer}") for name in tensors))
        if kind not in seen:
            seen.add(kind)
            kept.update(tensors)
    return kept


class Survey:
    """Reads the facts off one model, which it spoils."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.facts = Facts()
        self.language_roots = self.find_language_roots()
        self.modules: dict[tuple[str, str], str] = {}
        self.notes: set[str] = set()

    def run(self) -> Facts:
        self.read_stacks()
        quantizer = make_quantizer()
        quantizer._convert_model_for_quantization(self.model)
        checkpoint = loading.revert_weight_conversion(self.model, distinct_layers(self.model))
        # The experts of a layer are all alike, so the first stands for the rest.
        checkpoint = {
            key: tensor
            for key, tensor in checkpoint.items()
            if not re.search(r"experts\.[1-9]\d*\.", key)
        }
        self.read_weights(checkpoint)
        self.read_converters(checkpoint, quantizer)
        self.try_initialization()
        return self.facts

    def find_language_roots(self) -> tuple[str, ...]:
        """Returns the prefixes of the modules that make up the language model."""
        config = self.model.config
        if config.is_encoder_decoder and not hasattr(config, "text_config"):
            return ("",)
        text_type = type(text_config(config))
        roots = tuple(
            f"{name}." if name else ""
            for name, module in self.model.named_modules()
            if type(getattr(module, "config", None)) is text_type
        )
        return roots or ("",)

    def is_language(self, name: str) -> bool:
        place = Place.of(name)
        return (
            place is not None
            and name.startswith(self.language_roots)
            and not matches(place.stack.split("."), "TOWER", "DRAFT")
        )

    def read_stacks(self) -> None:
        for name, module in self.model.named_modules():
            if not name.endswith(".experts") or not self.is_language(name):
                continue
            gate_up = module._parameters.get("gate_up_proj")
            down = module._parameters.get("down_proj")
            if gate_up is not None and down is not None and gate_up.ndim == down.ndim == 3:
                self.facts.has_expert_stacks = True
                transposed = (down.shape[2], 2 * down.shape[1])
                self.facts.stacks_are_transposed |= gate_up.shape[1:] == transposed

    def find_untouchable(self) -> set[str]:
        """Returns the parameters that are tied to others or kept in fp32."""
        tied = self.model.get_expanded_tied_weights_keys(all_submodels=True)
        names = {*tied, *tied.values()}
        fp32 = [
            *(self.model._keep_in_fp32_modules or ()),
            *(self.model._keep_in_fp32_modules_strict or ()),
        ]
        first_names: dict[int, str] = {}
        for name, parameter in self.model.named_parameters(remove_duplicate=False):
            first = first_names.setdefault(id(parameter), name)
            if first != name:
                names |= {first, name}
            if any(re.search(word.replace("*", ".*"), name) for word in fp32):
                names.add(name)
        return names

    def is_router(self, name: str) -> bool:
        """Tells whether a module chooses or weighs experts, or is part of one that does."""
        parent = self.model
        for part in name.split("."):
            module = getattr(parent, part)
            beside_experts = any("expert" in child for child, _ in parent.named_children())
            if (
                "router" in part
                or re.search("Router|Gating$|Mo[eE]Gate$", type(module).__name__)
                or (beside_experts and matches([part], "ROUTER"))
            ):
                return True
            parent = module
        return False

    def find_linear(self, parameter: str) -> Any:
        """Returns the plain linear layer whose weight this is, or None."""
        name, _, leaf = parameter.rpartition(".")
        module = self.model.get_submodule(name)
        is_plain = (
            type(module).forward is nn.Linear.forward
            or type(module).__name__ in PLAIN_SUBCLASSES
            or isinstance(module, Conv1D)
        )
        return module if leaf == "weight" and is_plain and not self.is_router(name) else None

    def read_weights(self, checkpoint: dict[str, torch.Tensor]) -> None:
        facts = self.facts
        loader = Loader(self.model)
        untouchable = self.find_untouchable()
        parameters = self.model.state_dict()
        strangers = set()
        for key, tensor in checkpoint.items():
            place = Place.of(key.removesuffix(".weight"))
            if place is None or is_never_packed(place.path):
                continue
            if tensor.ndim < 2 or (tensor.ndim > 2 and not key.endswith(".weight")):
                continue
            parameter, converter = loader.follow(key)
            if not self.is_language(parameter):
                if is_conventional(place.path) and not matches(key.split("."), "TOWER", "DRAFT"):
                    strangers.add(place)
                continue
            if converter and merges_experts(converter):
                facts.merges_experts = True
                facts.worthwhile.add(place.path)
                continue
            module = parameter.removesuffix(".weight")
            target = Place.of(module)
            linear = self.find_linear(parameter) if parameter in parameters else None
            if (
                linear is None
                or converter
                or parameter in untouchable
                or target is None
                or target.layer != place.layer
                # A renaming that spells out ".weight" does not apply to a packed weight.
                or loader.follow(f"{key}_packed")[0] != f"{module}.weight_packed"
            ):
                facts.unsafe.add(place.path)
            else:
                self.add_linear(place, target, linear)
        self.leave_out(strangers)
        # Published checkpoints of such a family number their layers differently, and call every
        # block "mixer". No rename can say that.
        if any(type(renaming).__name__ == "LayerPairCollapse" for renaming in loader.renamings):
            facts.unsafe |= {f"mixer.{path.partition('.')[2]}" for path in self.modules.values()}

    def leave_out(self, strangers: set[Place]) -> None:
        """Keeps the towers that conventions.h misses in floats, where their paths allow it."""
        for place in strangers:
            if place.path in self.modules.values():
                self.notes.add(f"conventions.h takes {place.stack} for the language model")
            else:
                self.facts.unsafe.add(place.path)

    def add_linear(self, place: Place, target: Place, linear: Any) -> None:
        facts = self.facts
        is_conv1d = isinstance(linear, Conv1D)
        outputs = linear.nf if is_conv1d else linear.out_features
        if outputs >= FEWEST_OUTPUTS and not DELICATE.search(place.path):
            facts.worthwhile.add(place.path)
        facts.has_conv1d |= is_conv1d
        # compressed-tensors cannot pack a Conv1D, so such a model has to be loaded dense as well.
        facts.reads_weights_at_init |= is_conv1d
        facts.has_expert_modules |= bool(re.search(r"(^|\.)experts\.(#|expert_\d+)\.", place.path))
        facts.module_paths.add((place.path, target.path))
        self.modules[target.stack, target.path] = place.path
        stacks = [place.stack]
        if place.stack == target.stack:
            stacks.append(place.stack.removeprefix(f"{self.model.base_model_prefix}."))
        for stack in stacks:
            facts.stack_renames.add((without_wrappers(stack), without_wrappers(target.stack)))

    def read_converters(self, checkpoint: dict[str, torch.Tensor], quantizer: Any) -> None:
        """Finds out whether the family's converters survive compressed-tensors.

        The quantizer puts a dequantizing step before every converter of weights, in the towers
        too. That step drops a weight that is not packed, and a converter with several targets
        cannot even be made.
        """
        converters = Loader(self.model).converters
        self.facts.merges_experts |= any(merges_experts(converter) for converter in converters)
        try:
            loader = Loader(self.model, quantizer)
        except ValueError:
            self.facts.takes_no_packed_weights = True
            self.notes.add("compressed-tensors fails on a converter that splits a weight")
            return
        dequantizing = [
            c for c in loader.converters if has_operation(c, "CompressedTensorsDequantize")
        ]
        unused = {c for c in dequantizing if not merges_experts(c)}
        for key in checkpoint:
            parameter, converter = loader.follow(key)
            if converter not in dequantizing:
                continue
            unused.discard(converter)
            can_be_packed = loader.follow(f"{key}_packed")[1] is converter
            if can_be_packed and merges_experts(converter) and self.is_language(parameter):
                continue
            self.facts.takes_no_packed_weights = True
            self.notes.add(f"compressed-tensors loses {re.sub(r'[.][0-9]+[.]', '.#.', key)}")
        self.notes |= {f"some config has no weight for {c.source_patterns[0]}" for c in unused}

    def try_initialization(self) -> None:
        """Takes the weights out of the packed modules, and initializes the model as a load does."""
        for parameter in self.model.parameters():
            parameter._is_hf_initialized = True
        for name, module in self.model.named_modules():
            module._is_hf_initialized = False
            place = Place.of(name)
            path = self.modules.get((place.stack, place.path)) if place else None
            if path and self.facts.packs(path) and "weight" in module._parameters:
                module.weight_packed = module._parameters.pop("weight")
        try:
            with torch.device("meta"):
                self.model.initialize_weights()
        except AttributeError as error:
            if "'weight'" not in str(error):
                raise
            self.facts.reads_weights_at_init = True


def text_config(config: Any) -> Any:
    # MusicGen holds two text models, and its causal LM is the decoder.
    if config.model_type.startswith("musicgen"):
        return getattr(config, "decoder", config)
    return getattr(config, "text_config", None) or config.get_text_config()


def repair(config: Any) -> None:
    """Fills in what a default config and its parts lack."""
    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            repair(value)
        elif value is None and key in MISSING_SETTINGS:
            setattr(config, key, MISSING_SETTINGS[key])
    for key, value in REPAIRS.get(config.model_type, {}).items():
        setattr(config, key, value)


def switch_on(config: Any) -> bool:
    """Turns on the switches that are off, and tells whether there were any."""
    text = config if config.is_encoder_decoder else text_config(config)
    changes = {key: value for key, value in SWITCHES.items() if not vars(text).get(key, True)}
    for key, value in changes.items():
        setattr(text, key, value)
    return bool(changes)


def build(model_class: Any, config: Any) -> Any:
    """Builds a model on the meta device, without any tower that would need timm."""
    from_config = transformers.AutoModel.from_config

    def build_part(config: Any, **options: Any) -> Any:
        try:
            return from_config(config, **options)
        except ImportError:
            return nn.Identity()

    with torch.device("meta"), mock.patch.object(transformers.AutoModel, "from_config", build_part):
        return model_class(copy.deepcopy(config))


def models(name: str, model_type: str) -> Iterator[Any]:
    """Yields the default model, and one with more kinds of layer if there is one."""
    model_class = getattr(transformers, name)
    config = transformers.AutoConfig.for_model(model_type, **ARGUMENTS.get(model_type, {}))
    if model_class.config_class is type(text_config(config)) or name.startswith("Musicgen"):
        config = text_config(config)
    try:
        model = build(model_class, config)
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError):
        repair(config)
        model = build(model_class, config)
    yield model
    if switch_on(config):
        yield build(model_class, config)


def class_names() -> dict[str, list[str]]:
    """Returns the model classes that the auto mappings give for each model type."""
    names: dict[str, set[str]] = defaultdict(set)
    for mapping in AUTO_MAPPINGS:
        for model_type, name in mapping.items():
            names[model_type].update([name] if isinstance(name, str) else name)
    return {model_type: sorted(names[model_type]) for model_type in sorted(names)}


def survey_family(model_type: str, names: list[str]) -> tuple[Facts | None, set[str]]:
    """Returns the facts of all of a family's models that can be built, and their text types."""
    facts = None
    text_types = set()
    notes = set()
    for name in names:
        built = []
        try:
            for model in models(name, model_type):
                built.append(model)
        except Exception as error:
            notes.add(f"{name} cannot be built{' with switches' if built else ''}: {error!r:.150}")
        for model in built:
            survey = Survey(model)
            facts = facts or Facts()
            facts.add(survey.run())
            text_types.add(text_config(model.config).model_type)
            notes |= survey.notes
    for note in sorted(notes):
        print(f"{model_type}: {note}", file=sys.stderr)
    return facts, text_types


def survey_all(model_types: list[str]) -> dict[str, Facts]:
    names = class_names()
    table = {}
    text_models: dict[str, list[str]] = defaultdict(list)
    for model_type in model_types or names:
        facts, text_types = survey_family(model_type, names[model_type])
        if facts is None:
            print(f"{model_type}: no row", file=sys.stderr)
            continue
        table[model_type] = facts
        for text_type in text_types - {""}:
            text_models[text_type].append(model_type)
    # A text model that no auto mapping lists is known from the model that it is named after, or
    # else from the first that holds it.
    for text_type, holders in text_models.items():
        if text_type not in names:
            namesakes = [holder for holder in holders if text_type.startswith(holder)]
            table[text_type] = table[max(namesakes, key=len, default=holders[0])]
    return table


def wrap(start: str, value: str) -> str:
    """Returns START VALUE, with a long string split into adjacent literals."""
    if not value.startswith('"'):
        return start + value
    width = COLUMNS - len(start) - len('""},')
    lines = [""]
    for word in re.findall(rf"\S{{1,{width - 1}}} ?", value[1:-1]):
        if len(lines[-1] + word) > width:
            lines.append("")
        lines[-1] += word
    return start + f"\n{' ' * len(start)}".join(f'"{line}"' for line in lines)


def format_rows(table: dict[str, Facts]) -> str:
    groups: dict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for model_type in sorted(table):
        groups[table[model_type].fields()].append(model_type)
    rows = []
    for fields, model_types in groups.items():
        lines = [wrap("{", f'"{" ".join(model_types)}"')]
        lines += [wrap(f" .{name} = ", value) for name, value in fields]
        rows.append(",\n".join(lines) + "},\n")
    return "".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", metavar="MODEL_TYPE")
    model_types = parser.parse_args().model_types
    if unknown := set(model_types) - set(class_names()):
        parser.error(f"no auto mapping lists {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    rows = format_rows(survey_all(model_types))
    if model_types:
        print(rows, end="")
        return
    origin = f"{Path(__file__).name} from transformers {transformers.__version__}"
    (HERE / "transformers.inc").write_text(f"/* Written by {origin}. Do not edit. */\n{rows}")


if __name__ == "__main__":
    main()
