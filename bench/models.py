#!/usr/bin/env python3
"""Times `fp4 quantize` on generated models, against copying them, and measures its heap.

Usage: bench/models.py FP4 SCRATCH_FOLDER [CASE]...
Needs NumPy and Linux, and some 25 GB in the folder. The case "peer" needs llmcompressor too.
"""

import functools
import json
import math
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

Shapes = dict[str, tuple[int, ...]]
RUNS = 5
HIDDEN, INNER = 4096, 14336
SCALES = "_scale_inv"
PEER_SCRIPT = """
import sys, time
from llmcompressor import model_free_ptq
start = time.perf_counter()
model_free_ptq(sys.argv[1], sys.argv[2], scheme="NVFP4A16", ignore=["lm_head", "re:.*embed_tokens"],
               max_workers=int(sys.argv[3]), device="cpu")
print(time.perf_counter() - start)
"""


@functools.cache
def sample_values() -> dict[str, memoryview]:
    """A run of Gaussian values in each dtype. Those in F32 are the scales of the FP8 ones."""
    floats = np.random.default_rng(0).standard_normal(1 << 24, np.float32) * np.float32(0.02)
    bf16 = (floats.view(np.uint32) >> 16).astype("<u2")
    # These are the values times 2^12, cut to three bits of mantissa.
    magnitudes = np.clip((bf16 >> 4 & 0x7FF).astype(np.int32) - (108 << 3), 0, 0x7E)
    fp8 = (bf16 >> 8 & 0x80 | magnitudes).astype(np.uint8)
    scales = np.full(1 << 16, 2.0**-12, "<f4")
    arrays = {"BF16": bf16.tobytes(), "F8_E4M3": fp8.tobytes(), "F32": scales.tobytes()}
    return {dtype: memoryview(data) for dtype, data in arrays.items()}


def write_safetensors(path: Path, shapes: Shapes) -> None:
    """Every tensor holds the same run of values, repeated as needed. One with scales is FP8."""
    header, sizes, end = {}, [], 0
    for name, shape in shapes.items():
        is_fp8, is_scale = name + SCALES in shapes, name.endswith(SCALES)
        dtype, width = ("F8_E4M3", 1) if is_fp8 else ("F32", 4) if is_scale else ("BF16", 2)
        begin, end = end, end + width * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
        sizes.append((dtype, end - begin))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for dtype, left in sizes:
            while left:
                left -= file.write(sample_values()[dtype][:left])


def llama_layer(layer: int) -> Shapes:
    shapes: Shapes = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.k_proj": (HIDDEN // 4, HIDDEN),
        "self_attn.v_proj": (HIDDEN // 4, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        "mlp.gate_proj": (INNER, HIDDEN),
        "mlp.up_proj": (INNER, HIDDEN),
        "mlp.down_proj": (HIDDEN, INNER),
    }
    return {f"model.layers.{layer}.{name}.weight": shape for name, shape in shapes.items()}


