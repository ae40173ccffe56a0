#!/usr/bin/env python3
"""Checks that vLLM loads from fp4's outputs the values that it loads from their dequantized twins.

vLLM's own config parsers, model classes and weight loaders run on the CPU. Its kernels are stubs,
so nothing is computed: the parameters are decoded here, as they stand when loading ends.

Each model is quantized to each format, by default and with `--for vllm`:

  right       vLLM loads every parameter, and agrees with the twin, which is near the original
  refused     fp4 exited with status 1
  aloud       fp4 does not list vLLM as a reader, and vLLM raises an error
  unloadable  fp4 lists vLLM, and vLLM raises an error
  wrong       anything else
  not run     vLLM cannot load the original here

A NAME is a family of families.py, or any folder in WORK/models/. The outputs stay in WORK/vllm/,
and each family's verdicts go to WORK/vllm.json. The exit status is 1 if any case is wrong or
unloadable, or if none ran. tests/readers/run installs vLLM for this.
"""

import argparse
import importlib
import json
import os
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import MagicMock

# vLLM reads these as it is imported. They keep it on loopback, quiet, and out of the home folder.
SCRATCH = tempfile.TemporaryDirectory(prefix="fp4-vllm-")
os.environ.update(
    DO_NOT_TRACK="1",
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    TQDM_DISABLE="1",
    VLLM_CACHE_ROOT=SCRATCH.name,
    VLLM_CONFIG_ROOT=SCRATCH.name,
    VLLM_HOST_IP="127.0.0.1",
    VLLM_LOGGING_LEVEL="CRITICAL",
    VLLM_NO_USAGE_STATS="1",
    VLLM_TARGET_DEVICE="cpu",
)

import families  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from command import call, complaint, lists, quantize_both_ways  # noqa: E402
from vllm import distributed  # noqa: E402
from vllm.config import set_current_vllm_config  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.model_executor.layers.fused_moe import RoutedExperts  # noqa: E402
from vllm.model_executor.model_loader import get_model_loader  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402
from vllm.platforms import current_platform  # noqa: E402
from vllm.utils.torch_utils import set_default_torch_dtype  # noqa: E402

FORMATS = ("nvfp4", "mxfp4")
FAILURES = ("wrong", "unloadable")
SAME = 0.01  # relative errors in one matrix: bf16's roundings
NEAR = 0.25  # 4 bits' noise


@dataclass(frozen=True)
class Case:
    family: str
    format: str
    label: str = ""
    options: str = ""
    shows: str = ""  # the options' effect: a pattern for some weight's "NAME KIND" in vLLM
    quick: bool = False

    @property
    def name(self):
        return "-".join(filter(None, (self.family, self.format, self.label)))


def attention_in(format, family, quick=False):
    kind = "int8" if format.startswith("int8") else "fp8"
    return Case(family, "nvfp4", format, f"--mix self_attn={format}", f"o_proj.* {kind}", quick)


NVFP4_MLP = ("mixed", "--mix mlp=nvfp4", r"mlp\..* nvfp4")
FP8_EXPERTS = ("fp8-experts", "--mix experts=fp8_128x128", "w13_weight fp8")
PACKED_HEAD = ("head", "--also lm_head", "lm_head.weight ..fp4")
NO_V = ("no-v", "--exclude v_proj", r"self_attn\.qkv_proj.weight floats")
NO_EXPERT = ("no-expert", "--exclude 'layers.0.*.experts.1'", r"layers\.0\..*w13_weight floats")
VARIANTS = [
    attention_in("fp8_128x128", "llama", quick=True),
    attention_in("fp8_row", "llama"),
    attention_in("fp8_tensor", "llama"),
    attention_in("mxfp8_e4m3", "llama"),
    attention_in("int8_g32", "llama"),
    attention_in("fp8_128x128", "qwen3_moe", quick=True),
    attention_in("fp8_tensor", "qwen3_moe"),
    attention_in("fp8_row", "mixtral"),
    attention_in("fp8_row", "minimax_m2"),
    attention_in("fp8_128x128", "deepseek_v3_fp8"),
    attention_in("fp8_row", "gemma3"),
    attention_in("fp8_128x128", "qwen3_vl_moe"),
    Case("llama", "mxfp4", *NVFP4_MLP, quick=True),
    Case("qwen3_moe", "mxfp4", *NVFP4_MLP),
    Case("qwen3_moe", "nvfp4", *FP8_EXPERTS),
    Case("qwen3_moe", "mxfp4", *FP8_EXPERTS),
    Case("llama", "nvfp4", *PACKED_HEAD, quick=True),
    Case("qwen3", "nvfp4", *PACKED_HEAD),
    Case("qwen3_vl", "mxfp4", *PACKED_HEAD),
    Case("llama", "nvfp4", *NO_V, quick=True),
    Case("qwen2_5_vl", "mxfp4", *NO_V),
    Case("qwen2_moe", "nvfp4", *NO_EXPERT),
    Case("mixtral", "mxfp4", *NO_EXPERT),
]


