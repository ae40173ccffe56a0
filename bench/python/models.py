#!/usr/bin/env python3
"""Times a model in transformers: packed by libfp4, and as it is in bfloat16 and float32.

Prefill is one pass over the prompt. Decode is `generate()` going on from there, so it includes all
of transformers' own overhead. The contenders take turns, and each figure is a median.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import libfp4
import torch
from transformers import AutoModelForCausalLM, logging


class Clock:
    """A streamer for `generate()`, which gets the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def rates(model: Any, prompt: Any, new_tokens: int) -> tuple[float, float]:
    """Returns the tokens a second of prefill and of decode."""
    clock = Clock()
    model.generate(
        prompt, max_new_tokens=new_tokens + 1, do_sample=False, eos_token_id=None, streamer=clock
    )
    start, first, *_, last = clock.times
    return prompt.shape[1] / (first - start), new_tokens / (last - first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", help="a folder, or a name on Hugging Face")
    parser.add_argument("quantized", type=Path, help="what `fp4 quantize` made of it")
    parser.add_argument("--prompt", type=int, default=512, help="tokens; default: %(default)s")
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    models = {
        dtype: AutoModelForCausalLM.from_pretrained(args.original, dtype=dtype)
        for dtype in ("bfloat16", "float32")
    }
    sizes = {name: libfp4.torch.weight_bytes(model) for name, model in models.items()}
    for kind in "int8", "int8-fast":
        models[kind] = libfp4.torch.load(args.quantized, activations=kind)
        sizes[kind] = libfp4.torch.weight_bytes(models[kind])

    vocabulary = models["float32"].config.get_text_config().vocab_size
    prompt = torch.randint(vocabulary, (1, args.prompt), generator=torch.Generator().manual_seed(1))
    samples = [
        {name: rates(model, prompt, args.new_tokens) for name, model in models.items()}
        for _ in range(args.rounds + 1)
    ][1:]
    medians = {
        name: [statistics.median(sample[name][phase] for sample in samples) for phase in (0, 1)]
        for name in models
    }
    best = list(map(max, medians["bfloat16"], medians["float32"]))

    print("| Tokens a second | Prefill | Decode | Weights, MB |\n|---|--:|--:|--:|")
    for name, both in medians.items():
        cells = [f"{rate:.0f} ({rate / peer:.2f}x)" for rate, peer in zip(both, best, strict=True)]
        print(f"| {name} | {' | '.join(cells)} | {sizes[name] / 1e6:.0f} |")
    files = sum(file.stat().st_size for file in args.quantized.glob("*.safetensors"))
    print(f"\nThe packed weights take {sizes['int8'] / files:.3f} of their files.")


if __name__ == "__main__":
    main()
