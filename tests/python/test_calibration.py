"""`python -m libfp4 quantize`, on tiny models: it must beat searched scales on unseen text."""

import filecmp
import json
import os
import shutil
import signal
import subprocess
import sys

import families
import libfp4
import pytest
import torch
import transformers
from libfp4 import evaluation
from libfp4.__main__ import main
from libfp4.calibration import Recipe, Settings, calibrate_model, driver
from libfp4.calibration.text import read_windows
from safetensors.torch import load_file, save_file

QUICK = ["llama", "gpt2", "granitemoe", "qwen3_moe", "gemma3", "rwkv"]
NOT_CAUSAL = {"t5", "whisper", "bert"}
EVERY = [name for name in families.FAMILIES if name not in NOT_CAUSAL | {"dbrx", "gpt_oss_mxfp4"}]
SMALL = {"windows": 12, "length": 64}


@pytest.fixture
def text(workspace):
    return workspace / "test.txt"


def with_tokenizer(name, workspace, tmp_path):
    families.build(name, tmp_path / name)
    for file in (workspace / "my-model").glob("tokenizer*"):
        shutil.copy(file, tmp_path / name)
    return tmp_path / name


def divergence(original, quantized, activations="calibrated"):
    unseen = (
        "Nothing is sold without the permission of the authors, who provide this software. " * 4
    )
    windows = evaluation.take_windows(evaluation.load_tokenizer(original), unseen, 4, 64)
    models = (
        libfp4.torch.load(path, activations=kind)
        for path, kind in [(original, "float"), (quantized, activations)]
    )
    return evaluation.evaluate(*models, windows).kl_divergence.mean


def gain(source, tmp_path, settings, **options):
    """The calibrated model's KL divergence, as a share of that under searched scales."""
    options = {"format": "nvfp4", "layout": "libfp4"} | options
    libfp4.quantize_model(source, tmp_path / "plain", **options)
    calibrate_model(source, tmp_path / "out", Recipe(**options), settings)
    assert not (tmp_path / "out.fp4-work").exists()
    return divergence(source, tmp_path / "out") / divergence(source, tmp_path / "plain")


@pytest.mark.parametrize("name", EVERY if os.environ.get("FP4_ALL_FAMILIES") else QUICK)
def test_a_family_gains(name, workspace, text, tmp_path):
    assert gain(with_tokenizer(name, workspace, tmp_path), tmp_path, Settings(text, **SMALL)) < 0.7


@pytest.mark.filterwarnings("error:calibration does not reach")
def test_experts_with_biases_gain(workspace, text, tmp_path):
    source = with_tokenizer("gpt_oss", workspace, tmp_path)
    assert gain(source, tmp_path, Settings(text, **SMALL), format="mxfp4", layout=None) < 0.7


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"format": "mxfp4", "layout": "compressed-tensors", "exclude": "layers.0.mlp"}),
        ("llama", {"rotation": 16, "mix": {"o_proj": "fp8_128x128", "down_proj": "if3"}}),
        ("granitemoe", {"layout": "modelopt"}),
        ("mixtral", {"layout": None, "reader": "transformers"}),
    ],
)
def test_a_layout_gains(name, options, workspace, text, tmp_path):
    source = with_tokenizer(name, workspace, tmp_path)
    assert gain(source, tmp_path, Settings(text, **SMALL), **options) < 0.7


def test_weights_far_from_1_keep_their_size(workspace, text, tmp_path):
    source = with_tokenizer("llama", workspace, tmp_path)
    tensors = {key: x.clone() for key, x in load_file(source / "model.safetensors").items()}
    for key, x in tensors.items():  # This leaves the model's function as it was.
        if key.endswith("down_proj.weight"):
            x /= 2**26
        elif key.endswith("up_proj.weight"):
            x *= 2**26
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    calibrate_model(source, tmp_path / "out", Recipe("mxfp4"), Settings(text, **SMALL))
    name = "model.layers.0.mlp.down_proj.weight"
    solved = torch.as_tensor(libfp4.Checkpoint(tmp_path / "out")[name].read())
    assert solved.norm() / tensors[name].float().norm() == pytest.approx(1, abs=0.025)


