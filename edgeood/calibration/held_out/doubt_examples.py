"""The examples that `doubt` is fitted on. A calibration keeps them as short vectors, so that updates add to them."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import special

from edgeood.arrays import Array, spread
from edgeood.scores.core.base import Score
from edgeood.scores.core.kernel import Embedding
from edgeood.scores.core.rows import Rows, StoredGraph
from edgeood.scores.verdict.doubt import features_by_key

_MOST_EXAMPLES, _MOST_A_CLASS = 4096, 16  # whichever is more


@dataclass(frozen=True)
class Examples:
    """A row an image."""

    vectors: Array
    predicted: Array
    confidence: Array
    labels: Array  # the true class, or else the predicted one
    is_labelled: Array
    is_unseen: Array  # known not to have been trained on
    may_be_trained_on: Array  # one of those that the warped copies speak for
    folds: Array
    conditions: Array
    rarity: Array  # the share of normal images whose held-out OOD score is as high; NaN unless it stands for fresh ones

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Array) -> "Examples":
        return Examples(*(getattr(self, each.name)[rows] for each in fields(self)))

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(*(np.concatenate([getattr(one, each.name) for one in (self, other)]) for each in fields(self)))

    @property
    def is_judged(self) -> Array:
        return np.asarray(np.isfinite(self.rarity))

    @property
    def is_right(self) -> Array:
        return np.asarray(self.labels == self.predicted)


@dataclass(frozen=True)
class Warps:
    originals: Examples
    copies: Examples
    weight: float


@dataclass(frozen=True)
class TrainingSet:
    """All that `doubt` has been taught."""

    features: tuple[str, ...]  # keys
    embedding: Embedding
    examples: Examples
    warps: Warps | None = None  # if the images looked trained on
    rejected: Array | None = None  # vectors

    def with_examples(self, added: Examples, classes: int) -> "TrainingSet":
        """Where they are too many, the earlier ones give way, down to half of the room."""
        room = room_for(classes)
        added = added[spread(len(added), max(room // 2, room - len(self.examples)))]
        return replace(self, examples=self.examples[spread(len(self.examples), room - len(added))] + added)

    def with_rejected(self, score: Score, rows: Rows) -> "TrainingSet":
        vectors = embedded(score, self.features, self.embedding, rows)
        return replace(self, rejected=vectors if self.rejected is None else np.vstack([self.rejected, vectors]))


def room_for(classes: int) -> int:
    return max(_MOST_EXAMPLES, _MOST_A_CLASS * classes)


def embedded(score: Score, features: tuple[str, ...], embedding: Embedding, rows: Rows) -> Array:
    return StoredGraph(lambda op: embedding.emit(op, features_by_key(score.anatomy, features))).of_all(rows)


def examples_of(
    score: Score, features: tuple[str, ...], embedding: Embedding, rows: Rows, labels: Array | None, folds: Array
) -> Examples:
    """Of the first condition, of unknown history, and as yet standing for no fresh image."""
    softmaxes = (special.softmax(block.read(score.logits), axis=1) for block in rows.blocks())
    found = [(each.argmax(axis=1), each.max(axis=1)) for each in softmaxes]
    predicted, confidence = map(np.concatenate, zip(*found, strict=True))
    return Examples(
        vectors=embedded(score, features, embedding, rows),
        predicted=predicted,
        confidence=confidence,
        labels=predicted if labels is None else labels,
        is_labelled=np.full(len(rows), labels is not None),
        is_unseen=np.zeros(len(rows), bool),
        may_be_trained_on=np.zeros(len(rows), bool),
        folds=folds,
        conditions=np.zeros(len(rows), np.int64),
        rarity=np.full(len(rows), np.nan),
    )


def any_rarity(count: int) -> Array:
    """For images whose held-out OOD scores are not at hand. Flags then overlap doubt by chance alone, which is safe."""
    return np.asarray((np.random.RandomState(0).permutation(count) + 0.5) / count)
