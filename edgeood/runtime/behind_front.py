"""A graph that takes a camera's frames, run without its resize: for pictures of other sizes, and on the CPU."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeood.arrays import Array
from edgeood.data.placement import Placement
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.names import NETWORK_BYTES, NETWORK_INPUT
from edgeood.progress import log
from edgeood.runtime.base import Runtime
from edgeood.runtime.description import Description
from edgeood.runtime.migration import with_reason_nodes
from edgeood.runtime.ort import OrtRuntime
from edgeood.storage import wire


class BehindFront:
    """It is opened when it is first needed, since that takes ONNX Runtime, which an engine does without."""

    name = "cpu"

    def __init__(self, graph: Path, description: Description) -> None:
        self._graph, self._description = graph.absolute(), description
        self._runtime: Runtime | None = None
        self._lock = threading.Lock()

    def run(self, inputs: Array, placements: Sequence[Placement] = ()) -> dict[str, Array]:
        with self._lock:
            if self._runtime is None:
                log.info("What is not one of the camera's frames is resized in Python, and runs on %s", self.name)
                self._runtime = self.open()
        return self._runtime.run(inputs, placements)

    def open(self) -> Runtime:
        content = with_reason_nodes(self._graph) or self._graph.read_bytes()
        if Description.from_metadata(wire.metadata(content), self._graph) != self._description:
            raise EdgeoodError(f"{self._graph} has changed since it was loaded. Load it again.")
        return OrtRuntime(self._graph, _without_front(content, self._description.input))


def _without_front(model: bytes, spec: InputSpec) -> bytes:
    kind = wire.UINT8 if np.dtype(spec.dtype) == np.uint8 else wire.FLOAT
    return wire.starting_at(model, (NETWORK_BYTES, NETWORK_INPUT), kind, spec.shape)
