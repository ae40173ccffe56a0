#!/usr/bin/env python3
"""Prints the perplexity and KL divergence of a model under each format and rule, and the peers'.

Needs libfp4, and llmcompressor, which brings transformers. Finished rows are kept in WORK, so a run
with the same files and the same build of libfp4 resumes. The ± are standard errors over windows: of
the KL divergence, and of the perplexity's difference from the unquantized model's.
"""

import argparse
import hashlib
import json
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import floats
import libfp4
import peers
import torch
from floats import Tensors
from libfp4.evaluation import Estimate, predict, score
from safetensors.torch import load_file, save_file

LENGTH = 512
CALIBRATION_SAMPLES = 64
ROTATIONS = {"nvfp4": 16, "mxfp4": 32}
PEER_ROWS = {
    "plain": ("memoryless_minmax", False),
    "`nvfp4_expanded_mse`": ("nvfp4_expanded_mse", False),
    "GPTQ": ("memoryless_minmax", True),
    "GPTQ, `nvfp4_expanded_mse`": ("nvfp4_expanded_mse", True),
    "GPTQ, `nvfp4_expanded_imatrix`": ("nvfp4_expanded_imatrix", True),
}


Scores = dict[str, list[float]]  # "loss" and "kl", for each window


@dataclass(frozen=True)
class Activations:
    format: str
    rotation: int = 0
    is_calibrated: bool = True  # else each window has a tensor scale of its own

    def round_trip(self, values: Any, amax: float | None = None) -> Any:
        q = libfp4.quantize(values, self.format, tensor_amax=amax, rotation=self.rotation)
        return q.dequantize(torch.float32)


def differences(ours: list[float], theirs: list[float], factor: float = 1) -> list[float]:
    return [a - factor * b for a, b in zip(ours, theirs, strict=True)]


def digest(paths: list[Path]) -> str:
    hashed = hashlib.sha256()
    for path in paths:
        hashed.update(path.read_bytes())
    return hashed.hexdigest()[:12]


