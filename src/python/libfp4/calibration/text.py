"""The tokens to calibrate on: from plain text, from chats, or written by the model itself."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..errors import ArgumentError
from ..evaluation import leading_tokens, read_text, spread_evenly, take_windows
from ..rewrite import quantize_model
from ..torch.loader import load
from .model import draw_tokens

_ROLES = {"human": "user", "gpt": "assistant"}  # as ShareGPT names them
_WRITTEN_AT_ONCE = 64


def _messages_of(record: Any) -> list[dict[str, Any]] | None:
    if isinstance(record, dict):
        record = record.get("messages", record.get("conversations"))
    if not isinstance(record, list) or not record or not all(isinstance(m, dict) for m in record):
        return None
    if all("from" in message and "value" in message for message in record):
        return [{"role": _ROLES.get(m["from"], m["from"]), "content": m["value"]} for m in record]
    return record if all("role" in message for message in record) else None


def _tokens_of_line(tokenizer: Any, line: str, where: str) -> list[int]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ArgumentError(f"{where} is not JSON: {error.msg} at column {error.colno}") from None
    if isinstance(record, dict) and isinstance(record.get("text"), str):
        return list(tokenizer(record["text"], verbose=False).input_ids)
    messages = _messages_of(record)
    if messages is None:
        raise ArgumentError(
            f'{where} has neither "text" nor "messages", each with a "role" and its "content"'
        )
    if not tokenizer.chat_template:
        raise ArgumentError(
            f"{where} is a chat, but the model has no chat template; give plain text"
        )
    try:
        chat = tokenizer.apply_chat_template(messages, tokenize=False)
    except Exception as error:  # A template may raise anything.
        raise ArgumentError(f"{where} does not suit the model's chat template: {error}") from None
    return list(tokenizer(chat, add_special_tokens=False, verbose=False).input_ids)


def _is_json_lines(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith(
        ('{"', '[{"')
    )


def read_windows(tokenizer: Any, path: Path, count: int, length: int) -> Any:
    """Returns up to `count` windows. Each of those from JSON lines starts where a line does."""
    text = read_text(path)
    if not _is_json_lines(path, text):
        return take_windows(tokenizer, text, count, length)
    windows: list[list[int]] = [[]]
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            windows[-1] += _tokens_of_line(tokenizer, line, f"{path}, line {number},")
            if len(windows[-1]) >= length:
                windows[-1:] = windows[-1][:length], []
    full = torch.tensor(windows[:-1], dtype=torch.long)
    if len(full) < 2:
        raise ArgumentError(
            f"{path} is too short for 2 windows of {length} tokens; give more, or none"
        )
    return spread_evenly(full, count)


def write_windows(
    folder: Path,
    tokenizer: Any,
    scratch: Path,
    count: int,
    length: int,
    step: Callable[[float], None],
) -> Any:
    """Samples text from the model. It is quantized without calibration first, to fit in memory."""
    quantize_model(folder, scratch / "writer", "nvfp4", layout="libfp4")
    model, generator = load(scratch / "writer"), torch.Generator().manual_seed(1)
    ordinary = torch.tensor(
        sorted(set(range(len(tokenizer))) - set(tokenizer.added_tokens_decoder))
    )
    windows = []
    for firsts in ordinary[torch.randint(len(ordinary), (count, 1), generator=generator)].split(
        _WRITTEN_AT_ONCE
    ):
        # A random first token sends each window to another subject.
        start = firsts.new_tensor(leading_tokens(tokenizer)).expand(len(firsts), -1)

        def draw(_tokens: Any, logits: Any, share: float = len(firsts) / count / length) -> Any:
            """Draws from our own generator, and leaves `generate()` that one token to choose."""
            step(share)
            logits[:, tokenizer.all_special_ids] = -torch.inf
            return logits.scatter_(1, draw_tokens(logits.softmax(-1), generator), torch.inf)

        options = {
            "do_sample": False,
            "num_beams": 1,
            "repetition_penalty": 1.0,
            "eos_token_id": None,
        }
        tokens = torch.cat([start, firsts], 1)
        mask = torch.ones_like(tokens)
        windows.append(
            model.generate(
                tokens, attention_mask=mask, max_length=length, logits_processor=[draw], **options
            )
        )
    return torch.cat(windows)
