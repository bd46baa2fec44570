"""The one pass of the network over a data set."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.calibration.features.store import GOOD, NOT_FINITE, RECORD, UNREADABLE, Store
from edgeood.data.datasets.batches import BATCH_SIZE, Batch, Dataset, Images
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import some_of
from edgeood.graph.core import io
from edgeood.graph.core.builder import prune
from edgeood.graph.preprocess.layout import pixel_layout
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.names import LOGITS, PREFIX
from edgeood.precision.engine_form import integer_target
from edgeood.progress import bar, log
from edgeood.runtime.backends import Backend, RuntimeChoice
from edgeood.runtime.base import Runtime
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import Feature, ScoreBuilder, shared_features
from edgeood.scores.core.rows import Rows
from edgeood.storage.cache import cache_folder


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
    """Runs `model` for `features`, on the images for which the cache lacks them."""

    def __init__(
        self, model: ir.Model, spec: InputSpec, features: Sequence[Feature], choice: RuntimeChoice, *, cache: bool
    ) -> None:
        self.model, self.spec, self._features, self._choice = model, spec, list(dict.fromkeys(features)), choice
        self._identity = io.digest(model) if cache else None
        self._backend: Backend | None = None
        self._network: Runtime | None = None
        self._is_quiet = False

    @classmethod
    def for_score(cls, score: Score, model: ir.Model, spec: InputSpec, choice: RuntimeChoice) -> "Extractor":
        """For a few images, which are not worth a place in the cache."""
        features = [*shared_features(score.anatomy), *score.own_features]
        return cls(model, spec, features, choice, cache=False)

    @property
    def runtime(self) -> str:
        """Where the network ran. The first extraction decides it."""
        assert self._backend is not None
        return self._backend.name

    def layout(self, own: PixelLayout) -> PixelLayout:
        """Of its inputs, which differs from the network's `own` where a bundle takes bytes."""
        return pixel_layout(self.spec, None) or own

    @contextmanager
    def extract(self, data: Dataset, *, quietly: bool = False) -> Iterator[Extracted]:
        identity, self._is_quiet = self._identity and data.identity(), quietly
        if self._backend is None:
            opened = self._choice.start(lambda each: self._open(each, data, identity), integer_target(self.model))
            log.info("Runtime: %s", self.runtime)
        else:
            opened = self._open(self._backend, data, identity)
        store, rows, folder = opened
        with folder, store:
            if rows is None or len(rows):
                self._fill(store, data, rows)
            extracted = Extracted(store, store.records()[: data.count if rows is not None else None])
            if identity:
                folder.close()  # its lock; a temporary folder has to stay
            if not quietly:
                _warn_of_unusable(extracted.records, data)
            yield extracted

    def unload(self) -> None:
        """Free the network's memory."""
        self._network = None

    def _open(self, backend: Backend, data: Dataset, identity: str | None) -> tuple[Store, Array | None, ExitStack]:
        """The store, the rows to run (None for all of a stream), and what holds the store's folder."""
        with ExitStack() as folder, ExitStack() as on_failure:
            path = folder.enter_context(cache_folder(self._identity, self.spec, backend.name, identity))
            store = on_failure.enter_context(Store(path, self._features))
            rows = self._rows_to_run(store, data) if isinstance(data, Images) else None
            if self._network is None and (rows is None or len(rows)):
                self._network = backend.open_graph(tapped(self.model, self._features), BATCH_SIZE)
            self._backend = backend
            on_failure.pop_all()
            return store, rows, folder.pop_all()

    def _rows_to_run(self, store: Store, data: Images) -> Array:
        missing, unreadable = store.missing(data.count)
        if (stored := data.count - len(missing) - len(unreadable)) and not self._is_quiet:
            log.info("Reusing the stored features of %s images", f"{stored:,}")
        # What kept an image from being read, such as a missing plugin or a network drive, may be gone.
        retried = data.subset(unreadable).batches(self.spec)
        is_readable = [row not in batch.errors for batch in retried for row in range(len(batch.inputs))]
        return np.union1d(missing, unreadable[is_readable])

    def _fill(self, store: Store, data: Dataset, rows: Array | None) -> None:
        if data.count is not None:
            need = store.check_space(data.count)
            if not self._is_quiet:
                log.info("The features of %s images need %s of disk", f"{data.count:,}", need)
        if isinstance(data, Images) and rows is not None and len(rows) < data.count:
            data = data.subset(rows)
        done = 0
        with bar("Running the network", data.count) as progress:
            for batch in data.batches(self.spec, digests=True, overlap=self.runtime != "cpu"):
                places = np.arange(done, done := done + len(batch.inputs))
                store.write(places if rows is None else rows[places], *self._run(batch))
                progress.update(len(places))

    def _run(self, batch: Batch) -> tuple[dict[Feature, Array], Array]:
        assert self._network is not None
        values = dict(zip(self._features, _in_order(self._network.run(batch.inputs)), strict=True))
        records = np.zeros(len(batch.inputs), RECORD)
        records["group"], records["digest"] = batch.groups, batch.digests
        records["predicted"] = next(
            (each.argmax(axis=1) for feature, each in values.items() if feature.key == LOGITS), 0
        )
        for array in (batch.inputs.reshape(len(records), -1), *values.values()):
            records["status"][~np.isfinite(array).all(axis=1)] = NOT_FINITE
        for row, error in batch.errors.items():
            log.warning("Skipping %s", error)
            records["status"][row] = UNREADABLE
        return values, records


def tapped(model: ir.Model, features: Sequence[Feature]) -> ir.Model:
    """A copy of the network whose outputs are `features`."""
    op = ScoreBuilder(model.clone())
    values = [op.take(feature) for feature in features]
    op.model.graph.outputs.clear()
    for index, (feature, value) in enumerate(zip(features, values, strict=True)):
        op.output(_output_name(index), value, feature.width)
    return prune(op.model)


def _output_name(index: int) -> str:
    return f"{PREFIX}feature_{index}"


def _in_order(outputs: dict[str, Array]) -> list[Array]:
    return [outputs[_output_name(index)] for index in range(len(outputs))]


def _warn_of_unusable(records: Array, data: Dataset) -> None:
    for status, problem in ((UNREADABLE, "unreadable"), (NOT_FINITE, "not finite")):
        if len(bad := np.flatnonzero(records["status"] == status)):
            names = map(data.name_of, bad.tolist())
            log.warning("%d of %d images are %s: %s", len(bad), len(records), problem, some_of(names))
