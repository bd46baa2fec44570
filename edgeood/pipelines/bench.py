"""`edgeood bench`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from edgeood.errors import EdgeoodError
from edgeood.evaluation.timing import interleave, latency, ratio
from edgeood.graph.probe import probe_inputs
from edgeood.options import StrPath
from edgeood.pipelines.bundle import bare_network, open_bundle
from edgeood.progress import log
from edgeood.runtime import nvidia
from edgeood.runtime.base import choose_runtime
from edgeood.runtime.graphs import open_graph


def bench(
    bundle: StrPath, *, batch_sizes: Sequence[int] = (1, 4, 16), seconds: float = 5.0, runtime: str = "auto"
) -> dict[str, Any]:
    """Time the fused graph against the same network with no taps, for about `seconds` at each batch size."""
    if not batch_sizes or min(batch_sizes) < 1:
        raise EdgeoodError("--batch-sizes takes positive numbers, like 1,16.")
    fused, description = open_bundle(Path(bundle))
    chosen = choose_runtime(runtime, description.target)
    graphs = {"forward": bare_network(fused), "fused": fused}
    results = []
    for size in batch_sizes:
        log.info("Timing batch %d on %s", size, chosen)
        inputs = probe_inputs(description.input.shape, description.input.dtype, size)
        times: dict[str, list[float]] = {name: [] for name in graphs}
        # Where a session's weights land in memory moves its speed by a percent or two, so several pairs share the time.
        loads = 1 if chosen == "tensorrt" else 4
        for load in range(loads):
            order = sorted(graphs, reverse=bool(load % 2))
            calls = {name: partial(open_graph(graphs[name], chosen, size).run, inputs) for name in order}
            for name, taken in interleave(calls, seconds / loads).items():
                times[name] += taken
        timings = {name: latency(taken, size) for name, taken in times.items()}
        results.append(
            {"batch": size, **timings, "ratio": ratio(times["fused"], times["forward"]), "runs": len(times["fused"])}
        )
    gpu = None if chosen == "cpu" or nvidia.gpu_problem() else nvidia.gpu_name()
    return {
        "model": description.model,
        "method": description.method,
        "precision": description.precision,
        "runtime": chosen,
        "gpu": gpu,
        "results": results,
    }
