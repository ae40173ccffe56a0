"""The course of a calibration, from the text to the output."""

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
from ..errors import ArgumentError, CheckpointError, Error
from ..evaluation import load_tokenizer, spread_evenly
from ..formats import find_format
from ..rewrite import Decision, Recipe, Written
from ..rotation import as_rotation
from ..torch.loader import find_folder
from .attention import attentions_in, start_measuring
from .balance import balance_layer
from .budget import WIDE_FORMAT, choose_wide, predict_losses, spare_bits, with_wide
from .gradients import find_curvatures
from .model import Model, matrices_in
from .solutions import by_entry, stored_arrays
from .solve import Solver
from .stages import TRACED_TOKENS, Stage, find_stages
from .streams import STREAMS, LayerRun, Store
from .text import read_windows, write_windows
from .work import Work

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
        replace(recipe, overwrite=False, copy=()),
        replace(settings, text=None),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _check_plan(decisions: dict[str, Decision], settings: Settings, layout: str | None) -> None:
    if any(decision.blocks_along_outputs for decision in decisions.values()):
        raise ArgumentError(
            f"the {layout} layout has these experts' blocks along their outputs, which cannot be "
            "calibrated; write the model for vllm, or in the libfp4 layout"
        )
    if settings.kv_cache_scales and layout not in ("compressed-tensors", "modelopt", "libfp4"):
        raise ArgumentError(f"the {layout} layout has no place for the scales of a KV cache")


def _names_in(stages: list[list[Stage]]) -> set[str]:
    return {name for layer in stages for stage in layer for name in stage.weight_names}


class _Calibration:
    def __init__(
        self, folder: Path, output: Path, recipe: Recipe, settings: Settings, progress: Progress
    ) -> None:
        self.folder, self.output, self.recipe, self.settings = folder, output, recipe, settings
        self.progress, self.phase, self.done = progress, "", 0.0
        if settings.windows < 2 or settings.length < 4:
            raise ArgumentError("calibrating takes at least 2 windows of at least 4 tokens")
        if recipe.rule not in (None, find_format(recipe.format).best_rule):
            raise ArgumentError(f"calibration chooses the scales itself, not by {recipe.rule}")
        self.decisions, self.planned = recipe.plan(folder, output, settings.quantize_activations)
        _check_plan(self.decisions, settings, self.planned.layout)
        self.model = Model(folder, set(self.decisions), settings.length)
        if settings.bits is not None:
            spare_bits(settings.bits, self.decisions, self.model)
        if settings.kv_cache_scales and not attentions_in(self.model.layers):
            raise ArgumentError(
                "this model's attention does not show its keys and values, for their scales"
            )
        self.tokenizer = load_tokenizer(folder)
        self.tokens = torch.empty(0, settings.length, dtype=torch.long)
        if settings.text is not None:
            self.tokens = read_windows(
                self.tokenizer, Path(settings.text), settings.windows, settings.length
            )
            vocabulary = self.model.module.config.get_text_config().vocab_size
            if self.tokens.max() >= vocabulary:
                raise CheckpointError(
                    f"{folder}: its tokenizer gives token {self.tokens.max()}, "
                    f"but the model has only {vocabulary}"
                )

    def can_widen(self, names: list[str]) -> bool:
        """Tells whether the output can hold these in FP8, and keep its layout and its readers."""
        recipe, is_w4a4 = with_wide(self.recipe, names), self.settings.quantize_activations
        try:
            decisions, written = recipe.plan(self.folder, None, is_w4a4)
        except Error:
            return False
        widened = {name for name, d in decisions.items() if d != self.decisions.get(name)}
        same = (written.layout, written.readers) == (self.planned.layout, self.planned.readers)
        return same and widened == set(names)

    def check_budget(self, stages: list[list[Stage]]) -> None:
        """The last layer stands for all, since the first ones of an MoE are often dense."""
        refused = [stage for stage in stages[-1] if not self.can_widen(stage.weight_names)]
        if refused and len(refused) == len(stages[-1]):
            raise ArgumentError(
                f"--bits needs {WIDE_FORMAT} weights, which this {self.planned.layout} output "
                "cannot hold; try --for vllm, or --layout libfp4"
            )
        for stage in refused:
            warnings.warn(
                f"--bits leaves out weights such as {stage.weight_names[0]}: --mix sets their "
                f"format, or this output's readers would not load them in {WIDE_FORMAT}",
                stacklevel=1,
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
        if "wide" not in work.record:
            self.begin("Measuring gradients")
            count = max(GRADIENT_TOKENS // self.settings.length, 1)
            batches = self.batches_of(spread_evenly(self.tokens, count))
            losses = []
            for index, found in find_curvatures(self.model, stages, batches, store, self.step):
                work.save(f"curvature-{index}", found.output_hessians)
                if self.settings.bits:
                    losses += predict_losses(stages[index], found, self.decisions)
            wide = []
            if self.settings.bits:
                spare = spare_bits(self.settings.bits, self.decisions, self.model)
                wide = choose_wide(losses, spare, self.can_widen)
            work.note(wide=wide)
        if work.record["wide"]:
            self.recipe = with_wide(self.recipe, work.record["wide"])
            self.decisions, _ = self.recipe.plan(self.folder)

    def solve_layer(self, work: Work, index: int, stages: list[Stage], store: Store) -> None:
        run = LayerRun(self.model, index, self.batches_of(self.tokens), store)
        activations = (
            find_format(self.recipe.format).name if self.settings.quantize_activations else None
        )
        curvature = work.load(f"curvature-{index}")
        rotation = as_rotation(self.recipe.rotation)
        solver = Solver(stages, self.decisions, rotation, activations, curvature)
        arrays = balance_layer(run, stages, curvature) if activations else {}
        run.round_inputs, run.unsolved = (
            solver.round_inputs,
            {m for s in stages for m in s.matrices},
        )
        attentions = attentions_in(run.layer) if self.settings.kv_cache_scales else []
        for module in attentions:
            start_measuring(module)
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

    def find_stages(self) -> list[list[Stage]]:
        sample = (
            self.tokens
            if len(self.tokens)
            else torch.arange(min(self.settings.length, TRACED_TOKENS))[None]
        )
        stages = find_stages(self.model, sample, set(self.decisions))
        solved = _names_in(stages)

        # A solved weight cannot share its tensor scale with one that is only searched.
        open_groups = {d.fused_with for name, d in self.decisions.items() if name not in solved}
        whole = {name for name in solved if self.decisions[name].fused_with not in open_groups}
        if whole != solved:
            stages = find_stages(self.model, sample, whole)
        if rest := sorted(set(self.decisions) - _names_in(stages)):
            problem = f"calibration does not reach {len(rest)} of the weights, such as {rest[0]}"
            if self.settings.quantize_activations or len(rest) == len(self.decisions):
                raise ArgumentError(f"{problem}; exclude them")
            warnings.warn(f"{problem}, so their scales are only searched", stacklevel=1)
        return stages

    def run(self) -> Written:
        stages = self.find_stages()
        if self.settings.bits:
            self.check_budget(stages)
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
