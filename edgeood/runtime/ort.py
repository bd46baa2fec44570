"""ONNX Runtime, on the CPU or through CUDA."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.batching import Batching, as_objects
from edgeood.data.placement import Placement
from edgeood.detection.further_inputs import further_inputs
from edgeood.errors import EdgeoodError, NotInstalledError, explained
from edgeood.ort_library import onnxruntime
from edgeood.runtime.tensorrt import cuda

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
COPY_AGAIN = "If it was cut short, copy or export it again."
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class OrtRuntime:
    name = "cpu"

    def __init__(
        self, path: Path, content: bytes | None = None, cure: str = COPY_AGAIN, providers: list[Any] | None = None
    ) -> None:
        """`content` is loaded in the place of the file's own."""
        options = onnxruntime().SessionOptions()
        options.log_severity_level = 3
        # Idle workers would otherwise spin between runs, on the cores that decode the next images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if content:
            options.add_session_config_entry(_WEIGHTS_FOLDER, os.fsencode(path.absolute().parent))
        with explained(f"ONNX Runtime cannot load {path}", cure):
            self._session = onnxruntime().InferenceSession(
                content or path, options, providers=providers or [_CPU], enable_fallback=False
            )
        self._session._model_bytes = None  # a second copy of the weights, kept only for the fallback that is off
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input = self._session.get_inputs()[0].name
        taken = {each.name for each in self._session.get_inputs()}
        self._further = [each for each in further_inputs(self.metadata) if each.name in taken]
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._sequences = [each.name for each in self._session.get_outputs() if each.type.startswith("seq")]
        self._batching = Batching(self.metadata)

    def run(self, inputs: Array, placements: Sequence[Placement] = ()) -> dict[str, Array]:
        return self._batching.run(lambda rows: self._run(inputs[rows], placements[rows]), len(inputs))

    def _run(self, inputs: Array, placements: Sequence[Placement]) -> dict[str, Array]:
        feeds = {self._input: inputs}
        for each in self._further:
            feeds[each.name] = each.fed(placements, len(inputs))
        outputs = dict(zip(self._outputs, self._session.run(self._outputs, feeds), strict=True))
        for name in self._sequences:
            outputs[name] = as_objects(outputs[name])
        return outputs


class CudaRuntime(OrtRuntime):
    name = "cuda"

    def __init__(self, path: Path, content: bytes | None, cure: str, gpu: int) -> None:
        # The provider sets the calling thread's device, and does not set it back.
        self._on_gpu: Callable[[], AbstractContextManager[None]] = (
            partial(cuda.current, gpu) if cuda.has_bindings() else nullcontext
        )
        onnxruntime().preload_dlls()
        with self._on_gpu():
            super().__init__(path, content, cure, [(_CUDA, {"device_id": gpu, "use_tf32": 0}), _CPU])
        cure = f"For its libraries, run `make install-gpu`.{cuda.advice_for_older_machines(gpu)}"
        if _CUDA not in self._session.get_providers():  # it is listed even where its libraries are missing
            raise EdgeoodError(f"ONNX Runtime could not start CUDA; its reason is above.\n{cure}")
        source = self._session.get_inputs()[0]
        blank = np.zeros((1, *source.shape[1:]), np.uint8 if source.type == "tensor(uint8)" else np.float32)
        with explained("ONNX Runtime cannot run on this GPU", cure):  # a build that lacks its kernels still loads
            self.run(blank)

    def run(self, inputs: Array, placements: Sequence[Placement] = ()) -> dict[str, Array]:
        with self._on_gpu():
            return super().run(inputs, placements)


def require_cuda_provider(gpu: int) -> None:
    if _CUDA not in onnxruntime().get_available_providers():
        raise _missing_provider()
    if cuda.has_bindings():
        cuda.device(gpu)


def _missing_provider() -> EdgeoodError:
    """No cure here uninstalls anything, since pip may then find nothing to put back."""
    is_arm = platform.machine() == "aarch64"
    try:
        version = metadata.version("onnxruntime-gpu")
    except metadata.PackageNotFoundError:
        cure = "On a Jetson, use an engine: `edgeood build OUT`." if is_arm else "Run `make install-gpu`."
        return NotInstalledError(f"this ONNX Runtime has no CUDA support.\n{cure}")
    wheel = "THE_WHEEL_THAT_YOU_INSTALLED" if is_arm else f"onnxruntime-gpu=={version}"
    return EdgeoodError(
        "onnxruntime and onnxruntime-gpu are both installed, and the first hides the second.\n"
        f"Run: pip install --force-reinstall --no-deps {wheel}"
    )
