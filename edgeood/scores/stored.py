"""A whole score, run on stored features."""

import numpy as np

from edgeood.arrays import Array
from edgeood.names import WORST_SCORE
from edgeood.scores.base import Score, Statistics
from edgeood.scores.rows import Rows, StoredGraph
from edgeood.scores.whole import emit_whole


class StoredScore(StoredGraph):
    def __init__(self, score: Score, statistics: Statistics) -> None:
        super().__init__(lambda op: emit_whole(op, score, statistics).value)
        self._block = score.block

    def of_rows(self, rows: Rows) -> Array:
        return worst_unless_finite(np.concatenate([self(block) for block in rows.blocks(self._block)])[:, 0])

    def of_joined(self, features: Array) -> Array:
        """Each row of `features` holds all that the score reads, side by side."""
        parts = np.split(features, np.cumsum([each.width for each in self.features[:-1]], dtype=int), axis=1)
        (scores,) = self.probe(*map(np.ascontiguousarray, parts)).values()
        return worst_unless_finite(scores[:, 0])


def worst_unless_finite(scores: Array) -> Array:
    return np.where(np.abs(scores) < WORST_SCORE, scores, np.float32(WORST_SCORE))
