"""What users say about their model, and the paths that they give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from edgeood.errors import EdgeoodError

StrPath = str | PathLike[str]


@dataclass(frozen=True)
class ModelOptions:
    """What a model may not say about itself. None leaves it to the model."""

    kind: str | None = None
    weights: StrPath | None = None
    classes: StrPath | tuple[str, ...] | None = None
    logits: str | None = None
    taps: tuple[str, ...] | None = None
    size: tuple[int, ...] | None = None
    resize: tuple[int, ...] | None = None
    crop: float | None = None
    interpolation: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str | None = None
    bit_depth: int | None = None
    letterbox: bool | None = None
    pad_value: int | None = None
    pad_after: bool | None = None
    layout: str | None = None
    feed: Mapping[str, Any] = field(default_factory=dict)  # the values of further inputs, by name
    second_opinion: Any = None  # another model
    is_second_opinion: bool = False  # then it takes a modest size, and ImageNet's normalisation unless it has its own
    as_version_1: bool = False  # for such a calibration: no Ultralytics preprocessing, and logits as found then
    no_ema: bool = False  # for a calibration of version 0.1, which passed over a checkpoint's averaged weights

    @property
    def sets_preprocessing(self) -> bool:
        given = (self.size, self.resize, self.crop, self.interpolation, self.mean, self.std, self.channel_order)
        return any(each is not None for each in (*given, self.letterbox, self.pad_value, self.pad_after, self.layout))

    @property
    def pads(self) -> bool:
        return bool(self.letterbox) or self.pad_value is not None or self.pad_after is not None


def user_path(given: StrPath) -> Path:
    """An empty string, as an unset shell variable leaves, would otherwise mean the current folder."""
    if given == "":
        raise EdgeoodError("A path is empty. Give one, or . for the current folder.")
    return Path(given)


def flag(option: str) -> str:
    """An option's name on the command line."""
    return f"--{option.replace('_', '-')}"
