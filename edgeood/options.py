"""The options that several commands share. The Python API takes their fields as keyword arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, TypeVar

from edgeood import names
from edgeood.errors import EdgeoodError, require_choice

StrPath = str | PathLike[str]


@dataclass(frozen=True)
class ModelOptions:
    """What a model may not say about itself."""

    weights: StrPath | None = None
    classes: StrPath | Sequence[str] | None = None
    logits: str | None = None
    taps: Sequence[str] | None = None
    size: Sequence[int] | None = None
    resize: Sequence[int] | None = None
    crop: float | None = None
    interpolation: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    channel_order: str | None = None


@dataclass(frozen=True)
class GramOptions:
    max_gram_order: int = 8
    cut_off: float = 0.1
    separate_diagonal: bool = False
    act_norm: float | None = None
    mode: str = "raw"
    gram_reduce: str = "max"
    gram_tokens: str = "channels"

    def __post_init__(self) -> None:
        require_choice("--max-gram-order", self.max_gram_order, range(1, 11))
        require_choice("--mode", self.mode, ("raw", "diff", "ratio"))
        require_choice("--gram-reduce", self.gram_reduce, ("max", "sum"))
        require_choice("--gram-tokens", self.gram_tokens, ("channels", "single"))
        if not 0 < self.cut_off < 0.5:
            raise EdgeoodError(f"--cut-off must be between 0 and 0.5, not {self.cut_off}.")
        if self.act_norm is not None and not self.act_norm >= 1:
            raise EdgeoodError(f"--act-norm is the order of a norm: 1 or more, or inf, not {self.act_norm}.")


@dataclass(frozen=True)
class CalibrationOptions:
    """None means the default or, with a saved calibration, what it was made with."""

    method: str | None = None
    false_alarm_rate: float | None = None
    labels: str = "auto"
    precision: str | None = None
    target: str | None = None
    runtime: str = "auto"
    gpu: int | None = None
    cache: bool = True

    def __post_init__(self) -> None:
        require_choice("--labels", self.labels, names.LABELS)
        require_choice("--precision", self.precision or "fp32", names.PRECISIONS)
        require_choice("--target", self.target or "cpu", names.TARGETS)
        require_choice("--runtime", self.runtime, names.RUNTIMES)
        if self.false_alarm_rate is not None and not 0 < self.false_alarm_rate < 1:
            raise EdgeoodError(
                f"--false-alarm-rate is a share between 0 and 1, like 0.05, not {self.false_alarm_rate}."
            )


_Options = TypeVar("_Options", ModelOptions, GramOptions, CalibrationOptions)


def split_options(given: dict[str, Any]) -> tuple[ModelOptions, CalibrationOptions, GramOptions | None]:
    """Sort keyword arguments into their groups. The Gram options are None unless one of them was given."""
    rest = {name: value for name, value in given.items() if value is not None}

    def take(kind: type[_Options]) -> _Options:
        return kind(**{each.name: rest.pop(each.name) for each in fields(kind) if each.name in rest})

    model, calibration = take(ModelOptions), take(CalibrationOptions)
    gram = take(GramOptions) if rest else None
    if rest:
        raise TypeError(f"unknown option: {', '.join(rest)}")
    return model, calibration, gram
