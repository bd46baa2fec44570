"""The trajectory of directions."""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.nodes import unit_length
from edgeood.scores.core.parameters import Parameters
from edgeood.scores.trajectories.projection import Projection


@dataclass(frozen=True)
class CosineParameters(Parameters):
    likeliest: int = 16  # classes; the rest of a softmax weighs next to nothing


class Cosine(Projection):
    """`projection` with each z_l scaled to length 1, over the 16 likeliest classes.

    It beats `projection` with few classes, and loses to it with many thin ones.
    """

    Parameters = CosineParameters

    @property
    def likeliest(self) -> int | None:
        return int(self.parameters.likeliest)

    def vectors(self, op: ScoreBuilder, ceiling: Array | None) -> tuple[list[Value], Value]:
        vectors, logits = super().vectors(op, ceiling)
        return [unit_length(op, each) for each in vectors], logits
