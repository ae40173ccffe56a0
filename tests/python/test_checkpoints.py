"""Reading checkpoints that other software wrote, and writing them as the command does."""

import filecmp
import gc
import json
import subprocess
import tarfile
from pathlib import Path

import libfp4
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

UP, DOWN = (f"model.layers.0.mlp.{name}_proj.weight" for name in ("up", "down"))


def save(path, arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        kind, span = (
            f"{array.dtype.kind.upper()}{8 * array.itemsize}",
            [len(data), len(data) + array.nbytes],
        )
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@pytest.fixture
def arrays():
    normal = np.random.default_rng(1).standard_normal
    others = {"model.norm.weight": normal(64).astype("f2"), "steps": np.arange(3)}
    return {UP: normal((128, 64), "f4"), DOWN: normal((64, 128), "f4")} | others


@pytest.fixture
def source(arrays, tmp_path):
    return save(tmp_path / "model.safetensors", arrays)


def test_entries_hold_what_was_written(arrays, source, tmp_path):
    fractions = []
    output = tmp_path / "q.safetensors"
    written = libfp4.quantize_model(source, output, "if4", rotation=16, progress=fractions.append)
    assert (written.format, written.layout, fractions[-1]) == ("if4", "libfp4", 1)
    checkpoint = libfp4.Checkpoint(output)
    assert sorted(checkpoint) == sorted(arrays) and checkpoint.config is None
    for name in "model.norm.weight", "steps":
        assert_array_equal(checkpoint[name].read(), arrays[name])

    entry, expected = checkpoint[UP], libfp4.quantize(arrays[UP], "if4", rule="search", rotation=16)
    assert (entry.format, entry.role, entry.shape, entry.rotation) == (
        "if4",
        "linear",
        (128, 64),
        (16, 0),
    )
    assert_array_equal(entry.read(), expected.dequantize())
    assert_array_equal(libfp4.matmul(arrays[UP], entry.pack()), libfp4.matmul(arrays[UP], expected))
    codes = entry.load().codes
    del checkpoint, entry
    gc.collect()
    assert_array_equal(codes, expected.codes)
    assert not codes.flags.writeable


def test_outputs_are_those_of_the_command(arrays, source, tmp_path):
    x = np.random.default_rng(2).standard_normal((300, 64), "f4").cumsum(1)
    calibration = save(tmp_path / "c.safetensors", {f"{UP}.hessian": libfp4.hessian(x)})
    first = tmp_path / "0-ours.safetensors"
    mixed = {"format": "nvfp4", "mix": {"down_proj": "fp8_row"}}
    calibrated = {"format": "mxfp4", "calibration": calibration, "exclude": "down_proj"}
    cases = [
        ("quantize", source, mixed, "--format=nvfp4 --mix=down_proj=fp8_row"),
        (
            "quantize",
            source,
            calibrated,
            f"--format=mxfp4 --calibration={calibration} --exclude=down_proj",
        ),
        ("convert", first, {"layout": "modelopt"}, "--layout=modelopt"),
        ("dequantize", first, {"dtype": "bfloat16"}, "--dtype=bf16"),
    ]
    for number, (verb, model, options, flags) in enumerate(cases):
        ours, theirs = (tmp_path / f"{number}-{who}.safetensors" for who in ("ours", "theirs"))
        getattr(libfp4, f"{verb}_model")(model, ours, **options)
        subprocess.run(["fp4", verb, model, theirs, *flags.split()], check=True)
        assert filecmp.cmp(ours, theirs, shallow=False)


def test_an_interrupted_or_refused_call_leaves_nothing(source, tmp_path):
    def interrupt(_fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        libfp4.quantize_model(source, tmp_path / "q.safetensors", "nvfp4", progress=interrupt)
    with pytest.raises(libfp4.ArgumentError, match="nowhere"):
        libfp4.quantize_model(source, tmp_path / "q.safetensors", "nvfp4", exclude="nowhere")
    assert list(tmp_path.iterdir()) == [source]
    (tmp_path / "q.safetensors").write_text("mine")
    with pytest.raises(libfp4.OutputExistsError):
        libfp4.quantize_model(source, tmp_path / "q.safetensors", "nvfp4")
    with pytest.raises(libfp4.ArgumentError, match="written by fp4"):
        libfp4.quantize_model(source, tmp_path / "q.safetensors", "nvfp4", overwrite=True)


def test_checkpoints_of_other_software(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "data/producers.tar.xz") as archive:
        archive.extraction_filter = lambda member, _path: member
        archive.extractall(tmp_path)
    layouts = set()
    for path in tmp_path.rglob("*.expected"):
        folded = path.with_suffix(".folded")
        expected = libfp4.Checkpoint(folded if folded.exists() else path)
        for name, entry in libfp4.Checkpoint(path.with_suffix("")).items():
            if entry.format and entry.shape == expected[name].shape:  # One of ComfyUI's is padded.
                values = expected[name].read()
                assert_allclose(entry.read(), values, rtol=2**-7)  # Some producers decode to bf16.
                layouts.add(entry.layout)
    assert layouts >= {"compressed-tensors", "modelopt", "quark", "torchao", "comfyui", "fp8"}
