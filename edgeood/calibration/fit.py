"""Making a calibration from images."""

from typing import Any

import numpy as np

from edgeood.calibration.artifact import Calibration
from edgeood.calibration.deployed import DeployedNetwork, signature
from edgeood.calibration.score_probe import ScoreProbe
from edgeood.calibration.selection import select
from edgeood.calibration.threshold import require_enough
from edgeood.data.datasets import Dataset
from edgeood.data.opening import open_data
from edgeood.precision.engine_form import integer_target
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.runtime.description import Description
from edgeood.scores.base import Score
from edgeood.scores.stored import StoredScore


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
        statistics, held_out = selection.fit(score, rows)
        stored = StoredScore(score, statistics)
        probe = ScoreProbe.make(stored, rows)
        fault_scores = {fault: stored.of_rows(each) for fault, each in selection.faulty.items()}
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
        images=len(rows),
        skipped_images=selection.skipped,
        labels=kind,
        classes_without_images=tuple(np.setdiff1d(np.arange(anatomy.classes), rows.labels).tolist()),
        false_alarm_rate=rate,
        expected_false_alarm_rate=rate,  # `at_rate` settles these two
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
        statistics=statistics,
        held_out=held_out,
        digests=np.unique(selection.records["digest"]),
        probe=probe,
        fault_scores=fault_scores,
    )
    return calibration.at_rate(rate), extractor.runtime, selection.set_aside
