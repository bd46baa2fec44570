"""Turning a calibration's images into the training set of `doubt`."""

from dataclasses import replace

import numpy as np
from scipy.cluster import hierarchy

from edgeood.arrays import Array, spread
from edgeood.calibration.cleaning.labels import choose_labels
from edgeood.calibration.cleaning.sorting import Sorted
from edgeood.calibration.held_out.conformal import FOLDS, assign_folds, one_a_scene
from edgeood.calibration.held_out.doubt_examples import Examples, TrainingSet, Warps, any_rarity, examples_of, room_for
from edgeood.calibration.held_out.samples import Sample, Samples
from edgeood.calibration.threshold.combining import fit_combined
from edgeood.calibration.threshold.selection import Fit, Selection
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import doubt_features, reject_features
from edgeood.scores.core.kernel import Embedding
from edgeood.scores.core.rows import Rows

# Photographs of one shelf are no near copies, yet the network takes them for the same. An image's nearest neighbour is
# then nearer than its eighth by this ratio, or more. Chosen on benchmarks/own_models.
_NEIGHBOURS, _MUCH_NEARER = 8, 0.63
_MOST_COMPARED = 512


def first_training_set(score: Score, selection: Selection, fit: Fit) -> TrainingSet:
    """From the training images and the unseen ones together."""
    images, features = selection.images, doubt_features(score.anatomy)
    wanted = "pred" if selection.recipe.labels == "pred" else "auto"
    labels, kind = choose_labels(selection.data, selection.records, selection.classes, wanted)
    rows, folds = images.rows, assign_folds(labels, images.scenes)
    keys, embedding = tuple(each.key for each in features), Embedding.fit(rows, features)

    def examples_at(places: Array, of: Rows | None = None) -> Examples:
        true = labels[places] if kind.startswith("true") else None
        return examples_of(score, keys, embedding, of or rows[places], true, folds[places])

    scores = np.concatenate(fit_combined(score, fit.statistics, fit.samples)[1])
    rarity, judged = np.full(len(rows), np.nan), np.concatenate(fit.places)
    rarity[judged] = (len(scores) - np.searchsorted(np.sort(scores), scores)) / (len(scores) + 1)
    others, room = np.setdiff1d(np.arange(len(rows)), judged), room_for(score.anatomy.classes)
    others = others[spread(len(others), max(room // 2, room - len(judged)))]
    kept = np.union1d(others, np.sort(judged)[spread(len(judged), room - len(others))])
    examples = replace(
        examples_at(kept),
        is_unseen=np.zeros(len(kept), bool) if selection.is_unseen is None else selection.is_unseen[kept],
        may_be_trained_on=np.full(len(kept), selection.warped is not None),
        conditions=np.argmax(fit.members, axis=0)[kept],
        rarity=rarity[kept],
    )
    if _repeat_each_other(examples.vectors[examples.is_judged]):
        examples = replace(examples, folds=_folds_by_likeness(examples))
        folds[kept] = examples.folds
    if (warped := selection.warped) is None:
        return TrainingSet(keys, embedding, examples)
    originals = examples_at(warped.places)
    copies = replace(examples_at(warped.places, warped.rows), labels=originals.labels)
    return TrainingSet(keys, embedding, examples, Warps(originals, copies, warped.weight))


def with_images(
    training_set: TrainingSet, score: Score, images: Sorted, labels: Array | None, conditions: Array
) -> TrainingSet:
    """An update's images, which the network is taken not to have seen."""
    rows, judged = images.rows, one_a_scene(images.scenes)
    folds = assign_folds(rows.labels if labels is None else labels, images.scenes)
    rarity = np.full(len(rows), np.nan)
    rarity[judged] = any_rarity(len(judged))
    added = examples_of(score, training_set.features, training_set.embedding, rows, labels, folds)
    added = replace(added, is_unseen=np.ones(len(rows), bool), conditions=conditions, rarity=rarity)
    return training_set.with_examples(added, score.anatomy.classes)


def training_set_from_samples(score: Score, samples: Samples) -> TrainingSet:
    """For a calibration that kept no labels, and other features."""
    normal, features = [each.sample for each in samples.conditions], reject_features(score.anatomy)
    rows = sum(normal, Sample()).rows
    keys, embedding = tuple(each.key for each in features), Embedding.fit(rows, features)
    examples = examples_of(score, keys, embedding, rows, None, assign_folds(rows.labels, np.arange(len(rows))))
    conditions = np.repeat(np.arange(len(normal)), list(map(len, normal)))
    training_set = TrainingSet(keys, embedding, replace(examples, conditions=conditions, rarity=any_rarity(len(rows))))
    return training_set.with_rejected(score, samples.rejected.rows) if samples.rejected else training_set


def _repeat_each_other(vectors: Array) -> bool:
    if len(vectors := vectors[:_MOST_COMPARED]) <= FOLDS * _NEIGHBOURS:
        return False
    gaps = np.median(np.sort(1 - vectors @ vectors.T)[:, [1, _NEIGHBOURS]], axis=0)
    return bool(gaps[0] < _MUCH_NEARER * gaps[1])


def _folds_by_likeness(examples: Examples) -> Array:
    """Each class in clusters, so that an image is held out with all that are like it."""
    folds = examples.folds.copy()
    for label in np.flatnonzero(np.bincount(examples.labels) > FOLDS):
        own = examples.labels == label
        folds[own] = (hierarchy.fcluster(hierarchy.ward(examples.vectors[own]), FOLDS, "maxclust") + label) % FOLDS
    return folds
