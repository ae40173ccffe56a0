#!/usr/bin/env python3
"""Quantizes a real mixture of experts, and checks that it is small and still answers a question.

Each output must be under 0.4 of the original's size. One that does not list transformers among its
readers is run as its twin from `fp4 dequantize`. The outputs stay in WORK/granite/.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers_loader import complaint, describe, quieten

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
LARGEST_SHARE = 0.4
LARGEST_DIVERGENCE = 1.0  # nats; a guard against a broken model, not a target
QUESTION, ANSWER = "What is the capital of France? Answer in one word.", "Paris"
TEXT = (
    "The harbour town woke early. Before the sun had cleared the hills, the fishing boats were "
    "already coming back, and buyers stood on the quay to look over the catch. Most of it would "
    "go inland by train that same morning. A computer stores a number as a sign, an exponent and "
    "a fraction. With fewer bits it needs less memory, but each value must be rounded further, "
    "and the errors add up. Water boils at a lower temperature on a mountain than at sea level, "
    "because the pressure of the air is lower there, so rice takes longer to cook."
)
CASES = {
    "nvfp4": ["--format", "nvfp4"],
    "nvfp4-for-transformers": ["--format", "nvfp4", "--for", "transformers"],
    "mxfp4": ["--format", "mxfp4"],
}


def size(folder):
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))


def write(fp4, command, source, output, *options):
    shutil.rmtree(output, ignore_errors=True)
    arguments = [fp4, command, source, output, *options]
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


@torch.no_grad()
def run(folder):
    """The model's log-probabilities after each token of the text, and its answer."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    logits = model(**tokenizer(TEXT, return_tensors="pt")).logits[0]
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )
    tokens = model.generate(**prompt, max_new_tokens=12, do_sample=False)[0]
    answer = tokenizer.decode(tokens[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    return logits.float().log_softmax(-1), answer.strip()


def check(fp4, source, expected, output, options):
    """Returns the figures of one output, and a list of its faults."""
    summary = json.loads(write(fp4, "quantize", source, output, *options, "--json"))
    readers = summary["readers"]
    if "transformers" in readers:
        found, answer = run(output)
    else:
        twin = output.with_name(output.name + "-twin")
        write(fp4, "dequantize", output, twin)
        found, answer = run(twin)
        shutil.rmtree(twin)

    share = size(output) / size(source)
    divergence = (expected.exp() * (expected - found)).sum(-1).mean().item()
    rules = {
        "too large": share < LARGEST_SHARE,
        "wrong answer": ANSWER in answer,
        "far from the original": divergence < LARGEST_DIVERGENCE,
        "not for transformers": "transformers" in readers or "--for" not in options,
    }
    figures = (
        f"{summary['type']} in the {summary['layout']} layout, "
        f"{size(output) / 1e9:.2f} GB, {share:.3f} of the original, KL {divergence:.3f}, "
        f"answers {answer!r}{'' if 'transformers' in readers else ' (as its twin)'}"
    )
    return figures, [fault for fault, kept in rules.items() if not kept]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fp4", metavar="FP4", help="the fp4 command")
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder for the outputs")
    arguments = parser.parse_args()
    quieten()
    outputs = arguments.work / "granite"
    outputs.mkdir(parents=True, exist_ok=True)

    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    expected, answer = run(source)
    print(f"{'original':30}{size(source) / 1e9:.2f} GB, {len(expected)} tokens, answers {answer!r}")
    failed = False
    for name, options in CASES.items():
        try:
            figures, faults = check(arguments.fp4, source, expected, outputs / name, options)
        except subprocess.CalledProcessError as error:
            figures, faults = f"fp4 {error.cmd[1]} failed", [complaint(error)]
        except Exception as error:
            figures, faults = "not run", [describe(error)]
        print(
            f"{name:24}{'wrong' if faults else 'right':6}{'; '.join([figures, *faults])}",
            flush=True,
        )
        failed |= bool(faults)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
