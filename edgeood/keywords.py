"""What the public functions take. Each option is written once, in a group that editors and `help` spell out."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import IO, Any, Literal, ParamSpec, Protocol, TypeAlias, TypedDict, TypeVar, get_args

from edgeood.errors import naming_what_to_install
from edgeood.options import StrPath

_P = ParamSpec("_P")
_R = TypeVar("_R")


class TorchModule(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...


class PillowImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...


class Indexable(Protocol):
    """An array, a tensor or a data set."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


Model: TypeAlias = StrPath | TorchModule
Data: TypeAlias = StrPath | bytes | IO[bytes] | PillowImage | Indexable | Iterable[object]


class ModelKeywords(TypedDict, total=False):
    """kind: What the model is. Default: as its graph shows.
    weights: A fine-tuned checkpoint of the named architecture.
    classes: Class names in the order of the logits, or a file with one a line.
    logits: The output that holds the class scores, if several could.
    taps: Modules or tensors for the score to read, instead of those found.
    size: The network's input, as height and width.
    resize: The short side, or the exact size, before the crop.
    crop: The share of the short side to keep, instead of `resize`.
    letterbox: Fit the whole picture in and pad the rest, instead of cropping or stretching it.
    pad_value: Of a letterbox's bars, from 0 to 255. Default: 114.
    pad_after: Pad at the bottom and the right, and not on both sides.
    interpolation: One of Pillow's filters, or `opencv` for OpenCV's default.
    mean: Of pixels scaled to 0..1, in R, G, B order.
    std: Likewise.
    channel_order: What the network takes.
    layout: How a flat input holds a colour picture.
    bit_depth: How many bits the pictures that come in 16 really have. Default: as `data` shows.
    feed: The values of inputs other than the image, by name: arrays, or lists of numbers and words like `width`.
    """

    kind: Literal["classifier", "multi-label", "detector", "segmenter", "embedding"] | None
    weights: StrPath | None
    classes: StrPath | Sequence[str] | None
    logits: str | None
    taps: Sequence[str] | None
    size: int | Sequence[int] | None
    resize: int | Sequence[int] | None
    crop: float | None
    letterbox: bool | None
    pad_value: int | None
    pad_after: bool | None
    interpolation: str | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    channel_order: Literal["rgb", "bgr"] | None
    layout: Literal["chw", "hwc"] | None
    bit_depth: int | None
    feed: Mapping[str, Any] | None


class ReadingKeywords(TypedDict, total=False):
    """every: Take one in so many of a video's frames.
    boxes: Take the boxes of each image's YOLO label file. With `labels="true"` its class ids are the model's.
    """

    every: int
    boxes: bool


class RunningKeywords(TypedDict, total=False):
    """runtime: Where the network runs. Default: the best one that works here.
    gpu: A GPU's number. Giving one rules the CPU out.
    """

    runtime: Literal["auto", "cpu", "cuda", "tensorrt"]
    gpu: int | None


class MethodKeywords(TypedDict, total=False):
    """knn_k, gram_reduce and the like: A method's own. `edgeood export --help` describes them."""

    knn_k: int
    max_gram_order: int
    cut_off: float
    separate_diagonal: bool
    act_norm: float | None
    mode: Literal["raw", "diff", "ratio"]
    gram_reduce: Literal["max", "sum"]
    gram_tokens: Literal["channels", "single"]


class FittingKeywords(TypedDict, total=False):
    """false_alarm_rate: The share of fresh normal images to flag. An export's default is 0.05.
    keep_strangers: Do not set aside outliers: images that are unlike the rest, or in a folder that is no class.
    """

    false_alarm_rate: float | None
    keep_strangers: bool


class VerdictKeywords(TypedDict, total=False):
    """reject: Examples of what must be flagged, in any form that `data` takes.
    refusal_rate: The share of a classifier's right answers that `is_accepted` may refuse. Default: twice the alarms.
    max_error: Instead, the share of the accepted answers that may be wrong, with 95% confidence.
    """

    reject: Data | None
    refusal_rate: float | None
    max_error: float | None


class ScoringKeywords(ReadingKeywords, RunningKeywords, total=False):
    pass


class UpdateKeywords(FittingKeywords, VerdictKeywords, ScoringKeywords, total=False):
    pass


class CompareKeywords(ModelKeywords, FittingKeywords, ScoringKeywords, MethodKeywords, total=False):
    """labels: `auto` takes true labels if they name the model's classes, and else predictions.
    unseen: The network was not trained on `data`, so the threshold need not allow for that.
    precision: Default: fp32.
    target: Whose INT8 form. Default: tensorrt with `engine`, else cpu.
    cache: Keep features on disk for later runs. Default: yes.
    """

    labels: Literal["auto", "true", "pred"]
    unseen: bool
    precision: Literal["fp32", "fp16", "int8"] | None
    target: Literal["cpu", "tensorrt"] | None
    cache: bool


class CalibrateKeywords(CompareKeywords, VerdictKeywords, total=False):
    """method: One of those in docs/methods.md.
    input: With `uint8` the graph takes NHWC RGB frames, and normalises them itself.
    second_opinion: A general backbone to fuse in beside the model, in any form that `model` takes.
    """

    method: str | None
    input: Literal["float32", "uint8"]
    second_opinion: Model | None


_GROUPS: tuple[Any, ...] = (CalibrateKeywords, CompareKeywords, FittingKeywords, VerdictKeywords, ModelKeywords)
_GROUPS += (ReadingKeywords, RunningKeywords, MethodKeywords)


def with_keywords(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make `**options: Unpack[Group]` hold at run time too: in `help`, in the signature, and against a misspelling."""
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    types = get_args(rest.annotation)[0].__annotations__
    named += [inspect.Parameter(name, rest.KEYWORD_ONLY, default=..., annotation=each) for name, each in types.items()]
    known = {each.name for each in named}

    @wraps(function)
    def checked(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if unknown := [name for name in keywords.keys() - known if not _is_a_methods_own(name, types)]:
            hint = " To choose what it ranks, give methods=[...]." * ("methods" in known and "method" in unknown)
            raise TypeError(f"{function.__name__}() got an unknown option: {', '.join(sorted(unknown))}.{hint}")
        with naming_what_to_install():
            return function(*arguments, **keywords)

    texts = [inspect.cleandoc(each.__doc__ or "") for each in _GROUPS if each.__annotations__.keys() <= types.keys()]
    options = "\n    ".join(line for text in texts for line in text.splitlines())
    checked.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nKeyword Args:\n    {options}"
    checked.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
    return checked


def _is_a_methods_own(name: str, group: Mapping[str, Any]) -> bool:
    """A new method's options work before they are listed above."""
    from edgeood.scores import owners_of

    return MethodKeywords.__annotations__.keys() <= group.keys() and bool(owners_of(name))
