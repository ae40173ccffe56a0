#!/usr/bin/env python3
"""Checks that transformers computes with fp4's outputs what their dequantized twins compute.

Each model of families.py is quantized to each format, by default and with `--for transformers`:

  right    transformers loads it, and agrees with its twin, which is near the original
  floats   the same, but the experts, or most of the language model, were not quantized
  refused  fp4 exited with status 1
  aloud    fp4 does not list transformers as a reader, and transformers raises an error
  wrong    anything else

A few are also loaded by AutoModel, which drops the head and the first part of each name.

The outputs stay in WORK/transformers/, and each family's verdicts go to WORK/transformers.json.
The exit status is 1 if any case is wrong.
"""

import argparse
import contextlib
import io
import json
import math
import re
import sys
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import families
import torch
import transformers
from command import call, complaint, lists, quantize_both_ways
from safetensors import safe_open

FORMATS = ("nvfp4", "mxfp4")
SAME_LOGITS = 0.05  # relative errors: bf16's roundings, through a model
SAME_WEIGHTS = 0.01  # bf16's roundings, in one matrix
NEAR_LOGITS = 0.6  # 4 bits' noise, through a random model
NEAR_WEIGHTS = 0.2  # 4 bits' noise, in one matrix

FLOATS = ("BF16", "F16", "F32")
EXPERT = re.compile(r"\.experts\.|moe\.(input|output)_linear")
NOT_A_LAYER = re.compile(
    r"vis(ion|ual)|projector|connector|indexer|^mtp\.|emb|(^|\.)(wte|wpe|shared|(lm_)?head)\.weight"
    r"|conv(1d|\d)?\.weight|A_log|bias|scale"
)


@dataclass(frozen=True)
class Case:
    family: str
    format: str
    label: str = ""
    options: str = ""
    shows: tuple = ()  # the options' effect: a pattern for some tensor's name, and its type
    quick: bool = False

    @property
    def name(self):
        return "-".join(filter(None, (self.family, self.format, self.label)))


def attention_in(fp8, family, quick=False):
    shows = (r"self_attn\.o_proj\.weight$", "F8_E4M3")
    return Case(family, "nvfp4", fp8, f"--mix self_attn={fp8}", shows, quick)


def excluding(pattern, label, family, format, quick=False):
    # One expert takes its whole layer's with it, and those may then be stacked.
    shows = (re.escape(pattern.rstrip("0123456789")), "BF16")
    return Case(family, format, label, f"--exclude {pattern}", shows, quick)


NVFP4_MLP = ("mixed", "--mix mlp=nvfp4", (r"mlp\..*weight_scale$", "F8_E4M3"))
PACKED_HEAD = ("head", "--also lm_head", (r"lm_head\.weight", "U8"))
VARIANTS = [
    attention_in("fp8_128x128", "llama"),
    attention_in("fp8_row", "llama"),
    attention_in("fp8_tensor", "llama"),
    attention_in("fp8_128x128", "qwen3_moe", quick=True),
    attention_in("fp8_row", "mixtral"),
    attention_in("fp8_tensor", "qwen3_moe"),
    attention_in("fp8_128x128", "deepseek_v3_fp8"),
    attention_in("fp8_row", "gemma3"),
    Case("llama", "mxfp4", *NVFP4_MLP, quick=True),
    Case("qwen3_moe", "mxfp4", *NVFP4_MLP),
    Case("llama", "nvfp4", *PACKED_HEAD, quick=True),
    Case("qwen3", "nvfp4", *PACKED_HEAD),
    Case("gemma3", "mxfp4", *PACKED_HEAD),
    Case("llava", "nvfp4", *PACKED_HEAD),
    excluding("v_proj", "no-v", "llama", "nvfp4", quick=True),
    excluding("v_proj", "no-v", "qwen2_5_vl", "mxfp4"),
    excluding("layers.0.mlp.experts.1", "no-expert", "qwen3_moe", "nvfp4"),
    excluding("layers.1.block_sparse_moe.experts.2", "no-expert", "mixtral", "mxfp4"),
]
HEADLESS = ("bert", "bloom", "falcon", "gpt_bigcode", "gpt_neox", "llama", "opt")


class Wrong(Exception):
    """A case breaks a rule, for the reason given."""


@dataclass
class Run:
    """What transformers made of a folder."""

    logits: torch.Tensor
    weights: dict
    missing: set
    unexpected: set


def quieten():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()