class Wrong(Exception):
    """A case breaks a rule, for the reason given."""


class Unloadable(Exception):
    """vLLM raised an error."""


# Running vLLM without a GPU.

LAYERS = "vllm.model_executor.layers."
LINEAR_KERNELS = (
    "init_fp8_linear_kernel",
    "init_mxfp4_linear_kernel",
    "init_mxfp8_linear_kernel",
    "init_nvfp4_linear_kernel",
    "init_wfp8_a16_linear_kernel",
)
# Marlin runs every one of these formats, on every GPU that vLLM supports.
EXPERT_KERNELS = {
    "select_deepseek_v4_mxfp4_moe_backend": ("mxfp4", "Mxfp4MoeBackend"),
    "select_fp8_moe_backend": ("fp8", "Fp8MoeBackend"),
    "select_mxfp4_moe_backend": ("mxfp4", "Mxfp4MoeBackend"),
    "select_mxfp8_moe_backend": ("fp8", "Fp8MoeBackend"),
    "select_nvfp4_moe_backend": ("nvfp4", "NvFp4MoeBackend"),
    "select_wna16_moe_backend": ("int_wna16", "WNA16MoEBackend"),
}
DROPPED_KEYS = {
    "glm4v": {"partial_rotary_factor": 1.0},
    "minimax_m2": {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True},
    "qwen3_vl_moe": {"norm_topk_prob": True},
}


def returning(value):
    return lambda *arguments, **keywords: value


def replace_everywhere(name, function):
    """Modules that vLLM imports later take the replacement from the one that defines the name."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("vllm.") and name in vars(module):
            setattr(module, name, function)


def stub_kernels():
    importlib.import_module(LAYERS + "quantization.modelopt")
    importlib.import_module(LAYERS + "fused_moe.oracle.mxfp8")
    kernel = MagicMock(__name__="Stub", **{"input_quant_key.return_value": None})
    kernel.return_value = kernel  # so that it serves as its own class
    for name in (*LINEAR_KERNELS, "choose_mp_linear_kernel"):
        replace_everywhere(name, returning(kernel))
    for name, (module, backends) in EXPERT_KERNELS.items():
        oracle = importlib.import_module(f"{LAYERS}fused_moe.oracle.{module}")
        replace_everywhere(name, returning((getattr(oracle, backends).MARLIN, kernel)))
    schemes = importlib.import_module(LAYERS + "quantization.compressed_tensors.compressed_tensors")
    schemes.CompressedTensorsConfig._check_scheme_supported = staticmethod(
        lambda capability, error=True, match_exact=False: not match_exact
    )


def stub_platform():
    type(current_platform).check_and_update_config = returning(None)  # no engine is started
    mla = importlib.import_module(LAYERS + "attention.mla_attention")
    choose, sparse = mla.get_attn_backend, MagicMock()
    sparse.get_impl_cls().return_value.dcp_world_size = 1
    mla.get_attn_backend = lambda *arguments, **keywords: (  # the CPU has no sparse attention
        sparse if keywords.get("use_sparse") else choose(*arguments, **keywords)
    )
    for activation in ("gelu_fast", "gelu_new", "gelu_quick"):
        setattr(torch.ops._C, activation, MagicMock())


def prepare():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    registry._run_in_subprocess = lambda function: function()  # saves an import for each model
    stub_platform()
    stub_kernels()


def poison(model):
    """vLLM does not check that a quantized model was loaded whole. All ones is NaN in each type."""
    for parameter in model.parameters():
        parameter.untyped_storage().fill_(0xFF)


def describe(error):
    """An exception on one line, with the function that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())
    return f"{type(error).__name__} in {Path(frame.filename).name}:{frame.name}: {text:.200}"


