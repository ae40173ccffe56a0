#!/usr/bin/env python3
"""Prints the perplexity and KL divergence of a model under each format and rule, and the peers'.

Needs llmcompressor, which brings torch and transformers. Finished rows are kept in WORK, so a run
with the same files and the same build of libfp4 resumes. The ± are standard errors over windows: of
the KL divergence, and of the perplexity's difference from the unquantized model's.
"""

import argparse
import hashlib
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import judge
import peers
import torch
from judge import Activations, Judge, Scores, Tensors
from safetensors.torch import load_file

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


def mean_and_error(values: list[float]) -> tuple[float, float]:
    return statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))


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
        programs = [args.build / "fp4", args.build / "bench/libround_trip.so"]
        self.calibration = args.work / f"calibration-{digest(inputs)}.safetensors"
        self.record = args.work / f"{digest([*inputs, args.text, *programs])}-{args.windows}.json"
        self.scores = json.loads(self.record.read_text()) if self.record.exists() else {}
        if not self.calibration.exists():
            size = [f"--samples={CALIBRATION_SAMPLES}", f"--length={LENGTH}"]
            script: list[str | Path] = [
                sys.executable,
                judge.CALIBRATE,
                args.model,
                args.calibration_text,
            ]
            script += [self.calibration, *size]
            subprocess.run(script, check=True, stdout=sys.stderr)
        windows = judge.take_samples(args.model, args.text, args.windows, LENGTH)
        self.judge = Judge(args.model, windows, load_file(self.calibration), args.build)
        self.base = self.score("unquantized", lambda: self.judge.original, None)

    def fp4(self, *arguments: str | Path) -> bytes:
        return subprocess.check_output([self.args.build / "fp4", *arguments])

    def ours(self, format_name: str, *options: str | Path) -> Tensors:
        small, restored = self.args.work / "quantized", self.args.work / "restored"
        # Only `dequantize` reads it, and this layout takes every format and family, GPT-2 too.
        options = ("--format", format_name, "--layout", "libfp4", *options)
        self.fp4("quantize", "-qf", self.args.model, small, *options)
        self.fp4("dequantize", "-qf", small, restored, "--dtype", "f32")
        return judge.weights_of(judge.load_model(restored))

    def score(self, key: str, weights: Callable[[], Tensors], how: Activations | None) -> Scores:
        if key not in self.scores:
            self.scores[key] = self.judge.score(weights(), how)
            self.record.write_text(json.dumps(self.scores))
        scores: Scores = self.scores[key]
        return scores

    def cells(self, scores: Scores) -> str:
        perplexity = math.exp(statistics.fmean(scores["loss"]))
        _, error = mean_and_error(differences(scores["loss"], self.base["loss"]))
        kl, kl_error = mean_and_error(scores["kl"])
        return f"{perplexity:.2f} ± {perplexity * error:.2f} | {kl:.4f} ± {kl_error:.4f}"

    def row(self, name: str, weights: Callable[[], Tensors], how: Activations | None) -> None:
        weights = cache(weights)
        alone = self.cells(self.score(name, weights, None))
        both = self.cells(self.score(f"{name}, W4A4", weights, how)) if how else "|"
        print(f"| {name} | {alone} | {both} |", flush=True)

    def our_rows(self, format_name: str, label: str) -> None:
        gptq: list[str | Path] = ["--calibration", self.calibration]
        ways: dict[str, list[str | Path]] = {
            "standard": ["--scale-rule=standard"],
            "Four Over Six": ["--scale-rule=four-over-six"],
            "search": ["--scale-rule=search"],
            "importance": ["--imatrix", self.calibration],
            "GPTQ": gptq,
        }
        for way, options in ways.items():
            if way != "Four Over Six" or format_name == "nvfp4":
                weights = partial(self.ours, format_name, *options)
                self.row(f"{label}, {way}", weights, Activations(format_name))
        if points := ROTATIONS.get(format_name):
            weights = partial(self.ours, format_name, *gptq, f"--rotate={points}")
            self.row(f"{label}, MR-GPTQ", weights, Activations(format_name, points, False))

    def compressor(self, observer: str, uses_gptq: bool) -> Tensors:
        samples = judge.take_samples(
            self.args.model, self.args.calibration_text, CALIBRATION_SAMPLES, LENGTH
        )
        return peers.llm_compressor(judge.load_model(self.args.model), samples, observer, uses_gptq)

    def peer_rows(self) -> None:
        for kind in peers.GGML_TYPES if self.args.ggml else ():
            for suffix, known in (("", None), (", importance", self.judge.statistics)):
                weights = partial(peers.llama_cpp, self.args.ggml, self.judge.original, kind, known)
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
            error = mean_and_error(differences(ours, theirs, ratio))[1] / statistics.fmean(theirs)
            print(f"NVFP4, GPTQ{suffix} has {ratio:.1%} ± {error:.1%} of the KL of {name}")

    def fit_law(self) -> None:
        """The published law takes its noise from silu(a) b, with a and b standard normal."""
        a, b = torch.randn(2, 512, 4096, generator=torch.Generator().manual_seed(1))
        proxy = torch.nn.functional.silu(a) * b
        listed = json.loads(self.fp4("compare", self.args.model, "--json", "--scale-rule=standard"))
        noises, rises = [], []
        print("\n| Weights and activations | NSR | ln(perplexity ratio) |\n|---|--:|--:|")
        for name in (entry["format"] for entry in listed["formats"]):
            if name.startswith("lut") or name == "fp8_128x128":  # tiles would mix tokens
                continue
            how = Activations(name, is_calibrated=False)
            weights = partial(self.family_weights, how)
            rise, error = mean_and_error(
                differences(self.score(name, weights, how)["loss"], self.base["loss"])
            )
            noise = (
                self.judge.round_trip(proxy, how) - proxy
            ).square().sum() / proxy.square().sum()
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
        return {name: self.judge.round_trip(w, how) for name, w in self.judge.original.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("text", type=Path, help="to score, such as WikiText-2's test set")
    parser.add_argument("calibration_text", type=Path, help="such as its validation set")
    parser.add_argument("work", type=Path, help="a folder for some 2 GB")
    parser.add_argument("--build", type=Path, default=Path("build"), help="libfp4's build folder")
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
