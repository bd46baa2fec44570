"""Each method's cost over the bare network, from timing its fused graph as `bench` does, but briefly."""

from collections.abc import Mapping
from functools import partial

from edgeood.bundle.fusion import emit_verdict
from edgeood.calibration.features.deployed import DeployedNetwork
from edgeood.graph.core.builder import prune
from edgeood.runtime.backends import Cpu
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.verdict.combined import Fitted
from edgeood.timing import interleave, ratio

_SECONDS = 0.15  # for each method
_FEWEST_ROUNDS = 9
_METHODS_A_BASELINE = 6  # where one load's weights land in memory must not bias them all alike


def estimate_overheads(network: DeployedNetwork, fitted: Mapping[str, tuple[Score, Fitted]]) -> dict[str, float]:
    """Fused / forward at batch 1 on the CPU.

    Timing a score apart from its network would count a second call's fixed cost, and miss what its taps unfuse.
    """
    image, overheads = network.source.network.probe_inputs[:1], {}
    for index, (method, (score, numbers)) in enumerate(fitted.items()):
        if index % _METHODS_A_BASELINE == 0:
            forward = partial(Cpu().open_graph(network.model, 1).run, image)
        emit_verdict(op := ScoreBuilder(network.model.clone()), score, numbers, 0.0)
        graph = prune(op.model)
        fused = partial(Cpu().open_graph(graph, 1).run, image)
        times = interleave({"forward": forward, "fused": fused}, _SECONDS, fewest=_FEWEST_ROUNDS)
        overheads[method] = max(ratio(times["fused"], times["forward"]).median, 1.0)
    return overheads
