"""Exact and fast 4-bit block formats for NumPy and PyTorch: MXFP4, NVFP4 and their relatives.

    q = libfp4.quantize(weights, "nvfp4")
    q.dequantize()
    libfp4.matmul(x, q.pack())

`libfp4.torch` loads whole models, and converts to and from PyTorch's and torchao's types.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._native import core as _core
from .attention import KVCache
from .calibrate import drift, gptq, hessian, refit
from .checkpoint import Checkpoint, Entry, ExpertPlace
from .codecs import decode, encode
from .errors import (
    ArgumentError,
    CheckpointError,
    DTypeError,
    Error,
    FileError,
    InexactError,
    MissingFileError,
    NotFiniteError,
    OutOfMemoryError,
    OutputExistsError,
    ScaleError,
    ShapeError,
)
from .execution import backend, get_num_threads, set_num_threads
from .formats import FORMATS, Format
from .linalg import matmul, matmul_experts, weighted_sum
from .rewrite import Written, convert_model, dequantize_model, quantize_model
from .rotation import Rotation, rotate
from .tensor import ErrorStats, Tensor, quantize
from .weights import Weights, pack

__version__: str = _core.fp4_version().decode()

__all__ = [
    "ArgumentError", "Checkpoint", "CheckpointError", "DTypeError", "Entry", "Error", "ErrorStats",
    "ExpertPlace", "FORMATS", "FileError", "Format", "InexactError", "KVCache", "MissingFileError",
    "NotFiniteError", "OutOfMemoryError", "OutputExistsError", "Rotation", "ScaleError",
    "ShapeError", "Tensor", "Weights", "Written", "backend", "convert_model", "decode",
    "dequantize_model", "drift", "encode", "get_num_threads", "gptq", "hessian", "matmul",
    "matmul_experts", "pack", "quantize", "quantize_model", "refit", "rotate", "set_num_threads",
    "weighted_sum",
]  # fmt: skip

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> Any:
        """Imports PyTorch only for those who ask for `libfp4.torch`."""
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
