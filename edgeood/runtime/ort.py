"""ONNX Runtime, on the CPU or through CUDA."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import onnxruntime
from onnxruntime import datasets

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError, explained
from edgeood.progress import log
from edgeood.runtime import nvidia

_CUDA = "CUDAExecutionProvider"
_INSTALL = 'pip install "onnxruntime-gpu[cuda,cudnn]"'
_REINSTALL = f"pip uninstall -y onnxruntime onnxruntime-gpu && {_INSTALL}"


class OrtRuntime:
    def __init__(self, path: Path, name: str) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Idle workers would otherwise spin between runs, on the cores that decode the next images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [(_CUDA, {"use_tf32": 0}), "CPUExecutionProvider"] if name == "cuda" else ["CPUExecutionProvider"]
        if name == "cuda":
            onnxruntime.preload_dlls()
        with explained(f"ONNX Runtime cannot load {path}", "If it was cut short, copy or export it again."):
            self._session = onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=False)
        if name == "cuda" and _CUDA not in self._session.get_providers():
            raise EdgeoodError(
                f"ONNX Runtime could not start CUDA; its reason is above.\nFor the libraries, run: {_INSTALL}"
            )
        self.name = name
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Array) -> dict[str, Array]:
        return dict(zip(self._outputs, self._session.run(self._outputs, {self._input: inputs}), strict=True))


def cuda_problem() -> str | None:
    if _CUDA in onnxruntime.get_available_providers():
        return (nvidia.gpu_problem() if nvidia.has_bindings() else None) or _start_problem()
    if len(_installed_wheels()) < 2:
        return f"this ONNX Runtime has no CUDA support.\nRun: {_REINSTALL}"
    clash = f"onnxruntime and onnxruntime-gpu are both installed, and the first hides the second.\nRun: {_REINSTALL}"
    log.warning("CUDA is not in use: %s", clash)
    return clash


@cache
def _start_problem() -> str | None:
    """The provider is listed even where its libraries are missing, so only loading a model tells."""
    try:
        OrtRuntime(Path(datasets.get_example("sigmoid.onnx")), "cuda")
    except EdgeoodError as error:
        log.warning("CUDA is not in use: %s", error)
        return str(error)
    return None


def _installed_wheels() -> list[str]:
    """Both wheels own the module, so their records lie beside it."""
    beside = Path(onnxruntime.__file__).parent.parent
    return [name for name in ("onnxruntime", "onnxruntime_gpu") if any(beside.glob(f"{name}-*.dist-info"))]
