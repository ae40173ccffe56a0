"""The package as a whole: its mirrors of C's types, its threads, and its commands."""

import ctypes
import importlib.metadata
import multiprocessing
import subprocess
import sys
import threading
import time
from pathlib import Path

import libfp4
import numpy as np
import pytest
from libfp4 import _structs, errors

ROOT = Path(__file__).parents[2]
ENUMERATIONS = {"CODECS": "", "ROUNDINGS": "ROUND_", "PACKINGS": "PACKING_", "ACTIVATIONS": "ACT_"}
ENUMERATIONS |= {"GLUS": "GLU_", "PROJECTIONS": "PROJECTION_"}


def test_the_structs_and_numbers_are_those_of_the_headers():
    claims = [f"FP4_{n} == {getattr(_structs, n)}" for n in ("F32", "BF16", "F16", "ACT_QUANTIZED")]
    claims += [f"FP4_ERROR_{name} == {number}" for name, (number, _) in errors.STATUSES.items()]
    for table, prefix in ENUMERATIONS.items():
        for name, number in getattr(_structs, table).items():
            claims.append(f"FP4_{prefix}{name.upper().replace('-', '_')} == {number}")
    for struct in vars(_structs).values():
        if isinstance(struct, type) and issubclass(struct, ctypes.Structure):
            name = struct.__name__
            claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
            for field, kind in struct._fields_:
                claims.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
                claims.append(f"sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}")
    source = '#include <fp4/io.h>\n#include "python/native/native.h"\n'
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", f"-I{ROOT}/include", f"-I{ROOT}/src", "-xc", "-"]
    assert len(claims) > 400
    subprocess.run(command, input=source, text=True, check=True)


def output_of(*command):
    return subprocess.check_output(command, text=True)


def test_the_versions_agree_and_the_command_is_installed():
    version = importlib.metadata.version("libfp4")
    assert libfp4.__version__ == version
    assert output_of("fp4", "--version") == f"fp4 {version} ({libfp4.backend()})\n"
    assert output_of(sys.executable, "-m", "libfp4", "--version") == f"libfp4 {version}\n"


def test_importing_loads_neither_pytorch_nor_openblas():
    script = "import libfp4, sys; print('torch' in sys.modules, open('/proc/self/maps').read())"
    has_torch, maps = output_of(sys.executable, "-c", script).split(" ", 1)
    assert has_torch == "False" and "libfp4.so" in maps and "libfp4calibrate" not in maps


def large():
    return np.random.default_rng(1).standard_normal((1024, 2048), np.float32)


def codes_of_large():
    return libfp4.quantize(large(), "nvfp4").codes.tobytes()


@pytest.fixture
def threads():
    yield libfp4.set_num_threads
    libfp4.set_num_threads(None)


def test_any_number_of_threads_gives_the_same_bytes(threads):
    results = set()
    for count in 1, 2, 3, 40:
        threads(count)
        assert libfp4.get_num_threads() == count
        results.add(codes_of_large())
    assert len(results) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_use_threads(threads):
    threads(2)
    expected = codes_of_large()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(codes_of_large).get(30) == expected


def test_other_threads_run_during_a_call(threads):
    """They can see the output half written only if the GIL was released."""
    threads(1)
    q, out = libfp4.quantize(np.ones((4096, 4096), "f4"), "mxfp4"), np.zeros((4096, 4096), "f4")
    was_seen = False
    for _ in range(50):
        out[0, 0] = out[-1, -1] = 0
        worker = threading.Thread(target=q.dequantize, kwargs={"out": out})
        worker.start()
        while worker.is_alive():
            was_seen |= bool(out[0, 0] and not out[-1, -1])
            time.sleep(0)
        if was_seen:
            break
    assert was_seen