def complete(config):
    """Adds what published configs have and vLLM reads, but transformers no longer writes."""
    text = config.get_text_config()
    for key, value in DROPPED_KEYS.get(config.model_type, {}).items():
        if not getattr(text, key, None):
            setattr(text, key, value)
    return config


def load(folder):
    try:
        config = EngineArgs(
            model=str(folder),
            dtype="bfloat16",
            enforce_eager=True,
            hf_overrides=complete,
            max_model_len=32,
            skip_tokenizer_init=True,
            use_tqdm_on_load=False,
        ).create_engine_config()
        with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
            if not torch.distributed.is_initialized():
                store = f"file://{SCRATCH.name}/store"
                distributed.init_distributed_environment(1, 0, store, 0, "gloo")
            distributed.destroy_model_parallel()  # a model with experts has more groups
            distributed.ensure_model_parallel_initialized(1, 1)
            loader = get_model_loader(config.load_config)
            model = loader.create_model(config, config.model_config)
            poison(model)
            loader.load_weights(model, config.model_config)
    except Exception as error:
        if os.environ.get("FP4_TRACEBACKS"):
            traceback.print_exc()
        raise Unloadable(describe(error)) from error
    return model


# Decoding what vLLM holds.

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])
CACHE_SCALES = ("q_scale", "k_scale", "v_scale", "prob_scale")
CACHE_ZEROS = ("q_zero_point", "k_zero_point", "v_zero_point")


@dataclass
class Weight:
    values: torch.Tensor  # NaN where nothing was loaded
    kind: str = "floats"


def upright(parameter):
    return parameter.data.mT if getattr(parameter, "is_transposed", False) else parameter.data


def decode_codes(codes):
    if codes.dtype == torch.uint8:
        return E2M1[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()]
    if codes.dtype == torch.int32:
        return codes.contiguous().view(torch.uint8).float() - 128
    return codes.float()


def kind_of(codes, scales):
    if codes.dtype == torch.uint8:
        return "mxfp4" if scales.dtype == torch.uint8 else "nvfp4"
    return {torch.int32: "int8", torch.float8_e4m3fn: "fp8"}.get(codes.dtype, "floats")


def weights_only(module):
    method = getattr(module, "scheme", module.quant_method)
    if hasattr(method, "spec"):
        return method.spec.activation is None
    return getattr(method, "use_a16", False) or "W8A16" in type(method).__name__


def tensor_scale(name, scales, stacked):
    """The one scale of a fused layer, or of each expert. vLLM only warns if the parts' differ."""
    parts = scales.float().reshape(len(scales) if stacked else 1, -1)
    if differing := [row for row in parts.tolist() if max(row) > min(row)]:
        raise Wrong(f"the parts of {name} have different tensor scales, {differing[0]}")
    scale = parts.amax(1)
    return scale[:, None, None] if stacked else scale


