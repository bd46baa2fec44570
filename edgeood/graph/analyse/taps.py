"""Choosing the tensors that a score looks at, from the shape of the graph alone."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import prod

from onnx_ir import Value

from edgeood.arrays import Shape
from edgeood.graph.analyse.head import is_vector
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import LINEAR, RETYPING, Segment, data_operands

_ACTIVATIONS = RETYPING | {"Relu", "Clip", "LeakyRelu", "PRelu", "HardSwish", "Elu"}


@dataclass(frozen=True)
class Tap:
    name: str  # the module's, where it is known, else the tensor's
    tensor: str
    shape: Shape  # of one image
    channel_axis: int  # counting the batch as axis 0
    token: int | None = None  # the class token's index

    @property
    def channels(self) -> int:
        return prod(self.shape) if is_vector(self.shape) else self.shape[self.channel_axis - 1]

    @property
    def positions(self) -> int:
        return prod(self.shape) // self.channels

    @property
    def position_axes(self) -> list[int]:
        return [axis for axis in range(1, len(self.shape) + 1) if axis != self.channel_axis]

    @property
    def pooling(self) -> str:
        return "none" if self.positions == 1 else "maximum" if self.token is None else "class token"


def choose(path: Sequence[Segment], cuts: Mapping[str, Tap], data: Collection[Value]) -> list[Tap]:
    """The hidden taps: the end of each stage, and the last feature map if it differs from them.

    A stage is a run of residual blocks of one shape, a run of dense blocks with the transition after it, or,
    where a resolution has neither, all its layers. A network with a single stage is tapped after every block.
    """
    path = [segment for segment in path if segment.end.name in cuts]
    ends = [cuts[name_of(segment.end)] for segment in path]
    maps = [index for index, tap in enumerate(ends) if tap.positions > 1]
    if not maps:
        return [ends[index - 1] for index in range(1, len(path)) if _compute(path[index])]
    residual = [index for index in maps if _is_residual(path[index], data)]
    dense = [index for index in maps if _is_dense(path[index], data)]
    stages = [list(run) for _, run in groupby(residual, key=lambda i: (ends[i].channels, ends[i].positions))]
    chosen = _block_ends(path, residual) if len(stages) == 1 else [stage[-1] for stage in stages]
    chosen = [_after_activation(path, index) for index in chosen]
    chosen += [index - 1 for index in dense[1:] if index - 1 not in dense]

    first_block = min(residual + dense, default=0)
    with_blocks = {ends[index].positions for index in residual + dense}
    last_at_resolution = {ends[index].positions: index for index in maps if index >= first_block}
    has_weights = {ends[index].positions for index in maps if _compute(path[index])}
    chosen += [index for size, index in last_at_resolution.items() if size in has_weights - with_blocks]

    last = max((index for index in maps if ends[index].positions in has_weights), default=maps[-1])
    if not chosen or ends[last].token is not None or prod(ends[last].shape) != prod(ends[max(chosen)].shape):
        chosen.append(last)
    return [ends[index] for index in sorted(set(chosen))]


def _compute(segment: Segment) -> Counter[str]:
    """The layers that do a segment's work, if it has any with weights."""
    kinds = Counter(node.op_type for node in segment.nodes if node.op_type in LINEAR | {"Softmax", "Transpose"})
    return kinds if LINEAR & kinds.keys() else Counter()


def _is_residual(segment: Segment, data: Collection[Value]) -> bool:
    node = segment.nodes[-1]
    return node.op_type in ("Add", "QLinearAdd") and len(data_operands(node, data)) == 2 and len(segment.nodes) > 2


def _is_dense(segment: Segment, data: Collection[Value]) -> bool:
    node = segment.nodes[-1]
    return node.op_type == "Concat" and segment.start in data_operands(node, data) and bool(_compute(segment))


def _block_ends(path: Sequence[Segment], residual: Sequence[int]) -> list[int]:
    """Where the pattern of residual branches starts over: after the MLP that follows each attention, say."""
    first = _compute(path[residual[0]])
    before_repeat = [index for index, after in pairwise(residual) if _compute(path[after]) == first]
    return [*before_repeat, residual[-1]]


def _after_activation(path: Sequence[Segment], index: int) -> int:
    while index + 1 < len(path) and all(node.op_type in _ACTIVATIONS for node in path[index + 1].nodes):
        index += 1
    return index
