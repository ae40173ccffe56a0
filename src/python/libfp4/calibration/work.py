"""The folder that holds a calibration's progress, so that a run that was killed can go on."""

import fcntl
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from ..errors import FileError, OutputExistsError

_RECORD = "libfp4-calibration.json"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Work:
    """Each file appears whole or not at all. The record says how far the rest can be trusted."""

    def __init__(self, output: Path, fingerprint: str) -> None:
        self.folder = output.with_name(output.name + ".fp4-work")
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)  # It holds the user's text, as tokens.
            self._lock = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise FileError(f"cannot create {self.folder}: {error.strerror}") from None
        try:
            self._open(fingerprint)
        except BaseException:
            self.close()
            raise

    def _open(self, fingerprint: str) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileError(f"another calibration is at work in {self.folder}") from None
        record, contents = self.folder / _RECORD, set(os.listdir(self.folder)) - {"partial"}
        if contents and _RECORD not in contents:
            raise OutputExistsError(f"{self.folder} is not libfp4's own; move it away")
        self.record: dict[str, Any] = json.loads(record.read_text()) if contents else {}
        if self.record.get("fingerprint") != fingerprint:
            if self.record.get("layers"):
                raise OutputExistsError(
                    f"{self.folder} holds an unfinished calibration with another model, text or "
                    "options; run that again to finish it, or delete the folder"
                )
            self.record = {}
            self._clear()
            self.note(fingerprint=fingerprint)
        self.scratch, self.solved = self.folder / "scratch", self.folder / "solved"
        shutil.rmtree(self.scratch, ignore_errors=True)
        for folder in self.scratch, self.solved:
            folder.mkdir(exist_ok=True)

    def close(self) -> None:
        os.close(self._lock)

    def _clear(self) -> None:
        for path in self.folder.iterdir():
            if path.name != _RECORD:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def remove(self) -> None:
        """A link, by which the user has put the work on another disk, stays."""
        self.note(fingerprint=None, layers=0)
        self._clear()
        (self.folder / _RECORD).unlink()
        if not self.folder.is_symlink():
            self.folder.rmdir()

    def _publish(self, path: Path) -> None:
        _sync(self.folder / "partial")
        os.replace(self.folder / "partial", path)
        _sync(path.parent)

    def note(self, **facts: Any) -> None:
        self.record |= facts
        (self.folder / "partial").write_text(json.dumps(self.record))
        self._publish(self.folder / _RECORD)

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def save(self, name: str, tensors: Mapping[str, Any]) -> None:
        try:
            save_file({key: x.contiguous() for key, x in tensors.items()}, self.folder / "partial")
        except SafetensorError as error:
            raise FileError(f"cannot write in {self.folder}: {error}") from None
        self._publish(self.path(name))

    def load(self, name: str) -> dict[str, Any]:
        return dict(load_file(self.path(name)))
