"""ViM (Wang et al., 2022)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import TINY, mean, second_moment
from edgeood.scores.core.nodes import negative_energy
from edgeood.scores.core.rows import Rows, StoredGraph


@dataclass(frozen=True)
class VimStatistics:
    origin: Array
    minor: Array  # the directions outside the principal subspace
    alpha: Array


class Vim(Score):
    """alpha ‖residual‖ - log Σ exp(logits), where the residual is what the embedding's principal subspace leaves out.

    The subspace has 1000 dimensions for an embedding of over 1500, 512 from 768 on, and else half of them. It gets at
    most one for every four images, since a subspace that holds every calibration image leaves no residual to scale by.
    """

    Statistics = VimStatistics
    needs_head = True

    @cached_property
    def origin(self) -> Array:
        """The shortest embedding whose logits are zero."""
        solution = linalg.lstsq(self.head.weights.T.astype(np.float64), -self.head.bias, 1e-6, lapack_driver="gelsy")
        return np.asarray(solution[0], np.float32)

    def fit(self, rows: Rows) -> VimStatistics:
        size = self.embedding.width
        principal = min(1000 if size > 1500 else 512 if size >= 768 else size // 2, rows.total // 4)
        moment = second_moment(rows, lambda block: block.read(self.embedding) - self.origin)
        _, directions = np.linalg.eigh(moment)
        statistics = VimStatistics(self.origin, directions[:, : size - principal].astype(np.float32), np.ones(1))
        residual = mean(rows, StoredGraph(lambda op: self._residual(op, statistics)))
        largest_logit = mean(rows, lambda block: block.read(self.logits).max(axis=1))
        return replace(statistics, alpha=np.abs(largest_logit) / np.maximum(residual, TINY))

    def emit(self, op: ScoreBuilder, statistics: VimStatistics) -> Value:
        virtual_logit = op.Mul(self._residual(op, statistics), statistics.alpha)
        return op.Add(virtual_logit, negative_energy(op, op.take(self.logits)))

    def _residual(self, op: ScoreBuilder, statistics: VimStatistics) -> Value:
        centred = op.Sub(op.take(self.embedding), statistics.origin)
        return op.ReduceL2(op.MatMul(centred, statistics.minor), axes=[1])
