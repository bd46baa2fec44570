"""The CUDA driver: finding a GPU, describing it, and making it current for a while."""

import ctypes
import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgeood.errors import EdgeoodError, NotInstalledError, explained

INSTALL = "Run `make install-gpu`, or on a Jetson install the `tensorrt` extra (see docs/deployment.md)."
DEVICE_TREE = Path("/proc/device-tree/compatible")
_CUDA_13 = 13_000  # as the driver numbers versions
_TURING = (7, 5)


@dataclass(frozen=True)
class Hardware:
    """What tells GPUs of one name apart. Every Jetson Orin module calls its GPU "Orin"."""

    compute_capability: str
    multiprocessors: int  # a Jetson's power mode may switch some off
    memory_gib: int
    module: str | None  # a Jetson module's part number, which a container may hide

    def matches(self, other: "Hardware") -> bool:
        mine, theirs = ((each.compute_capability, each.multiprocessors, each.memory_gib) for each in (self, other))
        return mine == theirs and (None in (self.module, other.module) or self.module == other.module)

    def __str__(self) -> str:
        module = f"module {self.module}, " if self.module else ""
        return f"{module}{self.multiprocessors} SMs of version {self.compute_capability}, {self.memory_gib} GiB"


def has_bindings() -> bool:
    return find_spec("cuda") is not None and find_spec("cuda.bindings") is not None


def has_driver() -> bool:
    """Far quicker than importing the bindings to find that there is none."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def driver() -> Any:
    if not has_driver():
        raise NotInstalledError("this machine has no NVIDIA driver.")
    if not has_bindings():
        raise NotInstalledError(f"cuda-bindings is not installed.\n{INSTALL}")
    module = importlib.import_module("cuda.bindings.driver")
    with explained("No NVIDIA GPU can be used", "Check the driver with nvidia-smi."):
        (status,) = module.cuInit(0)
    if status != module.CUresult.CUDA_SUCCESS:
        kind = NotInstalledError if status == module.CUresult.CUDA_ERROR_NO_DEVICE else EdgeoodError
        raise kind(f"No NVIDIA GPU can be used: {status.name}.\nCheck the driver with nvidia-smi.")
    return module


def call(function: str, *arguments: Any) -> Any:
    """A driver function's result. Each returns its status first."""
    status, *results = getattr(driver(), function)(*arguments)
    if status != driver().CUresult.CUDA_SUCCESS:
        raise EdgeoodError(f"CUDA's {function} failed with {status.name}. Check the GPU's free memory and its driver.")
    return results[0] if results else None


def device(gpu: int) -> Any:
    if not 0 <= gpu < (count := call("cuDeviceGetCount")):
        raise EdgeoodError(f"There is no GPU {gpu}: CUDA sees {count}, numbered from 0. Check --gpu.")
    return call("cuDeviceGet", gpu)


@contextmanager
def current(gpu: int) -> Iterator[None]:
    """Make the GPU's primary context, the one that TensorRT uses, current. The thread then gets its own back."""
    call("cuCtxPushCurrent", _primary_context(gpu))
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


def gpu_name(gpu: int) -> str:
    name: bytes = call("cuDeviceGetName", 256, device(gpu))
    return name.split(b"\0")[0].decode()


def hardware(gpu: int) -> Hardware:
    return Hardware(
        compute_capability=".".join(map(str, _compute_capability(gpu))),
        multiprocessors=_attribute(gpu, "MULTIPROCESSOR_COUNT"),
        memory_gib=round(call("cuDeviceTotalMem", device(gpu)) / 2**30),
        module=_jetson_module() if is_integrated(gpu) else None,
    )


def is_integrated(gpu: int) -> bool:
    return bool(_attribute(gpu, "INTEGRATED"))


def advice_for_older_machines(gpu: int) -> str:
    """A line for a failure message, if CUDA 13 builds cannot work here."""
    with suppress(EdgeoodError):
        if not is_integrated(gpu) and (call("cuDriverGetVersion") < _CUDA_13 or _compute_capability(gpu) < _TURING):
            return "\nCUDA 13 builds need driver 580 and Turing or later. Here, use `make install-gpu CUDA=12`."
    return ""


@cache
def _primary_context(gpu: int) -> Any:
    return call("cuDevicePrimaryCtxRetain", device(gpu))


def _compute_capability(gpu: int) -> tuple[int, int]:
    return _attribute(gpu, "COMPUTE_CAPABILITY_MAJOR"), _attribute(gpu, "COMPUTE_CAPABILITY_MINOR")


def _attribute(gpu: int, name: str) -> int:
    attribute = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", attribute, device(gpu)))


def _jetson_module() -> str | None:
    """The device tree lists the board (`nvidia,p3768-0000+p3767-0005`), the module (`nvidia,p3767-0005`), the chip."""
    with suppress(OSError):
        if parts := re.findall(rb"p\d{4}-\d{4}", DEVICE_TREE.read_bytes()):
            return str(parts[-1].decode())
    return None
