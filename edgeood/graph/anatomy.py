"""What scores need to know of a network: its taps, its embedding and its head."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from edgeood.batching import is_one_at_a_time
from edgeood.errors import EdgeoodError
from edgeood.graph.analyse import taps
from edgeood.graph.analyse.axes import channel_axes, class_tokens
from edgeood.graph.analyse.backbone import backbone
from edgeood.graph.analyse.head import Head, is_vector, last_linear, layer_input, read_head
from edgeood.graph.analyse.selection import dense_values
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import Segment, data_values, segments
from edgeood.graph.core.probe import shapes
from edgeood.graph.normalise.network import Network
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.names import EMBEDDING, LOGITS


@dataclass(frozen=True)
class Anatomy:
    hidden: tuple[Tap, ...]
    logits: Tap | None  # None unless the network is a classifier
    embedding: Tap  # the input of the last linear layer or, where there is none, the last tap found
    head: Head | None
    candidates: tuple[Tap, ...] = ()
    user_chose_taps: bool = False
    pixels: PixelLayout | None = None  # None if the input is no picture, or that is not known
    opinion: Tap | None = None  # a second network's features

    @property
    def body(self) -> list[Tap]:
        """The hidden taps before the embedding, or the embedding if there are none."""
        return [tap for tap in self.hidden if tap.tensor != self.embedding.tensor] or [self.embedding]

    @property
    def taps(self) -> tuple[Tap, ...]:
        return self.hidden if self.logits is None else (*self.hidden, self.logits)

    @property
    def classes(self) -> int:
        """Without a classifier, all images count as one class."""
        return 1 if self.logits is None else max(self.logits.channels, 2)


def find_anatomy(network: Network, wanted: Sequence[str] | None = None) -> Anatomy:
    """Find the taps, or look up the `wanted` modules and tensors. The logits, if any, are the last tap."""
    graph = network.model.graph
    usable = _describe_tensors(network)
    if network.has_classes:
        path = segments(graph, graph.outputs[0])
    else:
        path = backbone(graph, usable, has_heads=network.kind != EMBEDDING)
    cuts = {name: usable[name] for segment in path if (name := name_of(segment.end)) in usable}
    found, head = (_before_head if network.has_classes else _in_backbone)(network, path, cuts, usable)
    found = found or [usable[name_of(graph.inputs[0])]]
    found = _named(found, network.modules, usable)
    hidden = found if wanted is None else _look_up(wanted, usable, network.modules)
    return Anatomy(
        hidden=tuple(tap for tap in hidden if tap.tensor != LOGITS),
        logits=usable.get(LOGITS),
        embedding=found[-1],
        head=head,
        candidates=tuple(_named(list(cuts.values()), network.modules, usable)),
        user_chose_taps=wanted is not None,
    )


def _before_head(
    network: Network, path: Sequence[Segment], cuts: Mapping[str, Tap], usable: Mapping[str, Tap]
) -> tuple[list[Tap], Head | None]:
    data = data_values(network.model.graph)
    linear = last_linear(network.model.graph.outputs[0], data)
    ending = next((index for index, segment in enumerate(path) if linear in segment.nodes), len(path) - 1)
    found = taps.choose(path[:ending], cuts, data) if ending else []
    feeding = name_of(layer_input(linear, data)) if linear else ""
    if not (linear and feeding == path[ending].start.name and feeding in usable and is_vector(usable[feeding].shape)):
        return found, None
    head = read_head(network.model, feeding, network.probe_inputs)
    return [*(tap for tap in found if tap.tensor != feeding), usable[feeding]], head


def _in_backbone(
    network: Network, path: Sequence[Segment], cuts: Mapping[str, Tap], usable: Mapping[str, Tap]
) -> tuple[list[Tap], None]:
    """An embedding model's own vector comes last."""
    graph = network.model.graph
    found = taps.choose(path, cuts, data_values(graph))
    outputs = [usable[name] for name in map(name_of, graph.outputs) if name in usable and network.kind == EMBEDDING]
    return list(dict.fromkeys([*found, *[tap for tap in outputs if tap.positions == 1][:1]])), None


def _describe_tensors(network: Network) -> dict[str, Tap]:
    """Every tensor that has one row for each image."""
    model, batch = network.model, 1 if is_one_at_a_time(network.model.metadata_props) else 2
    one, several = shapes(model, [network.probe_inputs[:1], network.probe_inputs[:batch]])
    if not network.has_classes:  # an output of its own that is called `logits` is none in our sense
        one = {name: one[name] for name in map(name_of, dense_values(model.graph)) if name in one and name != LOGITS}
    axes = channel_axes(model.graph, several)
    tokens = class_tokens(model.graph, several, axes)
    described = {}
    for name, shape in one.items():
        if len(shape) > 1 and shape[0] == 1 and several[name] == (batch, *shape[1:]) and all(shape):
            axis = axes.get(name) or (2 if len(shape) == 3 else 1)
            token = tokens.get(shape[1]) if len(shape) == 3 and axis == 2 and shape[1] > 1 else None
            described[name] = Tap(name, name, shape[1:], axis, token)
    return described


def _named(chosen: Sequence[Tap], modules: Mapping[str, str], taken: Collection[str]) -> list[Tap]:
    """Name each tap after the outermost module that ends in it and holds none of the others.

    A module that shares its name with a tensor is passed over, so that every name leads back to its tap.
    """
    tensors = {tap.tensor for tap in chosen}
    ending = {module: tensor for module, tensor in modules.items() if tensor in tensors}
    names: dict[str, str] = {}
    for module, tensor in sorted(ending.items(), key=lambda item: len(item[0])):
        if module not in taken and all(
            other == tensor for inner, other in ending.items() if inner.startswith(f"{module}.")
        ):
            names.setdefault(tensor, module)
    return [replace(tap, name=names.get(tap.tensor, tap.tensor)) for tap in chosen]


def _look_up(wanted: Sequence[str], usable: Mapping[str, Tap], modules: Mapping[str, str]) -> list[Tap]:
    chosen = {}
    for name in wanted:
        tensor = name if name in usable else modules.get(name, name)
        if tensor not in usable:
            close = get_close_matches(name, [*modules, *usable])
            raise EdgeoodError(
                f"{name!r} is not a module or a tensor with one row for each image."
                + (f" Close names: {', '.join(close)}." if close else "")
                + "\n`edgeood inspect MODEL` lists the candidates."
            )
        chosen[tensor] = replace(usable[tensor], name=name)
    return [chosen[tensor] for tensor in usable if tensor in chosen]
