"""The one pass of the network over a data set."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.calibration.cache import cache_folder
from edgeood.calibration.store import GOOD, NOT_FINITE, RECORD, UNREADABLE, Store
from edgeood.data.datasets import BATCH_SIZE, Dataset
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import some_of
from edgeood.graph import io
from edgeood.graph.builder import prune
from edgeood.graph.engine_form import integer_target
from edgeood.names import LOGITS, PREFIX
from edgeood.progress import bar, log
from edgeood.runtime.backends import Backend, RuntimeChoice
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

    def __init__(self, model: ir.Model, spec: InputSpec, choice: RuntimeChoice, *, cache: bool) -> None:
        self._model, self._spec, self._choice = model, spec, choice
        self._identity = io.digest(model) if cache else None
        self._loaded: dict[tuple[Feature, ...], Callable[[Array], dict[Feature, Array]]] = {}
        self._backend: Backend | None = None

    @property
    def runtime(self) -> str:
        """Where the network ran. The first extraction settles it."""
        assert self._backend is not None
        return self._backend.name

    @contextmanager
    def extract(self, data: Dataset, features: Sequence[Feature]) -> Iterator[Extracted]:
        identity = self._identity and data.identity()

        def open_store(backend: Backend) -> tuple[Store, ExitStack]:
            with ExitStack() as stack:
                store = Store(stack.enter_context(cache_folder(self._identity, self._spec, backend.name, identity)))
                if store.missing(features, data.count)[0]:
                    self._load(features, backend)
                self._backend = backend
                return store, stack.pop_all()

        if self._backend is None:
            store, held = self._choice.start(open_store, integer_target(self._model))
            log.info("Runtime: %s", self.runtime)
        else:
            store, held = open_store(self._backend)
        with held:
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

    def _load(self, features: Sequence[Feature], backend: Backend) -> None:
        """The network with `features` as its outputs."""
        key = tuple(features)
        if key not in self._loaded:
            model, names = tapped(self._model, features)
            runtime = backend.open_graph(model, BATCH_SIZE)

            def run(inputs: Array) -> dict[Feature, Array]:
                outputs = runtime.run(inputs)
                return {feature: outputs[name] for feature, name in names.items()}

            self._loaded[key] = run

    def _fill(self, store: Store, data: Dataset, lacking: list[Feature], start: int, wanted: Sequence[Feature]) -> None:
        if data.count is not None:
            store.check_space(lacking, data.count - start)
        run = self._loaded[tuple(wanted)]
        logits = next(feature for feature in wanted if feature.key == LOGITS)
        with store.appending(lacking, start) as appender, bar("Running the network", data.count, start) as progress:
            for batch in data.batches(self._spec, start=start, digests=True, overlap=self.runtime != "cpu"):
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
