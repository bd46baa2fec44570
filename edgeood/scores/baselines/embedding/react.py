"""ReAct (Sun et al., 2021)."""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import percentile
from edgeood.scores.core.nodes import apply_head, negative_energy
from edgeood.scores.core.rows import Rows

CLIPPED_ABOVE = 0.9  # the paper's quantile


@dataclass(frozen=True)
class ReactStatistics:
    ceiling: Array


class React(Score):
    """The energy after clipping the embedding at the 90th percentile of its values. It fails on some weights."""

    Statistics = ReactStatistics
    needs_head = True

    def fit(self, rows: Rows) -> ReactStatistics:
        return ReactStatistics(percentile(rows, self.embedding, CLIPPED_ABOVE))

    def emit(self, op: ScoreBuilder, statistics: ReactStatistics) -> Value:
        return negative_energy(op, apply_head(op, op.Min(op.take(self.embedding), statistics.ceiling), self.head))
