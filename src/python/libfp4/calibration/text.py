"""The tokens to calibrate on: from plain text, from chats, or written by the model itself."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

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


def _records_of(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yields the records of one JSON list, or of JSON lines, each after words that locate it."""
    with contextlib.suppress(json.JSONDecodeError):
        whole = json.loads(text)
        records = whole if isinstance(whole, list) and not _messages_of(whole) else [whole]
        yield from ((f"{path}, record {number},", x) for number, x in enumerate(records, 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        where = f"{path}, line {number},"
        try:
            if line.strip():
                yield where, json.loads(line)
        except json.JSONDecodeError as error:
            problem = f"{where} is not JSON: {error.msg} at column {error.colno}"
            raise ArgumentError(problem) from None


def _tokens_of(tokenizer: Any, record: Any, where: str) -> list[int]:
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


def _is_json(path: Path, text: str) -> bool:
    has_json_name = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return has_json_name or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def read_windows(tokenizer: Any, path: Path, count: int, length: int) -> Any:
    """Returns up to `count` windows that all differ, spread evenly over the text."""
    text = read_text(path)
    if not _is_json(path, text):
        return take_windows(tokenizer, text, count, length)

    # A long record starts a window, so that those of a shared system prompt are equal. The rests
    # and the short records are joined.
    start = leading_tokens(tokenizer)
    size, runs, joined = length - len(start), [], []
    for where, record in _records_of(path, text):
        tokens = _tokens_of(tokenizer, record, where)
        tokens = tokens[len(start) :] if tokens[: len(start)] == start else tokens
        end = len(tokens) // size * size
        runs += [tokens[first : first + size] for first in range(0, end, size)]
        joined += tokens[end:]
        if len(joined) >= size:
            runs.append(joined[:size])
            del joined[:size]
    windows = list(dict.fromkeys((*start, *run) for run in runs))
    if len(windows) < 2:
        raise ArgumentError(
            f"{path} is too short for 2 different windows of {length} tokens; give more, or none"
        )
    return spread_evenly(torch.tensor(windows), count)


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
    model.generation_config = transformers.GenerationConfig(max_length=length)  # Its own may stop.
    known = min(len(tokenizer), model.config.get_text_config().vocab_size)
    ordinary = torch.tensor(sorted(set(range(known)) - set(tokenizer.added_tokens_decoder)))
    special = [token for token in tokenizer.all_special_ids if token < known]
    windows = []
    for firsts in ordinary[torch.randint(len(ordinary), (count, 1), generator=generator)].split(
        _WRITTEN_AT_ONCE
    ):
        # A random first token sends each window to another subject.
        start = firsts.new_tensor(leading_tokens(tokenizer)).expand(len(firsts), -1)

        def draw(_tokens: Any, logits: Any, share: float = len(firsts) / count / length) -> Any:
            """Draws from our own generator, and leaves `generate()` that one token to choose."""
            step(share)
            logits[:, special] = -torch.inf
            return logits.scatter_(1, draw_tokens(logits.softmax(-1), generator), torch.inf)

        tokens = torch.cat([start, firsts], 1)
        mask = torch.ones_like(tokens)
        windows.append(model.generate(tokens, attention_mask=mask, logits_processor=[draw]))
    return torch.cat(windows)
