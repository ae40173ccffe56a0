"""The threads and instructions that work runs on. Neither changes a result."""

import ctypes
import os

from . import _structs as c
from ._native import core, support
from .errors import ArgumentError

MAX_THREADS = 1024

_threads = ctypes.c_int(0)
POOL = ctypes.addressof(_threads)
PARALLEL_FOR = c.parallel_for(ctypes.cast(support.fp4_python_run, ctypes.c_void_p), POOL)

os.register_at_fork(before=support.fp4_python_stop_threads)


def get_num_threads() -> int:
    """Returns how many threads share a large call."""
    return int(support.fp4_python_count_threads(POOL))


def set_num_threads(count: int | None) -> None:
    """Sets how many threads share a large call.

    None restores the default, which follows OMP_NUM_THREADS and `torch.set_num_threads()`, and is
    otherwise every core.
    """
    if count is not None and not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"the number of threads must be 1 to {MAX_THREADS}, not {count}")
    _threads.value = count or 0


def backend() -> str:
    """Returns the name of the instruction set in use, such as "avx512"."""
    return str(core.fp4_backend_name(core.fp4_backend_default()).decode())