def test_the_model_writes_its_own_text(workspace, tmp_path):
    source = shutil.copytree(workspace / "my-model", tmp_path / "model")
    habits = {
        "max_new_tokens": 20,
        "stop_strings": ["."],
        "do_sample": True,
        "num_return_sequences": 2,
    }
    (source / "generation_config.json").write_text(json.dumps(habits))
    assert gain(source, tmp_path, Settings(windows=32, length=64)) < 0.95


@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "gemma2"])
def test_w4a4_tames_an_outlier_channel(name, workspace, text, tmp_path):
    source = with_tokenizer(name, workspace, tmp_path)
    tensors = {key: x.clone() for key, x in load_file(source / "model.safetensors").items()}
    for key, x in tensors.items():  # This leaves the model's function as it was.
        if key.endswith("input_layernorm.weight"):
            x[::16] = x[::16] * 32 + (31 if name == "gemma2" else 0)  # Gemma adds 1.
        elif key.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
            x[:, ::16] /= 32
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    for out, is_w4a4 in ("w4", False), ("w4a4", True):
        calibrate_model(
            source,
            tmp_path / out,
            Recipe("nvfp4"),
            Settings(text, **SMALL, quantize_activations=is_w4a4),
        )
    entries = [entry for entry in libfp4.Checkpoint(tmp_path / "w4a4").values() if entry.format]
    assert entries and all(entry.input_scale() for entry in entries)
    gains = libfp4.Checkpoint(tmp_path / "w4a4")["model.layers.0.input_layernorm.weight"].read()
    assert gains[::16].mean() < 4  # They were about 32.
    assert divergence(source, tmp_path / "w4a4") < divergence(source, tmp_path / "w4", "nvfp4") / 3


@pytest.mark.parametrize(
    ("layout", "ending"), [("compressed-tensors", "{0}_scale"), ("modelopt", "{0}_proj.{0}_scale")]
)
def test_kv_cache_scales_cover_the_keys_and_values(layout, ending, workspace, text, tmp_path):
    source, out = workspace / "my-model", tmp_path / "out"
    calibrate_model(
        source, out, Recipe("nvfp4", layout=layout), Settings(text, **SMALL, kv_cache_scales=True)
    )
    windows = evaluation.take_windows(evaluation.load_tokenizer(source), text.read_text(), 12, 64)
    original = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    expected = original(windows)
    checkpoint = libfp4.Checkpoint(out)
    assert checkpoint.config["quantization_config"]["kv_cache_scheme"]["num_bits"] == 8
    for index, layer in enumerate(expected.past_key_values.layers):
        for kind, values in ("k", layer.keys), ("v", layer.values):
            scale = checkpoint[f"model.layers.{index}.self_attn.{ending.format(kind)}"].read()
            assert 0.99 < 448 * scale.item() / values.abs().max().item() < 1.2
    if layout == "compressed-tensors":
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            out, output_loading_info=True
        )
        assert not report["unexpected_keys"] and not report["missing_keys"]
        assert (model(windows).logits - expected.logits).norm() < 0.2 * expected.logits.norm()


def test_a_budget_goes_to_the_layers_that_matter(workspace, text, tmp_path):
    source = shutil.copytree(workspace / "my-model", tmp_path / "model")
    tensors = {key: x.clone() for key, x in load_file(source / "model.safetensors").items()}
    for name in "0.self_attn.o_proj", "0.mlp.down_proj", "1.self_attn.o_proj":
        tensors[f"model.layers.{name}.weight"] /= 100  # Only the last MLP is left to matter.
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    calibrate_model(source, tmp_path / "out", Recipe("nvfp4"), Settings(text, **SMALL, bits=4.95))
    entries = [entry for entry in libfp4.Checkpoint(tmp_path / "out").values() if entry.format]
    assert (
        4.7
        < 8 * sum(e.nbytes for e in entries) / sum(e.shape[0] * e.shape[1] for e in entries)
        < 4.96
    )
    assert [e.name for e in entries if e.format == "fp8_row"] == [
        "model.layers.1.mlp.down_proj.weight"
    ]