def spread(name, scales, shape, module):
    """A scale for each value, from one for each tensor, row, block or tile."""
    stacked = len(shape) == 3
    if scales.dtype == torch.uint8:
        scales = scales.view(torch.float8_e8m0fnu)
    scales = scales.float()
    if scales.ndim == 4:  # ModelOpt's tiles
        scales = scales[:, 0, :, 0]
    if scales.ndim < len(shape):
        if scales.shape[-1] == shape[-2]:
            return scales[..., None]
        if stacked or not weights_only(module):
            return tensor_scale(name, scales, stacked)
        return scales.repeat_interleave(torch.tensor(module.logical_widths))[:, None]
    rows, columns = shape[-2:]
    if scales.shape[-2] == rows:
        return scales.repeat_interleave(columns // scales.shape[-1], -1)
    height, width = module.weight_block_size
    return scales.repeat_interleave(height, -2).repeat_interleave(width, -1)[..., :rows, :columns]


def decode(name, stem, parameters, module):
    """Takes out of `parameters` those of the weight `stem`, and returns it if it is quantized."""

    def take(*suffixes):
        found = [parameters.pop(stem + s) for s in suffixes if stem + s in parameters]
        return found[0] if found else None

    if (scales := take("_scale", "_scale_inv")) is None:
        return None
    codes, scales = upright(take("_packed", "")), upright(scales)
    take("_shape")
    values = decode_codes(codes)
    values = values * spread(name, scales, values.shape, module)
    if (multiplier := take("_scale_2")) is not None:
        values = values * tensor_scale(name, multiplier.data, values.ndim == 3)
    if (divisor := take("_global_scale")) is not None:
        values = values / tensor_scale(name, divisor.data, values.ndim == 3)
    for suffix in ("input_scale", "input_global_scale"):
        inputs = parameters.pop(stem.removesuffix("weight") + suffix, None)
        if inputs is not None and inputs.isnan().any() and not weights_only(module):
            raise Wrong(f"vLLM quantizes the inputs of {name}, and no {suffix} was loaded")
    return Weight(values, kind_of(codes, scales))


def unpad(stem, values, experts):
    """Cuts off what vLLM added to a layer of experts for its kernels' sake."""
    config = experts.moe_config
    hidden, inner = config.hidden_dim_unpadded, config.intermediate_size_per_partition_unpadded
    if stem.startswith("w2_"):
        values, columns = values[:, :hidden], inner
    elif not config.is_act_and_mul:
        values, columns = values[:, :inner], hidden
    elif type(experts).__name__ == "GptOssRoutedExperts":  # gate and up alternate
        values, columns = values[:, : 2 * inner], hidden
    else:
        values, columns = values.unflatten(1, (2, -1))[:, :, :inner].flatten(1, 2), hidden
    return values[..., :columns] if values.ndim == 3 else values


def weights_of(model):
    weights = {}
    for prefix, module in model.named_modules():
        parameters = {
            stem: parameter
            for stem, parameter in module.named_parameters(recurse=False)
            if parameter.numel() and stem not in CACHE_SCALES + CACHE_ZEROS
        }
        found = {}
        for stem in ("weight", "w13_weight", "w2_weight"):
            if weight := decode(f"{prefix}.{stem}", stem, parameters, module):
                found[stem] = weight
        found |= {stem: Weight(parameter.data.float()) for stem, parameter in parameters.items()}
        for stem, weight in found.items():
            if isinstance(module, RoutedExperts) and re.fullmatch(r"w(13|2)_(weight|bias)", stem):
                weight.values = unpad(stem, weight.values, module)
            elif stem == "weight" and hasattr(module, "org_vocab_size"):
                weight.values = weight.values[: module.org_vocab_size]
            weights[f"{prefix}.{stem}"] = weight
    return weights


def relative_error(ours, theirs, rows):
    """The worst over bands of rows, so that one wrong expert or part of a fused layer shows."""
    ours, theirs = (torch.atleast_2d(values.nan_to_num()) for values in (ours, theirs))
    bands = zip((ours - theirs).split(rows, -2), theirs.split(rows, -2), strict=True)
    return max(
        (error.norm(dim=(-2, -1)) / band.norm(dim=(-2, -1)).clamp(min=1e-30)).max().item()
        for error, band in bands
    )


def compare(ours, theirs, tolerance, subject, other):
    if names := theirs.keys() - ours.keys():
        raise Wrong(f"{subject} lacks {min(names)}, which {other} has")
    for name, weight in ours.items():
        values = weight.values
        if name not in theirs:
            if values.isnan().any():
                raise Wrong(f"in {subject}, {name} was not loaded")
            continue
        expected = theirs[name].values
        if values.shape != expected.shape:
            shapes = f"{list(values.shape)}, and {list(expected.shape)}"
            raise Wrong(f"in {subject}, {name} is {shapes} in {other}")
        if (values.isnan() & ~expected.isnan()).any():
            raise Wrong(f"in {subject}, {name} was not loaded, or not all of it")
        error = relative_error(values.where(~expected.isnan(), 0), expected, rows=16)
        if not error < tolerance:
            raise Wrong(f"in {subject}, {name} is {error:.3g} from {other}'s")


def summarize(weights):
    """How many matrices vLLM holds in each kind of format."""
    kinds = Counter(weight.kind for weight in weights.values() if weight.kind != "floats")
    if not kinds:
        raise Wrong("vLLM holds nothing quantized")
    parts = [f"{count} {kind}" for kind, count in kinds.most_common()]
    if any(name.endswith("w13_weight") and w.kind == "floats" for name, w in weights.items()):
        parts.append("EXPERTS IN FLOATS")
    return ", ".join(parts)


# The cases.


class Checker:
    """Checks the cases of one model. Making one raises Unloadable if vLLM cannot load that."""

    def __init__(self, fp4, source, outputs):
        self.fp4, self.source, self.outputs = fp4, source, outputs
        self.original = weights_of(load(source))
        self.tally = Counter()

    def check(self, case):
        """Prints the case's verdicts, and returns the one that a user of vLLM meets."""
        ways = quantize_both_ways(self.fp4, self.source, self.outputs, case, "vllm")
        verdicts = [self.report(case, *way) for way in ways]
        if len(ways) == 1:
            return verdicts[0]
        verdict = next(v for v in (*FAILURES, "right", "refused") if v in verdicts)
        return "right with --for" if verdict == "right" != verdicts[0] else verdict

    def report(self, case, way, process, output):
        try:
            if way == "--for" and process.returncode == 0 and not lists("vllm", process):
                raise Wrong("fp4 does not list vllm among the readers")
            verdict, detail = self.judge(case, process, output)
        except Wrong as error:
            verdict, detail = "wrong", error
        except Unloadable as error:
            verdict, detail = "unloadable" if lists("vllm", process) else "aloud", error
        self.tally[verdict] += 1
        print(f"{case.name:34} {way:8}{verdict:11}{detail}", flush=True)
        return verdict

    def twin_of(self, output):
        """The twin is held to the original, or a fault that both commands share would pass."""
        folder = output.with_name(output.name + "-twin")
        process = call(self.fp4, "dequantize", output, folder)
        if process.returncode:
            raise Wrong(f"fp4 dequantize gave {complaint(process)}")
        try:
            twin = weights_of(load(folder))
        except Unloadable as error:
            raise Wrong(f"the twin fails: {error}") from error
        compare(twin, self.original, NEAR, "the twin", "the original")
        return twin

    def judge(self, case, process, output):
        if process.returncode == 1:
            return "refused", complaint(process)
        if process.returncode:
            raise Wrong(f"fp4 quantize gave {complaint(process)}")
        weights = weights_of(load(output))
        compare(weights, self.twin_of(output), SAME, "the output", "the twin")
        if not any(re.search(case.shows, f"{name} {w.kind}") for name, w in weights.items()):
            raise Wrong(f"{case.options} left no weight like '{case.shows}'")
        return "right", summarize(weights)


def model_folder(work, name):
    """Builds a family's model, unless one newer than families.py is there."""
    folder = work / "models" / name
    config = folder / "config.json"
    if name in families.FAMILIES and (
        not config.exists() or config.stat().st_mtime < Path(families.__file__).stat().st_mtime
    ):
        families.build(name, folder)
    return folder


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Set FP4_TRACEBACKS=1 to see where vLLM raises its errors.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("fp4", metavar="FP4", help="the fp4 command")
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder for models and results")
    parser.add_argument("names", metavar="NAME", nargs="*", help="models (default: all families)")
    parser.add_argument("--quick", action="store_true", help="only the quick set")
    arguments = parser.parse_intermixed_args()
    work = arguments.work.resolve()
    for name in arguments.names:
        if name not in families.FAMILIES and not (work / "models" / name).is_dir():
            parser.error(f"no family {name}; there are {', '.join(families.FAMILIES)}")
    names = arguments.names or [
        name for name, family in families.FAMILIES.items() if family.quick or not arguments.quick
    ]

    prepare()
    for folder in ("models", "vllm"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    results, tally = {}, Counter()
    for name in names:
        try:
            checker = Checker(arguments.fp4, model_folder(work, name), work / "vllm")
        except Unloadable as error:
            print(f"{name:42} {'not run':11}{error}", flush=True)
            results[name] = dict.fromkeys(FORMATS, f"not run: {error}")
            tally["not run"] += 1
            continue
        results[name] = {format: checker.check(Case(name, format)) for format in FORMATS}
        for case in VARIANTS:
            if case.family == name and (case.quick or not arguments.quick):
                checker.check(case)
        tally += checker.tally
    (work / "vllm.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"{len(names)} families:", ", ".join(f"{n} {v}" for v, n in tally.most_common()))
    return 1 if any(tally[v] for v in FAILURES) or tally["not run"] == len(names) else 0


if __name__ == "__main__":
    sys.exit(main())
