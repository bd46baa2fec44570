"""Importing ONNX Runtime. Nothing else in edgeood imports it first, so that serving an engine never does."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def onnxruntime() -> Any:
    return import_module("onnxruntime")
