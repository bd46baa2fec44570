"""What a calibration keeps of its images, so that an update needs none of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeood.arrays import Array, spread
from edgeood.calibration.held_out.cause_examples import CauseExamples
from edgeood.calibration.held_out.doubt_examples import TrainingSet
from edgeood.graph.core.builder import Builder
from edgeood.names import LOGITS
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.features import Feature, ScoreBuilder, reject_features
from edgeood.scores.core.rows import Rows
from edgeood.scores.verdict.conditions import Appearance

MOST_IMAGES = 512  # of the first condition, and of the examples that one command rejects
MOST_FURTHER_IMAGES = 128  # of each further condition
_MOST_BYTES = 16_000_000  # of a sample of wide features


@dataclass(frozen=True)
class Sample:
    features: dict[str, Array] = field(default_factory=dict)  # by key, with a row an image

    @classmethod
    def of(cls, rows: Rows, features: Sequence[Feature]) -> "Sample":
        return cls({each.key: rows.read(each) for each in features})

    def __len__(self) -> int:
        return len(next(iter(self.features.values()), ()))

    def __getitem__(self, rows: Array | slice) -> "Sample":
        return Sample({key: each[rows] for key, each in self.features.items()})

    def __add__(self, other: "Sample") -> "Sample":
        if not (self and other):
            return self or other
        shared = [key for key in self.features if key in other.features]
        return Sample({key: np.concatenate([self.features[key], other.features[key]]) for key in shared})

    def read(self, feature: Feature, rows: Array, columns: slice = slice(None)) -> Array:
        if feature.shows_layout and feature.key not in self.features:  # which then is like no view
            return np.zeros((len(rows), feature.width), np.float32)[:, columns]
        return self.features[feature.key][rows, columns]

    @property
    def rows(self) -> Rows:
        """With their predicted classes."""
        logits = self.features.get(LOGITS, np.zeros((len(self), 1)))
        return Rows(self, np.arange(len(self)), logits.argmax(axis=1), len(self))


@dataclass(frozen=True)
class NormalImages:
    """Those of one condition."""

    appearance: Appearance
    held_out: dict[str, Array]  # each measure of one image a scene, by a fit that had not seen it
    sample: Sample  # the first of those images
    faulty: dict[str, Sample]  # copies of some, by fault
    outliers: int  # scenes that were set aside

    @property
    def scenes(self) -> int:
        return len(next(iter(self.held_out.values())))


@dataclass(frozen=True)
class Samples:
    conditions: tuple[NormalImages, ...]
    retakes: dict[str, Array]  # how they moved each measure or, for one of appearance, its features
    unrelated: Sample = field(default_factory=Sample)  # made-up pictures
    rejected: Sample = field(default_factory=Sample)
    training_set: TrainingSet | None = None  # a classifier's
    causes: CauseExamples | None = None  # if the network reads pictures


def kept_features(score: Score, statistics: Statistics, *, with_view: bool = False) -> list[Feature]:
    """The map of a view shows a picture's layout, so it is kept only for a fixed camera."""
    op = ScoreBuilder(Builder.empty().model)
    if score.measures:
        score.emit(op, statistics)
    logits = [] if score.anatomy.logits is None else [score.logits]
    appearance = [each for features in score.appearance.values() for each in features]
    view = [score.view] if score.view and with_view else []
    return list(dict.fromkeys([*logits, *op.taken, *appearance, *reject_features(score.anatomy), *view]))


def room_for(features: Sequence[Feature]) -> int:
    """How many images a sample of these may hold."""
    return int(np.clip(_MOST_BYTES // (4 * sum(each.width for each in features)), MOST_FURTHER_IMAGES, MOST_IMAGES))


def sample_first(count: int, room: int) -> Array:
    """An order of so many images that starts with `room` of them from all over."""
    chosen = spread(count, room)
    return np.concatenate([chosen, np.setdiff1d(np.arange(count), chosen)])
