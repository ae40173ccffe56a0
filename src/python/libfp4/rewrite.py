"""Writing a model anew, as the `fp4` command does. The output appears whole or not at all."""

import ctypes
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from . import _native
from . import _structs as c
from ._names import LAYOUTS, READERS, look_up, name_of
from ._native import io
from .checkpoint import Path, _Mapping, encoded
from .errors import ArgumentError, call_io
from .execution import PARALLEL_FOR
from .formats import BY_NUMBER, find_format
from .rotation import Rotation, as_rotation

Patterns = str | Iterable[str]
Progress = Callable[[float], object]

_DTYPES = {"float32": c.F32, "bfloat16": c.BF16, "float16": c.F16}


@dataclass(frozen=True)
class Written:
    """What an output holds."""

    format: str | None
    """That of most of its quantized values."""
    layout: str | None
    nbytes: int
    readers: tuple[str, ...]
    """The programs that load it, such as "transformers" and "vllm"."""


def _texts(patterns: Patterns) -> Any:
    listed = [encoded(text) for text in ([patterns] if isinstance(patterns, str) else patterns)]
    return (ctypes.c_char_p * (len(listed) + 1))(*listed) if listed else None


def _number(table: Mapping[str, int], name: str | None, what: str) -> int:
    return 0 if name is None else look_up(table, name, what)


def _rewrite(
    function: Any,
    mapping: _Mapping,
    destination: Path | None,
    arguments: tuple[int, ...],
    options: Any,
    progress: Progress | None,
) -> Written:
    """Runs C on another thread, so that this one can take Ctrl-C and have the output removed."""
    notes: list[bytes] = []
    failures: list[BaseException] = []
    stop = threading.Event()

    def report(_context: int, fraction: float) -> bool:
        try:
            if progress:
                progress(fraction)
        except BaseException as error:  # It cannot pass through C, and is raised below.
            failures.append(error)
        return not failures and not stop.is_set()

    options.parallel_for = PARALLEL_FOR
    options.observer.note = c.note_function(lambda _context, text: notes.append(text))
    options.observer.progress = c.progress_function(report)
    written = c.written()
    path = None if destination is None else encoded(destination)
    call = written, path, mapping.handle, *arguments, options
    with ThreadPoolExecutor(1) as executor:
        try:
            error = executor.submit(call_io, function, *call).exception()
        finally:
            stop.set()
    for note in notes:
        warnings.warn(note.decode(errors="replace"), stacklevel=4)
    if error or failures:
        raise failures[0] if failures else error  # type: ignore[misc]

    format = BY_NUMBER[written.format].name if written.format else None
    readers = tuple(name for name, number in READERS.items() if written.readers >> number & 1)
    return Written(format, name_of(LAYOUTS, written.layout), written.bytes, readers)


@dataclass(frozen=True)
class Decision:
    """What becomes of a weight that is quantized anew."""

    format: str
    has_tensor_scale: bool
    blocks_along_outputs: bool
    fused_with: str = field(compare=False)
    """A name that is the same for all the weights that must share a tensor scale."""


