"""What scores need to know of a network: its taps, its embedding and its head."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from edgeood.errors import EdgeoodError
from edgeood.graph import taps
from edgeood.graph.axes import channel_axes, class_tokens
from edgeood.graph.builder import name_of
from edgeood.graph.flow import data_operands, data_values, segments
from edgeood.graph.head import Head, is_vector, last_linear, read_head
from edgeood.graph.network import Network
from edgeood.graph.pixels import PixelLayout
from edgeood.graph.probe import shapes
from edgeood.graph.taps import Tap
from edgeood.names import LOGITS


@dataclass(frozen=True)
class Anatomy:
    hidden: tuple[Tap, ...]
    logits: Tap
    embedding: Tap  # the input of the last linear layer or, where there is none, the last tap found
    head: Head | None
    candidates: tuple[Tap, ...] = ()
    user_chose_taps: bool = False
    pixels: PixelLayout | None = None  # None if the input is no picture, or that is not known

    @property
    def body(self) -> list[Tap]:
        """The hidden taps before the embedding, or the embedding if there are none."""
        return [tap for tap in self.hidden if tap.tensor != self.embedding.tensor] or [self.embedding]

    @property
    def taps(self) -> tuple[Tap, ...]:
        return (*self.hidden, self.logits)

    @property
    def classes(self) -> int:
        return max(self.logits.channels, 2)


def find_anatomy(network: Network, wanted: Sequence[str] | None = None) -> Anatomy:
    """Find the taps, or look up the `wanted` modules and tensors. The logits are always the last tap."""
    graph = network.model.graph
    data = data_values(graph)
    usable = _describe_tensors(network)
    path = segments(graph, graph.outputs[0])
    cuts = {name: usable[name] for segment in path if (name := name_of(segment.end)) in usable}

    linear = last_linear(graph.outputs[0], data)
    ending = next((index for index, segment in enumerate(path) if linear in segment.nodes), len(path) - 1)
    found = taps.choose(path[:ending], cuts, data) if ending else []
    feeding = name_of(data_operands(linear, data)[0]) if linear else ""
    head = None
    if linear and feeding == path[ending].start.name and feeding in usable and is_vector(usable[feeding].shape):
        found = [*(tap for tap in found if tap.tensor != feeding), usable[feeding]]
        head = read_head(network.model, feeding, network.probe_inputs)
    found = found or [usable[name_of(graph.inputs[0])]]

    found = _named(found, network.modules, usable)
    hidden = found if wanted is None else _look_up(wanted, usable, network.modules)
    return Anatomy(
        hidden=tuple(tap for tap in hidden if tap.tensor != LOGITS),
        logits=usable[LOGITS],
        embedding=found[-1],
        head=head,
        candidates=tuple(_named(list(cuts.values()), network.modules, usable)),
        user_chose_taps=wanted is not None,
    )


def _describe_tensors(network: Network) -> dict[str, Tap]:
    """Every tensor that has one row for each image."""
    one, two = shapes(network.model, [network.probe_inputs[:1], network.probe_inputs[:2]])
    axes = channel_axes(network.model.graph, two)
    tokens = class_tokens(network.model.graph, two, axes)
    described = {}
    for name, shape in one.items():
        if len(shape) > 1 and shape[0] == 1 and two[name] == (2, *shape[1:]):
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
