#!/usr/bin/env python3
"""Compares the logits of examples/llama_decoder.c with those of transformers.

transformers runs the twin that `fp4 dequantize` makes of each quantized folder, in float32.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM
from transformers_loader import quieten

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, NEW_TOKENS = 300, 24  # more than one batch, and a tile is sealed while decoding

# The error over the logits' deviation. Even --exact rounds keys and values to bf16. The
# values of a random model do not average out the error of 4 bits, which is 0.1 in each layer.
LIMITS = {("--exact",): 0.01, (): 0.2}

SIZES = {"vocab_size": 160, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
CASES = {
    "tied, grouped": (
        {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True},
        ["--format", "nvfp4"],
    ),
    "biases, mixed precision": (
        {"num_attention_heads": 2, "head_dim": 96, "attention_bias": True, "mlp_bias": True},
        ["--format", "mxfp4", "--exclude", "*down_proj*"],
    ),
    "Llama 3's RoPE": (
        {"num_attention_heads": 2, "rope_parameters": LLAMA_3_ROPE},
        ["--format", "if4"],
    ),
}


def make_model(folder, settings):
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**SIZES, **settings, initializer_range=0.08))
    for vector in (p for p in model.parameters() if p.dim() == 1):
        vector.data += 0.2 * torch.randn_like(vector)
    model.to(torch.bfloat16).save_pretrained(folder)


@torch.no_grad()
def check(name, source, options, prompt, args):
    with tempfile.TemporaryDirectory() as scratch:
        folder, twin, logits = (Path(scratch, part) for part in ("fp4", "twin", "logits"))
        subprocess.run([args.fp4, "quantize", "-q", source, folder, *options], check=True)
        subprocess.run([args.fp4, "dequantize", "-q", folder, twin, "--dtype", "f32"], check=True)
        model = AutoModelForCausalLM.from_pretrained(twin, dtype=torch.float32)
        passed = True
        for mode, limit in LIMITS.items():
            command = [args.decoder, *mode, "--logits", logits, folder, NEW_TOKENS, *prompt]
            output = subprocess.run(map(str, command), check=True, capture_output=True).stdout
            tokens = [int(token) for token in output.split()]
            found = torch.from_numpy(np.fromfile(logits, np.float32)).view(NEW_TOKENS, -1)
            expected = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -NEW_TOKENS:]
            error = ((found - expected).std(-1) / expected.std(-1)).mean().item()
            print(f"llama_decoder {' '.join(mode):7} {name}: error {error:.4f}, limit {limit}")
            passed &= error < limit and found.argmax(-1).tolist() == tokens
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fp4")
    parser.add_argument("decoder")
    parser.add_argument("--quick", action="store_true", help="leave out the real model")
    args = parser.parse_args()

    quieten()
    results = []
    for name, (settings, options) in CASES.items():
        with tempfile.TemporaryDirectory() as source:
            make_model(source, settings)
            prompt = torch.randint(SIZES["vocab_size"], [PROMPT_TOKENS]).tolist()
            results.append(check(name, source, options, prompt, args))
    if not args.quick:
        source = snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"])
        text = (Path(__file__).parents[2] / "README.md").read_text()
        prompt = AutoTokenizer.from_pretrained(source)(text).input_ids[:PROMPT_TOKENS]
        results.append(check(REAL_MODEL, source, ["--format", "nvfp4"], prompt, args))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
