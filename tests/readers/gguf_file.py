"""Reads and writes GGUF, as far as it takes to edit a test model. It shares nothing with fp4."""

import io
import math
import struct
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

F32, MXFP4, NVFP4 = 0, 39, 40  # of tensors
UINT32, STRING, ARRAY = 4, 8, 9  # of metadata
WIDTHS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
ALIGNMENT = 32


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]  # as in ggml: the length of a row comes first
    data: memoryview  # with any padding, unless the type is F32
    type: int = F32

    @staticmethod
    def of(shape: tuple[int, ...], values: list[float]) -> "Tensor":
        return Tensor(shape, memoryview(array("f", values).tobytes()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def floats(self, start: int, count: int) -> tuple[float, ...]:
        return struct.unpack_from(f"<{count}f", self.data, 4 * start)


def take(stream: BinaryIO, width: int) -> int:
    return int.from_bytes(stream.read(width), "little")


def take_string(stream: BinaryIO) -> str:
    return stream.read(take(stream, 8)).decode()


def skip_value(stream: BinaryIO, kind: int) -> None:
    if kind == ARRAY:
        kind = take(stream, 4)
        for _ in range(take(stream, 8)):
            skip_value(stream, kind)
    else:
        stream.read(take(stream, 8) if kind == STRING else WIDTHS[kind])


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


class Model:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        stream = io.BytesIO(content)
        _, _, tensor_count, key_count = struct.unpack("<4sIQQ", stream.read(24))

        self.metadata: dict[str, bytes] = {}  # each value's type, and then the value
        for _ in range(key_count):
            key, start = take_string(stream), stream.tell()
            skip_value(stream, take(stream, 4))
            self.metadata[key] = content[start : stream.tell()]
        self.architecture = self.metadata["general.architecture"][12:].decode()

        entries = []
        for _ in range(tensor_count):
            name = take_string(stream)
            shape = tuple(take(stream, 8) for _ in range(take(stream, 4)))
            kind, offset = take(stream, 4), take(stream, 8)
            entries.append((offset, name, shape, kind))
        entries.sort()
        data = memoryview(content)[stream.tell() + -stream.tell() % ALIGNMENT :]
        ends = [entry[0] for entry in entries[1:]] + [len(data)]
        self.tensors = {
            name: Tensor(shape, data[at : at + 4 * math.prod(shape) if kind == F32 else end], kind)
            for (at, name, shape, kind), end in zip(entries, ends, strict=True)
        }

    def get(self, key: str) -> int:
        return int.from_bytes(self.metadata[f"{self.architecture}.{key}"][4:], "little")

    def set(self, key: str, value: int) -> None:
        self.metadata[f"{self.architecture}.{key}"] = struct.pack("<II", UINT32, value)

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(struct.pack("<4sIQQ", b"GGUF", 3, len(self.tensors), len(self.metadata)))
            file.writelines(string(key) + value for key, value in self.metadata.items())
            offset = 0
            for name, tensor in self.tensors.items():
                rank = len(tensor.shape)
                file.write(string(name))
                file.write(struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type, offset))
                offset += len(tensor.data) + -len(tensor.data) % ALIGNMENT
            for data in [*(tensor.data for tensor in self.tensors.values()), memoryview(b"")]:
                file.write(bytes(-file.tell() % ALIGNMENT))
                file.write(data)