def describe(error):
    """An exception on one line, with the last place outside torch that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if "torch" not in Path(frame.filename).parts][-1]
    text = " ".join(str(error).split())
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {text:.160}"


def run(family, folder, headless=False):
    architecture = getattr(transformers, "AutoModel" if headless else family.architecture)
    with torch.no_grad(), contextlib.redirect_stderr(io.StringIO()):  # for its progress bars
        model, info = architecture.from_pretrained(
            folder, dtype=torch.bfloat16, output_loading_info=True
        )
        output = model(**family.inputs(), use_cache=False)
        logits = (output.last_hidden_state if headless else output.logits)[0].float()
    # compressed-tensors unpacks in the first forward pass, so the weights are floats only now.
    return Run(logits, model.state_dict(), set(info["missing_keys"]), set(info["unexpected_keys"]))


def logit_error(ours, theirs):
    """The median over the tokens, since a rounding may send a token to another expert."""
    errors = (ours.logits - theirs.logits).norm(dim=-1) / theirs.logits.norm(dim=-1)
    return errors.median().item() if errors.isfinite().all() else math.inf


def check_keys(loaded, original, subject):
    for adjective in ("missing", "unexpected"):
        if names := getattr(loaded, adjective) - getattr(original, adjective):
            raise Wrong(f"{subject} has {len(names)} {adjective} keys, such as {min(names)}")


def check_weights(loaded, reference, limit, subject):
    """Finds one wrong expert, or a wrong layer in a tower, which the median logit may not show."""
    for name, expected in reference.weights.items():
        found = loaded.weights.get(name)
        if found is None or found.shape != expected.shape or found.ndim < 2:
            continue
        if found.itemsize == 1 or expected.itemsize == 1:  # still codes
            continue
        expected = expected.float()
        errors = (found.float() - expected).norm(dim=(-2, -1))
        worst = (errors / expected.norm(dim=(-2, -1)).clamp(min=1e-30)).max().item()
        if not worst < limit:
            raise Wrong(f"{subject} has a relative error of {worst:.3g} in {name}")


def tensors(folder):
    """The name, type and shape of each tensor."""
    for file in sorted(folder.glob("*.safetensors")):
        with safe_open(file, "pt") as opened:
            for name in opened.keys():  # noqa: SIM118 (it is not a dict)
                view = opened.get_slice(name)
                yield name, view.get_dtype(), view.get_shape()


def layer_matrices(folder):
    """The name, type and size of each matrix in the layers of the language model that are run."""
    config = json.loads((folder / "config.json").read_text())
    mtp = f"model.layers.{config.get('num_hidden_layers')}."
    return [
        (name, dtype, math.prod(shape))
        for name, dtype, shape in tensors(folder)
        if len(shape) in (2, 3) and not NOT_A_LAYER.search(name) and not name.startswith(mtp)
    ]


def left_in_floats(output, twin):
    """The share of those matrices' values still in floats, and whether any expert is not packed."""
    matrices = layer_matrices(output)
    floats = sum(size for _, dtype, size in matrices if dtype in FLOATS)
    total = sum(size for _, _, size in layer_matrices(twin))
    return floats / total, any(EXPERT.search(name) and dtype != "U8" for name, dtype, _ in matrices)


