"""Measures how far a quantized model's predictions lie from the original's. It needs PyTorch."""

import codecs
import math
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from .errors import ArgumentError, CheckpointError, FileError, NotFiniteError

_CHUNK_TOKENS = 64  # The probabilities of so many tokens stay in the CPU's cache.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: str | os.PathLike[str]) -> str:
    """Reads UTF-8, or what a byte-order mark names, with any line endings."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    encoding = next(
        (e for mark, e in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8-sig"
    )
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ArgumentError(f"{path} is not UTF-8 text, at byte {error.start}") from None
    if "\0" in text:
        raise ArgumentError(f"{path} holds null characters, so it is not UTF-8 text")
    if not text.strip():
        raise ArgumentError(f"{path} is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise CheckpointError(f"cannot load the tokenizer of {folder}: {error}") from None
    if not tokenizer("a", add_special_tokens=False).input_ids:
        raise CheckpointError(f"{folder} has no tokenizer's files")
    return tokenizer


def check_language_model(model: Any, name: object, length: int) -> None:
    """Raises an error unless the model predicts the next token, in windows of this length."""
    if not model.can_generate() or model.config.is_encoder_decoder:
        raise CheckpointError(f"{name} is a {type(model).__name__}, not a causal language model")
    longest = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if longest and 0 < longest < length:
        raise ArgumentError(f"{name} takes a --length of at most {longest}")


def leading_tokens(tokenizer: Any) -> list[int]:
    """Returns the BOS token, if the tokenizer starts every text with it."""
    return [token for token in tokenizer("a").input_ids[:1] if token == tokenizer.bos_token_id]


def spread_evenly(rows: Any, count: int) -> Any:
    """Returns up to `count` of the rows, at even distances from the first to the last."""
    return rows[torch.linspace(0, len(rows) - 1, min(count, len(rows))).long()]


def take_windows(tokenizer: Any, text: str, count: int, length: int) -> Any:
    """Returns up to `count` runs of `length` tokens, spread evenly over the text.

    Each starts with the BOS token if the tokenizer starts every text with it.
    """
    if count < 2 or length < 2:
        raise ArgumentError("a standard error takes at least 2 windows of at least 2 tokens")
    start = leading_tokens(tokenizer)
    tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    size = length - len(start)
    if len(tokens) < 2 * size:
        raise ArgumentError(
            f"the text has {len(tokens)} tokens, too few for 2 windows of {length}; "
            "give more text or a smaller length"
        )
    runs = torch.tensor(tokens[: len(tokens) // size * size]).view(-1, size)
    runs = spread_evenly(runs, count)
    return torch.cat([runs.new_tensor(start).expand(len(runs), -1), runs], 1)


@torch.inference_mode()
def predict(model: Any, window: Any) -> Any:
    """Returns the logits for each token of a window but its first."""
    return model(input_ids=window[None], use_cache=False).logits[0, :-1]


class Scores(NamedTuple):
    """What `score()` finds for each token."""

    kl: Any
    original_loss: Any
    loss: Any
    agrees: Any
    """1 where both models rank the same token first, and otherwise 0."""


@torch.inference_mode()
def score(original: Any, quantized: Any, window: Any) -> Scores:
    """Compares what `predict()` gave for the two models."""
    if original.shape != quantized.shape:
        sizes = f"{original.shape[-1]} and {quantized.shape[-1]}"
        raise CheckpointError(f"the models have different vocabularies, of {sizes} tokens")
    chunks = []
    for parts in zip(
        *(x.split(_CHUNK_TOKENS) for x in (original, quantized, window[1:, None])), strict=True
    ):
        p, q = (logits.float().log_softmax(-1) for logits in parts[:2])
        losses = -p.gather(1, parts[2])[:, 0], -q.gather(1, parts[2])[:, 0]
        agrees = (p.argmax(-1) == q.argmax(-1)).float()
        chances = p.exp()
        kl = torch.where(chances == 0, 0, (p - q).mul_(chances)).sum(-1)
        chunks.append(torch.stack([kl, *losses, agrees]))
    scores = torch.cat(chunks, 1)
    if scores.isnan().any():
        raise NotFiniteError("a model's predictions hold NaN")
    return Scores(*scores)


class Estimate(NamedTuple):
    mean: float
    standard_error: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Estimate":
        return cls(statistics.fmean(samples), statistics.stdev(samples) / math.sqrt(len(samples)))

    def exp(self) -> "Estimate":
        value = math.exp(min(self.mean, 700))
        return Estimate(value, value * self.standard_error)


@dataclass(frozen=True)
class Report:
    """The standard errors are over windows, since the tokens within one are not independent."""

    windows: int
    tokens: int
    kl_divergence: Estimate
    """Of the quantized model's predictions from the original's, in nats for each token."""
    original_perplexity: Estimate
    perplexity: Estimate
    perplexity_ratio: Estimate
    """The quantized model's over the original's. Its error is small, as both read the same text."""
    top1_agreement: Estimate

    @classmethod
    def of(cls, windows: Sequence[Scores]) -> "Report":
        kl, before, after, agrees = (
            [float(x.mean()) for x in xs] for xs in zip(*windows, strict=True)
        )
        rises = [b - a for a, b in zip(before, after, strict=True)]
        perplexities = (Estimate.of(losses).exp() for losses in (before, after, rises))
        tokens = sum(len(window.kl) for window in windows)
        return cls(len(windows), tokens, Estimate.of(kl), *perplexities, Estimate.of(agrees))  # type: ignore[call-arg]


def evaluate(
    original: Any, quantized: Any, windows: Any, progress: Callable[[int], object] | None = None
) -> Report:
    """Runs two causal language models over `take_windows()`, and reports each finished window."""
    scores = []
    for window in windows:
        scores.append(score(predict(original, window), predict(quantized, window), window))
        if progress:
            progress(len(scores))
    return Report.of(scores)