def test_a_budget_keeps_the_readers_and_the_users_formats(workspace, text, tmp_path):
    source, recipe = (
        with_tokenizer("qwen3_moe", workspace, tmp_path),
        Recipe("nvfp4", mix={"o_proj": "nvfp4"}),
    )
    with pytest.warns(UserWarning, match="leaves out weights such as .*(experts|o_proj)"):
        written = calibrate_model(source, tmp_path / "out", recipe, Settings(text, 4, 32, bits=8))
    wide = [e.name for e in libfp4.Checkpoint(tmp_path / "out").values() if e.format == "fp8_row"]
    assert written.readers == ("vllm",) and wide and not any("o_proj" in name for name in wide)

    # llama.cpp's converter refuses a listed module that is not stored.
    checkpoint = libfp4.Checkpoint(tmp_path / "out")
    for module in checkpoint.config["quantization_config"]["quantized_layers"]:
        assert any(name.startswith(f"{module}.") for name in checkpoint)


def test_work_of_another_run_is_cleared_and_a_link_to_it_stays(workspace, text, tmp_path):
    (tmp_path / "disk/solved").mkdir(parents=True)
    (tmp_path / "disk/libfp4-calibration.json").write_text('{"fingerprint": "other"}')
    save_file({"x": torch.ones(1)}, tmp_path / "disk/solved/layer-00001-of-00003.safetensors")
    (tmp_path / "out.fp4-work").symlink_to("disk")
    calibrate_model(
        workspace / "my-model", tmp_path / "out", Recipe("nvfp4"), Settings(text, 4, 32)
    )
    assert os.listdir(tmp_path / "out.fp4-work") == []


def test_nan_is_traced_to_its_weight(workspace, text, tmp_path):
    source = shutil.copytree(workspace / "my-model", tmp_path / "model")
    tensors = {key: x.clone() for key, x in load_file(source / "model.safetensors").items()}
    tensors["model.layers.1.mlp.up_proj.weight"][3, 5] = torch.nan
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    with pytest.raises(libfp4.NotFiniteError, match=r"layers\.1\.mlp\.up_proj"):
        calibrate_model(source, tmp_path / "out", Recipe("nvfp4"), Settings(text, 4, 32))


@pytest.mark.parametrize("as_list", [False, True])
def test_all_of_a_long_record_is_read_and_a_shared_prompt_once(as_list, workspace, text, tmp_path):
    tokenizer, words = evaluation.load_tokenizer(workspace / "my-model"), text.read_text()
    records = [{"text": words[:600] + words[start : start + 90]} for start in range(600, 960, 90)]
    data = json.dumps(records, indent=2) if as_list else "\n".join(map(json.dumps, records))
    (tmp_path / "text.txt").write_text(data)
    windows = read_windows(tokenizer, tmp_path / "text.txt", 999, 8)
    assert windows.numel() == 600 + 4 * 90  # Each character is a token.


@pytest.mark.parametrize("phase", ["Measuring gradients", "Solving layers", "Writing the model"])
def test_a_run_that_was_stopped_goes_on_to_the_same_bytes(
    phase, workspace, text, tmp_path, monkeypatch
):
    source, recipe, settings = workspace / "my-model", Recipe("nvfp4"), Settings(text, 20, 64)
    calibrate_model(source, tmp_path / "whole", recipe, settings)
    monkeypatch.setattr(driver, "SAVE_SECONDS", 0)
    monkeypatch.setattr(driver, "STORE_BYTES", 0)

    def stop(now, done):
        if now == phase and done > 0.55:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate_model(source, tmp_path / "out", recipe, settings, stop)
    assert not (tmp_path / "out").exists()
    if phase != "Measuring gradients":
        with pytest.raises(libfp4.OutputExistsError, match="unfinished"):
            calibrate_model(source, tmp_path / "out", Recipe("mxfp4"), settings)
    starts = {}
    calibrate_model(source, tmp_path / "out", recipe, settings, starts.setdefault)
    assert starts["Solving layers"] == {"Measuring gradients": 0, "Solving layers": 0.5}.get(
        phase, 1
    )
    assert filecmp.cmp(
        *(tmp_path / name / "model.safetensors" for name in ("whole", "out")), shallow=False
    )


KILLED_RUN = """
import os, signal, sys
from libfp4.calibration import Recipe, Settings, calibrate_model, driver, work

def publish(self, path, publish=work.Work._publish):
    if path.name.startswith("layer-00002"):  # One layer is saved, and a file is left half done.
        os.kill(os.getpid(), signal.SIGKILL)
    publish(self, path)

driver.SAVE_SECONDS, work.Work._publish = 0, publish
calibrate_model(sys.argv[1], sys.argv[2], Recipe("nvfp4"), Settings(sys.argv[3], 12, 64))
"""


