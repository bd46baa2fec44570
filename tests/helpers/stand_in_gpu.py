"""A stand-in for the CUDA driver and TensorRT. It tests edgeood's own calls, and proves nothing about either.

It is strict where the real ones are: work is deferred until the stream is synchronised, memory and objects belong to
one GPU's context, transfers must stay inside their buffers, and a graph replays the addresses that it recorded.
"""

import ctypes
import enum
import json
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper

ORIN_NX = {"name": "Orin", "MAJOR": 8, "MINOR": 7, "MULTIPROCESSOR_COUNT": 8, "INTEGRATED": 1, "memory": 8 << 30}
SERVER = {"name": "Stand-in", "MAJOR": 9, "MINOR": 0, "MULTIPROCESSOR_COUNT": 99, "INTEGRATED": 0, "memory": 80 << 30}
Status = enum.Enum("Status", "CUDA_SUCCESS CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")
OK = Status.CUDA_SUCCESS


class _Names:
    def __getattr__(self, name):
        return name


class StandInDriver:
    CUresult = Status
    CUdevice_attribute = CUstreamCaptureMode = _Names()
    CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=1)

    def __init__(self, gpus, version=13_000):
        self.gpus, self.version = gpus, version
        self.counts = Counter()
        self.live = {}  # every handle that has not been freed, with its GPU and contents
        self._handles = iter(range(1, 10**9))
        self._thread = threading.local()

    @property
    def contexts(self):
        return vars(self._thread).setdefault("stack", [])

    def contents(self, handle):
        gpu, contents = self.live[handle]
        assert self.contexts[-1:] == [gpu], "used outside its context"
        return contents

    def memory(self, address, size, kind):
        start = max(each for each in self.live if each <= address)
        block = self.contents(start)
        assert block.kind == kind
        assert address + size <= start + block.size, "past the end of the buffer"
        return (ctypes.c_char * size).from_address(address)

    def enqueue(self, stream, name, work):
        def counted():
            self.counts[name] += 1
            work()

        queue = self.contents(stream)
        (queue.pending if queue.recording is None else queue.recording).append(counted)
        return (OK,)

    def _create(self, contents, handle=None):
        handle = handle or next(self._handles)
        self.live[handle] = self.contexts[-1], contents
        return OK, handle

    def _allocate(self, size, kind):
        buffer = np.full(size + 256, 0xFF, np.uint8)
        return self._create(SimpleNamespace(buffer=buffer, size=size, kind=kind), -(-buffer.ctypes.data // 256) * 256)

    def _destroy(self, handle):
        self.contents(handle)
        del self.live[handle]
        return (OK,)

    cuMemFree = cuMemFreeHost = cuStreamDestroy = cuGraphDestroy = cuGraphExecDestroy = _destroy

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, len(self.gpus)

    def cuDeviceGet(self, number):
        return OK, number

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, device

    def cuDeviceGetName(self, size, device):
        return OK, self.gpus[device]["name"].encode().ljust(size, b"\0")

    def cuDeviceTotalMem(self, device):
        return OK, self.gpus[device]["memory"]

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, self.gpus[device][attribute.removeprefix("CU_DEVICE_ATTRIBUTE_").removeprefix("COMPUTE_CAPABILITY_")]

    def cuCtxGetCurrent(self):
        return OK, self.contexts[-1] if self.contexts else -1

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuMemAlloc(self, size):
        return self._allocate(size, "device")

    def cuMemHostAlloc(self, size, _flags):
        return self._allocate(size, "pinned")

    def cuMemcpyHtoDAsync(self, device, host, size, stream):
        pair = self.memory(device, size, "device"), self.memory(host, size, "pinned")
        return self.enqueue(stream, "upload", lambda: ctypes.memmove(*pair, size))

    def cuMemcpyDtoHAsync(self, host, device, size, stream):
        pair = self.memory(host, size, "pinned"), self.memory(device, size, "device")
        self.counts["bytes of the last download"] = size
        return self.enqueue(stream, "download", lambda: ctypes.memmove(*pair, size))

    def cuStreamCreate(self, _flags):
        return self._create(SimpleNamespace(pending=[], recording=None, is_spoiled=False))

    def cuStreamSynchronize(self, stream):
        queue = self.contents(stream)
        assert queue.recording is None, "synchronised during a capture"
        while queue.pending:
            queue.pending.pop(0)()
        return (OK,)

    def cuStreamBeginCapture(self, stream, _mode):
        self.contents(stream).recording = []
        return (OK,)

    def cuStreamEndCapture(self, stream):
        queue = self.contents(stream)
        recorded, is_spoiled, queue.recording, queue.is_spoiled = queue.recording, queue.is_spoiled, None, False
        return (Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None) if is_spoiled else self._create(recorded)

    def cuGraphInstantiate(self, graph, _flags):
        return self._create(list(self.contents(graph)))

    def cuGraphLaunch(self, graph, stream):
        self.counts["graph launch"] += 1
        self.contents(stream).pending += self.contents(graph)
        return (OK,)


class StandInTensorRT:
    """A plan is the ONNX graph itself, and `load(graph)` gives the function that computes its outputs."""

    __name__, __version__ = "tensorrt", "0.0.0"
    TensorIOMode = _Names()
    NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
    BuilderFlag = SimpleNamespace(TF32=0)

    class ILogger:
        Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING")

    def __init__(self, driver, load):
        self.driver, self.load = driver, load
        self.start_failure = self.build_failure = self.load_failure = None
        self.can_be_captured = True
        self.built_on = []
        self.damage = lambda inputs, outputs: outputs

    def Builder(self, logger):
        if self.start_failure:
            logger.log(self.ILogger.Severity.ERROR, self.start_failure)
            raise TypeError("pybind11::init(): factory function returned nullptr")
        profile = SimpleNamespace(shapes={}, set_shape=lambda name, *shapes: profile.shapes.update({name: shapes}))
        config = SimpleNamespace(
            clear_flag=lambda _: None,
            add_optimization_profile=lambda _: None,
            create_timing_cache=lambda _: SimpleNamespace(serialize=bytes),
            set_timing_cache=lambda *_, **__: True,
        )

        def build(network, _config):
            if self.build_failure:
                return logger.log(self.ILogger.Severity.ERROR, self.build_failure)
            self.built_on.append(self.driver.contexts[-1])
            helper.set_model_props(network.model, {"shapes": json.dumps(profile.shapes)})
            return network.model.SerializeToString()

        return SimpleNamespace(
            create_network=lambda _: SimpleNamespace(),
            create_builder_config=lambda: config,
            create_optimization_profile=lambda: profile,
            build_serialized_network=build,
        )

    def OnnxParser(self, network, _logger):
        def parse(path):
            network.model = onnx.load(path)
            inputs = [SimpleNamespace(name=each.name, shape=_shape(each, -1)) for each in network.model.graph.input]
            network.get_input, network.num_inputs = inputs.__getitem__, len(inputs)
            return True

        return SimpleNamespace(supports_operator=lambda _: True, parse_from_file=parse)

    def Runtime(self, logger):
        def deserialize(plan):
            if self.load_failure:
                return logger.log(self.ILogger.Severity.ERROR, self.load_failure)
            return _Engine(self, onnx.load_from_string(plan))

        return SimpleNamespace(deserialize_cuda_engine=deserialize)


class _Engine:
    """It is its own execution context."""

    def __init__(self, library, model):
        self._library, self._driver, self._compute = library, library.driver, library.load(model)
        self._gpu = self._driver.contexts[-1]
        self._inputs = [each.name for each in model.graph.input]
        self._tensors = {each.name: each for each in (*model.graph.input, *model.graph.output)}
        self._shapes = json.loads(model.metadata_props[0].value)
        self._addresses, self._rows, self._is_warm = {}, None, False
        self.num_io_tensors = len(self._tensors)

    def create_execution_context(self):
        return self

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return "INPUT" if name in self._inputs else "OUTPUT"

    def get_tensor_profile_shape(self, name, _profile):
        return self._shapes[name]

    def get_tensor_shape(self, name):
        return _shape(self._tensors[name], self._rows)

    def get_tensor_dtype(self, name):
        return SimpleNamespace(name=onnx.TensorProto.DataType.Name(self._tensors[name].type.tensor_type.elem_type))

    def set_input_shape(self, name, shape):
        self._rows, self._is_warm = shape[0], False
        return 1 <= shape[0] <= self._shapes[name][2][0] and list(shape[1:]) == self._shapes[name][2][1:]

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return address % 256 == 0

    def execute_async_v3(self, stream):
        assert self._driver.contexts[-1] == self._gpu
        queue = self._driver.contents(stream)
        if queue.recording is not None:
            assert self._is_warm, "captured before a first run at this size"
            if not self._library.can_be_captured:
                queue.is_spoiled = True
                return False
        self._is_warm = True
        views = {name: self._view(name) for name in self._tensors}
        inputs = [views.pop(name) for name in self._inputs]

        def work():
            for name, array in self._library.damage(inputs[0], self._compute(*inputs)).items():
                views[name][...] = array

        self._driver.enqueue(stream, "execution", work)
        return True

    def _view(self, name):
        shape = self.get_tensor_shape(name)
        dtype = helper.tensor_dtype_to_np_dtype(self._tensors[name].type.tensor_type.elem_type)
        memory = self._driver.memory(self._addresses[name], int(np.prod(shape)) * dtype.itemsize, "device")
        return np.frombuffer(memory, dtype).reshape(shape)


def _shape(value, rows):
    return (rows, *(each.dim_value for each in value.type.tensor_type.shape.dim[1:]))


def install(monkeypatch, load, gpus=(SERVER, SERVER)):
    """Put the stand-ins in the libraries' place, and return the one for TensorRT."""
    from edgeood.runtime.tensorrt import cuda
    from edgeood.runtime.tensorrt import library as tensorrt_library

    library = StandInTensorRT(StandInDriver([dict(each) for each in gpus]), load)
    monkeypatch.setattr(cuda, "driver", lambda: library.driver)
    monkeypatch.setattr(cuda, "has_bindings", lambda: True)
    monkeypatch.setattr(cuda, "DEVICE_TREE", Path("no such file"))
    monkeypatch.setattr(tensorrt_library, "tensorrt", lambda: library)
    for module, name in ((cuda, "_primary_context"), (tensorrt_library, "_logger")):
        monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)  # what they cache must not outlive this
    return library
