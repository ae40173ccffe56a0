#!/usr/bin/env python3
"""Quantizes the models of llama.cpp's test-llama-archs with fp4, and runs them in llama.cpp.

An output is right if llama.cpp loads it, computes with its FP4 tensors, applies the scale of each
weight that it reads, and gives the logits of its twin from `fp4 dequantize`. The verdicts go to
WORK/llama_cpp.json, where an architecture gets the worst of its models'.

llama.cpp is built on first use, by tests/llama-cpp/build.
"""

import argparse
import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gguf_file import ARRAY, MXFP4, NVFP4, Model, Tensor

ROOT = Path(__file__).resolve().parents[2]
FORMATS = {"nvfp4": NVFP4, "mxfp4": MXFP4}
VERDICTS = ["wrong", "unloadable", "refused", "right", "not run"]  # the worst first

# The most by which the logits may differ, relative to their size, in the median step.
# llama.cpp rounds activations to int8, which makes up to 0.04, and 0.1 in hrm_text, which repeats
# its layers. Dropped scales make 0.8 or more.
TOLERANCE = 0.1
TOLERANCES = {"hrm_text": 0.3}

# Common models, those with variants below, and those whose graphs have something to trip on.
QUICK = """bailingmoe3 deepseek2 gemma4 glm4moe gpt-oss gpt2 granitehybrid inkling2 kimi-k3
kimi-linear llama metis16 mistral-large4 nemotron_h qwen35moe qwen3moe talkie"""


def noise(*shape: int) -> Tensor:
    generator = random.Random(str(shape))
    return Tensor.of(shape, [generator.gauss(0, 0.1) for _ in range(math.prod(shape))])


def layers_with(model: Model, word: str) -> list[str]:
    ending = f".{word}.weight"
    layers = [name.removesuffix(ending) for name in model.tensors if name.endswith(ending)]
    assert layers, f"{model.architecture} has no {word}"
    return layers


def no_query_lora(model: Model) -> None:
    """As in DeepSeek-V2-Lite."""
    model.set("attention.q_lora_rank", 0)
    for layer in layers_with(model, "attn_q_a"):
        down, _, up = (
            model.tensors.pop(f"{layer}.attn_q_{x}.weight") for x in ("a", "a_norm", "b")
        )
        model.tensors[f"{layer}.attn_q.weight"] = noise(down.shape[0], up.shape[1])


