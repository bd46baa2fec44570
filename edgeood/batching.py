"""Graphs that take one image at a time: their batch is fixed, they mix images, or an output has no row for each."""

import json
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from edgeood.arrays import Array

_KEY = "edgeood_one_at_a_time"  # in the graph's metadata, so that every copy of the graph says so


def mark_one_at_a_time(metadata: MutableMapping[str, str], ragged: Sequence[str]) -> None:
    """`ragged` names the outputs that lack a batch axis, or whose size depends on the image."""
    metadata[_KEY] = json.dumps(list(ragged))


def is_one_at_a_time(metadata: Mapping[str, str]) -> bool:
    return _KEY in metadata


def ragged_outputs(metadata: Mapping[str, str]) -> list[str]:
    return list(json.loads(metadata.get(_KEY, "[]")))


class Batching:
    """Runs a batch as the graph with this metadata allows."""

    def __init__(self, metadata: Mapping[str, str]) -> None:
        self._is_single, self._ragged = is_one_at_a_time(metadata), ragged_outputs(metadata)

    def run(self, run: Callable[[slice], dict[str, Any]], count: int) -> dict[str, Array]:
        """`run` takes some of the rows. A ragged output becomes an array of objects, one for each image."""
        if not self._is_single:
            return run(slice(None))
        results = [run(slice(row, row + 1)) for row in range(count)]
        return {name: _joined([each[name] for each in results], is_ragged=name in self._ragged) for name in results[0]}


def as_objects(entries: Sequence[Any]) -> Array:
    return np.fromiter(entries, object, len(entries))


def _joined(parts: Sequence[Any], *, is_ragged: bool) -> Array:
    if is_ragged:
        return as_objects(parts)
    return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate([np.atleast_1d(each) for each in parts])
