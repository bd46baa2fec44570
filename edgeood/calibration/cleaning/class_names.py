"""Naming a model's numbered classes after the folders of its calibration images."""

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.cleaning.labels import is_no_class
from edgeood.data.datasets.batches import NO_GROUP, Dataset
from edgeood.data.labels.classes import Classes
from edgeood.errors import some_of
from edgeood.progress import log


def named_after_folders(classes: Classes, data: Dataset, records: Array) -> Classes:
    """Training tools number the folders in sorted order. The names are taken only if the predictions bear that out."""
    folders = list(data.group_names or ())
    names = folders if len(folders) == len(classes.names) else [each for each in folders if not is_no_class(each)]
    names = names if data.groups_are_indices else sorted(names)
    is_numbered = classes.names == tuple(map(str, range(len(classes.names))))
    if not (is_numbered and 0 < len(names) == len(classes.names)) or tuple(names) == classes.names:
        return classes
    places = {name: index for index, name in enumerate(names)}
    labels = np.array([*(places.get(each, NO_GROUP) for each in folders), NO_GROUP])[records["group"]]
    confusion = np.zeros((len(names),) * 2)
    np.add.at(confusion, (labels[labels >= 0], records["predicted"][labels >= 0]), 1)
    if _is_in_order(confusion):
        log.info("Naming the classes after the folders, since the predictions agree: %s", some_of(names))
        return Classes(tuple(names))
    if None in classes.indices(names):
        log.warning("The predictions do not follow the folders' order, so the classes stay numbered. Give --classes.")
    return classes


def _is_in_order(confusion: Array) -> bool:
    """Whether swapping any two names would agree clearly worse, and most folders are mostly taken for their own."""
    own, swapped = np.add.outer(confusion.diagonal(), confusion.diagonal()), confusion + confusion.T
    is_clear = (own - swapped > np.sqrt(own + swapped)) | np.eye(len(confusion), dtype=bool)
    return bool(is_clear.all() and np.mean(2 * confusion.diagonal() > confusion.sum(axis=1)) > 0.5)
