"""Finding near copies, which count as one scene in whatever order they come.

A scene is a group of images that lie far closer to each other than to any other. That is relative, so the frames of a
fixed camera, which are all alike but form no such groups, each count. Where they are known to be a video's, the
runs of frames that show much the same count as one first.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial import distance

from edgeood.arrays import Array
from edgeood.calibration.runs import find_runs
from edgeood.data.datasets import Dataset
from edgeood.data.video import Frame
from edgeood.errors import EdgeoodError
from edgeood.graph.anatomy import Anatomy
from edgeood.scores.features import Feature, appearance_features
from edgeood.scores.fitting import mean_and_spread, raw
from edgeood.scores.rows import Rows

_DIMENSIONS = 64  # of the sketch that stands for an image
_ISOLATION = 0.7  # a scene's longest inner link, as a share of the way to the nearest other image
_MOST_AT_ONCE = 4096  # images compared with each other; the time grows with the square
_MOST_IN_A_TABLE = 1024  # images whose distances from each other are all held at once
# Fewer groups than this are kinds of image, like the products on a line, and fresh images will be of the same kinds.
FEWEST_SCENES = 19
_WHOLE_CLASS = 0.75  # a group with this share of a class's images is that class
_FEWEST_TO_FIT = 3  # scenes; one is held out, and the others need a spread


def scenes_of(rows: Rows, anatomy: Anatomy, data: Dataset, kept: Array, records: Array) -> Array:
    """For each row, a number that it shares with the others of its scene.

    `rows` and `records` are those of the images `kept`, which are row numbers of `data` in their order.
    """
    features, videos = appearance_features(anatomy), _videos(data, kept)
    if (videos < 0).all():
        return find_scenes(rows, features, records["digest"], anatomy.classes)
    firsts, run_of = np.unique(find_runs(_sketches(rows, features), videos), return_inverse=True)
    # A view may come back, as an empty belt does.
    return np.asarray(find_scenes(rows[firsts], features, records["digest"][firsts], anatomy.classes)[run_of])


def require_scenes(data: Dataset, kept: Array, scenes: Array) -> None:
    """A video of many frames may still show too little for any threshold."""
    if (count := len(np.unique(scenes))) < _FEWEST_TO_FIT and (_videos(data, kept) >= 0).any():
        raise EdgeoodError(
            f"The {len(kept)} frames show only {count} scene{'' if count == 1 else 's'}, which cannot give a threshold."
            "\nRecord for longer, over all the things and the light that count as normal."
        )


def find_scenes(rows: Rows, features: Sequence[Feature], digests: Array, classes: int) -> Array:
    """For each row, a number that it shares with the others of its scene."""
    _, first, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    order = np.argsort(first)
    distinct = rows[first[order]]
    sketches = _sketches(distinct, features)
    # Where the images cover few of the model's classes, each scene may well be predicted as a class of its own.
    class_sizes = np.bincount(distinct.labels)
    if np.count_nonzero(class_sizes) < classes / 2:
        class_sizes = np.full_like(class_sizes, 2 * len(distinct))
    scenes = np.arange(len(distinct))
    for part in _parts(sketches, distinct.labels):
        for group in _isolated_groups(sketches[part].astype(np.float64), distinct.labels[part], class_sizes):
            scenes[part[group]] = part[group[0]]
    if len(np.unique(scenes)) < FEWEST_SCENES:
        return copy_of
    return np.asarray(scenes[np.argsort(order)][copy_of])


def _videos(data: Dataset, kept: Array) -> Array:
    """For each row, a number that it shares with the other frames of its video, or -1."""
    numbers: dict[str, int] = {}
    parts = map(data.part, kept.tolist())
    return np.array([numbers.setdefault(each.path, len(numbers)) if isinstance(each, Frame) else -1 for each in parts])


def _sketches(rows: Rows, features: Sequence[Feature]) -> Array:
    """A random projection of the standardised features, in which each feature has the same say."""
    random, sketches = np.random.RandomState(0), np.zeros((len(rows), _DIMENSIONS), np.float16)
    sample, projections = rows.sample(_MOST_AT_ONCE), []
    for feature in features:
        centre, spread = mean_and_spread(sample, raw(feature))
        directions = random.standard_normal((feature.width, _DIMENSIONS)) / np.sqrt(feature.width)
        projections.append((feature, centre.astype(np.float32), (directions / spread[:, None]).astype(np.float32)))
    done = 0
    for block in rows.blocks():
        projected = sum((block.read(feature) - centre) @ matrix for feature, centre, matrix in projections)
        sketches[done : (done := done + len(block))] = np.clip(np.nan_to_num(projected), -1e4, 1e4)
    return sketches


def _parts(sketches: Array, labels: Array) -> Iterator[Array]:
    """All the images or, if they are too many, each class's, halved along its widest direction until they are few."""
    order = np.argsort(labels, kind="stable")
    pending = [order] if len(order) <= _MOST_AT_ONCE else np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    while pending:
        part = pending.pop()
        if len(part) > _MOST_AT_ONCE:
            widest = sketches[part[:: len(part) // _MOST_AT_ONCE]].astype(np.float32).var(axis=0).argmax()
            pending += np.array_split(part[np.argsort(sketches[part, widest])], 2)
        elif len(part) > 2:
            yield part


def _isolated_groups(sketches: Array, labels: Array, class_sizes: Array) -> Iterator[Array]:
    """The largest clusters of the single-linkage tree that are isolated, and are no class."""
    (children, lengths), count = _single_linkage(sketches), len(sketches)

    def leaves(node: int) -> Array:
        found, pending = [], [node]
        while pending:
            if (node := pending.pop()) < count:
                found.append(node)
            else:
                pending += children[node - count].tolist()
        return np.array(found)

    pending = [(child, lengths[-1]) for child in children[-1]]
    while pending:
        node, way_out = pending.pop()
        if node < count:
            continue
        if lengths[node - count] < _ISOLATION * way_out:
            group = leaves(node)
            present, sizes = np.unique(labels[group], return_counts=True)
            if (sizes < _WHOLE_CLASS * class_sizes[present]).all():
                yield group
                continue
        pending += [(child, lengths[node - count]) for child in children[node - count]]


def _single_linkage(sketches: Array) -> tuple[Array, Array]:
    """Each merge's two children, and its length."""
    if len(sketches) <= _MOST_IN_A_TABLE:
        tree = hierarchy.linkage(distance.pdist(sketches), "single")
        return tree[:, :2].astype(np.intp), tree[:, 2]
    from sklearn.cluster import linkage_tree  # it needs no such table, but takes a second to import

    children, _, _, _, lengths = linkage_tree(sketches, linkage="single", return_distance=True)
    return children, lengths
