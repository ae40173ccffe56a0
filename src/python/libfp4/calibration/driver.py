"""The course of a calibration, from the text to the output."""

import glob
import hashlib
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..checkpoint import _Mapping, encoded
from ..errors import ArgumentError
from ..evaluation import load_tokenizer, spread_evenly
from ..formats import find_format
from ..rewrite import Decision, Recipe, Written
from ..rotation import as_rotation
from ..torch.loader import find_folder
from .attention import measure_kv
from .balance import balance_layer
from .budget import WIDE_FORMAT, choose_mix, predict_losses, spare_bits
from .gradients import find_curvatures
from .model import Model, matrices_in
from .solve import Solver
from .stages import Stage, find_stages
from .streams import STREAMS, LayerRun, Store
from .text import read_windows, write_windows
from .work import Work, by_entry, stored_arrays

E4M3_MAX = 448
BATCH_TOKENS = 2048
GRADIENT_TOKENS = 8192
STORE_BYTES = 3 << 30
SAVE_SECONDS = 30  # A kill loses at most this much work, and the layer at hand.

Progress = Callable[[str, float], object]


@dataclass(frozen=True)
class Settings:
    text: str | os.PathLike[str] | None = None
    """A file of plain text, or of chats in JSON lines. The model writes what it lacks."""
    windows: int = 256
    length: int = 256
    """The tokens in each window."""
    bits: float | None = None
    """A budget for the mean size of the quantized weights, spent on FP8 where it helps most."""
    quantize_activations: bool = False
    """Calibrates for W4A4, and writes the input scales."""
    kv_cache_scales: bool = False
    """Writes the scales of an FP8 KV cache."""


