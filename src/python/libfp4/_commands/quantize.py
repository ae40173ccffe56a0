"""Quantize a language model, calibrated on text or on what it writes itself."""

import argparse
import dataclasses
import json

from ..rewrite import Recipe
from .progress import Progress


def _pair(text: str) -> tuple[str, str]:
    pattern, _, format = text.rpartition("=")
    if not pattern:
        raise argparse.ArgumentTypeError("it has the form PATTERN=FORMAT")
    return pattern, format


def run(args: argparse.Namespace, progress: Progress) -> None:
    from ..calibration import Settings, calibrate_model

    selection = {name: getattr(args, name) for name in ("include", "also", "exclude", "copy")}
    recipe = Recipe(
        args.format,
        None,
        args.layout,
        args.reader,
        **selection,
        mix=dict(args.mix),
        rotation=args.rotate,
        overwrite=args.force,
    )
    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(Settings)}
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    written = calibrate_model(
        args.model, args.out, recipe, settings, None if args.quiet else progress
    )
    progress.erase()
    if args.json:
        print(json.dumps(dataclasses.asdict(written), indent=2))
    elif not args.quiet:
        size = f"{written.nbytes / 1e6:.1f} MB"
        print(f"{args.out}: {written.format}, in the {written.layout} layout; {size}")
        print(f"Loads in {' and '.join(written.readers or ['libfp4 alone'])}.")


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="a Hugging Face folder, or a model's name there")
    add("out", metavar="OUT", help="the folder to write")
    add("--format", required=True, help="such as nvfp4 or mxfp4")
    add(
        "--text",
        metavar="FILE",
        help="plain text, or chats in JSON lines; the model writes what is lacking",
    )
    add("--windows", metavar="N", type=int, help="runs of text to calibrate on; default: 256")
    add("--length", metavar="N", type=int, help="of each; default: 256 tokens")
    add(
        "--bits", metavar="B", type=float, help="use FP8 where it helps most, up to B bits a weight"
    )
    add(
        "--quantize-activations", action="store_true", help="calibrate for W4A4; write input scales"
    )
    add("--kv-cache-scales", action="store_true", help="write the scales of an FP8 KV cache")

    add = command.add_argument_group("options that `fp4 quantize` has too").add_argument
    add("--for", dest="reader", help="the program that must load it: transformers, vllm or mlx")
    add("--layout", help="such as compressed-tensors or modelopt")
    for name, purpose in [
        ("include", "quantize only the linear weights that match"),
        ("also", "quantize the other matrices that match too"),
        ("exclude", "leave the weights that match in floats"),
        ("copy", "copy the model's files that match too"),
    ]:
        add(f"--{name}", metavar="PATTERN", action="append", default=[], help=purpose)
    add(
        "--mix",
        metavar="PATTERN=FORMAT",
        type=_pair,
        action="append",
        default=[],
        help="give the weights that match another format",
    )
    add("--rotate", metavar="POINTS", type=int, help="rotate first; only libfp4 loads the result")
    add("-f", "--force", action="store_true", help="replace an output that libfp4 wrote")
