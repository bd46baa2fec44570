"""One file a method. Each says what it takes from the network, how it fits, and which nodes it emits."""

from edgeood.graph.anatomy import Anatomy
from edgeood.scores.base import Score
from edgeood.scores.blend import Blend
from edgeood.scores.classless import Classless
from edgeood.scores.clipped_projection import ClippedProjection
from edgeood.scores.composite import Composite
from edgeood.scores.cosine import Cosine
from edgeood.scores.dice import Dice
from edgeood.scores.energy import Energy
from edgeood.scores.fdbd import Fdbd
from edgeood.scores.gradnorm import GradNorm
from edgeood.scores.gram import Gram
from edgeood.scores.igeood import Igeood
from edgeood.scores.kl_matching import KlMatching
from edgeood.scores.knn import Knn
from edgeood.scores.mahalanobis import Mahalanobis
from edgeood.scores.mahalanobis_projection import MahalanobisProjection
from edgeood.scores.max_logit import MaxLogit
from edgeood.scores.msp import Msp
from edgeood.scores.odin import Odin
from edgeood.scores.projection import Projection
from edgeood.scores.react import React
from edgeood.scores.relative_mahalanobis import RelativeMahalanobis
from edgeood.scores.scale import Scale
from edgeood.scores.unit_mahalanobis import UnitMahalanobis
from edgeood.scores.vim import Vim

DEFAULT_METHOD = "composite"
METHODS: dict[str, type[Score]] = {
    "composite": Composite,
    "blend": Blend,
    "projection": Projection,
    "cosine": Cosine,
    "clipped-projection": ClippedProjection,
    "mahalanobis-projection": MahalanobisProjection,
    "gram": Gram,
    "msp": Msp,
    "odin": Odin,
    "energy": Energy,
    "max-logit": MaxLogit,
    "kl-matching": KlMatching,
    "igeood": Igeood,
    "mahalanobis": Mahalanobis,
    "unit-mahalanobis": UnitMahalanobis,
    "relative-mahalanobis": RelativeMahalanobis,
    "gradnorm": GradNorm,
    "dice": Dice,
    "vim": Vim,
    "react": React,
    "scale": Scale,
    "knn": Knn,
    "fdbd": Fdbd,
}


def default_for(anatomy: Anatomy) -> type[Composite | Classless]:
    return Classless if anatomy.logits is None else Composite


def owners_of(option: str) -> list[str]:
    """The methods that have this option."""
    return [name for name, method in METHODS.items() if option in method.Parameters.options()]
