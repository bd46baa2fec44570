"""The table of runtimes, and the choice between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

from edgeood.errors import EdgeoodError, NotInstalledError, require_choice
from edgeood.names import ENGINE_FILE, RUNTIMES
from edgeood.progress import log
from edgeood.runtime.base import Runtime, require_tensorrt_form
from edgeood.runtime.description import Description
from edgeood.runtime.migration import with_reason_nodes
from edgeood.runtime.ort import COPY_AGAIN, CudaRuntime, OrtRuntime, require_cuda_provider
from edgeood.runtime.tensorrt import cuda, library
from edgeood.runtime.tensorrt.engine import EngineRuntime
from edgeood.runtime.tensorrt.record import EngineRecord, rebuild_advice
from edgeood.storage.checksums import check_seal

if TYPE_CHECKING:  # predicting does without onnx
    import onnx_ir as ir

_T = TypeVar("_T")


@dataclass
class Backend(ABC):
    name: ClassVar[str]
    gpu: int = 0

    @abstractmethod
    def require(self) -> None:
        """Raise if it is plain, without starting it, that it cannot run here."""

    @abstractmethod
    def open_bundle(self, graph: Path) -> tuple[Runtime, Description]: ...

    @abstractmethod
    def open_graph(self, model: "ir.Model", batch: int) -> Runtime:
        """A graph that exists only in memory, tuned for `batch` if the runtime tunes."""


class Cpu(Backend):
    name = "cpu"

    def require(self) -> None:
        pass

    def open_bundle(self, graph: Path) -> tuple[Runtime, Description]:
        check_seal(graph)
        session = self.open_file(graph)
        return session, Description.from_metadata(session.metadata, graph)

    def open_graph(self, model: "ir.Model", batch: int) -> Runtime:
        from edgeood.graph.core import io

        with io.on_disk(model) as path:
            return self._session(path, cure="edgeood made this graph of your model, so please report that as a bug.")

    def open_file(self, graph: Path) -> OrtRuntime:
        return self._session(graph, with_reason_nodes(graph))

    def _session(self, path: Path, content: bytes | None = None, cure: str = COPY_AGAIN) -> OrtRuntime:
        return OrtRuntime(path, content, cure)


class Cuda(Cpu):
    name = "cuda"

    def require(self) -> None:
        require_cuda_provider(self.gpu)

    def _session(self, path: Path, content: bytes | None = None, cure: str = COPY_AGAIN) -> OrtRuntime:
        return CudaRuntime(path, content, cure, self.gpu)


class TensorRT(Backend):
    name = "tensorrt"
    _timing_cache = b""  # shared by its engines, so that they build sooner and choose the same kernels

    def require(self) -> None:
        cuda.device(self.gpu)
        library.tensorrt()

    def open_bundle(self, graph: Path) -> tuple[Runtime, Description]:
        record = EngineRecord.load(graph)
        record.require_platform(graph, library.tensorrt_version(), self.gpu)
        try:
            engine = EngineRuntime(graph.with_name(ENGINE_FILE).read_bytes(), self.gpu, record.metadata)
        except EdgeoodError as error:
            raise EdgeoodError(f"{error}\n{rebuild_advice(graph)}") from error
        return engine, Description.from_metadata(record.metadata, graph)

    def open_graph(self, model: "ir.Model", batch: int) -> Runtime:
        from edgeood.runtime.tensorrt.builder import build_engine

        log.info("Building a temporary TensorRT engine")
        engine = build_engine(model, self.gpu, opt_batch=batch, max_batch=batch, timing_cache=self._timing_cache)
        self._timing_cache = engine.timing_cache
        return EngineRuntime(engine.plan, self.gpu, engine.metadata)


BACKENDS: dict[str, type[Backend]] = {each.name: each for each in (TensorRT, Cuda, Cpu)}  # the fastest first


@dataclass(frozen=True)
class RuntimeChoice:
    """What the user asked to run on. Naming a GPU rules the CPU out."""

    runtime: str = "auto"
    gpu: int | None = None

    def __post_init__(self) -> None:
        require_choice("--runtime", self.runtime, RUNTIMES)
        if self.gpu is not None and self.runtime == "cpu":
            raise EdgeoodError("--gpu has no effect with --runtime cpu. Leave one of them out.")

    @property
    def allows_cpu(self) -> bool:
        return self.runtime in ("auto", "cpu") and self.gpu is None

    def start(self, attempt: Callable[[Backend], _T], target: str | None = None) -> _T:
        """The result of `attempt` on the fastest back end where it works. `target` is that of an integer graph.

        Only really starting a GPU runtime tells whether it suits the driver, the GPU and the graph.
        """
        failures = []
        *preferred, last = self._candidates(target)
        for backend in preferred:
            try:
                return self._try(backend, attempt)
            except EdgeoodError as error:
                failures.append(error)
                if not isinstance(error, NotInstalledError):
                    log.warning("Not using %s. %s", backend.name, error)
        try:
            return self._try(last, attempt)
        except NotInstalledError as error:
            if last.name == "cpu":
                raise
            raise EdgeoodError("\n".join(map(str, [*failures, error, "Or use --runtime cpu."]))) from error

    def _candidates(self, target: str | None) -> list[Backend]:
        names = [self.runtime]
        if self.runtime == "tensorrt":
            require_tensorrt_form(target)
        elif self.runtime == "auto" and target == "cpu":
            names = ["cpu" if self.allows_cpu else "cuda"]
        elif self.runtime == "auto":
            names = [name for name in BACKENDS if name != "cpu" or self.allows_cpu]
        return [BACKENDS[name](self.gpu or 0) for name in names]

    @staticmethod
    def _try(backend: Backend, attempt: Callable[[Backend], _T]) -> _T:
        try:
            backend.require()
        except EdgeoodError as error:
            raise type(error)(f"Cannot run on {backend.name}: {error}") from error
        return attempt(backend)
