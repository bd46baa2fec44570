"""One file a method. Each says what it takes from the network, how it fits, and which nodes it emits."""

from edgeood.scores.baselines.embedding.dice import Dice
from edgeood.scores.baselines.embedding.fdbd import Fdbd
from edgeood.scores.baselines.embedding.gradnorm import GradNorm
from edgeood.scores.baselines.embedding.knn import Knn
from edgeood.scores.baselines.embedding.mahalanobis import Mahalanobis
from edgeood.scores.baselines.embedding.react import React
from edgeood.scores.baselines.embedding.relative_mahalanobis import RelativeMahalanobis
from edgeood.scores.baselines.embedding.scale import Scale
from edgeood.scores.baselines.embedding.unit_mahalanobis import UnitMahalanobis
from edgeood.scores.baselines.embedding.vim import Vim
from edgeood.scores.baselines.logits.energy import Energy
from edgeood.scores.baselines.logits.igeood import Igeood
from edgeood.scores.baselines.logits.kl_matching import KlMatching
from edgeood.scores.baselines.logits.max_logit import MaxLogit
from edgeood.scores.baselines.logits.msp import Msp
from edgeood.scores.baselines.logits.odin import Odin
from edgeood.scores.core.base import Score
from edgeood.scores.default.blend import Blend
from edgeood.scores.default.classless import Classless
from edgeood.scores.default.composite import Composite
from edgeood.scores.gram.score import Gram
from edgeood.scores.trajectories.clipped_projection import ClippedProjection
from edgeood.scores.trajectories.cosine import Cosine
from edgeood.scores.trajectories.mahalanobis_projection import MahalanobisProjection
from edgeood.scores.trajectories.projection import Projection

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


def method_for(name: str, *, has_classes: bool) -> type[Score]:
    return Classless if name == DEFAULT_METHOD and not has_classes else METHODS[name]


def owners_of(option: str) -> list[str]:
    """The methods that have this option."""
    return [name for name, method in METHODS.items() if option in method.Parameters.options()]
