"""Timing things side by side, so that a noisy machine treats them alike."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

import numpy as np

from edgeood.results import Latency, Ratio


def interleave(
    calls: Mapping[str, Callable[[], object]], seconds: float, *, fewest: int = 4, warm_up: int = 2
) -> dict[str, list[float]]:
    """Each call's durations over rounds in which all run once, always in the same order.

    No call ever follows itself, which would let it find its weights in the cache.
    """
    for _ in range(warm_up):
        for call in calls.values():
            call()
    times: dict[str, list[float]] = {name: [] for name in calls}
    rounds, deadline = 0, perf_counter() + seconds
    while rounds < fewest or perf_counter() < deadline:
        for name, call in calls.items():
            start = perf_counter()
            call()
            times[name].append(perf_counter() - start)
        rounds += 1
    return times


def latency(times: Sequence[float], batch: int) -> Latency:
    median, slow = np.quantile(times, [0.5, 0.95]).tolist()
    return Latency(median_ms=1e3 * median, p95_ms=1e3 * slow, images_per_second=batch / median)


def ratio(times: Sequence[float], baseline: Sequence[float]) -> Ratio:
    """The median and quartiles of the ratio within a round."""
    low, median, high = np.quantile(np.divide(times, baseline), [0.25, 0.5, 0.75]).tolist()
    return Ratio(median, low, high)
