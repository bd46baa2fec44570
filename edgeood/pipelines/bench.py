"""`edgeood bench`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.evaluation.timing import interleave, latency, ratio
from edgeood.graph.probe import probe_inputs
from edgeood.options import StrPath
from edgeood.pipelines.bundle import bare_network, open_bundle
from edgeood.progress import log
from edgeood.runtime import cuda
from edgeood.runtime.backends import Backend, RuntimeChoice

# Where a session's weights land in memory moves its speed by a percent or two, so several pairs share the time.
_LOADS = 4


def bench(
    bundle: StrPath,
    *,
    batch_sizes: Sequence[int] = (1, 4, 16),
    seconds: float = 5.0,
    runtime: str = "auto",
    gpu: int | None = None,
) -> dict[str, Any]:
    """Time the fused graph against the same network with no taps, for about `seconds` at each batch size."""
    if not batch_sizes or min(batch_sizes) < 1:
        raise EdgeoodError("--batch-sizes takes positive numbers, like 1,16.")
    fused, description = open_bundle(Path(bundle))
    graphs = {"forward": bare_network(fused), "fused": fused}

    def attempt(backend: Backend) -> dict[str, Any]:
        return {
            "model": description.model,
            "method": description.method,
            "precision": description.precision,
            "runtime": backend.name,
            "gpu": cuda.gpu_name(backend.gpu) if backend.name != "cpu" and cuda.has_bindings() else None,
            "results": [_time(backend, graphs, description.input, size, seconds) for size in batch_sizes],
        }

    return RuntimeChoice(runtime, gpu).start(attempt, description.target)


def _time(
    backend: Backend, graphs: Mapping[str, ir.Model], spec: InputSpec, size: int, seconds: float
) -> dict[str, Any]:
    log.info("Timing batch %d on %s", size, backend.name)
    inputs = probe_inputs(spec.shape, spec.dtype, size)
    times: dict[str, list[float]] = {name: [] for name in graphs}
    loads = 1 if backend.name == "tensorrt" else _LOADS  # an engine takes too long to build
    for load in range(loads):
        order = sorted(graphs, reverse=bool(load % 2))
        calls = {name: partial(backend.open_graph(graphs[name], size).run, inputs) for name in order}
        for name, taken in interleave(calls, seconds / loads).items():
            times[name] += taken
    timings = {name: latency(taken, size) for name, taken in times.items()}
    return {"batch": size, **timings, "ratio": ratio(times["fused"], times["forward"]), "runs": len(times["fused"])}
