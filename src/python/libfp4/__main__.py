"""`python -m libfp4`: the commands that have to run a model. `fp4` has the others."""

import argparse
import importlib.util
import sys
import warnings

from . import __version__
from ._commands import evaluate, quantize
from ._commands.progress import Progress
from .errors import Error

PROGRAM = "python -m libfp4"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(PROGRAM, description=__doc__)
    parser.add_argument("--version", action="version", version=f"libfp4 {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in ("quantize", quantize), ("evaluate", evaluate):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the results as JSON")
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        command.set_defaults(run=module.run)
    return parser


def _quieten_transformers() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise Error("this needs PyTorch and transformers: pip install 'libfp4[transformers]'")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def main() -> int:
    args, progress = _parser().parse_args(), Progress()
    try:
        _quieten_transformers()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: progress.say(f"note: {message}")
            args.run(args, progress)
    except (Error, OSError) as error:
        progress.say(f"{PROGRAM}: {error}")
        return 1
    except KeyboardInterrupt:
        progress.erase()
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
