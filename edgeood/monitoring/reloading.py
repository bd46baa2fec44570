"""A bundle that is loaded again whenever its files change."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgeood import names
from edgeood.errors import EdgeoodError
from edgeood.runtime.description import model_path
from edgeood.runtime.detector import Detector, load


class WatchedBundle:
    """`requirements` raise if a detector will not do for a camera. One that fails them counts as broken."""

    def __init__(self, path: str, runtime: str, gpu: int | None) -> None:
        self.name, self._graph = path, model_path(path)
        self._runtime, self._gpu = runtime, gpu
        self.requirements: list[Callable[[Detector], None]] = []
        self._tried = self._seen = self._version()
        self.detector = self._load()

    def reload(self) -> Detector | EdgeoodError | None:
        """The new detector, why it will not do, or None if nothing is new. The caller puts it to use."""
        seen, self._seen = self._seen, self._version()
        if self._seen != seen or seen == self._tried:  # files that are still being copied get time
            return None
        self._tried = seen
        try:
            return self._load()
        except (EdgeoodError, OSError, MemoryError) as error:
            return EdgeoodError(str(error) or "out of memory")

    def _load(self) -> Detector:
        detector = load(self._graph, self._runtime, gpu=self._gpu)
        steps = detector.description.graph_input.require_preprocessing()
        for require in self.requirements:
            require(detector)
        detector(np.zeros((*steps.size, 3), np.uint8))  # the first run is the slowest, and may be the one that fails
        return detector

    def _version(self) -> list[tuple[int, ...] | None]:
        engine = map(self._graph.with_name, (names.ENGINE_FILE, names.ENGINE_RECORD_FILE))
        return list(map(_stamp, (self._graph, *engine)))


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
