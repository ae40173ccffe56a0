"""Measure what quantizing has cost a language model."""

import argparse
import dataclasses
import json
from typing import Any

from ..errors import CheckpointError
from .progress import Progress


def _kv_bits(text: str) -> tuple[int, int]:
    keys, _, values = text.partition(",")
    try:
        return int(keys), int(values or keys)
    except ValueError:
        raise argparse.ArgumentTypeError("it is a number such as 8, or two such as 5,4") from None


def _print_report(report: Any) -> None:
    rows = {
        "KL divergence": "{:.5f} ± {:.5f}".format(*report.kl_divergence),
        "Perplexity, original": "{:.3f} ± {:.3f}".format(*report.original_perplexity),
        "Perplexity, quantized": "{:.3f} ± {:.3f}".format(*report.perplexity),
        "Perplexity, change": f"{report.perplexity_ratio.mean - 1:+.2%} ± "
        f"{report.perplexity_ratio.standard_error:.2%}",
        "Top-1 agreement": "{:.2%} ± {:.2%}".format(*report.top1_agreement),
    }
    for name, value in rows.items():
        print(f"{name:23}{value}")
    print(f"{report.tokens} tokens; each ± is a standard error over {report.windows} windows.")


def run(args: argparse.Namespace, progress: Progress) -> None:
    from .. import evaluation
    from ..torch.loader import find_folder, load

    text = evaluation.read_text(args.text)
    folders = find_folder(args.original), find_folder(args.quantized)
    quantized = load(folders[1], activations=args.activations, kv_bits=args.kv_bits)
    evaluation.check_language_model(quantized, args.quantized, args.length)
    original = load(folders[0], activations="float", kv_bits=None)
    evaluation.check_language_model(original, args.original, args.length)
    tokenizer = evaluation.load_tokenizer(folders[0])
    windows = evaluation.take_windows(tokenizer, text, args.windows, args.length)

    sizes = [model.config.get_text_config().vocab_size for model in (original, quantized)]
    if sizes[0] != sizes[1]:
        raise CheckpointError(
            f"the models differ: their vocabularies have {sizes[0]} and {sizes[1]} tokens"
        )

    def show(done: int) -> None:
        if not args.quiet:
            progress("Evaluating", done / len(windows))

    show(0)
    report = evaluation.evaluate(original, quantized, windows, show)
    progress.erase()
    if args.json:
        fields = {f.name: getattr(report, f.name) for f in dataclasses.fields(report)}
        plain = {name: x._asdict() if hasattr(x, "_asdict") else x for name, x in fields.items()}
        print(json.dumps(plain, indent=2))
    else:
        _print_report(report)


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("original", metavar="ORIGINAL", help="a Hugging Face folder, or a model's name there")
    add("quantized", metavar="QUANTIZED", help="the same, quantized in any layout")
    add("--text", metavar="FILE", required=True, help="the text to predict")
    add("--windows", metavar="N", type=int, default=16, help="runs of text; default: %(default)s")
    add("--length", metavar="N", type=int, default=512, help="of each; default: %(default)s tokens")
    add(
        "--activations",
        metavar="KIND",
        default="calibrated",
        help="float, int8, int8-fast, or a format such as nvfp4; by default they are quantized "
        "only where the checkpoint has input scales",
    )
    add(
        "--kv-bits",
        metavar="K[,V]",
        type=_kv_bits,
        help="quantize the KV cache too, in 4, 5, 8 or 16 bits",
    )
