"""Making a calibration from images."""

from typing import Any

import numpy as np

from edgeood.calibration.artifact import Calibration
from edgeood.calibration.deployed import DeployedNetwork, signature
from edgeood.calibration.labels import choose_labels
from edgeood.calibration.score_probe import ScoreProbe
from edgeood.calibration.threshold import cross_fit, require_enough, threshold_for
from edgeood.data.datasets import BATCH_SIZE, Dataset
from edgeood.data.opening import open_data
from edgeood.data.preprocessing import InputSpec
from edgeood.precision.engine_form import integer_target
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.runtime.description import Description
from edgeood.scores.base import Score


def open_calibration_data(data: Any, recipe: Recipe) -> Dataset:
    """Also refuses too few images, before the model is loaded."""
    dataset = open_data(data)
    dataset.ready_frames = recipe.input == "uint8"
    if dataset.count is not None:
        require_enough(dataset.count, recipe.false_alarm_rate)
    return dataset


def fit_calibration(
    network: DeployedNetwork, score: Score, data: Dataset, recipe: Recipe, request: Request
) -> tuple[Calibration, str]:
    """The calibration, and the runtime that the network ran on."""
    source, anatomy, rate = network.source, network.anatomy, recipe.false_alarm_rate
    input_range = _input_range(data, source.input)
    extractor = network.extractor([score], request)
    with extractor.extract(data) as extracted:
        extractor.unload()
        records = extracted.records[extracted.usable]
        require_enough(len(records), rate, "usable")
        labels, kind = choose_labels(data, records, source.classes, score.labels_for(recipe.labels))
        log.info("Fitting %s. Labels: %s", recipe.method, kind)
        rows = extracted.rows(labels)
        statistics, held_out = cross_fit(score, rows, records["digest"], rate)
        probe = ScoreProbe.make(score, statistics, rows)
    threshold, expected = threshold_for(held_out, rate)
    description = Description(
        model=source.name,
        method=recipe.method,
        precision=recipe.precision,
        target=integer_target(network.model),
        top1_agreement=network.plan.agreement,
        input=source.input,
        classes=source.classes,
        taps=tuple(tap.name for tap in anatomy.taps),
        trajectory_layers=tuple(score.layers),
        images=len(records),
        skipped_images=len(extracted.records) - len(records),
        labels=kind,
        classes_without_images=tuple(np.setdiff1d(np.arange(anatomy.classes), labels).tolist()),
        false_alarm_rate=rate,
        expected_false_alarm_rate=expected,
        threshold=threshold,
        input_range=input_range,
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
        statistics=statistics,
        held_out=held_out,
        digests=np.unique(records["digest"]),
        probe=probe,
    )
    return calibration, extractor.runtime


def _input_range(data: Dataset, spec: InputSpec) -> tuple[float, float] | None:
    if spec.preprocessing is not None:
        return None
    low, high = np.quantile(data.sample(spec, BATCH_SIZE), [0.001, 0.999]).tolist()
    return low, high
