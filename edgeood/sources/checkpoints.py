"""Finding an architecture's weights in a fine-tuned checkpoint, and loading them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from edgeood.data.labels.class_lists import KEYS, names_in
from edgeood.data.labels.classes import Classes
from edgeood.errors import EdgeoodError, some_of
from edgeood.progress import log
from edgeood.sources.checkpoint_files import SAVE_WEIGHTS, read_checkpoint

State = dict[str, torch.Tensor]

_USUAL_PLACES = ("state_dict", "model_state_dict", "model")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # of DataParallel and torch.compile, at any depth
_AVERAGED = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
# Tensors that training keeps beside a model. Any other might be a layer, which must not be dropped in silence.
_NOT_THE_MODEL = re.compile(r"loss|criterion|metric|class_weight|pos_weight|n_averaged|total_(ops|params)|^aux", re.I)
_DEEPEST = 3  # dictionaries within each other


@dataclass(frozen=True)
class _Weights:
    place: str  # the dictionary's keys, then the prefix
    state: State  # by the architecture's names
    extra: list[str]


class Checkpoint:
    def __init__(self, path: Path, *, takes_ema: bool) -> None:
        self._path, self._takes_ema = path, takes_ema
        self._content = read_checkpoint(path)

    @property
    def classes(self) -> Classes | None:
        values = (each.get(key) for _, each in _dictionaries(self._content) for key in KEYS)
        return next((Classes(tuple(names)) for value in values if (names := names_in(value))), None)

    def build(
        self, create: Callable[..., torch.nn.Module], size_option: str = "", usual_classes: int | None = None
    ) -> tuple[Any, int | None]:
        """The architecture with as many classes and channels as the weights have, and their picture's side if it is not
        the usual one. `size_option` is how `create` takes that.

        A detector's last layers have several outputs a class, which takes its `usual_classes` to tell.
        """
        module = create()
        own, found = module.state_dict(), self._find(module)
        sizes = [
            (len(found.state[key]), len(each))
            for key, each in own.items()
            if key in found.state and each.ndim == found.state[key].ndim > 0
        ]
        resized = [trained * (usual_classes or usual) // usual for trained, usual in sizes if trained != usual]
        options = {"num_classes": resized[-1]} if resized else {}
        if side := _trained_side(module, found.state):
            options[size_option] = side
        module = create(**options) if options else module
        first = next(((name, each) for name, each in module.named_modules() if isinstance(each, torch.nn.Conv2d)), None)
        weight = None if first is None else found.state.get(f"{first[0]}.weight")
        if first is not None and weight is not None and weight.shape[1:2] == (1,) and first[1].groups == 1:
            first[1].in_channels, first[1].weight.data = 1, first[1].weight.data[:, :1].clone()
        self._load(module, found)
        return module, side

    def load_into(self, module: torch.nn.Module) -> None:
        self._load(module, self._find(module))

    def _load(self, module: torch.nn.Module, found: _Weights) -> None:
        own, needed, state = module.state_dict(), _needed(module), found.state
        problems = {
            "lacks": [key for key in needed if key not in state],
            "has no place for": found.extra,
            "has other shapes for": [key for key in needed if key in state and state[key].shape != own[key].shape],
        }
        if said := [f"{problem} {some_of(keys, 3)}" for problem, keys in problems.items() if keys]:
            raise EdgeoodError(
                f"{self._path} does not fit this architecture: it {'; it '.join(said)}.\n"
                "Name the architecture that was trained, or build it in a package.module:function."
            )
        if _AVERAGED.search(found.place):
            log.info("Taking the checkpoint's averaged (EMA) weights, from %s", found.place.rstrip("."))
        module.load_state_dict({key: state[key] for key in needed}, strict=False)

    def _find(self, module: torch.nn.Module) -> _Weights:
        """The weights that have most of what it needs; of those the averaged ones, and else those in a usual place."""
        needed = _needed(module)
        found = [each for place, tensors in _dictionaries(self._content) for each in _fitting(place, tensors, module)]
        if not found:
            raise EdgeoodError(f"{self._path} holds no weights, or only a whole pickled model.\n{SAVE_WEIGHTS}")

        def rank(weights: _Weights) -> tuple[int, bool, bool]:
            is_wanted = bool(_AVERAGED.search(weights.place)) == self._takes_ema
            return sum(key in weights.state for key in needed), is_wanted, weights.place.split(".")[0] in _USUAL_PLACES

        best = max(found, key=rank)
        rivals = [each for each in found if rank(each) == rank(best) and rank(best)[0] == len(needed)]
        if any(
            not torch.equal(each.state[key], best.state[key]) for each in rivals if each is not best for key in needed
        ):
            places = some_of(each.place.rstrip(".") for each in rivals)
            raise EdgeoodError(
                f"{self._path} holds several models of this architecture: {places}.\n"
                "Save the one to deploy alone: torch.save(model.state_dict(), FILE)."
            )
        return best


def _needed(module: torch.nn.Module) -> list[str]:
    """Auxiliary heads and batch counters play no part in evaluation."""
    return [
        key
        for key in module.state_dict()
        if not key.lower().startswith("aux") and not key.endswith("num_batches_tracked")
    ]


def _dictionaries(
    content: Mapping[Any, Any], place: str = "", depth: int = 0
) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    yield place, content
    for key, value in content.items() if depth < _DEEPEST else ():
        if isinstance(value, Mapping) and isinstance(key, str):
            yield from _dictionaries(value, f"{place}{key}.", depth + 1)


def _fitting(place: str, content: Mapping[Any, Any], module: torch.nn.Module) -> Iterator[_Weights]:
    """The dictionary's tensors, under each prefix that leads to the architecture's first weight."""
    tensors = {
        _bare(key): each for key, each in content.items() if isinstance(key, str) and isinstance(each, torch.Tensor)
    }
    own = {_bare(key): key for key in module.state_dict()}
    first = next(iter(own), "")
    prefixes = [key.removesuffix(first) for key in tensors if f".{key}".endswith(f".{first}")]
    # A block may end in the name of the first layer, as ResNet's conv1 does.
    counts = {prefix: sum(prefix + key in tensors for key in own) for prefix in prefixes}
    prefixes = [prefix for prefix, count in counts.items() if count == max(counts.values())] or [""] * bool(tensors)
    for prefix in prefixes:
        others = tuple(each for each in prefixes if each != prefix and not prefix.startswith(each))
        inside = {
            key.removeprefix(prefix): each
            for key, each in tensors.items()
            if key.startswith(prefix) and not key.startswith(others)
        }
        inside = _with_plain_head(inside, list(own))
        outside = [key for key, each in tensors.items() if not key.startswith(tuple(prefixes)) and each.ndim]
        extra = [
            key for key in [*(key for key in inside if key not in own), *outside] if not _NOT_THE_MODEL.search(key)
        ]
        yield _Weights(place + prefix, {own[key]: each for key, each in inside.items() if key in own}, extra)


def _with_plain_head(state: State, own: list[str]) -> State:
    """Sequential(Dropout, Linear) in the place of the last layer differs from it only by a number in the names."""
    missing, spare = [key for key in own[-2:] if key not in state], [key for key in state if key not in own]
    moved = {key: [each for each in spare if _unnumbered(each) == _unnumbered(key)] for key in missing}
    if not all(len(each) == 1 for each in moved.values()):
        return state
    renamed = {found[0]: key for key, found in moved.items()}
    return {renamed.get(key, key): each for key, each in state.items()}


def _trained_side(module: torch.nn.Module, state: State) -> int | None:
    """From the length of a transformer's table of positions."""
    own = module.state_dict()
    key = next((each for each in own if each.endswith(("pos_embed", "pos_embedding"))), None)
    patches = next((each for each in module.modules() if isinstance(each, torch.nn.Conv2d)), None)
    if key is None or patches is None or key not in state or not own[key].ndim == state[key].ndim == 3:
        return None
    usual, trained = own[key].shape[1], state[key].shape[1]
    return None if usual == trained else math.isqrt(trained) * patches.stride[0]  # the root drops the class token


def _bare(key: str) -> str:
    return _WRAPPERS.sub("", key)


def _unnumbered(key: str) -> str:
    return re.sub(r"\.\d+(?=\.)", "", key)
