"""What scores take from a network. The same emitted nodes read it live or from disk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir import Value

from edgeood.graph.analyse.head import BINARY
from edgeood.graph.analyse.pooling import average, join_pooled, pool
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.core.builder import Builder
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.names import LOGITS, SECOND_OPINION

_SECOND_OPINIONS_WEIGHT = 8.0  # twice that of the network's own four taps together
VIEW_CELLS = 24  # a side, at most
LEAST_PICTURE_SPREAD = 0.1  # of a logarithm, so that a little drift or noise in a steady camera is no outlier


@dataclass(frozen=True)
class Feature:
    """A float32 vector for each image. `key` says all that its values depend on, besides network and image."""

    key: str
    width: int
    emit: Callable[[Builder], Value] = field(compare=False)
    shows_layout: bool = False  # of the picture, which other features average away
    weight: float = field(default=1.0, compare=False)  # in an embedding of several


class ScoreBuilder(Builder):
    """A builder on the network, or on an empty graph whose inputs are stored features."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self.taken: dict[Feature, Value] = {}
        self.read: dict[Value, int] = {}  # every value that came from the network, and its width
        self._live = bool(model.graph.inputs)

    def take(self, feature: Feature) -> Value:
        return self.take_joined([feature])

    def take_joined(self, features: Sequence[Feature]) -> Value:
        """Side by side."""
        for each in features:
            if each not in self.taken:
                self.taken[each] = each.emit(self) if self._live else self.input(each.key, [each.width])
        value = join_pooled(self, [self.taken[each] for each in features])
        self.read[value] = sum(each.width for each in features)
        return value


def pooled(tap: Tap) -> Feature:
    if tap.tensor == LOGITS:
        single = tap.channels == 1
        return Feature(LOGITS, max(tap.channels, 2), lambda op: _class_logits(op, single=single))
    weight = _SECOND_OPINIONS_WEIGHT if tap.tensor == SECOND_OPINION else 1.0
    return Feature(f"pooled {tap.tensor}", tap.channels, lambda op: pool(op, tap), weight=weight)


def averaged(tap: Tap) -> Feature:
    return (
        Feature(f"mean {tap.tensor}", tap.channels, lambda op: average(op, tap)) if tap.positions > 1 else pooled(tap)
    )


def picture_statistics(layout: PixelLayout) -> Feature:
    return Feature(f"picture {layout}", layout.statistics_width, layout.statistics)


def texture_features(anatomy: Anatomy) -> list[Feature]:
    """The means of three early taps. A deep network's first is too dear to pool, and a transformer's differ little."""
    body = anatomy.body
    inner = body[1:-1] if len(body) >= 6 else body[:-1] or body
    return list(map(averaged, inner[:: 1 if inner[0].token is None else 2][:3]))


def content_features(anatomy: Anatomy) -> list[Feature]:
    """What the end of the backbone finds anywhere in the picture."""
    return list(map(averaged, dict.fromkeys([*anatomy.body[-1:], anatomy.embedding])))


def picture_and_texture(anatomy: Anatomy) -> dict[str, list[Feature]]:
    picture = {} if anatomy.pixels is None else {"picture": [picture_statistics(anatomy.pixels)]}
    return picture | {"texture": texture_features(anatomy)}


def view_feature(anatomy: Anatomy, cells: int) -> Feature | None:
    return None if anatomy.pixels is None else view_of(anatomy.pixels, cells)


def view_of(layout: PixelLayout, cells: int) -> Feature:
    return Feature(
        f"view {cells} {layout}", layout.view_width(cells), lambda op: layout.view(op, cells), shows_layout=True
    )


def reject_features(anatomy: Anatomy) -> list[Feature]:
    """Fine-tuning drops from the embedding much of what tells a new class, so earlier taps join it."""
    taps = filter(None, [anatomy.embedding, *anatomy.body[-2:], anatomy.opinion])
    return list(dict.fromkeys([*map(pooled, taps), *texture_features(anatomy)]))


def doubt_features(anatomy: Anatomy) -> list[Feature]:
    """The means of the last four taps, and a transformer's class token."""
    tokens = [anatomy.embedding] if anatomy.body[-1].token is not None else []
    others = map(pooled, filter(None, [*tokens, anatomy.opinion]))
    return list(dict.fromkeys([*map(averaged, anatomy.body[-4:]), *others]))


def pooled_features(anatomy: Anatomy) -> list[Feature]:
    return list(dict.fromkeys(map(pooled, filter(None, (*anatomy.hidden, anatomy.embedding, anatomy.logits)))))


def shared_features(anatomy: Anatomy) -> list[Feature]:
    """They are always stored, so that a second method costs no second pass unless it has features of its own."""
    picture = [] if anatomy.pixels is None else [picture_statistics(anatomy.pixels)]
    late = content_features(anatomy) if anatomy.logits is None else doubt_features(anatomy)
    view = filter(None, [view_feature(anatomy, VIEW_CELLS)])
    return list(
        dict.fromkeys(
            [*pooled_features(anatomy), *texture_features(anatomy), *picture, *late, *view, *reject_features(anatomy)]
        )
    )


def _class_logits(op: Builder, *, single: bool) -> Value:
    return op.Mul(op.tensors[LOGITS], BINARY) if single else op.tensors[LOGITS]
