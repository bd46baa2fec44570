"""ReAct (Sun et al., 2021)."""

from onnx_ir import Value

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import percentile
from edgeood.scores.nodes import apply_head, negative_energy
from edgeood.scores.rows import Rows

CLIPPED_ABOVE = 0.9  # the paper's quantile


class React(Score):
    """The energy after clipping the embedding at the 90th percentile of its values. It fails on some weights."""

    needs_head = True

    def fit(self, rows: Rows) -> Statistics:
        return {"ceiling": percentile(rows, self.embedding, CLIPPED_ABOVE)}

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        return negative_energy(op, apply_head(op, op.Min(op.take(self.embedding), statistics["ceiling"]), self.head))
