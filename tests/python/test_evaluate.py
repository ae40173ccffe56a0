"""`python -m libfp4 evaluate`, against the same figures computed from a dequantized twin."""

import json
import sys

import libfp4
import pytest
import torch
import transformers
from libfp4.__main__ import main
from torch.nn import functional


@pytest.fixture
def evaluate(workspace, monkeypatch, capsys):
    def run(*options, text="test.txt", models=("my-model", "my-model-nvfp4")):
        arguments = [*(workspace / name for name in models), "--text", workspace / text]
        monkeypatch.setattr(
            sys, "argv", ["", "evaluate", *map(str, arguments), "--length=64", *options]
        )
        return main(), *capsys.readouterr()

    return run


@torch.no_grad()
def test_the_figures_are_right(evaluate, workspace, tmp_path):
    status, output, progress = evaluate("--json", "--windows=1000")
    libfp4.dequantize_model(workspace / "my-model-nvfp4", tmp_path / "twin", "float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(workspace / "my-model")
    tokens = tokenizer((workspace / "test.txt").read_text()).input_ids
    windows = torch.tensor(tokens[: len(tokens) // 64 * 64]).view(-1, 64)
    p, q = (
        transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)(
            windows
        ).logits[:, :-1]
        for path in (workspace / "my-model", tmp_path / "twin")
    )
    kl = functional.kl_div(q.log_softmax(-1), p.softmax(-1), reduction="none").sum(-1).mean(1)
    before, after = (functional.cross_entropy(x.mT, windows[:, 1:]).exp().item() for x in (p, q))
    agreement = (p.argmax(-1) == q.argmax(-1)).float().mean().item()

    report = json.loads(output)
    assert status == 0 and "Evaluating: 0%" in progress
    assert report.pop("tokens") == 63 * report.pop("windows") == 63 * len(windows)
    error = report["kl_divergence"]["standard_error"]
    assert error == pytest.approx(kl.std().item() / len(kl) ** 0.5, rel=0.01)
    expected = [kl.mean().item(), before, after, after / before, agreement]
    assert [figure["mean"] for figure in report.values()] == pytest.approx(expected, rel=1e-3)


def test_quantized_activations_cost_more(evaluate):
    reports = [json.loads(evaluate("--json", *more)[1]) for more in ([], ["--activations=nvfp4"])]
    assert reports[1]["kl_divergence"]["mean"] > 1.3 * reports[0]["kl_divergence"]["mean"]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_text_as_editors_save_it(evaluate, workspace, tmp_path, encoding, newline):
    text = (workspace / "test.txt").read_text().replace("\n", newline)
    (tmp_path / "saved.txt").write_bytes(text.encode(encoding))
    assert evaluate("-q", text=tmp_path / "saved.txt") == evaluate("-q")


@pytest.mark.parametrize(
    ("data", "cause"), [(b" \n", "empty"), (b"too short", "too few"), (b"caf\xe9", "not UTF-8")]
)
def test_bad_text_is_named(evaluate, tmp_path, data, cause):
    (tmp_path / "bad.txt").write_bytes(data)
    status, output, message = evaluate(text=tmp_path / "bad.txt")
    assert (status, output) == (1, "") and cause in message
