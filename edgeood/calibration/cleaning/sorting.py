"""Sorting normal images into scenes and conditions, and setting aside those that belong to none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.cleaning.grouping import find_groups
from edgeood.calibration.cleaning.labels import foreign_folders, labels_if_any
from edgeood.calibration.cleaning.outliers import RARE, find_outliers, is_fault, is_featureless, light_of
from edgeood.calibration.cleaning.scenes import find_scenes
from edgeood.calibration.features.extraction import Extracted
from edgeood.calibration.held_out.appearance import is_fixed_view
from edgeood.calibration.held_out.conformal import FOLDS
from edgeood.data.datasets.batches import Dataset
from edgeood.data.labels.classes import Classes
from edgeood.data.video.frames import Frame
from edgeood.errors import some_of
from edgeood.graph.anatomy import Anatomy
from edgeood.progress import log
from edgeood.scores import DEFAULT_METHOD, method_for
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import picture_statistics
from edgeood.scores.core.rows import Rows

_FAULTY, _APART = -1, -2


@dataclass(frozen=True)
class Sorted:
    rows: Rows  # those that belong, with their predicted classes
    scenes: Array
    conditions: Array  # each row's, numbered from the commonest
    outliers: Array  # for each condition, the scenes that were set aside from it


def sort_images(
    anatomy: Anatomy,
    classes: Classes,
    extracted: Extracted,
    kept: Array,
    data: Dataset,
    *,
    keep_outliers: bool,
    require: Callable[[int], None],
    earlier: Sequence[Mapping[str, Array]] = (),
) -> Sorted:
    """Of the `kept` rows. `require` refuses too few different images, and `earlier` is known conditions' light."""
    if not keep_outliers:
        kept = kept[~np.isin(extracted.records["group"][kept], foreign_folders(data, classes))]
    records, score = (
        extracted.records[kept],
        method_for(DEFAULT_METHOD, has_classes=anatomy.logits is not None)(anatomy),
    )
    require(len(np.unique(records["digest"])))
    rows = Rows(extracted.store, kept, records["predicted"], len(kept))
    videos = {each.path for each in map(data.part, kept.tolist()) if isinstance(each, Frame)}
    scenes = find_scenes(rows, anatomy, records["digest"], len(videos))
    labels = labels_if_any(data, records["group"], classes)
    groups = _find_conditions(score, rows, scenes, labels, None if keep_outliers else earlier)
    is_apart = groups == _APART
    groups[is_apart] = 0
    for group in range(1, groups.max() + 1):
        if len(np.unique(scenes[own := groups == group])) < FOLDS:  # beside the days' variety, the nights may be one
            scenes[own] = find_scenes(rows[own], anatomy, records["digest"][own], 0) + group * len(rows)
    is_aside, outliers = groups == _FAULTY, np.zeros(groups.max() + 1, np.int64)
    for group in range(0 if keep_outliers else len(outliers)):
        own = np.flatnonzero(groups == group)
        own = own[find_outliers(score, rows[own], scenes[own], None if labels is None else labels[own], is_apart[own])]
        is_aside[own], outliers[group] = True, len(np.unique(scenes[own]))
    if is_aside.any() and not is_aside.all():
        log.warning(
            "Setting aside %d of %d images, which are unlike the rest: %s\nIf they are normal, add more like them or "
            "give --keep-strangers.",
            is_aside.sum(),
            len(kept),
            some_of(map(data.name_of, kept[is_aside].tolist()), 20),
        )
    belonging = Rows(extracted.store, kept[~is_aside], rows.labels[~is_aside], int(np.sum(~is_aside)))
    return Sorted(belonging, scenes[~is_aside], groups[~is_aside], outliers)


def _find_conditions(
    score: Score, rows: Rows, scenes: Array, labels: Array | None, earlier: Sequence[Mapping[str, Array]] | None
) -> Array:
    """Each row's, `_FAULTY` or `_APART`. With None for `earlier`, no group is taken for a fault."""
    if (layout := score.anatomy.pixels) is None:
        return np.zeros(len(rows), np.int64)
    _, first, scene_of = np.unique(scenes, return_index=True, return_inverse=True)
    pictures = rows[first].read(picture_statistics(layout))
    by_scene = find_groups(pictures, np.bincount(scene_of), None if labels is None else labels[first])
    groups = by_scene[scene_of]
    members = {
        each: rows[groups == each] for each in np.argsort(-np.bincount(by_scene), kind="stable") if each in by_scene
    }
    showing = {each: light_of(own, layout) for each, own in members.items() if not is_featureless(own, layout)}

    # A rare group joins the commonest, where its images may be found to be outliers, unless a fixed camera took it.
    conditions, count = np.full(len(rows), _APART), 0
    for group, own in members.items():
        is_rare = np.sum(by_scene == group) < max(FOLDS, RARE * len(by_scene))
        if count and is_rare and (len(own) < FOLDS or not is_fixed_view(score, own)):
            continue
        others = [light for each, light in showing.items() if each != group]
        if earlier is not None and is_fault(score, own, layout, [*earlier, *others]):
            conditions[groups == group] = _FAULTY
        else:
            conditions[groups == group], count = count, count + 1
    return conditions
