"""What a method must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.analyse.head import Head
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.core.builder import Builder
from edgeood.scores.core.features import Feature, ScoreBuilder, pooled, texture_features
from edgeood.scores.core.parameters import Parameters
from edgeood.scores.core.parts import UNFAMILIAR, Check, Part
from edgeood.scores.core.rows import BLOCK, Rows

Statistics: TypeAlias = Any  # what a method has fitted: an instance of its own `Statistics`

# Distances between features are hardly memorised, and react to a warp whether they are or not.
AS_A_DISTANCE = (0.4,)
_APPEARANCE = Check("appearance", "it looks unlike the images of every condition", UNFAMILIAR, ("texture",))


@dataclass(frozen=True)
class NothingFitted:
    pass


class Score(ABC):
    """Its maths is written once, as nodes. Calibration runs those same nodes on stored features."""

    Parameters: ClassVar[type[Any]] = Parameters
    Statistics: ClassVar[type[Any]] = NothingFitted
    default_labels = "auto"
    block = BLOCK  # rows that its nodes can take at once in modest memory
    needs_classes = True  # whether it reads the logits
    needs_head = False  # whether it reads the weights of the last linear layer
    has_guards = False  # the default's mark: it also finds conditions at once, and never gives a score of its own
    view: Feature | None = None  # the map by which it notices that a fixed camera has moved
    # For each column of `emit`, how much of the gap between training images and their warped copies to allow for:
    # positive where fresh images are higher, negative if lower.
    memorised: tuple[float, ...] = (1,)
    parts: tuple[Part, ...] = (Part("method", "its own score is high", UNFAMILIAR),)

    def __init__(self, anatomy: Anatomy, chosen: Any = None) -> None:
        """`chosen` is an instance of its `Parameters`. None takes the defaults."""
        self.anatomy = anatomy
        self.parameters = chosen or self.Parameters()
        self.embedding = pooled(anatomy.embedding)

    @property
    def logits(self) -> Feature:
        assert self.anatomy.logits is not None
        return pooled(self.anatomy.logits)

    @property
    def head(self) -> Head:
        assert self.anatomy.head is not None
        return self.anatomy.head

    @property
    def measure_count(self) -> int:
        """The columns that `emit` gives."""
        return len(self.memorised)

    @property
    def measures(self) -> Sequence[str]:
        """Names for the columns of `emit_parts`."""
        return [each.name for each in self.parts]

    @property
    def appearance(self) -> Mapping[str, Sequence[Feature]]:
        """Further measures, each the distance of some features from a condition's. They also tell conditions apart."""
        return {"texture": texture_features(self.anatomy)}

    @property
    def checks(self) -> Sequence[Check]:
        return *(Check(**vars(each), measures=(each.name,)) for each in self.parts), _APPEARANCE

    @property
    def own_features(self) -> Sequence[Feature]:
        """What it needs besides the shared ones."""
        return [self.view] if self.view else []

    @property
    def layers(self) -> Sequence[str]:
        """Names for the columns of `trajectory`; none if the method has no such thing."""
        return ()

    def labels_for(self, asked: str) -> str:
        return self.default_labels if asked == "auto" else asked

    def fit(self, rows: Rows) -> Any:
        return self.Statistics()

    @abstractmethod
    def emit(self, op: ScoreBuilder, statistics: Any) -> Value:
        """The [N, 1] score, higher for inputs that are more out of distribution, or the measures that make it."""

    def with_combination(self, statistics: Any, measures: Array) -> Any:
        """Fit `emit_parts` on what `emit` gave for images that its statistics had not seen."""
        return statistics

    def emit_parts(self, op: Builder, measures: Value, statistics: Any) -> Value:
        """[N, measures], from what `emit` gave."""
        return measures

    def trajectory(self, op: ScoreBuilder, statistics: Any) -> Value:
        """[N, layers]: what each layer says."""
        raise NotImplementedError