class Checker:
    """Checks the cases of one family."""

    def __init__(self, fp4, work, name):
        self.fp4 = fp4
        self.outputs = work / "transformers"
        self.family = families.FAMILIES[name]
        self.source = work / "models" / name
        config = self.source / "config.json"
        if not config.exists() or config.stat().st_mtime < Path(families.__file__).stat().st_mtime:
            families.build(name, self.source)
        self.model_type = json.loads(config.read_text())["model_type"]
        self.original = run(self.family, self.source)
        self.tally = Counter()

    def check(self, case):
        """Prints the case's verdicts, and returns the one that a user of transformers meets."""
        ways = quantize_both_ways(self.fp4, self.source, self.outputs, case, "transformers")
        verdicts = [self.report(case, *way) for way in ways]
        if len(ways) == 1:
            return verdicts[0]
        verdict = next(v for v in ("wrong", "right", "floats", "refused") if v in verdicts)
        if verdict != "right" or verdicts[0] == "right":
            return verdict
        _, process, _ = ways[1]
        written = json.loads(process.stdout)["type"]
        return "right with --for" + (f", as {written}" if written != case.format else "")

    def report(self, case, way, process, output):
        try:
            if way == "--for" and process.returncode == 0 and not lists("transformers", process):
                raise Wrong("fp4 does not list transformers among the readers")
            verdict, detail = self.judge(case, process, output)
        except Wrong as error:
            verdict, detail = "wrong", error
        self.tally[verdict] += 1
        print(f"{case.name:34} {way:8}{verdict:8}{detail}", flush=True)
        return verdict

    def restore(self, output, folder):
        """Writes the twin of an output, runs it, and measures it against the original."""
        process = call(self.fp4, "dequantize", output, folder)
        if process.returncode:
            raise Wrong(f"fp4 dequantize gave {complaint(process)}")
        try:
            twin = run(self.family, folder)
        except Exception as error:
            raise Wrong(f"the twin fails: {describe(error)}") from error
        check_keys(twin, self.original, "the twin")
        check_weights(twin, self.original, NEAR_WEIGHTS, "the twin")
        noise = logit_error(twin, self.original)
        if noise > NEAR_LOGITS:
            raise Wrong(f"the twin is {noise:.3g} from the original")
        return twin, noise

    def check_headless(self, output, twin_folder):
        try:
            loaded, twin = (run(self.family, folder, True) for folder in (output, twin_folder))
        except Exception as error:
            raise Wrong(f"AutoModel fails: {describe(error)}") from error
        check_keys(loaded, twin, "AutoModel")
        for name in twin.missing:  # such as BERT's pooler, which is then random in both
            del twin.weights[name]
        check_weights(loaded, twin, SAME_WEIGHTS, "AutoModel")
        if (gap := logit_error(loaded, twin)) > SAME_LOGITS:
            raise Wrong(f"AutoModel has hidden states {gap:.3g} from the twin's")

    def judge(self, case, process, output):
        if process.returncode == 1:
            return "refused", complaint(process)
        if process.returncode:
            raise Wrong(f"fp4 quantize gave {complaint(process)}")
        if case.shows:
            pattern, wanted = case.shows
            if not any(
                re.search(pattern, n) and dtype == wanted for n, dtype, _ in tensors(output)
            ):
                raise Wrong(f"{case.options} left no {wanted} tensor like {pattern}")

        twin_folder = output.with_name(output.name + "-twin")
        twin, noise = self.restore(output, twin_folder)
        share, float_experts = left_in_floats(output, twin_folder)
        figures = f"{share:4.0%} in floats, twin {noise:.2f} from the original"
        try:
            loaded = run(self.family, output)
        except Exception as error:
            if lists("transformers", process):
                raise Wrong(f"transformers fails: {describe(error)}") from error
            return "aloud", f"{figures}; {type(error).__name__}"

        subject = "it" if lists("transformers", process) else "it is not listed, yet loads, and"
        check_keys(loaded, self.original, subject)
        check_weights(loaded, twin, SAME_WEIGHTS, subject)
        gap = logit_error(loaded, twin)
        if gap > SAME_LOGITS:
            raise Wrong(f"{subject} has logits {gap:.3g} from the twin's")
        if case.family in HEADLESS and not case.options:
            self.check_headless(output, twin_folder)
            figures += ", AutoModel too"
        vacuous = (float_experts or share > 0.5) and "--exclude" not in case.options
        return "floats" if vacuous else "right", f"{figures}, output {gap:.3f} from the twin"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("fp4", metavar="FP4", help="the fp4 command")
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder for models and results")
    parser.add_argument("names", metavar="NAME", nargs="*", help="families (default: all)")
    parser.add_argument("--quick", action="store_true", help="only the quick set")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names) - set(families.FAMILIES):
        parser.error(f"no family {min(unknown)}; there are {', '.join(families.FAMILIES)}")
    names = arguments.names or [
        name for name, family in families.FAMILIES.items() if family.quick or not arguments.quick
    ]

    quieten()
    for folder in ("models", "transformers"):
        (arguments.work / folder).mkdir(parents=True, exist_ok=True)
    results, tally = {}, Counter()
    for name in names:
        checker = Checker(arguments.fp4, arguments.work, name)
        results[name] = {"kind": checker.family.kind, "model_type": checker.model_type}
        for format in FORMATS:
            results[name][format] = checker.check(Case(name, format))
        for case in VARIANTS:
            if case.family == name and (case.quick or not arguments.quick):
                checker.check(case)
        tally += checker.tally
    (arguments.work / "transformers.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"{len(names)} families:", ", ".join(f"{n} {v}" for v, n in tally.most_common()))
    return 1 if tally["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
