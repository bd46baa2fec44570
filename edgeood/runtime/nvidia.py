"""Finding TensorRT and the GPU, and calling the CUDA driver."""

import ctypes
import importlib
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

from edgeood.errors import EdgeoodError, explained

_MODULES = ("tensorrt", "tensorrt_rtx")
_INSTALL = "Install edgeood's `gpu` extra, or on a Jetson its `tensorrt` extra (see docs/deployment.md)."


@cache
def tensorrt() -> Any:
    """TensorRT, or TensorRT-RTX, which has the same API."""
    name = next((name for name in _MODULES if find_spec(name)), None)
    if name is None:
        raise EdgeoodError(f"TensorRT is not installed.\n{_INSTALL}")
    with explained(f"Cannot import {name}", _INSTALL):
        module = importlib.import_module(name)
    if name == "tensorrt" and tuple(map(int, module.__version__.split(".")[:2])) < (8, 5):
        raise EdgeoodError(f"TensorRT {module.__version__} is too old. edgeood needs 8.5 or later.")
    return module


@cache
def logger() -> Any:
    """TensorRT keeps the first logger that it is given, so there is one and it lives as long as the process."""
    return tensorrt().Logger(tensorrt().Logger.ERROR)


def tensorrt_version() -> str:
    return f"{tensorrt().__name__} {tensorrt().__version__}"


def has_bindings() -> bool:
    return find_spec("cuda") is not None and find_spec("cuda.bindings") is not None


@cache
def driver() -> Any:
    if not has_bindings():
        raise EdgeoodError(f"cuda-bindings is not installed.\n{_INSTALL}")
    module = importlib.import_module("cuda.bindings.driver")
    with explained("No NVIDIA GPU can be used", "Check the driver with nvidia-smi."):
        (status,) = module.cuInit(0)
        if status != module.CUresult.CUDA_SUCCESS:
            raise RuntimeError(status.name)
    return module


def call(function: str, *arguments: Any) -> Any:
    """A driver function's result. Each returns its status first."""
    status, *results = getattr(driver(), function)(*arguments)
    if status != driver().CUresult.CUDA_SUCCESS:
        raise EdgeoodError(f"CUDA's {function} failed with {status.name}. Check the GPU's free memory and its driver.")
    return results[0] if results else None


def gpu_name() -> str:
    name: bytes = call("cuDeviceGetName", 256, call("cuDeviceGet", 0))
    return name.split(b"\0")[0].decode()


@cache
def gpu_problem() -> str | None:
    # Looking for the driver is far quicker than importing the bindings to find that there is none.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        driver()
    except OSError:
        return "this machine has no NVIDIA driver."
    except EdgeoodError as error:
        return str(error)
    return None


def tensorrt_problem() -> str | None:
    if problem := gpu_problem():
        return problem
    try:
        tensorrt()
    except EdgeoodError as error:
        return str(error)
    return None
