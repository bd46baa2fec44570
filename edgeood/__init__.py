"""Fuse out-of-distribution detection into a classifier's ONNX graph."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeood.errors import EdgeoodError as EdgeoodError

__version__ = "0.1.0"

# Recent ONNX Runtimes keep a device id under the user's home and upload model names, from threads that hang a forked
# child at exit. They read this once, on import, and torch or the user's program may import them before edgeood does.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"

if TYPE_CHECKING:
    from edgeood.pipelines.bench import bench as bench
    from edgeood.pipelines.build import build as build
    from edgeood.pipelines.calibrate import calibrate as calibrate
    from edgeood.pipelines.compare import compare as compare
    from edgeood.pipelines.evaluate import evaluate as evaluate
    from edgeood.pipelines.export import export as export
    from edgeood.pipelines.inspect import inspect as inspect
    from edgeood.runtime.detector import Detector as Detector
    from edgeood.runtime.detector import load as load
    from edgeood.runtime.result import Result as Result

_PIPELINES = ("bench", "build", "calibrate", "compare", "evaluate", "export", "inspect")
_HOMES = {
    "load": "runtime.detector",
    "Detector": "runtime.detector",
    "Result": "runtime.result",
    **{name: f"pipelines.{name}" for name in _PIPELINES},
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a device that only predicts never pays for the exporter.
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeood' has no attribute {name!r}")
    return getattr(import_module(f"edgeood.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "EdgeoodError"]
