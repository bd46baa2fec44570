"""The record beside an engine, which says what it was built from and where it can run."""

import json
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeood.errors import EdgeoodError
from edgeood.names import ENGINE_FILE, ENGINE_RECORD_FILE
from edgeood.progress import log
from edgeood.runtime.tensorrt import cuda
from edgeood.storage.checksums import sha256
from edgeood.storage.records import RecordReader

VERSION = 2


@dataclass(frozen=True)
class EngineRecord:
    tensorrt: str
    gpu: str | None  # None if TensorRT-RTX built it with no GPU present
    graph_sha256: str
    engine_sha256: str
    opt_batch: int
    max_batch: int
    metadata: dict[str, str]  # the graph's, so that loading the engine need not parse the graph
    hardware: cuda.Hardware | None = None  # version 1 has the GPU's name alone

    def save(self, folder: Path) -> None:
        (folder / ENGINE_RECORD_FILE).write_text(json.dumps({"version": VERSION, **asdict(self)}, indent=2) + "\n")

    @classmethod
    def read(cls, graph: Path) -> "EngineRecord":
        """The record of the engine beside `graph`."""
        path, engine = graph.with_name(ENGINE_RECORD_FILE), graph.with_name(ENGINE_FILE)
        if not (path.is_file() and engine.is_file()):
            raise EdgeoodError(f"{graph.parent} has no engine that edgeood built.\n{rebuild_advice(graph)}")
        stored = RecordReader(path.read_bytes(), path, VERSION, f"{path} is damaged", rebuild_advice(graph))
        return stored.convert(stored.fields, cls)

    @classmethod
    def load(cls, graph: Path) -> "EngineRecord":
        """The same, if that engine was built from it."""
        record, engine = cls.read(graph), graph.with_name(ENGINE_FILE)
        if record.graph_sha256 != sha256(graph):
            raise EdgeoodError(f"{engine} is stale: it was built from an earlier graph.\n{rebuild_advice(graph)}")
        if record.engine_sha256 != sha256(engine):
            raise EdgeoodError(f"{engine} is damaged, or was replaced.\n{rebuild_advice(graph)}")
        return record

    def require_platform(self, graph: Path, tensorrt: str, gpu: int) -> None:
        name, hardware = cuda.gpu_name(gpu), cuda.hardware(gpu)
        same_hardware = self.hardware is None or self.hardware.matches(hardware)
        if self.tensorrt != tensorrt or self.gpu not in (None, name) or not same_hardware:
            built_on = f"{self.gpu or 'no GPU'}{f' ({self.hardware})' if self.hardware else ''}"
            raise EdgeoodError(
                f"The engine was built with {self.tensorrt} on {built_on}, and this is {tensorrt} on {name} "
                f"({hardware}).\n{rebuild_advice(graph)}"
            )
        if self.gpu and self.hardware is None and cuda.is_integrated(gpu):
            log.warning("The engine does not say which Jetson module it was built on. %s", rebuild_advice(graph))


def rebuild_advice(graph: Path) -> str:
    return f"Run: edgeood build {shlex.quote(str(graph.parent))}"
