"""The default method for a classifier: whether the input is unlike its class, unlike any normal image, or poor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Value

from edgeood.graph.anatomy import Anatomy
from edgeood.graph.core.builder import Builder
from edgeood.scores.core.features import VIEW_CELLS, Feature, ScoreBuilder, picture_and_texture, view_feature
from edgeood.scores.core.parts import POOR_IMAGE, Check
from edgeood.scores.core.rows import Rows
from edgeood.scores.default.blend import CLASS_PART, CONTENT_PART, Blend, BlendParameters, BlendStatistics
from edgeood.scores.default.novelty import fit_novelty

QUALITY = Check("quality", "its light, colour, sharpness or grain is unusual", POOR_IMAGE, ("picture", "texture"))


@dataclass(frozen=True)
class CompositeParameters(BlendParameters):
    shortfall_taps: int = 2  # the last ones; more cost time and added little
    view_cells: int = VIEW_CELLS
    view_gain: float = 10.0  # on a ratio's logarithm, so that a step of a tenth counts nearly in full


class Composite(Blend):
    """Three checks on five measures, each of which is higher when suspicious.

    - Agreement and shortfall are `blend`'s.
    - Margin: how little the largest logit stands above their mean. Unlike the softmax, it does not saturate.
    - Texture: the Mahalanobis distance of three early taps' mean activations.
    - Picture: the Mahalanobis distance of the input's own level, colour, contrast and sharpness.

    A second opinion adds novelty, which then is the whole check on the class.
    """

    Parameters = CompositeParameters
    has_guards = True

    def __init__(self, anatomy: Anatomy, chosen: CompositeParameters | None = None) -> None:
        super().__init__(anatomy, chosen)
        self._first_used = 0 if anatomy.user_chose_taps else max(0, len(self._body) - self.parameters.shortfall_taps)
        self.memorised = (-1, -1, 0, *[0] * bool(anatomy.opinion))
        self.view = view_feature(anatomy, self.parameters.view_cells)

    @property
    def measures(self) -> Sequence[str]:
        return "agreement", "margin", "shortfall", *["novelty"] * bool(self.anatomy.opinion)

    @property
    def appearance(self) -> Mapping[str, Sequence[Feature]]:
        return picture_and_texture(self.anatomy)

    @property
    def checks(self) -> Sequence[Check]:
        return (
            Check(**vars(CLASS_PART), measures=("novelty",) if self.anatomy.opinion else ("agreement", "margin")),
            Check(**vars(CONTENT_PART), measures=(*self.measures, "texture", "picture", "view")),
            QUALITY,
        )

    def fit(self, rows: Rows) -> BlendStatistics:
        return replace(
            super().fit(rows), novelty=fit_novelty(rows, self.anatomy.opinion) if self.anatomy.opinion else None
        )

    def emit(self, op: ScoreBuilder, statistics: BlendStatistics) -> Value:
        logits = op.take(self.logits)
        agreement, _ = self._agreement_and_confidence(op, statistics)
        margin = op.Sub(op.ReduceMax(logits, axes=[1]), op.ReduceMean(logits, axes=[1]))
        columns = [op.Log(op.Max(agreement, self.parameters.least_agreement)), margin, self._shortfall(op, statistics)]
        if statistics.novelty and self.anatomy.opinion:
            columns.append(statistics.novelty.emit(op, self.anatomy.opinion))
        return op.join(columns)

    def with_combination(self, statistics: BlendStatistics, measures: np.ndarray) -> BlendStatistics:
        return statistics

    def emit_parts(self, op: Builder, measures: Value, statistics: BlendStatistics) -> Value:
        return op.Mul(measures, np.where(np.array(self.memorised) < 0, -1.0, 1.0))
