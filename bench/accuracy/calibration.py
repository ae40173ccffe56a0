#!/usr/bin/env python3
"""Prints the time that each way to calibrate NVFP4 weights takes, and the KL divergence it leaves.

Needs libfp4 and llmcompressor, which brings auto-round. Every method gets the same windows of text.
It is timed from reading the model to having written a checkpoint, which is then scored.
"""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import peers
import torch
from auto_round import AutoRound
from floats import windows_of
from libfp4 import evaluation
from libfp4.calibration import Recipe, Settings, calibrate_model
from libfp4.torch import load
from llmcompressor import oneshot
from llmcompressor.modifiers.autoround import AutoRoundModifier
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.qad import QADModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache
from transformers import AutoModelForCausalLM

BATCH_WINDOWS = 8
BEST_OBSERVER = "nvfp4_expanded_imatrix"  # by perplexity.py
QAD_RATE = 2e-4  # A hundred times the default, since an epoch here has only some 30 steps.


def run_libfp4(args: argparse.Namespace, out: Path) -> None:
    settings = Settings(args.calibration_text, args.windows, args.length)
    calibrate_model(args.model, out, Recipe("nvfp4", overwrite=True), settings)


def gptq() -> Any:
    return GPTQModifier(
        config_groups={"all": peers.nvfp4_scheme(BEST_OBSERVER)}, ignore=["lm_head"]
    )


def run_llm_compressor(
    recipe: Callable[[], list[Any]],
    batch_windows: int,
    args: argparse.Namespace,
    out: Path,
    pipeline: str = "sequential",
) -> None:
    model = AutoModelForCausalLM.from_pretrained(args.model)
    windows = windows_of(args.model, args.calibration_text, args.windows, args.length)
    samples: Any = [{"input_ids": w, "attention_mask": torch.ones_like(w)} for w in windows]
    with mock.patch.object(IntermediatesCache, "pin_memory"):  # AWQ calls it, and it needs a GPU.
        oneshot(
            model=model,
            recipe=recipe(),
            dataset=torch.utils.data.DataLoader(samples, batch_size=batch_windows),
            num_calibration_samples=len(samples),
            pipeline=pipeline,
        )
    model.save_pretrained(out, save_compressed=True)


def run_intel(args: argparse.Namespace, out: Path) -> None:
    windows = windows_of(args.model, args.calibration_text, args.windows, args.length)
    rounder = AutoRound(
        str(args.model),
        scheme={"bits": 4, "group_size": 16, "data_type": "nv_fp", "act_bits": 16},
        dataset=list(windows.split(1)),
        nsamples=len(windows),
        seqlen=args.length,
        device_map="cpu",
        enable_torch_compile=True,
        enable_alg_ext=True,  # SignRoundV2, its most accurate method
    )
    model, _ = rounder.quantize()
    model.save_pretrained(out)  # It has the decoded weights.


METHODS: dict[str, Callable[[argparse.Namespace, Path], None]] = {
    "libfp4": run_libfp4,
    "gptq": partial(run_llm_compressor, lambda: [gptq()], BATCH_WINDOWS),
    # In one pass, GPTQ's Hessians would be of the inputs before AWQ has scaled them.
    "awq": partial(
        run_llm_compressor, lambda: [AWQModifier(), gptq()], BATCH_WINDOWS, pipeline="independent"
    ),
    # The observer cannot run a second time.
    "qad": partial(
        run_llm_compressor,
        lambda: [gptq(), QADModifier(lr=QAD_RATE, reobserve_weights=False)],
        BATCH_WINDOWS,
    ),
    # It takes NVFP4 only with the activations quantized too.
    "autoround-w4a4": partial(
        run_llm_compressor, lambda: [AutoRoundModifier(scheme="NVFP4", ignore=["lm_head"])], 1
    ),
    "intel": run_intel,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("text", type=Path, help="to score, such as WikiText-2's test set")
    parser.add_argument("calibration_text", type=Path, help="such as its validation set")
    parser.add_argument("work", type=Path, help="a folder for the checkpoints")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--windows", type=int, default=Settings.windows, help="to calibrate on")
    parser.add_argument("--length", type=int, default=Settings.length, help="of each")
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)

    print("| Method | Minutes | KL divergence |\n|---|--:|--:|")
    for name in args.methods:
        start = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            METHODS[name](args, args.work / name)
        minutes = (time.perf_counter() - start) / 60
        original, quantized = (
            load(folder, activations="calibrated", kv_bits=None)
            for folder in (args.model, args.work / name)
        )
        report = evaluation.evaluate(
            original, quantized, windows_of(args.model, args.text, 16, 512)
        )
        print("| {} | {:.1f} | {:.4f} ± {:.4f} |".format(name, minutes, *report.kl_divergence))


if __name__ == "__main__":
    main()
