"""What a front end hands back."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.data.labels.classes import Classes
from edgeood.data.preprocessing import Preprocessing
from edgeood.sources.inputs import DeclaredShape


@dataclass(frozen=True)
class Opened:
    """A model, before its input's size is chosen."""

    convert: Callable[[Shape], ir.Model]
    fingerprint: str
    declared: DeclaredShape | None = None
    preprocessing: Preprocessing | None = None
    classes: Classes | None = None
    takes_pixels: bool = False
    kind: str | None = None  # if the model says so itself
    metadata: Mapping[str, str] = field(default_factory=dict)  # an ONNX file's


def fingerprint(weights: Iterable[Any]) -> str:
    """A digest of the weights that depends on neither their names nor their order."""
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(each).digest() for each in weights))).hexdigest()
