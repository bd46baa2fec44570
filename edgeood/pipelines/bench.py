"""`edgeood bench`."""

from collections.abc import Mapping, Sequence
from functools import partial

import onnx_ir as ir

from edgeood.bundle.bundle import Bundle
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.graph.core.probe import probe_inputs
from edgeood.options import StrPath
from edgeood.progress import log
from edgeood.results import BatchTiming, BenchResult
from edgeood.runtime.backends import Backend, RuntimeChoice
from edgeood.runtime.tensorrt import cuda
from edgeood.timing import interleave, latency, ratio

# Where a session's weights land in memory moves its speed by a percent or two, so several pairs share the time.
_LOADS = 4


def bench(path: StrPath, choice: RuntimeChoice, *, batch_sizes: Sequence[int], seconds: float) -> BenchResult:
    if not batch_sizes or min(batch_sizes) < 1:
        raise EdgeoodError("--batch-sizes takes positive numbers, like 1,16.")
    bundle = Bundle.open(path)
    description, graphs = bundle.description, {"forward": bundle.without_score(), "fused": bundle.graph}

    def attempt(backend: Backend) -> BenchResult:
        return BenchResult(
            model=description.model,
            method=description.method,
            precision=description.precision,
            runtime=backend.name,
            gpu=cuda.gpu_name(backend.gpu) if backend.name != "cpu" and cuda.has_bindings() else None,
            results=[_time(backend, graphs, description.graph_input, size, seconds) for size in batch_sizes],
        )

    return choice.start(attempt, description.target)


def _time(backend: Backend, graphs: Mapping[str, ir.Model], spec: InputSpec, size: int, seconds: float) -> BatchTiming:
    log.info("Timing batch %d on %s", size, backend.name)
    inputs = probe_inputs(spec.shape, spec.dtype, size)
    times: dict[str, list[float]] = {name: [] for name in graphs}
    loads = 1 if backend.name == "tensorrt" else _LOADS  # an engine takes too long to build
    for load in range(loads):
        order = sorted(graphs, reverse=bool(load % 2))
        calls = {name: partial(backend.open_graph(graphs[name], size).run, inputs) for name in order}
        for name, taken in interleave(calls, seconds / loads).items():
            times[name] += taken
    forward, fused = times["forward"], times["fused"]
    return BatchTiming(size, latency(forward, size), latency(fused, size), ratio(fused, forward), len(fused))
