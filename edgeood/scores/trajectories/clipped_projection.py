"""The projection of Dadalto et al. (2023) with activation clipping."""

from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.scores.baselines.embedding.react import CLIPPED_ABOVE
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import percentile
from edgeood.scores.core.nodes import apply_head
from edgeood.scores.core.rows import Rows
from edgeood.scores.trajectories.projection import Projection, ProjectionStatistics


class ClippedProjection(Projection):
    """`projection` on the embedding clipped as in ReAct, and on the logits that follow from it.

    The paper finds that clipping helps convolutional networks and hurts transformers.
    """

    needs_head = True

    def fit(self, rows: Rows) -> ProjectionStatistics:
        return self.fit_prototypes(rows, percentile(rows, self.embedding, CLIPPED_ABOVE))

    def vectors(self, op: ScoreBuilder, ceiling: Array | None) -> tuple[list[Value], Value]:
        clipped = op.Min(op.take(self.embedding), ceiling)
        changed = {self.embedding: clipped, self.logits: apply_head(op, clipped, self.head)}
        return [changed[tap] if tap in changed else op.take(tap) for tap in self.taps], changed[self.logits]
