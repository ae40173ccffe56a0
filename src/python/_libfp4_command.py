"""Starts the `fp4` program. It stands outside the package so as not to wait for NumPy's import."""

import os
import signal
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "libfp4", "lib", "fp4")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The program would inherit Python's SIG_IGN.
    os.execv(program, ["fp4", *sys.argv[1:]])
