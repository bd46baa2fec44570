"""The one pass of the network over a data set."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.calibration.cache import cache_folder
from edgeood.calibration.store import GOOD, NOT_FINITE, RECORD, UNREADABLE, Store
from edgeood.data.datasets import Dataset
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import some_of
from edgeood.graph import io
from edgeood.graph.builder import prune
from edgeood.names import LOGITS, PREFIX
from edgeood.progress import bar, log
from edgeood.runtime.graphs import open_graph
from edgeood.scores.features import Feature, ScoreBuilder
from edgeood.scores.rows import Rows


@dataclass(frozen=True)
class Extracted:
    store: Store
    records: Array  # one for each image, usable or not

    @property
    def usable(self) -> Array:
        return np.flatnonzero(self.records["status"] == GOOD)

    def rows(self, labels: Array | None = None) -> Rows:
        """The usable images, with their predicted classes unless `labels` are given for them."""
        usable = self.usable
        return Rows(self.store, usable, self.records["predicted"][usable] if labels is None else labels, len(usable))


class Extractor:
    """Runs `model` for the features that the cache lacks."""

    def __init__(self, model: ir.Model, spec: InputSpec, runtime: str, *, cache: bool) -> None:
        self._model, self._spec, self._runtime = model, spec, runtime
        self._identity = io.digest(model) if cache else None
        self._loaded: dict[tuple[Feature, ...], Callable[[Array], dict[Feature, Array]]] = {}

    @contextmanager
    def extract(self, data: Dataset, features: Sequence[Feature]) -> Iterator[Extracted]:
        with cache_folder(self._identity, self._spec, self._runtime, self._identity and data.identity()) as folder:
            store = Store(folder)
            lacking, start = store.missing(features, data.count)
            if start:
                log.info("Reusing the stored features of %s images", f"{start:,}")
            if lacking:
                self._fill(store, data, lacking, start, features)
            extracted = Extracted(store, store.records())
            for status, problem in ((UNREADABLE, "unreadable"), (NOT_FINITE, "not finite")):
                if len(bad := np.flatnonzero(extracted.records["status"] == status)):
                    names = (data.path(index) or f"row {index}" for index in bad.tolist())
                    log.warning("%d of %d images are %s: %s", len(bad), len(extracted.records), problem, some_of(names))
            yield extracted

    def load(self, features: Sequence[Feature]) -> Callable[[Array], dict[Feature, Array]]:
        """The network with `features` as its outputs."""
        key = tuple(features)
        if key not in self._loaded:
            model, names = tapped(self._model, features)
            runtime = open_graph(model, self._runtime)

            def run(inputs: Array) -> dict[Feature, Array]:
                outputs = runtime.run(inputs)
                return {feature: outputs[name] for feature, name in names.items()}

            self._loaded[key] = run
        return self._loaded[key]

    def _fill(self, store: Store, data: Dataset, lacking: list[Feature], start: int, wanted: Sequence[Feature]) -> None:
        if data.count is not None:
            store.check_space(lacking, data.count - start)
        run = self.load(wanted)
        logits = next(feature for feature in wanted if feature.key == LOGITS)
        with store.appending(lacking, start) as appender, bar("Running the network", data.count, start) as progress:
            for batch in data.batches(self._spec, start=start, digests=True, overlap=self._runtime != "cpu"):
                values = run(batch.inputs)
                records = np.zeros(len(batch.inputs), RECORD)
                records["group"], records["digest"] = batch.groups, batch.digests
                records["predicted"] = values[logits].argmax(axis=1)
                for array in (batch.inputs.reshape(len(records), -1), *values.values()):
                    records["status"][~np.isfinite(array).all(axis=1)] = NOT_FINITE
                for row, error in batch.errors.items():
                    log.warning("Skipping %s", error)
                    records["status"][row] = UNREADABLE
                appender.append(values, records)
                progress.update(len(records))


def tapped(model: ir.Model, features: Sequence[Feature]) -> tuple[ir.Model, dict[Feature, str]]:
    """A copy of the network whose outputs are `features`, and each one's name there."""
    op = ScoreBuilder(model.clone())
    values = {feature: op.take(feature) for feature in features}
    op.model.graph.outputs.clear()
    names = {feature: f"{PREFIX}feature_{index}" for index, feature in enumerate(values)}
    for feature, value in values.items():
        op.output(names[feature], value, feature.width)
    return prune(op.model), names
