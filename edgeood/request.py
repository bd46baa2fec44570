"""The options of a command that calibrates, sorted by what they are about."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

import numpy as np

from edgeood.options import ModelOptions
from edgeood.runtime.backends import RuntimeChoice

_SEQUENCES = ("taps", "size", "resize", "mean", "std", "classes")


@dataclass(frozen=True)
class Request:
    model: ModelOptions
    recipe: Mapping[str, Any]  # only what was given, since the rest is the defaults' or a saved calibration's
    runtime: RuntimeChoice
    cache: bool

    @classmethod
    def of(cls, *, runtime: str = "auto", gpu: int | None = None, cache: bool = True, **options: Any) -> "Request":
        given = {name: _plain(name, value) for name, value in options.items() if value is not None}
        # These are the defaults, and so say nothing against a saved calibration.
        unset = {"labels": "auto", "unseen": False, "keep_strangers": False}
        given = {name: value for name, value in given.items() if name not in unset or value != unset[name]}
        model = {each.name: given.pop(each.name) for each in fields(ModelOptions) if each.name in given}
        return cls(ModelOptions(**model), given, RuntimeChoice(runtime, gpu), cache)


def _plain(name: str, value: Any) -> Any:
    """Arrays, tensors and NumPy's scalars as Python's own values, which can be compared, printed and saved."""
    if name == "classes" and isinstance(value, str | PathLike):
        return value
    if name in _SEQUENCES:
        return tuple(np.ravel(value).tolist())
    return value.item() if isinstance(value, np.generic) else value
