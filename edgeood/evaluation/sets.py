"""A set of images after a detector has scored it."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from edgeood.arrays import Array, Shape
from edgeood.data.datasets.batches import Dataset
from edgeood.data.datasets.opening import Sampled, is_labelled, open_boxes_if_any, open_data
from edgeood.errors import EdgeoodError
from edgeood.progress import log

REJECTED = "given as examples to reject"


@dataclass(frozen=True)
class Answers:
    doubt: Array
    is_ood: Array
    is_accepted: Array
    confidence: Array
    is_right: Array | None = None  # if the images have labels


@dataclass(frozen=True)
class ScoredSet:
    name: str
    data: Dataset
    indices: Array  # in `data`, of the images that could be read
    scores: Array
    predicted: Array
    groups: Array
    digests: Array
    tried: int  # images, readable or not
    trajectories: Array | None = None  # of some or all of them
    answers: Answers | None = None  # if the graph gives `doubt`


def open_sets(
    inside: Any, ood: Any, shape: Shape | None, *, every: int = 1, boxes: bool = False
) -> list[tuple[str, Dataset]]:
    """The in-distribution set, then the others. `ood` is one set, a list or tuple of them, or a dict by name."""
    if ood is None or isinstance(ood, Mapping):
        named = list((ood or {}).items())
    else:
        several = ood if isinstance(ood, list | tuple) and not is_labelled(ood) else [ood]
        named = [(_name(each, f"ood {number}"), each) for number, each in enumerate(several, start=1)]
    first = _name(inside, "in"), open_data(Sampled(inside, every, boxes), shape)
    return [first, *((str(name), open_boxes_if_any(name, Sampled(data, every, boxes), shape)) for name, data in named)]


def require_images(name: str, count: int) -> None:
    if count == 0:
        raise EdgeoodError(f"No image of {name} could be read. Check the files.")


def count_seen(name: str, digests: Array, given: Array, given_as: str = "calibration images") -> int:
    if seen := int(np.isin(digests, given).sum()):
        log.warning(
            "%d of the %d images in %s were also %s, which skews the figures.", seen, len(digests), name, given_as
        )
    return seen


def _name(data: Any, otherwise: str) -> str:
    return str(data) if isinstance(data, str | PathLike) else otherwise