class Trial:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        inputs = [*sorted(args.model.glob("*.safetensors")), args.calibration_text]
        programs = sorted(Path(libfp4.__file__).parent.glob("lib/libfp4*"))
        self.calibration = args.work / f"calibration-{digest(inputs)}.safetensors"
        self.record = args.work / f"{digest([*inputs, args.text, *programs])}-{args.windows}.json"
        self.scores = json.loads(self.record.read_text()) if self.record.exists() else {}
        self.samples = floats.windows_of(
            args.model, args.calibration_text, CALIBRATION_SAMPLES, LENGTH
        )
        if not self.calibration.exists():
            gathered = floats.gather_statistics(floats.load_model(args.model), self.samples)
            save_file(gathered, self.calibration)
        self.windows = floats.windows_of(args.model, args.text, args.windows, LENGTH)
        self.model, self.statistics = floats.load_model(args.model), load_file(self.calibration)
        self.original = floats.weights_of(self.model)
        self.references = [predict(self.model, window) for window in self.windows]
        self.base = self.score("unquantized", lambda: self.original, None)

    def ours(self, format_name: str, **options: Any) -> Tensors:
        small = self.args.work / "quantized"
        # This layout takes every format and family, GPT-2 too.
        libfp4.quantize_model(
            self.args.model, small, format_name, layout="libfp4", overwrite=True, **options
        )
        # GPT-2's names lack the model's prefix.
        entries = {
            name.removeprefix("transformer."): e for name, e in libfp4.Checkpoint(small).items()
        }
        return {
            name: entries[name.removeprefix("transformer.")].load().dequantize(torch.float32)
            for name in self.original
        }

    def quantize_input(self, how: Activations, name: str, _layer: Any, inputs: Any) -> Any:
        amax = self.statistics[f"{name}.input_amax"].item() if how.is_calibrated else None
        return how.round_trip(inputs[0], amax)

    def run(self, weights: Tensors, how: Activations | None) -> Scores:
        hooks = []
        for name, layer in floats.linear_layers(self.model).items():
            layer.weight.data = weights[name]
            if how:
                hooks.append(
                    layer.register_forward_pre_hook(partial(self.quantize_input, how, name))
                )
        pairs = zip(self.references, self.windows, strict=True)
        scores = [score(reference, predict(self.model, w), w) for reference, w in pairs]
        for hook in hooks:
            hook.remove()
        return {key: [getattr(s, key).mean().item() for s in scores] for key in ("loss", "kl")}

    def score(self, key: str, weights: Callable[[], Tensors], how: Activations | None) -> Scores:
        if key not in self.scores:
            self.scores[key] = self.run(weights(), how)
            self.record.write_text(json.dumps(self.scores))
        scores: Scores = self.scores[key]
        return scores

    def cells(self, scores: Scores) -> str:
        perplexity = math.exp(statistics.fmean(scores["loss"]))
        _, error = Estimate.of(differences(scores["loss"], self.base["loss"]))
        kl, kl_error = Estimate.of(scores["kl"])
        return f"{perplexity:.2f} ± {perplexity * error:.2f} | {kl:.4f} ± {kl_error:.4f}"

    def row(self, name: str, weights: Callable[[], Tensors], how: Activations | None) -> None:
        weights = cache(weights)
        alone = self.cells(self.score(name, weights, None))
        both = self.cells(self.score(f"{name}, W4A4", weights, how)) if how else "|"
        print(f"| {name} | {alone} | {both} |", flush=True)

    def our_rows(self, format_name: str, label: str) -> None:
        gptq: dict[str, Any] = {"calibration": self.calibration}
        ways = {
            "standard": {"rule": "standard"},
            "Four Over Six": {"rule": "four-over-six"},
            "search": {"rule": "search"},
            "importance": {"imatrix": self.calibration},
            "GPTQ": gptq,
        }
        for way, options in ways.items():
            if way != "Four Over Six" or format_name == "nvfp4":
                weights = partial(self.ours, format_name, **options)
                self.row(f"{label}, {way}", weights, Activations(format_name))
        if points := ROTATIONS.get(format_name):
            weights = partial(self.ours, format_name, **gptq, rotation=points)
            self.row(f"{label}, MR-GPTQ", weights, Activations(format_name, points, False))

    def compressor(self, observer: str, uses_gptq: bool) -> Tensors:
        model = floats.load_model(self.args.model)
        return peers.llm_compressor(model, self.samples, observer, uses_gptq)

    def peer_rows(self) -> None:
        for kind in peers.GGML_TYPES if self.args.ggml else ():
            for suffix, known in (("", None), (", importance", self.statistics)):
                weights = partial(peers.llama_cpp, self.args.ggml, self.original, kind, known)
                self.row(f"llama.cpp {kind.upper()}{suffix}", weights, None)
        for name, way in PEER_ROWS.items():
            self.row(f"llm-compressor {name}", partial(self.compressor, *way), Activations("nvfp4"))

    def verdict(self, suffix: str) -> None:
        ours = self.scores[f"NVFP4, GPTQ{suffix}"]["kl"]
        best = min(
            (f"llm-compressor {name}{suffix}" for name in PEER_ROWS),
            key=lambda name: sum(self.scores[name]["kl"]),
        )
        for name in (f"NVFP4, standard{suffix}", best):
            theirs = self.scores[name]["kl"]
            ratio = sum(ours) / sum(theirs)
            error = Estimate.of(differences(ours, theirs, ratio))[1] / statistics.fmean(theirs)
            print(f"NVFP4, GPTQ{suffix} has {ratio:.1%} ± {error:.1%} of the KL of {name}")

    def fit_law(self) -> None:
        """The published law takes its noise from silu(a) b, with a and b standard normal."""
        a, b = torch.randn(2, 512, 4096, generator=torch.Generator().manual_seed(1))
        proxy = torch.nn.functional.silu(a) * b
        noises, rises = [], []
        print("\n| Weights and activations | NSR | ln(perplexity ratio) |\n|---|--:|--:|")
        for name in libfp4.FORMATS:
            # A 2-D block would mix tokens. The documented fit leaves out ggml's Q8_0 too.
            if name.startswith("lut") or name in ("fp8_128x128", "int8_g32"):
                continue
            how = Activations(name, is_calibrated=False)
            weights = partial(self.family_weights, how)
            rise, error = Estimate.of(
                differences(self.score(name, weights, how)["loss"], self.base["loss"])
            )
            noise = (how.round_trip(proxy) - proxy).square().sum() / proxy.square().sum()
            noises.append(noise.item())
            rises.append(rise)
            print(f"| `{name}` | {noises[-1]:.5f} | {rise:.3f} ± {error:.3f} |", flush=True)

        k = statistics.linear_regression(noises, rises, proportional=True).slope
        left = sum(d * d for d in differences(rises, noises, k))
        explained = 1 - left / statistics.pvariance(rises) / len(rises)
        ranks = ([float(sorted(xs).index(x)) for x in xs] for xs in (noises, rises))
        print(f"\n{len(rises)} formats: k = {k:.1f}, {explained:.1%} of variance, ", end="")
        print(f"rank correlation {statistics.correlation(*ranks):.3f}")

    def family_weights(self, how: Activations) -> Tensors:
        """Not through `fp4`, which skips a weight whose rows end in part of a block."""
        return {name: how.round_trip(w) for name, w in self.original.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("text", type=Path, help="to score, such as WikiText-2's test set")
    parser.add_argument("calibration_text", type=Path, help="such as its validation set")
    parser.add_argument("work", type=Path, help="a folder for some 2 GB")
    parser.add_argument("--ggml", type=Path, help="libggml-base.so, for llama.cpp's rows")
    parser.add_argument("--windows", type=int, default=16, help=f"of {LENGTH} tokens each")
    parser.add_argument("--only", choices=["ours", "law"], help="skip the rest")
    args = parser.parse_args()
    if args.windows < 2:
        parser.error("an uncertainty takes two windows or more")
    args.work.mkdir(exist_ok=True)

    trial = Trial(args)
    if args.only != "law":
        print("| Weights | Perplexity | KL | W4A4 perplexity | W4A4 KL |\n|---|--:|--:|--:|--:|")
        print(f"| Unquantized | {math.exp(statistics.fmean(trial.base['loss'])):.2f} | | | |")
        for label in ("NVFP4", "MXFP4", "IF4"):
            trial.our_rows(label.lower(), label)
    if not args.only:
        trial.peer_rows()
        print()
        trial.verdict("")
        trial.verdict(", W4A4")
    if args.only != "ours":
        trial.fit_law()


if __name__ == "__main__":
    main()