def _fingerprint(folder: Path, tokens: Any, recipe: Recipe, settings: Settings) -> str:
    files = sorted(
        (p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in folder.iterdir() if p.is_file()
    )
    facts = (
        __version__,
        files,
        tokens.tolist(),
        replace(recipe, overwrite=False),
        replace(settings, text=None),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _mixed(recipe: Recipe, mix: dict[str, str]) -> Recipe:
    return replace(recipe, mix={**(recipe.mix or {}), **mix})


def _check_plan(decisions: dict[str, Decision], settings: Settings, layout: str | None) -> None:
    if any(decision.blocks_along_outputs for decision in decisions.values()):
        raise ArgumentError(
            f"the {layout} layout has these experts' blocks along their outputs, which cannot be "
            "calibrated; write the model for vllm, or in the libfp4 layout"
        )
    if settings.kv_cache_scales and layout not in ("compressed-tensors", "modelopt", "libfp4"):
        raise ArgumentError(f"the {layout} layout has no place for the scales of a KV cache")


class _Calibration:
    def __init__(
        self, folder: Path, output: Path, recipe: Recipe, settings: Settings, progress: Progress
    ) -> None:
        self.folder, self.output, self.recipe, self.settings = folder, output, recipe, settings
        self.progress, self.phase, self.done = progress, "", 0.0
        if settings.windows < 2 or settings.length < 2:
            raise ArgumentError("calibrating takes at least 2 windows of at least 2 tokens")
        self.decisions, written = recipe.plan(folder, output, settings.quantize_activations)
        _check_plan(self.decisions, settings, written.layout)
        self.model = Model(folder, set(self.decisions), settings.length)
        if settings.bits is not None:
            spare_bits(settings.bits, self.decisions, self.model)
            # This fails before any work if the layout cannot hold the wide format.
            _mixed(recipe, {glob.escape(min(self.decisions)): WIDE_FORMAT}).plan(folder, output)
        if settings.kv_cache_scales and not measure_kv(self.model.layers):
            raise ArgumentError(
                "this model's attention does not show its keys and values, for their scales"
            )
        self.tokenizer = load_tokenizer(folder)
        self.tokens = torch.empty(0, settings.length, dtype=torch.long)
        if settings.text is not None:
            self.tokens = read_windows(
                self.tokenizer, Path(settings.text), settings.windows, settings.length
            )

    def begin(self, phase: str, done: float = 0) -> None:
        self.phase, self.done = phase, done
        self.step(0)

    def step(self, share: float) -> None:
        self.done += share
        self.progress(self.phase, min(self.done, 1))

    def batches_of(self, tokens: Any) -> tuple[Any, ...]:
        return tuple(tokens.split(max(BATCH_TOKENS // self.settings.length, 1)))

    def complete_text(self, work: Work) -> None:
        """A short text alone would be learnt by heart, so the model's own makes up the rest."""
        lacking = self.settings.windows - len(self.tokens)
        if not lacking:
            return
        if not work.record.get("has_text"):
            self.begin(f"Writing {lacking} windows of text")
            windows = write_windows(
                self.folder, self.tokenizer, work.scratch, lacking, self.settings.length, self.step
            )
            work.save("text", {"tokens": windows})
            work.note(has_text=True)
        self.tokens = torch.cat([self.tokens, work.load("text")["tokens"]])

    def measure_curvature(self, work: Work, stages: list[list[Stage]], store: Store) -> None:
        if "mix" not in work.record:
            self.begin("Measuring gradients")
            count = max(GRADIENT_TOKENS // self.settings.length, 1)
            batches = self.batches_of(spread_evenly(self.tokens, count))
            losses = []
            for index, found in find_curvatures(self.model, stages, batches, store, self.step):
                work.save(f"curvature-{index}", found.output_hessians)
                if self.settings.bits:
                    losses += predict_losses(stages[index], found, self.decisions)
            mix = (
                choose_mix(losses, self.settings.bits, self.decisions, self.model)
                if self.settings.bits
                else {}
            )
            work.note(mix=mix)
        if work.record["mix"]:
            self.recipe = _mixed(self.recipe, work.record["mix"])
            self.decisions, _ = self.recipe.plan(self.folder, self.output)

    def solve_layer(self, work: Work, index: int, stages: list[Stage], store: Store) -> None:
        run = LayerRun(self.model, index, self.batches_of(self.tokens), store)
        activations = (
            find_format(self.recipe.format).name if self.settings.quantize_activations else None
        )
        curvature = work.load(f"curvature-{index}")
        solver = Solver(
            self.decisions, as_rotation(self.recipe.rotation), activations, curvature, {}
        )
        arrays = balance_layer(run, stages, curvature) if activations else {}
        run.round_inputs, run.unsolved = (
            solver.round_inputs,
            {m for s in stages for m in s.matrices},
        )
        attentions = measure_kv(run.layer) if self.settings.kv_cache_scales else []
        for stage in stages:
            solver.solve(stage, run)
            self.step(1 / len(self.model.layers) / (len(stages) + 1))
        run.advance()
        for module in attentions:
            prefix = matrices_in(module)[0].name.rsplit(".", 2)[0]
            scales = (module.kv_maxima.clamp(min=1e-10) / E4M3_MAX).split(1)
            arrays |= {
                f"{prefix}.{x}_scale": scale.clone() for x, scale in zip("kv", scales, strict=True)
            }
        maxima = {}
        for name, matrices in by_entry(solver.maxima).items():
            arrays |= stored_arrays(
                self.model.entry(name), [m.solution for m in matrices if m.solution]
            )
            maxima[f"{name}.input_amax"] = torch.tensor(
                [solver.maxima[m] for m in matrices], dtype=torch.float32
            )
        work.save(f"solved/layer-{index + 1:05}-of-{len(self.model.layers):05}", arrays)
        work.save(f"maxima-{index}", maxima)
        self.model.release()
        self.step(1 / len(self.model.layers) / (len(stages) + 1))

    def solve_layers(self, work: Work, stages: list[list[Stage]], store: Store) -> None:
        first, batches = work.record.get("layers", 0), self.batches_of(self.tokens)
        self.begin("Solving layers", first / len(stages))
        for batch, tokens in enumerate(batches if first < len(stages) else ()):
            saved = (
                work.load(f"hidden-{first}-{batch}")
                if first
                else dict.fromkeys(STREAMS, self.model.embed(tokens))
            )
            for stream in STREAMS:
                store[stream, batch] = saved[stream]
        last_saved = time.monotonic()
        for index in range(first, len(stages)):
            self.solve_layer(work, index, stages[index], store)
            is_last = index + 1 == len(stages)
            if is_last or time.monotonic() - last_saved >= SAVE_SECONDS:
                before = list(work.folder.glob("hidden-*"))
                for batch in range(0 if is_last else len(batches)):
                    work.save(f"hidden-{index + 1}-{batch}", {s: store[s, batch] for s in STREAMS})
                work.note(layers=index + 1)
                for path in before:
                    if not path.name.startswith(f"hidden-{index + 1}-"):
                        path.unlink()
                last_saved = time.monotonic()

    def write(self, work: Work) -> Written:
        self.begin("Writing the model")
        options, solved = self.recipe.options(), _Mapping(work.solved)
        options.statistics.replacements = solved.handle
        if self.settings.quantize_activations:
            layers = (work.load(f"maxima-{index}") for index in range(len(self.model.layers)))
            work.save("maxima", {name: x for layer in layers for name, x in layer.items()})
            options.statistics.calibration = encoded(work.path("maxima"))
            options.statistics.quantize_activations = True
        return self.recipe.write(
            self.folder, self.output, options, partial(self.progress, self.phase)
        )

    def run(self) -> Written:
        planned = set(self.decisions)
        sample = (
            self.tokens
            if len(self.tokens)
            else torch.arange(min(self.settings.length, len(self.tokenizer)))[None]
        )
        stages = find_stages(self.model, sample, planned)
        solved = {matrix.name for layer in stages for stage in layer for matrix in stage.matrices}
        if rest := sorted(planned - solved):
            problem = f"calibration does not reach {len(rest)} of the weights, such as {rest[0]}"
            if self.settings.quantize_activations or not solved:
                raise ArgumentError(f"{problem}; exclude them")
            warnings.warn(f"{problem}, so their scales are only searched", stacklevel=1)
        work = Work(self.output, _fingerprint(self.folder, self.tokens, self.recipe, self.settings))
        try:
            store = Store(work.scratch, STORE_BYTES)
            self.complete_text(work)
            self.measure_curvature(work, stages, store)
            self.solve_layers(work, stages, store)
            del store
            written = self.write(work)
            work.remove()
            return written
        finally:
            work.close()


@torch.no_grad()
def calibrate_model(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    recipe: Recipe,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> Written:
    """Quantizes a causal language model, with each layer fitted to the original's outputs.

    Progress is kept in the folder DESTINATION.fp4-work, from which the same call goes on after a
    kill. `progress` gets the name of each phase, and the fraction of it that is done.
    """
    arguments = find_folder(source), Path(destination).absolute(), recipe, settings or Settings()
    return _Calibration(*arguments, progress or (lambda _phase, _done: None)).run()
