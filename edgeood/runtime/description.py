"""What an exported graph says about itself, in its ONNX metadata."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from edgeood.data.frame_format import FrameFormat
from edgeood.data.labels.classes import Classes
from edgeood.data.preprocessing import InputSpec
from edgeood.detection.boxes import BoxLayout
from edgeood.detection.further_inputs import further_inputs
from edgeood.errors import EdgeoodError
from edgeood.names import CLASSIFIER, METADATA_KEY, MODEL_FILE, WITH_CLASSES
from edgeood.options import StrPath, user_path
from edgeood.results import ConditionInfo, DetectorSummary, FrameInfo, InputInfo, SecondOpinionInfo, UpdateInfo
from edgeood.runtime.migration import upgraded_description
from edgeood.storage.checksums import BLANK_SEAL, SEAL_KEY
from edgeood.storage.files import finish_commit
from edgeood.storage.records import RecordReader

VERSION = 3


@dataclass(frozen=True)
class ConditionRate:
    scenes: int
    expected_false_alarm_rate: float
    false_alarm_range: tuple[float, float]


@dataclass(frozen=True)
class Refusal:
    refusal_rate: float | None  # asked for, unless `max_error` was
    max_error: float | None
    doubt_threshold: float
    expected_refusal_rate: float
    labelled_examples: int


@dataclass(frozen=True)
class SecondOpinionCost:
    model: str
    size: tuple[int, int]
    milliseconds: float
    ratio: float


@dataclass(frozen=True)
class Update:
    time: str
    normal_images: int
    rejected_examples: int
    false_alarm_rate: float
    threshold: float


@dataclass(frozen=True)
class Description:
    model: str
    method: str
    precision: str
    target: str | None  # the one runtime family that an integer graph suits
    top1_agreement: float | None  # with float32
    input: InputSpec
    classes: Classes
    taps: tuple[str, ...]
    trajectory_layers: tuple[str, ...]
    images: int = 0
    skipped_images: int = 0
    labels: str = "none"
    classes_without_images: tuple[int, ...] = ()
    false_alarm_rate: float = 0.0
    expected_false_alarm_rate: float = 0.0
    threshold: float = 0.0
    input_range: tuple[float, float] | None = None  # of the calibration inputs, where no preprocessing tells it
    kind: str = CLASSIFIER
    frame: FrameFormat | None = None  # what the graph takes, if it makes `input` of that itself
    scenes: int | None = None  # near copies count as one
    set_aside_images: int = 0
    threshold_from: str | None = None
    false_alarm_range: tuple[float, float] | None = None
    self_test: dict[str, float] = field(default_factory=dict)  # the share of each fault that is caught
    threshold_is_fixed: bool = False  # given as a number, which later updates keep
    conditions: tuple[ConditionRate, ...] = ()
    rejected_examples: int = 0
    rejects_caught: float | None = None  # the share of those examples that a fit without them flags
    updates: tuple[Update, ...] = ()
    refusal: Refusal | None = None  # if the graph gives `doubt`
    second_opinion: SecondOpinionCost | None = None
    has_causes: bool = False  # whether the graph gives `cause`
    # These two come from other keys of the graph's metadata.
    box_layout: BoxLayout | None = field(default=None, compare=False)
    needs_frame_size: bool = field(default=False, compare=False)

    @property
    def gives_labels(self) -> bool:
        """One for each image."""
        return self.kind == CLASSIFIER

    @property
    def has_classes(self) -> bool:
        return self.kind in WITH_CLASSES

    @property
    def graph_input(self) -> InputSpec:
        return self.input if self.frame is None else self.frame.input

    def to_metadata(self) -> dict[str, str]:
        own = {each.name for each in fields(self) if each.compare}
        stored = {name: value for name, value in asdict(self).items() if name in own}
        return {METADATA_KEY: json.dumps({"version": VERSION, SEAL_KEY: BLANK_SEAL, **stored})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "Description":
        if METADATA_KEY not in metadata:
            raise EdgeoodError(f"{path} holds no detector. Make one with `edgeood export {path} --data DIR -o OUT`.")
        damaged = f"The metadata of {path} is damaged"
        record = RecordReader(metadata[METADATA_KEY], path, VERSION, damaged, "Copy or export it again.")
        if record.version > 1:
            record.convert(record.fields.get(SEAL_KEY), str)
        described = record.convert(upgraded_description(record.fields), cls)
        layout = None if described.has_classes else BoxLayout.of(metadata)
        needs_size = bool(layout) or any(each.follows_frame for each in further_inputs(metadata))
        return replace(described, box_layout=layout, needs_frame_size=needs_size)

    def summary(self) -> DetectorSummary:
        """With the counts of the long lists, and not the lists."""
        missing = [self.classes.names[index] for index in self.classes_without_images]
        count = len(self.classes.names)
        shown: dict[str, Any] = vars(self) | {"classes": count, "classes_covered": count - len(missing)}
        conditions = tuple(ConditionInfo(**vars(each)) for each in self.conditions)
        shown |= {"classes_without_images": missing, "conditions": conditions, "further_sites": conditions[1:]}
        shown["updates"] = tuple(UpdateInfo(**vars(each)) for each in self.updates)
        shown["second_opinion"] = self.second_opinion and SecondOpinionInfo(**vars(self.second_opinion))
        shown |= {"input": InputInfo.of(asdict(self.input)), "frame": self.frame and FrameInfo(**asdict(self.frame))}
        shown |= asdict(self.refusal) if self.refusal else dict.fromkeys(each.name for each in fields(Refusal))
        return DetectorSummary(**{each.name: shown[each.name] for each in fields(DetectorSummary)})


def model_path(bundle: StrPath) -> Path:
    """The graph of an exported folder, or the file itself."""
    given = user_path(bundle)
    path = given / MODEL_FILE if given.is_dir() else given
    with suppress(OSError):  # on a disk that this user may only read, the graph is still whole
        finish_commit(path.parent)
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Give the folder that `edgeood export` wrote.")
    return path
