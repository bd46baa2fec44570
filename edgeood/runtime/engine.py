"""Running a TensorRT engine on cuda-bindings: buffers made once, pinned memory, one stream, and a CUDA graph."""

import ctypes
import threading
import weakref
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.names import IS_OOD
from edgeood.runtime import nvidia
from edgeood.runtime.nvidia import call

# TensorRT 8.5's own table uses np.bool, which NumPy removed.
DTYPES = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64", "UINT8": "uint8", "BOOL": "bool"}


@dataclass(frozen=True)
class _Buffer:
    host: Array
    device: Any

    def bytes_for(self, rows: int) -> int:
        return rows * int(self.host[0].nbytes)


class EngineRuntime:
    name = "tensorrt"

    def __init__(self, plan: bytes) -> None:
        trt = nvidia.tensorrt()
        self._lock = threading.Lock()
        self._resources = ExitStack()
        device = call("cuDeviceGet", 0)
        self._cuda = call("cuDevicePrimaryCtxRetain", device)  # the context that TensorRT uses too
        call("cuCtxSetCurrent", self._cuda)
        self._graphs: list[Any] = []  # at most one
        weakref.finalize(self, _release, self._cuda, self._graphs, self._resources)

        self._runtime = trt.Runtime(nvidia.logger())
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise EdgeoodError("TensorRT cannot load the engine; its reason is above.")
        self._stream = call("cuStreamCreate", int(nvidia.driver().CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._resources.callback(call, "cuStreamDestroy", self._stream)

        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        (self._input,) = (name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT)
        self._rows, *self._shape = tuple(self._engine.get_tensor_profile_shape(self._input, 0)[2])
        self._max_rows = self._rows
        self._context.set_input_shape(self._input, (self._rows, *self._shape))
        self._outputs = {name: self._allocate(name) for name in names}
        self._source = self._outputs.pop(self._input)
        self._runs_at_this_size = 0

    def run(self, inputs: Array) -> dict[str, Array]:
        results = {
            name: np.empty((len(inputs), *each.host.shape[1:]), each.host.dtype) for name, each in self._outputs.items()
        }
        with self._lock:
            call("cuCtxSetCurrent", self._cuda)
            for first in range(0, len(inputs), self._max_rows):
                part = inputs[first : first + self._max_rows]
                self._source.host[: len(part)] = part
                self._launch(len(part))
                call("cuStreamSynchronize", self._stream)
                for name, buffer in self._outputs.items():
                    results[name][first : first + len(part)] = buffer.host[: len(part)]
        return {name: array.astype(bool) if name == IS_OOD else array for name, array in results.items()}

    def _allocate(self, name: str) -> _Buffer:
        assert self._context is not None
        shape = tuple(self._context.get_tensor_shape(name))
        if shape[:1] != (self._max_rows,) or min(shape) < 1:
            raise EdgeoodError(
                f"The output {name!r} has shape {list(shape)}, not one row an image. Use --runtime cuda."
            )
        dtype = np.dtype(DTYPES[self._engine.get_tensor_dtype(name).name])
        size = prod(shape) * dtype.itemsize
        pinned = call("cuMemHostAlloc", size, 0)
        self._resources.callback(call, "cuMemFreeHost", pinned)
        device = call("cuMemAlloc", size)
        self._resources.callback(call, "cuMemFree", device)
        self._context.set_tensor_address(name, int(device))
        host = np.frombuffer(memoryview((ctypes.c_char * size).from_address(int(pinned))), dtype).reshape(shape)
        return _Buffer(host, device)

    def _launch(self, rows: int) -> None:
        assert self._context is not None
        if rows != self._rows:
            # A graph is tied to the context's state, so it cannot outlive a change of shape.
            _destroy(self._graphs)
            self._context.set_input_shape(self._input, (rows, *self._shape))
            self._rows, self._runs_at_this_size = rows, 0
        self._runs_at_this_size += 1
        if self._runs_at_this_size == 2:  # the first run at a size does set-up work that cannot be captured
            self._capture()
        if self._graphs:
            call("cuGraphLaunch", self._graphs[0], self._stream)
        else:
            self._enqueue()

    def _capture(self) -> None:
        """An engine that cannot be captured still runs, one launch at a time."""
        can_capture = getattr(self._context, "is_stream_capturable", None)  # only TensorRT-RTX tells beforehand
        if can_capture is not None and not can_capture(int(self._stream)):
            return
        call(
            "cuStreamBeginCapture",
            self._stream,
            nvidia.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        )
        with suppress(EdgeoodError):
            try:
                self._enqueue()
            finally:
                graph = call("cuStreamEndCapture", self._stream)
            self._graphs.append(call("cuGraphInstantiate", graph, 0))
            call("cuGraphDestroy", graph)

    def _enqueue(self) -> None:
        assert self._context is not None
        source = self._source
        call("cuMemcpyHtoDAsync", source.device, source.host.ctypes.data, source.bytes_for(self._rows), self._stream)
        if not self._context.execute_async_v3(int(self._stream)):
            raise EdgeoodError("TensorRT failed to run the engine; its reason is above.")
        for each in self._outputs.values():
            call("cuMemcpyDtoHAsync", each.host.ctypes.data, each.device, each.bytes_for(self._rows), self._stream)


def _destroy(graphs: list[Any]) -> None:
    while graphs:
        call("cuGraphExecDestroy", graphs.pop())


def _release(context: Any, graphs: list[Any], resources: ExitStack) -> None:
    with suppress(EdgeoodError):  # at exit the driver may be gone already
        call("cuCtxSetCurrent", context)
        _destroy(graphs)
        resources.close()
