"""Running a TensorRT engine: buffers made once, pinned memory, one transfer each way, and a CUDA graph."""

import ctypes
import json
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.data.placement import Placement
from edgeood.detection.further_inputs import further_inputs
from edgeood.errors import EdgeoodError
from edgeood.names import VERDICTS
from edgeood.runtime.tensorrt import cuda, library
from edgeood.runtime.tensorrt.cuda import call

# TensorRT 8.5's own table uses np.bool, which NumPy removed.
DTYPES = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64", "UINT8": "uint8", "BOOL": "bool"}
GRAPH_TYPES_KEY = "edgeood_graph_types"  # of the outputs that have another type in the engine
_ALIGNMENT = 256  # bytes; TensorRT asks this of every tensor's address


@dataclass(frozen=True)
class _Tensor:
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype[Any]

    def padded_bytes(self, rows: int) -> int:
        return -(-rows * prod(self.shape) * self.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT


class _Block:
    """Tensors side by side, in pinned memory and on the GPU alike, so that one transfer moves them all."""

    def __init__(self, tensors: Mapping[str, _Tensor], max_rows: int, resources: ExitStack) -> None:
        self.tensors = tensors
        self.views: dict[str, Array] = {}
        self.size = sum(tensor.padded_bytes(max_rows) for tensor in tensors.values())  # of the part in use
        self.host = int(call("cuMemHostAlloc", self.size, 0))
        resources.callback(call, "cuMemFreeHost", self.host)
        self.device = int(call("cuMemAlloc", self.size))
        resources.callback(call, "cuMemFree", self.device)
        self._memory = memoryview((ctypes.c_char * self.size).from_address(self.host))

    def arrange(self, rows: int, context: Any) -> None:
        """Pack the tensors for this batch size, so that the transfer has no gaps."""
        self.size = 0
        for name, tensor in self.tensors.items():
            self.views[name] = np.ndarray((rows, *tensor.shape), tensor.dtype, self._memory, self.size)
            _require(context.set_tensor_address(name, self.device + self.size), f"TensorRT cannot bind {name!r}")
            self.size += tensor.padded_bytes(rows)


class EngineRuntime:
    name = "tensorrt"

    def __init__(self, plan: bytes, gpu: int = 0, metadata: Mapping[str, str] | None = None) -> None:
        """`metadata` is what the build gave with the plan."""
        self._gpu = gpu
        self._further = [each for each in further_inputs(metadata or {}) if each.follows_frame]
        self._graph_types = dict.fromkeys(VERDICTS, "bool") | json.loads((metadata or {}).get(GRAPH_TYPES_KEY, "{}"))
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._graph: Any = None
        self._rows = self._runs_at_this_size = 0
        with cuda.current(gpu):
            self._runtime = library.tensorrt().Runtime(library.logger())
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            self._context: Any = None if self._engine is None else self._engine.create_execution_context()
            _require(self._context is not None, "TensorRT cannot load the engine")
            self._stream = call("cuStreamCreate", int(cuda.driver().CUstream_flags.CU_STREAM_NON_BLOCKING))
            self._resources.callback(call, "cuStreamDestroy", self._stream)
            self._allocate()

    def run(self, inputs: Array, placements: Sequence[Placement] = ()) -> dict[str, Array]:
        results = {
            name: np.empty((len(inputs), *tensor.shape), self._graph_types.get(name, tensor.dtype))
            for name, tensor in self._outputs.tensors.items()
        }
        with self._lock, cuda.current(self._gpu):
            for first in range(0, len(inputs), self._max_rows):
                part = inputs[first : first + self._max_rows]
                if len(part) != self._rows:
                    self._resize(len(part))
                self._inputs.views[self._input][...] = part
                for each in self._further:
                    self._inputs.views[each.name][...] = each.fed(placements[first : first + len(part)], len(part))
                self._launch()
                call("cuStreamSynchronize", self._stream)
                for name, view in self._outputs.views.items():
                    results[name][first : first + len(part)] = view
        return results

    def __del__(self) -> None:
        # Construction may have failed halfway, and at exit the driver may be gone already.
        with suppress(Exception), cuda.current(self._gpu):
            self._drop_graph()
            self._context = self._engine = self._runtime = None
            self._resources.close()

    def _allocate(self) -> None:
        engine, is_input = self._engine, library.tensorrt().TensorIOMode.INPUT
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        further = [each.name for each in self._further]
        (self._input,) = (name for name in names if engine.get_tensor_mode(name) == is_input and name not in further)
        largest = tuple(engine.get_tensor_profile_shape(self._input, 0)[2])
        self._max_rows = largest[0]
        self._shapes = {self._input: largest[1:]}  # of one row of each input that has rows
        self._shapes |= {each.name: each.shape[1:] for each in self._further if each.has_batch_axis}
        self._set_rows(self._max_rows)
        # An input with no batch axis makes the engine take one image at a time, so the whole of it is one row.
        shapes = {each.name: each.shape for each in self._further} | self._shapes
        inputs = {name: _Tensor(shape, self._dtype(name)) for name, shape in shapes.items()}
        self._inputs = _Block(inputs, self._max_rows, self._resources)
        outputs = {name: self._describe(name) for name in names if name not in inputs}
        self._outputs = _Block(outputs, self._max_rows, self._resources)

    def _describe(self, name: str) -> _Tensor:
        shape = tuple(self._context.get_tensor_shape(name))
        if shape[:1] != (self._max_rows,) or min(shape) < 1:
            raise EdgeoodError(
                f"The output {name!r} has shape {list(shape)}, not one row an image. Use --runtime cuda."
            )
        return _Tensor(shape[1:], self._dtype(name))

    def _dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(DTYPES[self._engine.get_tensor_dtype(name).name])

    def _set_rows(self, rows: int) -> None:
        for name, shape in self._shapes.items():
            _require(self._context.set_input_shape(name, (rows, *shape)), f"TensorRT cannot take a batch of {rows}")

    def _resize(self, rows: int) -> None:
        self._drop_graph()  # it is tied to the context's shapes and addresses
        self._rows = self._runs_at_this_size = 0
        self._set_rows(rows)
        self._inputs.arrange(rows, self._context)
        self._outputs.arrange(rows, self._context)
        self._rows = rows

    def _launch(self) -> None:
        self._runs_at_this_size += 1
        if self._runs_at_this_size == 2:  # the first run at a size does set-up work that cannot be captured
            self._capture()
        if self._graph is None:
            self._enqueue()
        else:
            call("cuGraphLaunch", self._graph, self._stream)

    def _capture(self) -> None:
        """An engine that cannot be captured still runs, one launch at a time."""
        can_capture = getattr(self._context, "is_stream_capturable", None)  # only TensorRT-RTX tells beforehand
        if can_capture is not None and not can_capture(int(self._stream)):
            return
        mode = cuda.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call("cuStreamBeginCapture", self._stream, mode)
        with suppress(EdgeoodError), ExitStack() as recording:
            try:
                self._enqueue()
            finally:
                recorded = call("cuStreamEndCapture", self._stream)
                recording.callback(call, "cuGraphDestroy", recorded)
            self._graph = call("cuGraphInstantiate", recorded, 0)

    def _enqueue(self) -> None:
        call("cuMemcpyHtoDAsync", self._inputs.device, self._inputs.host, self._inputs.size, self._stream)
        _require(self._context.execute_async_v3(int(self._stream)), "TensorRT failed to run the engine")
        call("cuMemcpyDtoHAsync", self._outputs.host, self._outputs.device, self._outputs.size, self._stream)

    def _drop_graph(self) -> None:
        graph, self._graph = self._graph, None
        if graph is not None:
            call("cuGraphExecDestroy", graph)


def _require(succeeded: bool, failure: str) -> None:
    if not succeeded:
        raise EdgeoodError(f"{failure}: {library.last_errors()}")
