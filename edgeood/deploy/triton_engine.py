"""Whether Triton gets the engine or the graph."""

import os
import re
from pathlib import Path

from edgeood import names
from edgeood.errors import EdgeoodError, require_choice
from edgeood.progress import log
from edgeood.runtime.base import require_tensorrt_form
from edgeood.runtime.tensorrt.record import EngineRecord, rebuild_advice


def engine_to_serve(graph: Path, target: str | None, backend: str | None) -> EngineRecord | None:
    """None stands for the graph, which is also the default where Triton is known not to load the engine."""
    if backend is not None:
        require_choice("--backend", backend, ("onnxruntime", "tensorrt"))
    if backend == "tensorrt":
        require_tensorrt_form(target)
    elif backend == "onnxruntime" or target == "cpu" or not graph.with_name(names.ENGINE_FILE).exists():
        return None
    engine = EngineRecord.load(graph)
    if (problem := _problem(engine)) is None:
        return engine
    cure = f"For an engine, install the server's own version of the `tensorrt` package. {rebuild_advice(graph)}"
    if backend == "tensorrt":
        raise EdgeoodError(f"{problem}\n{cure}\nOr use --backend onnxruntime.")
    log.warning("%s The graph is served instead.\n%s", problem, cure)
    return None


def tensorrt_version(engine: EngineRecord) -> str:
    return engine.tensorrt.partition(" ")[2]


def container_tensorrt() -> str | None:
    """The server's TensorRT, inside Triton's container. Python's may be another, since its wheels bring their own."""
    version = os.environ.get("TRT_VERSION", "")  # NVIDIA's other containers set it too
    return version if "TRITON_SERVER_VERSION" in os.environ and _numbers(version) else None


def _problem(engine: EngineRecord) -> str | None:
    built, served = tensorrt_version(engine), container_tensorrt()
    if engine.tensorrt.startswith("tensorrt_rtx"):
        return f"The engine was built with TensorRT-RTX {built}, whose engines Triton's TensorRT backend cannot load."
    # Some wheels leave out the build number, so only the numbers that both have are compared.
    if served and any(ours != theirs for ours, theirs in zip(_numbers(built), _numbers(served), strict=False)):
        return f"The engine was built with TensorRT {built}, and will not load in this container's TensorRT {served}."
    return None


def _numbers(version: str) -> list[int]:
    """Without endings such as `.post1` and `+cuda12.0`."""
    found = re.match(r"\d+(\.\d+)*", version)
    return [int(part) for part in found[0].split(".")] if found else []