def mtp(model: Model) -> None:
    """Repeats the last layer as one that predicts a further token, which the loader skips."""
    count, width = model.get("block_count"), model.get("embedding_length")
    model.set("block_count", count + 1)
    model.set("nextn_predict_layers", 1)
    for key, value in model.metadata.items():  # arrays with an entry for each layer
        if value[0] == ARRAY and int.from_bytes(value[8:16], "little") == count:
            last = value[-(len(value) - 16) // count :]
            model.metadata[key] = value[:8] + (count + 1).to_bytes(8, "little") + value[16:] + last
    for name, tensor in list(model.tensors.items()):
        if name.startswith(f"blk.{count - 1}."):
            model.tensors[f"blk.{count}.{name.split('.', 2)[2]}"] = tensor
    added = {"eh_proj": noise(2 * width, width), "enorm": noise(width), "hnorm": noise(width)}
    model.tensors |= {f"blk.{count}.nextn.{word}.weight": added[word] for word in added}


def fused_qkv(model: Model) -> None:
    for layer in layers_with(model, "attn_k"):
        parts = [model.tensors.pop(f"{layer}.attn_{x}.weight") for x in "qkv"]
        shape = (parts[0].shape[0], sum(part.shape[1] for part in parts))
        data = memoryview(b"".join(part.data for part in parts))
        model.tensors[f"{layer}.attn_qkv.weight"] = Tensor(shape, data)


def separate_gate_up(model: Model) -> None:
    for layer in layers_with(model, "ffn_gate_up_exps"):
        both = model.tensors.pop(f"{layer}.ffn_gate_up_exps.weight")
        shape, half = (both.shape[0], both.shape[1] // 2, both.shape[2]), len(both.data) // 2
        model.tensors[f"{layer}.ffn_gate_exps.weight"] = Tensor(shape, both.data[:half])
        model.tensors[f"{layer}.ffn_up_exps.weight"] = Tensor(shape, both.data[half:])


def tied(model: Model) -> None:
    del model.tensors["output.weight"]


def gemma_experts(model: Model) -> None:
    """As in Gemma 4 26B-A4B, whose float file has a factor for each expert and for the router."""
    width, hidden, factors = model.get("embedding_length"), 64, [0.25, 0.5, 2.0, 4.0]
    model.set("expert_count", len(factors))
    model.set("expert_used_count", len(factors))  # so that rounding cannot change the choice
    model.set("expert_feed_forward_length", hidden)
    added = {
        "ffn_gate_inp.weight": noise(width, len(factors)),
        "ffn_gate_inp.scale": noise(width),
        "pre_ffw_norm_2.weight": noise(width),
        "post_ffw_norm_1.weight": noise(width),
        "post_ffw_norm_2.weight": noise(width),
        "ffn_gate_up_exps.weight": noise(width, 2 * hidden, len(factors)),
        "ffn_down_exps.weight": noise(hidden, width, len(factors)),
        "ffn_down_exps.scale": Tensor.of((len(factors),), factors),
    }
    for layer in layers_with(model, "ffn_down"):
        model.tensors |= {f"{layer}.{name}": tensor for name, tensor in added.items()}


def gains(model: Model) -> None:
    """Talkie's float file has a factor for what each half of a layer puts out."""
    for layer in layers_with(model, "ffn_down"):
        model.tensors[f"{layer}.attn_output.scale"] = Tensor.of((1,), [0.5])
        model.tensors[f"{layer}.ffn_down.scale"] = Tensor.of((1,), [-2.0])


# Forms that real files have and the generator's lack, by the model that they are made from.
Edit = Callable[[Model], None]
VARIANTS: dict[str, list[Edit]] = {
    "deepseek2-moe": [no_query_lora, mtp, separate_gate_up, tied],
    "gemma4-dense": [gemma_experts, tied],
    "glm4moe-moe": [mtp],
    "kimi-linear-moe": [fused_qkv],
    "llama-dense": [fused_qkv, tied],
    "qwen35moe-moe": [mtp, separate_gate_up],
    "talkie-dense": [gains],
}


@dataclass
class Failure(Exception):
    verdict: str
    reason: str


def run(verdict: str, *command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=300)
    except subprocess.TimeoutExpired:
        raise Failure(verdict, f"{Path(command[0]).name} hangs") from None
    if done.returncode:
        raise Failure(verdict, done.stderr.strip().split("\n")[0] or f"status {done.returncode}")
    return done.stdout


@dataclass
class Result:
    logits: list[list[float]]  # of each step
    read: set[str]  # the tensors that the graph took

    def distance(self, other: "Result") -> float:
        steps = zip(self.logits, other.logits, strict=True)
        errors = [math.dist(a, b) / (math.hypot(*b) or math.nan) for a, b in steps]
        return statistics.median(errors) if all(map(math.isfinite, errors)) else math.inf


def sample(model: Model, stem: str, index: int) -> list[float]:
    """The first values of one matrix of a stack, times its scale."""
    weight, scale = model.tensors[f"{stem}.weight"], model.tensors.get(f"{stem}.scale")
    size = math.prod(weight.shape[:2])
    factor = scale.floats(index, 1)[0] if scale else 1
    return [factor * value for value in weight.floats(index * size, min(size, 1024))]


def check_own_scales(source: Model, twin: Model) -> None:
    """A factor that the output lost would be lost to its twin too, so the logits would agree."""
    for name, scale in source.tensors.items():
        stem = name.removesuffix(".scale")
        if stem == name:
            continue
        if scale.size != math.prod(source.tensors[f"{stem}.weight"].shape[2:]):
            if twin.tensors.get(name) != scale:
                raise Failure("wrong", f"{name} is no tensor scale, and has changed")
            continue
        for index in range(scale.size):
            before, after = sample(source, stem, index), sample(twin, stem, index)
            if not math.dist(before, after) < 0.25 * math.hypot(*before):
                raise Failure("wrong", f"the source's {name} is lost")


@dataclass
class Judge:
    fp4: Path
    logits: Path

    def evaluate(self, verdict: str, path: Path) -> Result:
        lines = [line.split() for line in run(verdict, self.logits, path).splitlines()]
        logits = [[float(word) for word in line[1:]] for line in lines if line[0] == "logits"]
        return Result(logits, {line[1] for line in lines if line[0] == "reads"})

    def check(self, source: Model, path: Path, form: str) -> str:
        out_path, twin_path = path.with_name(f"{form}.gguf"), path.with_name(f"{form}-twin.gguf")
        run("refused", self.fp4, "quantize", path, out_path, "--format", form, "-q")
        result = self.evaluate("unloadable", out_path)
        run("wrong", self.fp4, "dequantize", out_path, twin_path, "--dtype", "f32", "-q")
        out, twin = Model(out_path), Model(twin_path)
        if any(tensor.type in FORMATS.values() for tensor in twin.tensors.values()):
            raise Failure("wrong", "the twin is not in floats")
        distance = result.distance(self.evaluate("wrong", twin_path))

        # A norm or a saturated gate can hide a dropped scale from the logits of a random model.
        scales = {name.removesuffix("weight") + "scale" for name in result.read} & set(out.tensors)
        if dropped := sorted(scales - result.read):
            raise Failure(
                "wrong", f"{dropped[0]} is not applied; the logits differ by {distance:.2g}"
            )
        if distance > TOLERANCES.get(source.architecture, TOLERANCE):
            raise Failure("wrong", f"the logits differ by {distance:.2g}")
        check_own_scales(source, twin)

        used = [tensor for name, tensor in out.tensors.items() if name in result.read]
        quantized = sum(tensor.size for tensor in used if tensor.type == FORMATS[form])
        if not quantized:
            raise Failure("refused", "nothing that llama.cpp reads was quantized")
        share = quantized / sum(tensor.size for tensor in used)
        return f"{share:.0%} quantized; the logits differ by {distance:.2g}"

    def verdicts(self, generated: Path, edit: Edit | None) -> Iterator[tuple[str, str, str]]:
        """Each format, its verdict, and the reason."""
        source = Model(generated)
        for name in list(source.tensors):  # the generator fills in every optional tensor
            if name.endswith((".scale", ".input_scale", ".k_scale", ".v_scale")):
                del source.tensors[name]
        if edit:
            edit(source)
        with tempfile.TemporaryDirectory(dir=generated.parent) as folder:
            path = Path(folder, "source.gguf")
            source.write(path)
            try:
                result = self.evaluate("not run", path)
                if result.distance(result) != 0:
                    raise Failure("not run", "the source's logits are zero or not finite")
            except Failure as failure:
                yield from ((form, failure.verdict, failure.reason) for form in FORMATS)
                return
            for form in FORMATS:
                try:
                    yield form, "right", self.check(source, path, form)
                except Failure as failure:
                    yield form, failure.verdict, failure.reason


def build(jobs: int) -> Path:
    """The folder that holds logits and test-llama-archs."""
    environment = {"CMAKE_BUILD_PARALLEL_LEVEL": str(jobs), **os.environ}
    script = ROOT / "tests/llama-cpp/build"
    source = subprocess.check_output([script, "ggml"], env=environment, text=True).strip()
    # A build folder belongs to one source folder, so the project is copied out of the checkout.
    project, folder = Path(source, "fp4-logits"), Path(source, "build-logits")
    project.mkdir(exist_ok=True)
    for file in (ROOT / "tests/readers/logits").iterdir():
        copy = project / file.name
        if not copy.exists() or copy.read_bytes() != file.read_bytes():
            copy.write_bytes(file.read_bytes())
    for arguments in (["-S", project, "-B", folder, f"-DLLAMA_CPP={source}"], ["--build", folder]):
        subprocess.run(["cmake", *map(str, arguments)], env=environment, stdout=2, check=True)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fp4", metavar="FP4", type=Path, help="the command to test")
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder, with room for 2 GB")
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these architectures")
    parser.add_argument("--quick", action="store_true", help="only a few, as in CI")
    parser.add_argument("-j", "--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    options = parser.parse_intermixed_args()

    table = (ROOT / "src/io/arch/llama_cpp.inc").read_text()
    known = re.findall(r'^\{"([^"]+)"', table, re.MULTILINE)
    names = options.names + (QUICK.split() if options.quick else []) or known
    if unknown := set(names) - set(known):
        parser.error(f"llama.cpp has no architecture {min(unknown)}")
    if not options.fp4.is_file():
        parser.error(f"there is no {options.fp4}")
    programs = build(options.jobs)
    judge = Judge(options.fp4.resolve(), programs / "logits")

    found: dict[str, dict[str, list[str]]] = {name: {f: [] for f in FORMATS} for name in names}
    counts: Counter[str] = Counter()
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        chosen = f"^({'|'.join(names)})$"
        command = [str(programs / "test-llama-archs"), "-s", "1", "-a", chosen, "-o", folder]
        subprocess.run(command, capture_output=True, check=True)
        paths = sorted(Path(folder).glob("*.gguf"))
        cases = [(path, edit) for path in paths for edit in [None, *VARIANTS.get(path.stem, [])]]
        with ThreadPoolExecutor(options.jobs) as pool:
            results = pool.map(lambda case: list(judge.verdicts(*case)), cases)
            for (path, edit), verdicts in zip(cases, results, strict=True):
                label = path.stem + (f" {edit.__name__}" if edit else "")
                for form, verdict, reason in verdicts:
                    print(f"{label:32} {form}  {verdict:10}  {reason}", flush=True)
                    counts[verdict] += 1
                    entry = f"{verdict}: {reason}" if verdict == "not run" else verdict
                    found[path.stem.rpartition("-")[0]][form].append(entry)

    def worst(entries: list[str]) -> str:
        absent = "not run: test-llama-archs makes no such model"
        return min(entries, key=lambda entry: VERDICTS.index(entry.split(":")[0]), default=absent)

    report = {name: {form: worst(found[name][form]) for form in FORMATS} for name in sorted(found)}
    (options.work / "llama_cpp.json").write_text(json.dumps(report, indent=1) + "\n")
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "none ran")
    return 0 if set(counts) - {"not run"} == {"right"} else 1


if __name__ == "__main__":
    sys.exit(main())
