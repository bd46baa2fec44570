"""Loading a fine-tuned checkpoint into a named architecture, without running any code that it may hold."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from edgeood.errors import EdgeoodError, explained, raise_if_exhausted, some_of

State = Mapping[str, torch.Tensor]

_CONTAINERS = ("state_dict", "model_state_dict", "model")
_WRAPPERS = ("module.", "_orig_mod.", "model.")


def read(path: Path) -> State:
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Check --weights.")
    cure = (
        "edgeood never unpickles objects. Save the weights alone: torch.save(model.state_dict(), FILE), or safetensors."
    )
    if path.suffix.lower() == ".safetensors":
        from safetensors.torch import load_file

        with explained(f"Cannot read {path} as plain weights", cure):
            return load_file(path)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's own message advises switching the safety off
        raise_if_exhausted(error)
        raise EdgeoodError(
            f"Cannot read {path} as plain weights: it is cut short, or holds more than tensors\n{cure}"
        ) from error
    if not isinstance(state, Mapping):
        raise EdgeoodError(f"Cannot read {path} as plain weights: it holds a {type(state).__name__}\n{cure}")
    state = next((state[key] for key in _CONTAINERS if isinstance(state.get(key), Mapping)), state)
    return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}


def load_checkpoint(create: Callable[..., torch.nn.Module], path: Path) -> Any:
    """Build the architecture with as many classes as the checkpoint has, and load it."""
    module = create()
    own, state = module.state_dict(), _unwrapped(read(path), module)
    resized = [state[key] for key in own if key in state and state[key].shape[:1] != own[key].shape[:1]]
    if resized:
        module = create(num_classes=len(resized[-1]))
    load_into(module, state, path)
    return module


def load_into(module: torch.nn.Module, state: State, path: Path) -> None:
    own, state = module.state_dict(), _unwrapped(state, module)
    # Auxiliary heads and batch counters play no part in evaluation.
    needed = [key for key in own if not key.lower().startswith("aux") and not key.endswith("num_batches_tracked")]
    problems = {
        "lacks": [key for key in needed if key not in state],
        "has no place for": [key for key in state if key not in own],
        "has other shapes for": [key for key in needed if key in state and state[key].shape != own[key].shape],
    }
    if found := [f"{problem} {some_of(keys, 3)}" for problem, keys in problems.items() if keys]:
        raise EdgeoodError(
            f"{path} does not fit this architecture: it {'; it '.join(found)}.\n"
            "Name the architecture that was trained, or build it in a package.module:function."
        )
    module.load_state_dict({key: state[key] for key in needed}, strict=False)


def _unwrapped(state: State, module: torch.nn.Module) -> State:
    """Without the prefixes that DataParallel, torch.compile and Lightning add."""
    own = module.state_dict().keys()
    while state and own.isdisjoint(state):
        prefix = next((each for each in _WRAPPERS if all(key.startswith(each) for key in state)), None)
        if prefix is None:
            break
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return state
