"""Making a calibration from images."""

from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.artifact.format import Calibration, Header
from edgeood.calibration.artifact.refit import refit
from edgeood.calibration.doubt.training_set import first_training_set
from edgeood.calibration.features.deployed import DeployedNetwork, signature
from edgeood.calibration.features.extraction import Extractor
from edgeood.calibration.held_out import copies
from edgeood.calibration.held_out.conformal import require_enough
from edgeood.calibration.held_out.samples import NormalImages, Samples
from edgeood.calibration.threshold.selection import Fit, Selection, select
from edgeood.calibration.update.heatmaps import keep_for_heatmap
from edgeood.data.datasets.batches import Dataset
from edgeood.data.datasets.opening import open_data
from edgeood.errors import NotApplicableError
from edgeood.heatmap.fit import HEATMAP_IMAGES, fit_heatmap, heatmap_for
from edgeood.precision.engine_form import integer_target
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.runtime.description import Description
from edgeood.scores.core.base import Score
from edgeood.scores.verdict.combined import Fitted


def open_calibration_data(data: Any, recipe: Recipe) -> Dataset:
    """Also refuses too few images, before the model is loaded."""
    dataset = open_data(data)
    dataset.ready_frames = recipe.input == "uint8"
    if dataset.count is not None:
        require_enough(dataset.count, recipe.false_alarm_rate)
    return dataset


def fit_calibration(
    network: DeployedNetwork, score: Score, data: Dataset, recipe: Recipe, request: Request, *, with_heatmap: bool
) -> tuple[Calibration, str, list[str]]:
    """The calibration, the runtime that the network ran on, and the images that were set aside."""
    source, anatomy, extractor = network.source, network.anatomy, network.extractor([score], request)
    description = Description(
        model=source.name,
        method=recipe.method,
        precision=recipe.precision,
        target=integer_target(network.model),
        top1_agreement=network.plan.agreement,
        input=source.input,
        classes=source.classes,
        kind=source.network.kind,
        taps=tuple(tap.name for tap in anatomy.taps),
        trajectory_layers=tuple(score.layers),
        input_range=network.input_range,
        second_opinion=network.joined.cost if network.joined else None,
    )
    header = Header(
        recipe=recipe.for_network(request.model.logits, anatomy, source.input),
        description=description,
        fingerprint=source.fingerprint,
        taps=anatomy.taps,
        embedding=anatomy.embedding,
        user_chose_taps=anatomy.user_chose_taps,
        plan=network.plan,
        has_frames=None,
        second_opinion=network.joined.second_opinion if network.joined else None,
    )
    calibration, set_aside = fit_on_images(
        header, signature(source, anatomy), score, extractor, data, with_heatmap=with_heatmap, cache=request.cache
    )
    return calibration, extractor.runtime, set_aside


def fit_on_images(
    header: Header,
    signature: Array,
    score: Score,
    extractor: Extractor,
    data: Dataset,
    *,
    with_heatmap: bool,
    cache: bool = False,
) -> tuple[Calibration, list[str]]:
    """A calibration for the network that the header describes, and the images that were set aside."""
    recipe, anatomy = header.recipe, score.anatomy
    with select(anatomy, header.description.classes, extractor, data, recipe) as selection:
        rows, kind = selection.labelled_for(score)
        log.info("Fitting %s. Labels: %s", recipe.method, kind)
        fit = selection.fit(score, rows)
        samples = _with_evidence(fit, selection, score)
        if header.description.gives_labels:
            samples = replace(samples, training_set=first_training_set(score, selection, fit))
        extractor.unload()
        pictured = copies.at_hand(data, selection.images.rows, selection.images.scenes, HEATMAP_IMAGES).indices
    description = replace(
        header.description,
        classes=selection.classes,
        images=len(rows),
        skipped_images=selection.skipped,
        labels=kind,
        classes_without_images=tuple(np.setdiff1d(np.arange(anatomy.classes), rows.labels).tolist()),
        scenes=len(np.unique(selection.images.scenes)),
        set_aside_images=len(selection.set_aside),
        threshold_from=selection.threshold_from,
        rejected_examples=0,
    )
    header = replace(header, description=description, has_frames=data.has_frames(extractor.spec))
    calibration = Calibration(
        **{each.name: getattr(header, each.name) for each in fields(Header)},
        signature=signature,
        fitted=Fitted(fit.statistics),
        held_out=np.zeros(0, np.float32),
        digests=np.unique(selection.records["digest"]),
        rejected_digests=np.zeros(0, np.int64),
        probe=None,
        samples=samples,
        heatmap=None,
    )
    if with_heatmap:
        with suppress(NotApplicableError):
            heatmap = fit_heatmap(
                heatmap_for(anatomy, extractor.spec), extractor.model, data.recall(extractor.spec, pictured)
            )
            calibration = replace(calibration, heatmap=heatmap)
    elif cache:
        keep_for_heatmap(calibration, anatomy, data.recall(extractor.spec, pictured))
    return refit(calibration, score, rate=recipe.false_alarm_rate), selection.set_aside


def _with_evidence(fit: Fit, selection: Selection, score: Score) -> Samples:
    data, extractor, images = selection.data, selection.extractor, selection.images
    samples = fit.samples
    conditions: list[NormalImages] = []
    for condition, is_member in zip(fit.samples.conditions, fit.members, strict=True):
        count = copies.FURTHER_FAULTY_IMAGES if conditions else copies.FAULTY_IMAGES
        rows, scenes = images.rows[is_member], images.scenes[is_member]
        samples = copies.with_cause_examples(samples, score, extractor, data, rows, scenes, condition.appearance.view)
        originals = copies.at_hand(data, rows, scenes, count)
        conditions.append(copies.with_faulty_copies(condition, score, fit.statistics, extractor, data, originals))
    unrelated = copies.unrelated_sample(score, fit.statistics, extractor)
    return replace(samples, conditions=tuple(conditions), unrelated=unrelated)
