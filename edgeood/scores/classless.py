"""The default method for a detector, a segmenter or an embedding model: whether the frame is unlike the usual ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx_ir import Value

from edgeood.graph.anatomy import Anatomy
from edgeood.scores.base import Score, Statistics
from edgeood.scores.composite import QUALITY, CompositeParameters
from edgeood.scores.features import Feature, ScoreBuilder, content_features, picture_and_texture, view_feature
from edgeood.scores.parts import UNFAMILIAR, Check


class Classless(Score):
    """Two checks on an image's appearance alone.

    Content is the Mahalanobis distance of the backbone's last two taps, averaged over the picture. Texture and picture
    are `composite`'s.
    """

    Parameters = CompositeParameters
    needs_classes = False
    has_guards = True
    memorised = ()

    def __init__(self, anatomy: Anatomy, chosen: Any = None) -> None:
        super().__init__(anatomy, chosen)
        self.view = view_feature(anatomy, self.parameters.view_cells)

    @property
    def measures(self) -> Sequence[str]:
        return ()

    @property
    def appearance(self) -> Mapping[str, Sequence[Feature]]:
        return {**picture_and_texture(self.anatomy), "content": content_features(self.anatomy)}

    @property
    def checks(self) -> Sequence[Check]:
        return Check("content", "it shows other things than usual", UNFAMILIAR, ("content", "texture", "view")), QUALITY

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        raise NotImplementedError("it has no measure that is the same in every condition")
