"""Running a graph that exists only in memory, as calibration and benchmarks do."""

import onnx_ir as ir

from edgeood.data.datasets import BATCH_SIZE
from edgeood.graph import io
from edgeood.progress import log
from edgeood.runtime.base import Runtime
from edgeood.runtime.engine import EngineRuntime
from edgeood.runtime.engine_builder import build_engine
from edgeood.runtime.ort import OrtRuntime


def open_graph(model: ir.Model, runtime: str, batch: int = BATCH_SIZE) -> Runtime:
    """`runtime` is one that `choose_runtime` returned. An engine is tuned for `batch`."""
    if runtime == "tensorrt":
        log.info("Building a temporary TensorRT engine")
        return EngineRuntime(build_engine(model, opt_batch=batch, max_batch=batch).plan)
    with io.on_disk(model) as path:
        return OrtRuntime(path, runtime)
