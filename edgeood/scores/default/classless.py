"""The default method for a detector, a segmenter or an embedding model: whether the frame is unlike the usual ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_ir import Value

from edgeood.graph.anatomy import Anatomy
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import Feature, ScoreBuilder, content_features, picture_and_texture, view_feature
from edgeood.scores.core.parts import UNFAMILIAR, Check
from edgeood.scores.core.rows import Rows
from edgeood.scores.default.composite import QUALITY, CompositeParameters
from edgeood.scores.default.novelty import Novelty, fit_novelty


@dataclass(frozen=True)
class ClasslessStatistics:
    novelty: Novelty | None = None


class Classless(Score):
    """Two checks on an image's appearance alone.

    Content is the Mahalanobis distance of the backbone's last two taps, averaged over the picture. Texture and picture
    are `composite`'s, and so is a second opinion's novelty, which is a third check.
    """

    Statistics = ClasslessStatistics
    Parameters = CompositeParameters
    needs_classes = False
    has_guards = True

    def __init__(self, anatomy: Anatomy, chosen: Any = None) -> None:
        super().__init__(anatomy, chosen)
        self.memorised = (0,) * bool(anatomy.opinion)
        self.view = view_feature(anatomy, self.parameters.view_cells)

    @property
    def measures(self) -> Sequence[str]:
        return ("novelty",) * bool(self.anatomy.opinion)

    @property
    def appearance(self) -> Mapping[str, Sequence[Feature]]:
        return {**picture_and_texture(self.anatomy), "content": content_features(self.anatomy)}

    @property
    def checks(self) -> Sequence[Check]:
        content = Check("content", "it shows other things than usual", UNFAMILIAR, ("content", "texture", "view"))
        novelty = Check("novelty", "the second opinion finds nothing like it", UNFAMILIAR, ("novelty",))
        return content, QUALITY, *[novelty] * bool(self.anatomy.opinion)

    def fit(self, rows: Rows) -> ClasslessStatistics:
        assert self.anatomy.opinion is not None  # without one, it has no measure of its own
        return ClasslessStatistics(fit_novelty(rows, self.anatomy.opinion))

    def emit(self, op: ScoreBuilder, statistics: ClasslessStatistics) -> Value:
        assert self.anatomy.opinion is not None
        assert statistics.novelty is not None
        return statistics.novelty.emit(op, self.anatomy.opinion)