@dataclass(frozen=True)
class Recipe:
    """The options that decide each tensor's format and the layout. See `quantize_model()`."""

    format: str
    rule: str | None = None
    layout: str | None = None
    reader: str | None = None
    include: Patterns = ()
    also: Patterns = ()
    exclude: Patterns = ()
    mix: Mapping[str, str] | None = None
    rotation: Rotation | int | None = None
    copy: Patterns = ()
    overwrite: bool = False

    def options(self) -> Any:
        """Returns C's options, to which statistics may be added."""
        format = find_format(self.format)
        rule = format.rule_number(self.rule or format.best_rule)
        options = c.model_options(rule, rotation=as_rotation(self.rotation) or ())
        options.selection = c.selection(*map(_texts, (self.include, self.also, self.exclude)))
        options.copy, options.overwrite = _texts(self.copy), self.overwrite
        options.reader = _number(READERS, self.reader, "reader")
        if self.mix:
            pairs = [(encoded(key), find_format(name).number) for key, name in self.mix.items()]
            options.mix = (c.mix * (len(pairs) + 1))(*pairs)
        return options

    def write(
        self, source: Path, destination: Path | None, options: Any, progress: Progress | None
    ) -> Written:
        target = find_format(self.format).number, _number(LAYOUTS, self.layout, "layout")
        return _rewrite(
            io.fp4_model_quantize, _Mapping(source), destination, target, options, progress
        )

    def plan(
        self, source: Path, destination: Path | None = None, quantize_activations: bool = False
    ) -> tuple[dict[str, Decision], Written]:
        """Returns what writing would quantize, by name, or raises what writing would."""
        decisions = {}

        def record(_context: int, entry: Any, decision: Any) -> None:
            found = decision.contents
            if found.is_quantized_anew:
                facts = found.type.decode(), found.has_tensor_scale, found.blocks_along_outputs
                name, group = (
                    os.fsdecode(each.contents.name) for each in (entry, found.fused_with or entry)
                )
                decisions[name] = Decision(*facts, group)

        options = self.options()
        options.dry_run, options.observer.planned = True, c.planned_function(record)
        options.statistics.quantize_activations = quantize_activations
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Writing gives the same notes.
            return decisions, self.write(source, destination, options, None)


def quantize_model(
    source: Path,
    destination: Path,
    format: str,
    *,
    rule: str | None = None,
    layout: str | None = None,
    reader: str | None = None,
    include: Patterns = (),
    also: Patterns = (),
    exclude: Patterns = (),
    mix: Mapping[str, str] | None = None,
    rotation: Rotation | int | None = None,
    imatrix: Path | None = None,
    calibration: Path | None = None,
    quantize_activations: bool = False,
    copy: Patterns = (),
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Written:
    """Quantizes a folder or a file, with the options and the bytes of `fp4 quantize`.

    The command's notes become warnings.

    Args:
        rule: The scale rule. The default is "search" where the format has it.
        reader: The program that must load the output: "transformers", "vllm", "llama.cpp" or "mlx".
        mix: A format for the weights that match each pattern. The last match wins.
        calibration: A file of Hessians, for GPTQ.
        overwrite: Replaces an output that libfp4 wrote, and nothing else.
        progress: Is called on another thread, with the fraction that is done.
    """
    if imatrix and calibration:
        raise ArgumentError("imatrix and calibration exclude each other")
    recipe = Recipe(
        format, rule, layout, reader, include, also, exclude, mix, rotation, copy, overwrite
    )
    options = recipe.options()
    options.statistics.quantize_activations = quantize_activations
    if imatrix:
        options.statistics.imatrix = encoded(imatrix)
    if calibration:
        options.statistics.calibration = encoded(calibration)
        options.statistics.gptq = ctypes.cast(_native.calibrate().fp4_gptq, ctypes.c_void_p)
    return recipe.write(source, destination, options, progress)


def dequantize_model(
    source: Path,
    destination: Path,
    dtype: str | None = None,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Written:
    """Restores a model in "float32", "bfloat16" or "float16"; by default, in its other tensors'."""
    mapping = _Mapping(source)
    number = look_up(_DTYPES, dtype, "dtype") if dtype else io.fp4_model_dtype(mapping.handle)
    options = c.model_options(overwrite=overwrite)
    return _rewrite(io.fp4_model_dequantize, mapping, destination, (number,), options, progress)


def convert_model(
    source: Path,
    destination: Path,
    *,
    format: str | None = None,
    layout: str | None = None,
    reader: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Written:
    """Moves a quantized model to another layout without loss, as `fp4 convert` does."""
    options = c.model_options(overwrite=overwrite, reader=_number(READERS, reader, "reader"))
    target = find_format(format).number if format else 0, _number(LAYOUTS, layout, "layout")
    return _rewrite(io.fp4_model_convert, _Mapping(source), destination, target, options, progress)
