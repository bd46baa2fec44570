"""Deciding which class each calibration image counts for."""

from collections.abc import Sequence

import numpy as np

from edgeood.arrays import Array
from edgeood.data.datasets.batches import NO_GROUP, Dataset
from edgeood.data.labels.classes import Classes
from edgeood.errors import EdgeoodError, some_of
from edgeood.progress import log

# What people call a folder of images that belong to no class.
_NO_CLASS = frozenset("unknown unknowns other others ood outliers strangers reject rejects rejected junk misc".split())  # noqa: SIM905
_FEWEST_TO_JUDGE = 5  # images of a class


class NoLabelsError(EdgeoodError):
    """The data has no true labels that fit the model."""


def true_labels(data: Dataset, groups: Array, classes: Classes) -> Array:
    if not classes.names:
        raise NoLabelsError("the model has no classes")
    if (groups == NO_GROUP).any():
        raise NoLabelsError("the data has no labels" if (groups == NO_GROUP).all() else "some images have no class")
    mapping: Sequence[int | None] = range(len(classes.names))
    if data.group_names is not None:
        mapping = classes.indices(data.group_names)
        # A loader over the training set numbers its classes as the model does, whatever they are called.
        is_numbered = data.groups_are_indices and len(mapping) == len(classes.names) and classes.names[0] == "0"
        if None in mapping and is_numbered:
            mapping = range(len(mapping))
        if unknown := [
            data.group_names[group] for group in np.unique(groups) if group < len(mapping) and mapping[group] is None
        ]:
            raise NoLabelsError(f"no class of the model is named {some_of(map(repr, unknown), 3)}")
    if groups.min() < 0 or groups.max() >= len(mapping):
        raise EdgeoodError(
            f"The labels run from {groups.min()} to {groups.max()}, and the model has {len(mapping)} classes.\n"
            "Number them from 0 in the order of the logits, or use --labels pred."
        )
    return np.array([NO_GROUP if index is None else index for index in mapping])[groups]


def labels_if_any(data: Dataset, groups: Array, classes: Classes) -> Array | None:
    """None if the data has no true labels that fit the model."""
    try:
        return true_labels(data, groups, classes)
    except EdgeoodError:
        return None


def is_no_class(folder: str) -> bool:
    return folder.casefold().strip("_") in _NO_CLASS


def foreign_folders(data: Dataset, classes: Classes) -> list[int]:
    """The groups of the folders that are no class of the model, beside others that are or that may be."""
    names = list(data.group_names or ())
    unnamed = [group for group, index in enumerate(classes.indices(names)) if index is None]
    is_numbered = data.groups_are_indices and len(names) == len(classes.names)
    if not unnamed or is_numbered:
        return []
    most_are_classes = 2 * len(unnamed) < len(names)
    foreign = [group for group in unnamed if most_are_classes or is_no_class(names[group])]
    if foreign and len(foreign) < len(names):
        log.warning(
            "Setting aside the images in %s, since no class of the model has such a name.\nIf they are normal, rename "
            "the folder or give --keep-strangers.",
            some_of(repr(names[group]) for group in foreign),
        )
        return foreign
    if classes.names and (len(unnamed) < len(names) or len(names) > len(classes.names)):
        log.warning(
            "No class of the model is named %s. Those images count as normal.",
            some_of(repr(names[group]) for group in unnamed),
        )
    return []


def choose_labels(data: Dataset, records: Array, classes: Classes, wanted: str) -> tuple[Array, str]:
    """The labels of these records, and a phrase that says which kind they are."""
    if not classes.names and wanted == "true":
        raise EdgeoodError("--labels true needs a classifier's classes, and this network has none. Leave it out.")
    if not classes.names:
        return records["predicted"], "none"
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
    _require_classes_in_order(labels, records["predicted"], classes.names)
    return labels, f"true; the model agrees on {np.mean(labels == records['predicted']):.1%}"


def _require_better_than_chance(labels: Array, predicted: Array, classes: int) -> None:
    """Recall is averaged over classes, so that always answering the commonest one does not pass."""
    counts = np.bincount(labels)
    present = counts > 0
    recall = np.mean(np.bincount(labels, labels == predicted)[present] / counts[present])
    # By chance a class is recalled as often as it is predicted at all, which for a wide head is far below 1 / present.
    balanced = np.bincount(predicted, 1 / counts[labels] / present.sum(), len(counts))[: len(counts)]
    chance = max(balanced[present].mean() if present.sum() > 1 else 0, 1 / classes)
    noise = np.sqrt(chance * (1 - chance) * np.mean(1 / counts[present]) / present.sum())
    if recall <= chance + np.clip(2 * noise, 0.05 * (1 - chance), 0.5 * (1 - chance)):
        raise EdgeoodError(
            f"The model agrees with the labels on {recall:.1%} of a class's images, and chance is {chance:.1%}. "
            "The class order or the preprocessing is wrong.\n"
            "Check --classes, --mean, --std and --channel-order, or use --labels pred."
        )


def _require_classes_in_order(labels: Array, predicted: Array, names: Sequence[str]) -> None:
    """Refuse if swapping some classes' names would agree clearly better. A model that is merely weak does not."""
    from scipy import optimize  # an update has no use for it, and it takes a while to import

    judged = np.flatnonzero(np.bincount(labels) >= _FEWEST_TO_JUDGE)
    is_among = np.isin(labels, judged) & np.isin(predicted, judged)
    confusion = np.zeros((len(judged),) * 2)
    np.add.at(confusion, (np.searchsorted(judged, labels[is_among]), np.searchsorted(judged, predicted[is_among])), 1)
    rows, best = optimize.linear_sum_assignment(confusion, maximize=True)
    own, swapped = confusion.diagonal(), confusion[rows, best]
    is_wrong = swapped > 2 * own
    if is_wrong.sum() > 1 and (swapped - own)[is_wrong].sum() > 3 * np.sqrt((swapped + own)[is_wrong].sum()):
        pairs = (f"{names[judged[row]]!r} for {names[judged[best[row]]]!r}" for row in np.flatnonzero(is_wrong))
        raise EdgeoodError(
            f"The class order is wrong: the model takes the images of {some_of(pairs, 3)}.\n"
            "List --classes in the order of the logits, or use --labels pred."
        )
