"""Made-up features with the scores that they got at calibration. They show whether the score still means the same."""

from dataclasses import dataclass

import numpy as np

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.scores.core.base import Score
from edgeood.scores.core.rows import Rows
from edgeood.scores.verdict.combined import Fitted
from edgeood.scores.verdict.stored import StoredScore

_MIXED = 32  # images in each average, so that none of them can be told from it
_SCALES = (1.0, 0.25, 4.0)  # a usual input, and ones that reach a score's floors and ceilings
_TOLERANCE = 1e-2  # of the score's size and spread; other CPUs round differently


@dataclass(frozen=True)
class ScoreProbe:
    features: Array  # one row a made-up image, with all that the score reads side by side
    scores: Array

    @classmethod
    def make(cls, graph: StoredScore, rows: Rows) -> "ScoreProbe":
        commonest = rows[rows.labels == np.bincount(rows.labels).argmax()]
        groups = [each.sample(_MIXED) for each in (rows, commonest) if each is rows or len(each) >= _MIXED]
        averages = [np.hstack([group.read(each).mean(axis=0) for each in graph.features]) for group in groups]
        uneven = averages[-1] * np.random.RandomState(0).uniform(0.5, 1.5, len(averages[-1]))
        features = np.array([scale * each for each in (*averages, uneven) for scale in _SCALES], np.float32)
        return cls(features, graph.of_joined(features))

    def check(self, score: Score, fitted: Fitted, held_out: Array, whose: object) -> None:
        graph = StoredScore(score, fitted)
        spread = float(np.subtract(*np.quantile(held_out, [0.9, 0.1])))
        fits = sum(each.width for each in graph.features) == self.features.shape[1]
        if not (fits and np.allclose(graph.of_joined(self.features), self.scores, _TOLERANCE, _TOLERANCE * spread)):
            raise EdgeoodError(
                f"This edgeood gives other scores than the one that made {whose}, so its threshold would not hold.\n"
                "Use the version that made it, or calibrate again with --data."
            )
