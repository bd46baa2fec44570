"""A graph that takes a camera's frames, run without its resize: for pictures of other sizes, and on the CPU."""

import threading
from collections.abc import Sequence
from pathlib import Path

from edgeood.arrays import Array
from edgeood.data.placement import Placement
from edgeood.errors import EdgeoodError
from edgeood.progress import log
from edgeood.runtime.backends import Cpu
from edgeood.runtime.base import Runtime
from edgeood.runtime.description import Description


class BehindFront:
    """It is opened when it is first needed, since that takes onnx and ONNX Runtime, which an engine does without."""

    def __init__(self, backend: Cpu, graph: Path, description: Description) -> None:
        self.name = backend.name
        self._backend, self._graph, self._description = backend, graph.absolute(), description
        self._runtime: Runtime | None = None
        self._lock = threading.Lock()

    def run(self, inputs: Array, placements: Sequence[Placement] = ()) -> dict[str, Array]:
        with self._lock:
            if self._runtime is None:
                log.info("What is not one of the camera's frames is resized in Python, and runs on %s", self.name)
                self._runtime = self.open()
        return self._runtime.run(inputs, placements)

    def open(self) -> Runtime:
        from edgeood.graph import io
        from edgeood.graph.inputs import without_front
        from edgeood.runtime.as_written import as_worked_on, as_written

        model, spec = io.load(self._graph), self._description.input
        if Description.from_metadata(model.metadata_props, self._graph) != self._description:
            raise EdgeoodError(f"{self._graph} has changed since it was loaded. Load it again.")
        model = without_front(as_worked_on(model, self._description), spec.shape, spec.dtype)
        with io.on_disk(as_written(model, self._description), with_maps=True) as path:
            return self._backend.open_whole(path)
