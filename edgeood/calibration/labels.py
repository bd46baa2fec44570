"""Deciding which class each calibration image counts for."""

from collections.abc import Sequence

import numpy as np

from edgeood.arrays import Array
from edgeood.data.classes import Classes
from edgeood.data.datasets import NO_GROUP, Dataset
from edgeood.errors import EdgeoodError, some_of


class NoLabelsError(EdgeoodError):
    """The data has no true labels that fit the model."""


def true_labels(data: Dataset, groups: Array, classes: Classes) -> Array:
    if (groups == NO_GROUP).any():
        raise NoLabelsError("the data has no labels" if (groups == NO_GROUP).all() else "some images have no class")
    mapping: Sequence[int | None] = range(len(classes.names))
    if data.group_names is not None:
        mapping = classes.indices(data.group_names)
        # A loader over the training set numbers its classes as the model does, whatever they are called.
        is_numbered = data.groups_are_indices and len(mapping) == len(classes.names) and classes.names[0] == "0"
        if None in mapping and is_numbered:
            mapping = range(len(mapping))
        if unknown := [name for name, index in zip(data.group_names, mapping, strict=True) if index is None]:
            raise NoLabelsError(f"no class of the model is named {some_of(map(repr, unknown), 3)}")
    if groups.min() < 0 or groups.max() >= len(mapping):
        raise EdgeoodError(
            f"The labels run from {groups.min()} to {groups.max()}, and the model has {len(mapping)} classes.\n"
            "Number them from 0 in the order of the logits, or use --labels pred."
        )
    return np.asarray(mapping)[groups]


def choose_labels(data: Dataset, records: Array, classes: Classes, wanted: str) -> tuple[Array, str]:
    """The labels of these records, and a phrase that says which kind they are."""
    if wanted == "pred":
        return records["predicted"], "predicted"
    try:
        labels = true_labels(data, records["group"], classes)
    except NoLabelsError as reason:
        if wanted == "auto":
            return records["predicted"], f"predicted, since {reason}"
        raise EdgeoodError(
            f"Cannot use true labels: {reason}.\nName the classes with --classes, or use --labels pred."
        ) from None
    _require_better_than_chance(labels, records["predicted"], len(classes.names))
    return labels, f"true; the model agrees on {np.mean(labels == records['predicted']):.1%}"


def _require_better_than_chance(labels: Array, predicted: Array, classes: int) -> None:
    """Recall is averaged over classes, so that always answering the commonest one does not pass."""
    counts = np.bincount(labels)
    present = counts > 0
    recall = np.mean(np.bincount(labels, labels == predicted)[present] / counts[present])
    chance = 1 / (present.sum() if present.sum() > 1 else classes)
    noise = np.sqrt(chance * (1 - chance) * np.mean(1 / counts[present]) / present.sum())
    if recall <= chance + np.clip(2 * noise, 0.1 * (1 - chance), 0.5 * (1 - chance)):
        raise EdgeoodError(
            f"The model agrees with the labels on {recall:.1%} of a class's images, and chance is {chance:.1%}. "
            "The class order or the preprocessing is wrong.\n"
            "Check --classes, --mean, --std and --channel-order, or use --labels pred."
        )
