"""Fuse out-of-distribution detection into an image model's ONNX graph."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeood.api import bench, build, calibrate, compare, deepstream, evaluate, explain, export, inspect, triton, update
from edgeood.errors import EdgeoodError
from edgeood.names import VERSION

__version__ = VERSION

# Recent ONNX Runtimes keep a device id under the user's home and upload model names, from threads that hang a forked
# child at exit. They read this once, on import, and torch or the user's program may import them before edgeood does.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"

if TYPE_CHECKING:
    from edgeood.monitoring.events import Event
    from edgeood.monitoring.monitor import Monitor
    from edgeood.runtime.detector import Detector, load
    from edgeood.runtime.in_ultralytics import with_verdicts
    from edgeood.runtime.result import Result

__all__ = [
    "Detector",
    "EdgeoodError",
    "Event",
    "Monitor",
    "Result",
    "bench",
    "build",
    "calibrate",
    "compare",
    "deepstream",
    "evaluate",
    "explain",
    "export",
    "inspect",
    "load",
    "triton",
    "update",
    "with_verdicts",
]
_HOMES = {
    "load": "runtime.detector",
    "Detector": "runtime.detector",
    "Result": "runtime.result",
    "with_verdicts": "runtime.in_ultralytics",
    "Monitor": "monitoring.monitor",
    "Event": "monitoring.events",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, since NumPy alone would triple the time that `edgeood --help` takes.
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeood' has no attribute {name!r}")
    return getattr(import_module(f"edgeood.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
