"""The projection of Dadalto et al. (2023) with activation clipping."""

from onnx_ir import Value

from edgeood.scores.base import Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import percentile
from edgeood.scores.nodes import apply_head
from edgeood.scores.projection import Projection
from edgeood.scores.react import CLIPPED_ABOVE
from edgeood.scores.rows import Rows


class ClippedProjection(Projection):
    """`projection` on the embedding clipped as in ReAct, and on the logits that follow from it.

    The paper finds that clipping helps convolutional networks and hurts transformers.
    """

    needs_head = True

    def fit(self, rows: Rows) -> Statistics:
        return self.fit_prototypes(rows, {"ceiling": percentile(rows, self.embedding, CLIPPED_ABOVE)})

    def vectors(self, op: ScoreBuilder, statistics: Statistics) -> tuple[list[Value], Value]:
        clipped = op.Min(op.take(self.embedding), statistics["ceiling"])
        changed = {self.embedding: clipped, self.logits: apply_head(op, clipped, self.head)}
        return [changed[tap] if tap in changed else op.take(tap) for tap in self.taps], changed[self.logits]
