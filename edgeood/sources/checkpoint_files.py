"""Reading a checkpoint without running any code that it may hold."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from edgeood.errors import EdgeoodError, explained, raise_if_exhausted

SAVE_WEIGHTS = (
    "edgeood never unpickles objects. Save the weights alone: torch.save(model.state_dict(), FILE), or safetensors."
)


class _Inert:
    """Stands in for any class or function that the file names, so that nothing of that is imported or called."""

    def __new__(cls, *arguments: Any) -> Any:
        # torch fills in nothing but its own dictionaries, and a Namespace or a dictionary's subclass starts out empty.
        is_container = not arguments or (len(arguments) == 1 and isinstance(arguments[0], type))
        return OrderedDict() if is_container else super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        pass


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """Tensors and plain values come back as they were, and other objects as empty stand-ins."""
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Check --weights.")
    if path.suffix.lower() == ".safetensors":
        from safetensors.torch import load_file

        with explained(f"Cannot read {path} as plain weights", SAVE_WEIGHTS):
            return load_file(path)
    try:
        with torch.serialization.safe_globals([(_Inert, name) for name in _foreign_names(path)]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's own message advises switching the safety off
        raise_if_exhausted(error)
        raise EdgeoodError(
            f"Cannot read {path} as plain weights: it is cut short, or holds more than tensors\n{SAVE_WEIGHTS}"
        ) from error
    if not isinstance(content, Mapping):
        raise EdgeoodError(f"Cannot read {path} as plain weights: it is no dictionary\n{SAVE_WEIGHTS}")
    return content


def _foreign_names(path: Path) -> list[str]:
    with suppress(ValueError):  # torch cannot list those of its format from before 2020
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return []
