"""Estimating each method's cost over the bare network, without exporting it."""

from collections.abc import Callable, Mapping
from functools import partial

from edgeood.calibration.deployed import DeployedNetwork
from edgeood.calibration.extraction import tapped
from edgeood.graph.probe import Probe
from edgeood.scores.features import pooled
from edgeood.scores.rows import Rows
from edgeood.scores.stored import StoredScore
from edgeood.timing import interleave, ratio

_SECONDS = 1.5


def estimate_overheads(network: DeployedNetwork, scores: Mapping[str, StoredScore], rows: Rows) -> dict[str, float]:
    """Fused / forward at batch 1. The network is loaded once for each distinct set of taps, not for each method."""
    image, logits = network.source.network.probe_inputs[:1], pooled(network.anatomy.logits)
    free = {logits, pooled(network.anatomy.embedding)}  # the network computes these anyway
    taps = {method: frozenset(each.features) - free for method, each in scores.items()}
    networks = {group: f"network {index}" for index, group in enumerate({frozenset(), *taps.values()})}
    calls: dict[str, Callable[[], object]] = {
        name: partial(Probe(tapped(network.model, [logits, *group]), optimise=True), image)
        for group, name in networks.items()
    }
    calls |= {method: partial(each.probe, *map(rows[:1].read, each.features)) for method, each in scores.items()}
    times = interleave(calls, _SECONDS)
    forward = times[networks[frozenset()]]
    return {
        method: max(ratio(times[networks[group]], forward).median, 1.0) + ratio(times[method], forward).median
        for method, group in taps.items()
    }
