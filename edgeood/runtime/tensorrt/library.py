"""Importing TensorRT, and keeping its errors for our messages."""

import importlib
from collections import deque
from functools import cache
from importlib.util import find_spec
from typing import Any

from edgeood.errors import EdgeoodError, NotInstalledError, explained
from edgeood.runtime.tensorrt.cuda import INSTALL

_MODULES = ("tensorrt", "tensorrt_rtx")
_errors: deque[str] = deque(maxlen=3)


@cache
def tensorrt() -> Any:
    """TensorRT, or TensorRT-RTX, which has the same API."""
    name = next((name for name in _MODULES if find_spec(name)), None)
    if name is None:
        raise NotInstalledError(f"TensorRT is not installed.\n{INSTALL}")
    with explained(f"Cannot import {name}", INSTALL):
        module = importlib.import_module(name)
    if name == "tensorrt" and tuple(map(int, module.__version__.split(".")[:2])) < (8, 5):
        raise EdgeoodError(f"TensorRT {module.__version__} is too old. edgeood needs 8.5 or later.")
    return module


def tensorrt_version() -> str:
    return f"{tensorrt().__name__} {tensorrt().__version__}"


def logger() -> Any:
    """For a new builder or runtime, so the errors of earlier ones are forgotten."""
    _errors.clear()
    return _logger()


def last_errors() -> str:
    return " ".join(dict.fromkeys(_errors)) or "it gave no reason."


@cache
def _logger() -> Any:
    """TensorRT keeps the first logger that it is given. Its own would print to stdout, in the middle of --json."""
    base = tensorrt().ILogger

    class Logger(base):  # type: ignore[misc, valid-type]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(base.Severity.ERROR):
                _errors.append(message.strip())

    return Logger()
