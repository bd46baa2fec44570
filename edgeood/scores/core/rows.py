"""Stored features of a set of images, read a block at a time so that memory does not grow with the set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.core import io
from edgeood.graph.core.builder import Builder
from edgeood.graph.core.probe import Probe
from edgeood.scores.core.features import Feature, ScoreBuilder

BLOCK = 128  # rows read at once; enough for fast products, in a few megabytes
_LIGHT_BYTES = 2_000_000
LABEL = Feature("label", 1, lambda op: op.constant(0.0))  # known at calibration only, and never stored


class Reader(Protocol):
    def read(self, feature: Feature, rows: Array, columns: slice = ...) -> Array: ...


@dataclass(frozen=True)
class Rows:
    reader: Reader
    indices: Array
    labels: Array
    # Images in the whole calibration set. Settings that depend on the amount of data follow this and not a fold's
    # size, or held-out scores would be on another scale than the final ones.
    total: int

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: Array | slice) -> "Rows":
        return replace(self, indices=self.indices[selection], labels=self.labels[selection])

    def sample(self, count: int) -> "Rows":
        """At most `count` rows, the same ones every time."""
        if len(self) <= count:
            return self
        return self[np.sort(np.random.RandomState(0).choice(len(self), count, replace=False))]

    def read(self, feature: Feature, columns: slice = slice(None)) -> Array:
        if feature == LABEL:
            return self.labels[:, None].astype(np.float32)
        return self.reader.read(feature, self.indices, columns)

    def read_joined(self, features: Sequence[Feature]) -> Array:
        return np.hstack([self.read(each) for each in features])

    def blocks(self, size: int = BLOCK) -> Iterator["Rows"]:
        return (self[first : first + size] for first in range(0, len(self), size))

    def run(self, emit: Callable[[ScoreBuilder], Value], size: int = BLOCK) -> Iterator[Array]:
        """What the emitted nodes give for each block of rows."""
        graph = StoredGraph(emit)
        return (graph(block) for block in self.blocks(size))


class StoredGraph:
    """A score's own nodes, with stored features in the place of the network."""

    def __init__(self, emit: Callable[[ScoreBuilder], Value]) -> None:
        op = ScoreBuilder(Builder.empty().model)
        op.model.graph.outputs.append(op.Identity(emit(op)))
        self.features = list(op.taken)
        self.weight_bytes = io.weight_bytes(op.model)
        self.probe = Probe(op.model, optimise=True, is_light=self.weight_bytes < _LIGHT_BYTES)
        for constant in op.model.graph.initializers.values():
            constant.const_value = None  # the graph is full of cycles, and would hold them until the next collection

    def __call__(self, rows: Rows) -> Array:
        (result,) = self.probe(*map(rows.read, self.features)).values()
        return np.asarray(result)

    def of_all(self, rows: Rows, size: int = BLOCK) -> Array:
        return np.concatenate([self(block) for block in rows.blocks(size)])
