#!/usr/bin/env python3
"""Measures what each KV cache costs a model that is otherwise in float32.

Needs libfp4[transformers]. libfp4's rows run fp4_append_and_attend(). llama.cpp's are simulated:
keys and values are rotated and rounded as it does it. The ± are standard errors over tokens.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import floats
import libfp4
import torch
from libfp4 import evaluation
from transformers import AttentionInterface

# These take [head][token][channel] and the scale of scores, and give [token][head][channel].
Attention = Callable[[Any, Any, Any, float], Any]

GGML_BLOCK = 32
VALUE_ROTATION = 64


def exact(queries: Any, keys: Any, values: Any, scale: float) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(
        queries[None], keys[None], values[None], is_causal=True, scale=scale, enable_gqa=True
    )[0].transpose(0, 1)


def ours(key_bits: int, value_bits: int, *operands: Any) -> Any:
    *arrays, scale = operands
    queries, keys, values = (array.transpose(0, 1)[None] for array in arrays)
    cache = libfp4.KVCache(*keys.shape[2:], key_bits=key_bits, value_bits=value_bits)
    return cache.attend(queries, keys, values, scale=scale)[0]


def rotate(x: Any, points: int) -> Any:
    """By a Hadamard matrix, which is its own inverse."""
    matrix = torch.ones(1, 1)
    while len(matrix) < points:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return (x.unflatten(-1, (-1, points)) @ matrix).flatten(-2) / points**0.5


def q8_0(blocks: Any) -> Any:
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    return (blocks / scales).nan_to_num().round() * scales.half()


def q4_0(blocks: Any) -> Any:
    scales = blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True)) / -8
    return (blocks / scales).nan_to_num().round().clamp(max=7) * scales.half()


def llama_cpp(round_blocks: Callable[[Any], Any], *operands: Any) -> Any:
    def stored(x: Any, points: int) -> Any:
        blocks = rotate(x, points).unflatten(-1, (-1, GGML_BLOCK))
        return rotate(round_blocks(blocks).flatten(-2), points)

    queries, keys, values, scale = operands
    size = keys.shape[-1]
    return exact(queries, stored(keys, size & -size), stored(values, VALUE_ROTATION), scale)


def predict(model: Any, window: Any, attention: Attention) -> Any:
    def forward(_layer: Any, *arrays: Any, scaling: float, **_options: Any) -> tuple[Any, None]:
        queries, keys, values = (array[0] for array in arrays[:3])
        return attention(queries, keys, values, scaling)[None], None

    AttentionInterface.register("measured", forward)
    model.config._attn_implementation = "measured"
    return evaluation.predict(model, window)


def with_error(values: Any, factor: float, digits: int) -> str:
    error = values.std() / len(values) ** 0.5
    return f"{factor * values.mean():.{digits}f} ± {factor * error:.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on Hugging Face")
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=4)
    parser.add_argument("--length", type=int, default=2048)
    args = parser.parse_args()

    caches: dict[str, Attention] = {
        "4-bit keys and values": partial(ours, 4, 4),
        "5-bit keys, 4-bit values": partial(ours, 5, 4),
        "8-bit keys, 4-bit values": partial(ours, 8, 4),
        "8-bit keys and values": partial(ours, 8, 8),
        "bf16": partial(ours, 16, 16),
        "llama.cpp's rotated q4_0": partial(llama_cpp, q4_0),
        "llama.cpp's rotated q8_0": partial(llama_cpp, q8_0),
    }
    model = floats.load_model(args.model)
    divergences: dict[str, list[Any]] = {name: [] for name in caches}
    losses: dict[str, list[Any]] = {name: [] for name in caches}
    for window in floats.windows_of(args.model, args.text, args.windows, args.length):
        reference = predict(model, window, exact)
        for name, attention in caches.items():
            scores = evaluation.score(reference, predict(model, window, attention), window)
            losses[name].append(scores.loss - scores.original_loss)
            divergences[name].append(scores.kl)

    print("| Cache | KL divergence | Perplexity added, % |\n|---|---|---|")
    for name in caches:
        divergence = with_error(torch.cat(divergences[name]), 1, 5)
        print(f"| {name} | {divergence} | {with_error(torch.cat(losses[name]), 100, 2)} |")


if __name__ == "__main__":
    main()