def test_a_run_that_was_killed_goes_on_to_the_same_bytes(workspace, text, tmp_path):
    source, starts = workspace / "my-model", {}
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, source, tmp_path / "out", text])
    assert killed.returncode == -signal.SIGKILL
    for name in "out", "whole":
        calibrate_model(
            source, tmp_path / name, Recipe("nvfp4"), Settings(text, 12, 64), starts.setdefault
        )
    assert starts["Solving layers"] == 0.5 and sorted(os.listdir(tmp_path)) == ["out", "whole"]
    assert filecmp.cmp(
        *(tmp_path / name / "model.safetensors" for name in ("whole", "out")), shallow=False
    )


@pytest.fixture
def quantize(workspace, tmp_path, monkeypatch, capsys):
    def run(*options, model=workspace / "my-model"):
        arguments = [
            model,
            tmp_path / "out",
            "--format=nvfp4",
            "--windows=4",
            "--length=32",
            *options,
        ]
        monkeypatch.setattr(sys, "argv", ["", "quantize", *map(str, arguments)])
        return main(), *capsys.readouterr()

    return run


def test_chats_go_through_the_template(quantize, workspace, tmp_path):
    model = shutil.copytree(workspace / "my-model", tmp_path / "model")
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}<{{m.role}}>{{m.content}}{% endfor %}"
    )
    chat = [
        {"role": "user", "content": "What is a block scale?"},
        {"role": "assistant", "content": "A byte."},
    ]
    shared = [
        {"from": {"user": "human", "assistant": "gpt"}[m["role"]], "value": m["content"]}
        for m in chat
    ]
    outputs = []
    for record in (
        {"messages": chat},
        {"conversations": shared},
        {"text": "<user>What is a block scale?<assistant>A byte."},
    ):
        (tmp_path / "chats.jsonl").write_text(
            f"{json.dumps(record)}\r\n\r\n" * 4, encoding="utf-8-sig"
        )
        status, output, _ = quantize(
            "--text", tmp_path / "chats.jsonl", "--force", "--json", model=model
        )
        assert status == 0 and json.loads(output)["layout"] == "compressed-tensors"
        outputs.append((tmp_path / "out/model.safetensors").read_bytes())
    assert len(set(outputs)) == 1


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("\n", [], "is empty"),
        ("a few words", [], "too few"),
        ('{"text": "a"}', [], "too short"),
        ('{"text": "a"}\n{"text": ', [], "line 2, is not JSON"),
        ('{"prompt": "a"}', [], 'record 1, has neither "text"'),
        ('{"messages": [{"role": "user", "content": "a"}]}', [], "no chat template"),
        ("words " * 99, ["--bits=4"], "4.500"),
        ("words " * 99, ["--bits=6", "--layout=mlx"], "cannot hold"),
        ("words " * 99, ["--copy=nothing"], "nothing"),
        ("words " * 99, ["--length=9999"], "512"),
        ("words " * 99, ["--quantize-activations", "--format=mxfp4"], "input scales"),
        ("words " * 99, ["--quantize-activations", "--also=lm_head"], "lm_head"),
    ],
)
def test_a_mistake_is_named_before_any_work(quantize, tmp_path, data, options, cause):
    (tmp_path / "text").write_text(data)
    status, _, message = quantize("--text", tmp_path / "text", *options)
    assert status == 1 and cause in message and os.listdir(tmp_path) == ["text"]


def test_an_output_that_is_not_ours_is_refused_before_any_work(quantize, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes").write_text("mine")
    status, _, message = quantize("--force")
    assert status == 1 and "out/notes" in message and os.listdir(tmp_path) == ["out"]


def test_solvers_against_their_definitions():
    generator = torch.Generator().manual_seed(1)
    x, noise, w, lack = (
        torch.randn(shape, generator=generator)
        for shape in [(900, 320), (900, 320), (200, 320), (900, 200)]
    )
    hessian, drifts = (
        libfp4.hessian(x),
        {"input_drift": libfp4.drift(noise, x), "output_drift": libfp4.drift(lack, x)},
    )
    damped = x.T @ x + torch.diag(0.5 * x.square().sum(0))
    expected = w + torch.linalg.solve(damped, x.T @ (noise @ w.T + lack)).T
    torch.testing.assert_close(
        libfp4.refit(w, hessian, **drifts, damping=0.5), expected, atol=2e-3, rtol=0
    )
