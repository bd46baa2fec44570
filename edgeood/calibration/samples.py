"""The bounded sample of features that a calibration keeps, so that an update needs none of the earlier images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeood.arrays import Array, spread
from edgeood.calibration.threshold import assign_folds
from edgeood.graph.builder import Builder
from edgeood.names import LOGITS
from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import Feature, ScoreBuilder
from edgeood.scores.likeness import likeness_features
from edgeood.scores.rows import Rows

MOST_IMAGES = 512  # of the first site, and of the rejected examples
MOST_SITE_IMAGES = 128  # of each further site
SCENE = "scene"  # the key of a number that near copies share, where a sample may hold some
_MOST_BYTES, _FEWEST_IMAGES = 16_000_000, 128  # of a sample of wide features


@dataclass(frozen=True)
class Sample:
    features: Mapping[str, Array] = field(default_factory=dict)  # by key, with a row an image

    @classmethod
    def of(cls, rows: Rows, features: Sequence[Feature]) -> "Sample":
        return cls({each.key: rows.read(each) for each in features})

    def __len__(self) -> int:
        return len(next(iter(self.features.values()), ()))

    def __getitem__(self, rows: Array) -> "Sample":
        return Sample({key: each[rows] for key, each in self.features.items()})

    def read(self, feature: Feature, rows: Array, columns: slice = slice(None)) -> Array:
        return self.features[feature.key][rows, columns]

    @property
    def rows(self) -> Rows:
        """With their predicted classes."""
        logits = self.features.get(LOGITS, np.zeros((len(self), 1)))
        return Rows(self, np.arange(len(self)), logits.argmax(axis=1), len(self))

    @property
    def scenes(self) -> Array:
        return self.features.get(SCENE, np.arange(len(self)))

    @property
    def folds(self) -> Array:
        return assign_folds(self.rows.labels, self.scenes)

    def joined(self, other: "Sample", most: int) -> "Sample":
        """If they are too many, the earlier images give way, down to half of the room."""
        if not len(self):
            return other[spread(len(other), most)]
        later = other[spread(len(other), max(most // 2, most - len(self)))]
        earlier = self[spread(len(self), most - len(later))]
        return Sample({key: np.concatenate([each, later.features[key]]) for key, each in earlier.features.items()})


@dataclass(frozen=True)
class Site:
    images: Sample
    faults: Mapping[str, Sample]  # for the self-test


@dataclass(frozen=True)
class Samples:
    sites: tuple[Site, ...]  # the first is the one that the method was fitted on
    held_out_parts: Array  # of the first site's images
    rejected: Sample = field(default_factory=Sample)

    def to_arrays(self) -> dict[str, Array]:
        groups = {"rejected": self.rejected}
        for number, site in enumerate(self.sites):
            groups |= {f"{number} {name}": each for name, each in {"images": site.images, **site.faults}.items()}
        arrays = {f"{name}/{key}": each for name, sample in groups.items() for key, each in sample.features.items()}
        return arrays | {"held-out parts": self.held_out_parts}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Samples":
        groups: dict[str, dict[str, Array]] = {}
        for name, each in arrays.items():
            group, _, key = name.partition("/")
            groups.setdefault(group, {})[key] = each
        sites: list[Site] = []
        while f"{len(sites)} images" in groups:
            start = f"{len(sites)} "
            own = {name.removeprefix(start): Sample(each) for name, each in groups.items() if name.startswith(start)}
            sites.append(Site(own.pop("images"), own))
        return cls(tuple(sites), arrays["held-out parts"], Sample(groups.get("rejected", {})))


def kept_features(score: Score, statistics: Statistics) -> list[Feature]:
    score.emit(op := ScoreBuilder(Builder.empty().model), statistics)
    logits = [] if score.anatomy.logits is None else [score.logits]
    return list(dict.fromkeys([*logits, *op.taken, *likeness_features(score.anatomy)]))


def room_for(features: Sequence[Feature]) -> int:
    """How many images a sample of these may hold."""
    return int(np.clip(_MOST_BYTES // (4 * sum(each.width for each in features)), _FEWEST_IMAGES, MOST_IMAGES))
