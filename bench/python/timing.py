"""Times contenders in turn, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

LEAST_SAMPLE_SECONDS = 0.005


def seconds_of(call: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def median_seconds(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    repeats = {}
    for name, call in calls.items():
        call()
        repeats[name] = max(1, int(LEAST_SAMPLE_SECONDS / seconds_of(call)))
    samples = [
        {name: seconds_of(calls[name], repeats[name]) for name in calls} for _ in range(rounds)
    ]
    return {name: statistics.median(sample[name] for sample in samples) for name in calls}
