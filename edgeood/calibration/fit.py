"""Making a calibration from images."""

import io
from typing import Any

import numpy as np

from edgeood.arrays import spread
from edgeood.cache import kept
from edgeood.calibration.artifact import Calibration
from edgeood.calibration.deployed import DeployedNetwork, signature
from edgeood.calibration.extraction import Extractor
from edgeood.calibration.heatmap_fit import HEATMAP_IMAGES, fit_heatmap
from edgeood.calibration.samples import Sample, Samples, Site, kept_features, room_for
from edgeood.calibration.selection import Selection, scenes_at_hand, select
from edgeood.calibration.settling import settle
from edgeood.calibration.threshold import Fit, require_enough
from edgeood.data.datasets import Dataset
from edgeood.data.opening import open_data
from edgeood.errors import NotApplicableError
from edgeood.precision.engine_form import integer_target
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.runtime.description import Description
from edgeood.scores.base import Score, Statistics
from edgeood.scores.heatmap import Heatmap


def open_calibration_data(data: Any, recipe: Recipe) -> Dataset:
    """Also refuses too few images, before the model is loaded."""
    dataset = open_data(data)
    dataset.ready_frames = recipe.input == "uint8"
    if dataset.count is not None:
        require_enough(dataset.count, recipe.false_alarm_rate)
    return dataset


def fit_calibration(
    network: DeployedNetwork, score: Score, data: Dataset, recipe: Recipe, request: Request
) -> tuple[Calibration, str, list[str]]:
    """The calibration, the runtime that the network ran on, and the images that were set aside."""
    source, anatomy, rate = network.source, network.anatomy, recipe.false_alarm_rate
    extractor = network.extractor([score], request)
    with select(network, extractor, data, recipe) as selection:
        extractor.unload()
        rows, kind = selection.labelled_for(score)
        log.info("Fitting %s. Labels: %s", recipe.method, kind)
        fit = selection.fit(score, rows)
        samples = _keep_samples(selection, score, fit)
        heatmap = _fit_heatmap(selection, extractor)
    description = Description(
        model=source.name,
        method=recipe.method,
        precision=recipe.precision,
        target=integer_target(network.model),
        top1_agreement=network.plan.agreement,
        input=source.input,
        classes=selection.network.source.classes,
        kind=source.network.kind,
        taps=tuple(tap.name for tap in anatomy.taps),
        trajectory_layers=tuple(score.layers),
        images=len(rows),
        skipped_images=selection.skipped,
        labels=kind,
        classes_without_images=tuple(np.setdiff1d(np.arange(anatomy.classes), rows.labels).tolist()),
        false_alarm_rate=rate,
        expected_false_alarm_rate=rate,  # `settle` settles these two
        threshold=0.0,
        input_range=network.input_range,
        scenes=len(np.unique(selection.scenes)),
        set_aside_images=len(selection.set_aside),
        threshold_from=selection.threshold_from,
    )
    calibration = Calibration(
        recipe=recipe.for_network(request.model.logits, anatomy, source.input),
        description=description,
        fingerprint=source.fingerprint,
        taps=anatomy.taps,
        embedding=anatomy.embedding,
        user_chose_taps=anatomy.user_chose_taps,
        plan=network.plan,
        has_frames=data.has_frames(source.input),
        signature=signature(source, anatomy),
        statistics=fit.statistics,
        held_out=fit.held_out,
        digests=np.unique(selection.records["digest"]),
        rejected_digests=np.zeros(0, np.int64),
        probe=None,
        samples=samples,
        heatmap=heatmap,
    )
    return settle(calibration, score), extractor.runtime, selection.set_aside


def _fit_heatmap(selection: Selection, extractor: Extractor) -> Statistics:
    """Always, so that `explain` has a map for any bundle."""
    network, data, rows = selection.network, selection.data, selection.rows.indices
    rows = rows[scenes_at_hand(data, rows, selection.scenes)]
    rows = rows[spread(len(rows), HEATMAP_IMAGES)]

    def fit() -> Statistics:
        try:
            return fit_heatmap(Heatmap(network.anatomy), network.model, data.recall(network.source.input, rows))
        except NotApplicableError:
            return {}

    if (identity := extractor.identity(data)) is None:
        return fit()
    anatomy = network.anatomy
    content = kept(lambda: _as_bytes(fit()), "heatmap", *identity, anatomy.hidden, anatomy.pixels, rows.tolist())
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def _as_bytes(statistics: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), **statistics)
    return file.getvalue()


def _keep_samples(selection: Selection, score: Score, fit: Fit) -> Samples:
    features = kept_features(score, fit.statistics)
    chosen = np.argsort(fit.places)[spread(len(fit.places), room_for(features))]
    faults = {name: Sample.of(each, features) for name, each in selection.faulty.items()}
    return Samples((Site(Sample.of(selection.rows[fit.places[chosen]], features), faults),), fit.parts[chosen])
