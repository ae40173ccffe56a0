"""The exceptions. Each is an `Error`, and also the built-in exception that fits its cause."""

from collections.abc import Callable
from typing import Any

from . import _structs as c
from ._native import core


class Error(Exception):
    """The base of all of libfp4's exceptions."""


class ArgumentError(Error, ValueError):
    """An option is unknown, is out of range, or does not suit the format or the model."""


class ShapeError(ArgumentError):
    """An array has the wrong shape, or an index lies outside it."""


class DTypeError(Error, TypeError):
    """An array has a type, or is on a device, that libfp4 does not take."""


class NotFiniteError(Error, ValueError):
    """The input holds NaN or Inf, or a value too large to compute with."""


class ScaleError(Error, ValueError):
    """A block scale, a tensor scale or a maximum is not valid."""


class InexactError(Error, ValueError):
    """A conversion that must keep every value cannot."""


class CheckpointError(Error, ValueError):
    """A model's files are damaged, too large, or of a kind that libfp4 cannot run."""


class FileError(Error, OSError):
    """The system could not read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """An input does not exist."""


class OutputExistsError(FileError, FileExistsError):
    """The output exists, and may not be replaced."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


# The statuses of include/fp4/status.h that are not an ArgumentError.
STATUSES: dict[str, tuple[int, type[Error]]] = {
    "OUT_OF_MEMORY": (2, OutOfMemoryError),
    "SIZE_OVERFLOW": (3, ShapeError),
    "ROW_RANGE": (5, ShapeError),
    "NOT_FINITE": (12, NotFiniteError),
    "BAD_TENSOR_AMAX": (13, ScaleError),
    "BAD_TENSOR_SCALE": (14, ScaleError),
    "NAN_BLOCK_SCALE": (19, ScaleError),
    "NEGATIVE_BLOCK_SCALE": (20, ScaleError),
    "SHAPE_MISMATCH": (21, ShapeError),
    "EXPERT_INDEX": (25, ShapeError),
    "INEXACT": (32, InexactError),
    "SPLIT_TILE": (34, ShapeError),
    "SYSTEM": (38, FileError),
    "BAD_FILE": (39, CheckpointError),
    "LIMIT": (40, CheckpointError),
    "OUTPUT_EXISTS": (42, OutputExistsError),
    "BAD_HEADS": (59, ShapeError),
    "TOO_LARGE": (61, NotFiniteError),
}
_CLASSES = dict(STATUSES.values())


def error_for(status: int, message: bytes = b"") -> Error:
    text = (message or core.fp4_status_message(status)).decode(errors="replace")
    return _CLASSES.get(status, ArgumentError)(text)


def check(status: int) -> None:
    if status:
        raise error_for(status)


def call_io(function: Callable[..., int], *arguments: Any) -> None:
    """Calls a function of fp4io, whose last parameter receives the message."""
    error = c.io_error()
    if status := function(*arguments, error):
        raise error_for(status, error.message)