def fp8_layer(layer: int) -> Shapes:
    shapes = llama_layer(layer)
    matrices = {name: shape for name, shape in shapes.items() if len(shape) == 2}
    return shapes | {name + SCALES: (n // 128, k // 128) for name, (n, k) in matrices.items()}


def moe_layer(layer: int) -> Shapes:
    """With 32 experts in stacks, which fp4 splits."""
    shapes = {name: shape for name, shape in llama_layer(layer).items() if ".mlp." not in name}
    return shapes | {
        f"model.layers.{layer}.mlp.experts.gate_up_proj": (32, 1024, HIDDEN),
        f"model.layers.{layer}.mlp.experts.down_proj": (32, HIDDEN, 512),
    }


def write_model(
    folder: Path, layers: int, make_layer: Callable[[int], Shapes] = llama_layer
) -> Path:
    """Layers as wide as an 8B Llama's, one to a shard."""
    folder.mkdir()
    placed: dict[str, str] = {}
    for layer in range(layers):
        shard = f"model-{layer + 1:05}-of-{layers:05}.safetensors"
        shapes = make_layer(layer)
        if layer == 0:
            shapes["model.embed_tokens.weight"] = shapes["lm_head.weight"] = (32000, HIDDEN)
        write_safetensors(folder / shard, shapes)
        placed |= dict.fromkeys(shapes, shard)
    config: dict[str, object] = {"model_type": "qwen3_moe" if make_layer is moe_layer else "llama"}
    if make_layer is fp8_layer:
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": placed}))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def seconds(command: Sequence[object], output: Path) -> float:
    remove(output)
    subprocess.run(["sync"], check=True)
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def peak_heap_mb(command: Sequence[object], output: Path) -> float:
    """The most anonymous memory that was seen resident; mapped files do not count."""
    remove(output)
    peak = 0
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("RssAnon:"):
                    peak = max(peak, int(line.split()[1]))
            time.sleep(0.001)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak * 1024 / 1e6


def against_copy(fp4: str, name: str, source: Path, formats: Sequence[str]) -> None:
    out = source.with_name("out")
    commands: dict[str, Sequence[object]] = {"copy": ["cp", "-r", "--reflink=never", source, out]}
    ways = {f"{form}, {rule}": (form, rule) for form in formats for rule in ("standard", "search")}
    for way, (form, rule) in ways.items():
        commands[way] = [fp4, "quantize", source, out, "--format", form, "--scale-rule", rule]
    runs = [{key: seconds(command, out) for key, command in commands.items()} for _ in range(RUNS)]
    median = {key: statistics.median(run[key] for run in runs) for key in commands}
    for way in ways:
        heap = peak_heap_mb(commands[way], out)
        print(
            f"{name}, {way}: {median[way]:.2f} s, copy {median['copy']:.2f} s, "
            f"{median[way] / median['copy']:.2f}x; heap {heap:.0f} MB",
            flush=True,
        )


def small_model(fp4: str, folder: Path) -> None:
    """Small enough that `cp` never waits for the disk, though fp4 does."""
    against_copy(fp4, "1 GB model", write_model(folder / "in", 1), ["nvfp4", "mxfp4"])


def large_model(fp4: str, folder: Path) -> None:
    against_copy(fp4, "10 GB model", write_model(folder / "in", 22), ["nvfp4", "mxfp4"])


def in_two_sizes(
    name: str, make_layer: Callable[[int], Shapes], small: int, large: int
) -> Callable[[str, Path], None]:
    def run(fp4: str, folder: Path) -> None:
        for size, layers in (("1 GB", small), ("10 GB", large)):
            remove(folder / "in")
            source = write_model(folder / "in", layers, make_layer)
            against_copy(fp4, f"{size} {name}", source, ["nvfp4"])

    return run


def large_tensor(fp4: str, folder: Path) -> None:
    write_safetensors(folder / "in", {"proj.weight": (262144, 8960)})
    against_copy(fp4, "2.3 billion values in one tensor", folder / "in", ["nvfp4"])


def many_tensors(fp4: str, folder: Path) -> None:
    source, out, back = folder / "in", folder / "out", folder / "back"
    for count in (25_000, 50_000, 100_000, 200_000):
        parts = ("gate_proj", "up_proj", "down_proj")
        names = (f"model.layers.{i // 3}.mlp.{parts[i % 3]}.weight" for i in range(count))
        write_safetensors(source, dict.fromkeys(names, (16, 64)))
        steps: list[tuple[Sequence[object], Path]] = [
            ([fp4, "quantize", source, out, "--format=nvfp4", "--scale-rule=standard"], out),
            ([fp4, "dequantize", out, back], back),
        ]
        for command, output in steps:
            each = min(seconds(command, output) for _ in range(3)) / count * 1e6
            heap = peak_heap_mb(command, output)
            print(f"{count} tensors, {command[1]}: {each:.1f} us each; heap {heap:.0f} MB")


def peer(fp4: str, folder: Path) -> None:
    source, out = write_model(folder / "in", 4), folder / "out"
    ours = statistics.median(
        seconds([fp4, "quantize", source, out, "--format", "nvfp4"], out) for _ in range(RUNS)
    )
    for workers in (1, 2):
        remove(out)
        command = [sys.executable, "-c", PEER_SCRIPT, str(source), str(out), str(workers)]
        theirs = float(subprocess.check_output(command, text=True).split()[-1])
        print(
            f"2.3 GB model: {ours:.2f} s; llm-compressor with {workers} worker(s), not counting "
            f"its start, {theirs:.1f} s: {theirs / ours:.0f}x"
        )


CASES: dict[str, Callable[[str, Path], None]] = {
    "small-model": small_model,
    "large-model": large_model,
    "fp8": in_two_sizes("in block FP8", fp8_layer, 2, 44),
    "experts": in_two_sizes("with stacked experts", moe_layer, 1, 20),
    "large-tensor": large_tensor,
    "many-tensors": many_tensors,
    "peer": peer,
}


def main() -> None:
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(CASES):
        sys.exit(f"{__doc__}Cases: {', '.join(CASES)}")
    for case in sys.argv[3:] or CASES:
        with tempfile.TemporaryDirectory(dir=sys.argv[2]) as folder:
            CASES[case](sys.argv[1], Path(folder))


if __name__ == "__main__":
    main()
