"""What the commands return: typed attributes, on a dict that is what `--json` prints."""

from dataclasses import dataclass, field, fields
from typing import Any

Interval = list[float]  # the 95% interval's two ends


@dataclass(frozen=True, eq=False)
class Record(dict[str, Any]):
    """`result.threshold` and `result["threshold"]` are the same."""

    def __post_init__(self) -> None:
        self.update({each.metadata.get("key", each.name): getattr(self, each.name) for each in fields(self)})


@dataclass(frozen=True, eq=False)
class LetterboxInfo(Record):
    value: int
    centred: bool


@dataclass(frozen=True, eq=False)
class PreprocessingInfo(Record):
    """docs/models-and-images.md says how to follow it."""

    size: tuple[int, int]
    resize: tuple[int, int]
    keep_ratio: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    channels: str
    channels_last: bool
    crop_rounding: str
    bit_depth: int | None
    letterbox: LetterboxInfo | None
    resizer: str


@dataclass(frozen=True, eq=False)
class InputInfo(Record):
    shape: tuple[int, ...]
    dtype: str
    preprocessing: PreprocessingInfo | None

    @classmethod
    def of(cls, spec: dict[str, Any]) -> "InputInfo":
        if steps := spec["preprocessing"]:
            steps = PreprocessingInfo(
                **steps | {"letterbox": steps["letterbox"] and LetterboxInfo(**steps["letterbox"])}
            )
        return cls(spec["shape"], spec["dtype"], steps)


@dataclass(frozen=True, eq=False)
class FrameInfo(Record):
    size: tuple[int, int]
    channels: str


@dataclass(frozen=True, eq=False)
class ConditionInfo(Record):
    scenes: int
    expected_false_alarm_rate: float
    false_alarm_range: tuple[float, float]


@dataclass(frozen=True, eq=False)
class SecondOpinionInfo(Record):
    model: str
    size: tuple[int, int]
    milliseconds: float  # an image, on the CPU that exported it
    ratio: float  # of both networks' time to the first's


@dataclass(frozen=True, eq=False)
class UpdateInfo(Record):
    time: str  # ISO 8601
    normal_images: int
    rejected_examples: int
    false_alarm_rate: float  # after it
    threshold: float


@dataclass(frozen=True, eq=False)
class DetectorSummary(Record):
    model: str
    kind: str
    method: str
    precision: str
    target: str | None
    top1_agreement: float | None  # with float32
    input: InputInfo
    frame: FrameInfo | None  # what the graph takes, if it makes `input` of that itself
    taps: tuple[str, ...]
    trajectory_layers: tuple[str, ...]
    images: int
    skipped_images: int
    labels: str
    classes: int
    classes_covered: int
    classes_without_images: list[str]
    false_alarm_rate: float
    expected_false_alarm_rate: float
    false_alarm_range: tuple[float, float] | None  # where the real rate lies for 95 of 100 such calibration sets
    threshold: float
    threshold_from: str | None
    scenes: int | None
    set_aside_images: int
    self_test: dict[str, float]  # the share of each fault that is caught
    threshold_is_fixed: bool
    conditions: tuple[ConditionInfo, ...]
    further_sites: tuple[ConditionInfo, ...]  # those after the first
    rejected_examples: int
    rejects_caught: float | None  # the share of those examples that a fit without them flags
    updates: tuple[UpdateInfo, ...]
    # These five are None where the graph gives no `doubt`.
    refusal_rate: float | None
    max_error: float | None
    doubt_threshold: float | None
    expected_refusal_rate: float | None
    labelled_examples: int | None
    second_opinion: SecondOpinionInfo | None


@dataclass(frozen=True, eq=False)
class EngineDifference(Record):
    """From the graph on the CPU."""

    logits: float  # the largest, as a share of their range
    ood_score: float  # the largest
    same_verdicts: float


@dataclass(frozen=True, eq=False)
class EngineSummary(Record):
    tensorrt: str
    gpu: str | None
    opt_batch: int
    max_batch: int
    difference: EngineDifference | None  # None where it has not just been run


@dataclass(frozen=True, eq=False)
class EngineProblem(Record):
    problem: str


@dataclass(frozen=True, eq=False)
class BuildResult(EngineSummary):
    files: list[str]


@dataclass(frozen=True, eq=False)
class CalibrateResult(DetectorSummary):
    runtime: str | None  # where the network ran, if it did
    set_aside: list[str]  # the images that were left out as outliers
    files: list[str]


@dataclass(frozen=True, eq=False)
class ExportResult(CalibrateResult):
    engine: EngineSummary | None


@dataclass(frozen=True, eq=False)
class GivenImages(Record):
    """The shares are of the very images that the update was fitted on."""

    images: int
    flagged_before: float
    flagged_after: float


@dataclass(frozen=True, eq=False)
class UpdateResult(DetectorSummary):
    before: DetectorSummary
    normal: GivenImages | None
    rejected: GivenImages | None
    set_aside: list[str]
    engine: EngineSummary | EngineProblem | None
    files: list[str]


@dataclass(frozen=True, eq=False)
class ExplainResult(Record):
    images: int
    flagged: int
    shown: int  # those with the highest scores
    file: str


@dataclass(frozen=True, eq=False)
class BundleInfo(DetectorSummary):
    opset: int
    outputs: dict[str, list[int | str]]
    engine: EngineSummary | EngineProblem | None


@dataclass(frozen=True, eq=False)
class TapInfo(Record):
    name: str
    tensor: str
    shape: list[int]
    pooling: str
    width: int
    chosen: bool


@dataclass(frozen=True, eq=False)
class ModelInfo(Record):
    model: str
    kind: str
    input: InputInfo
    classes: int
    opset: int
    linear_head: bool
    taps: list[TapInfo]
    candidates: list[TapInfo]


@dataclass(frozen=True, eq=False)
class Latency(Record):
    median_ms: float
    p95_ms: float
    images_per_second: float


@dataclass(frozen=True, eq=False)
class Ratio(Record):
    """The median and the quartiles."""

    median: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class BatchTiming(Record):
    batch: int
    forward: Latency
    fused: Latency
    ratio: Ratio
    runs: int


@dataclass(frozen=True, eq=False)
class BenchResult(Record):
    model: str
    method: str
    precision: str
    runtime: str
    gpu: str | None
    results: list[BatchTiming]


@dataclass(frozen=True, eq=False)
class Separation(Record):
    auroc: float
    tnr_at_95_tpr: float
    fpr95: float
    aupr: float


@dataclass(frozen=True, eq=False)
class SetSummary(Record):
    name: str
    images: int
    unreadable: int
    also_in_calibration: int | None  # None if the bundle's calibration is missing
    also_rejected: int | None  # given as examples to reject
    intervals: dict[str, Interval]  # by the name of the figure


@dataclass(frozen=True, eq=False)
class ClassRate(Record):
    name: str
    images: int
    false_alarm_rate: float


@dataclass(frozen=True, eq=False)
class InsideSummary(SetSummary):
    false_alarm_rate: float
    accuracy: float | None
    accuracy_on_accepted: float | None
    classes_are: str | None  # "true" or "predicted"; None if the model has no classes
    by_class: list[ClassRate]  # the highest rate first


@dataclass(frozen=True, eq=False)
class OodSummary(Separation, SetSummary):
    detection_rate: float


@dataclass(frozen=True, eq=False)
class Gate(Record):
    right_refused: float
    accepted: float  # of all the in-distribution images
    wrong_among_accepted: float | None
    mistakes_accepted: float | None
    ood_accepted: list[float]  # of each set


@dataclass(frozen=True, eq=False)
class Confusion(Record):
    shown: str
    taken_for: str
    is_taught: bool  # whether what was shown is a class of the model
    images: int


@dataclass(frozen=True, eq=False)
class Acceptance(Record):
    edgeood: Gate
    softmax: Gate  # at a threshold that refuses as many right answers
    confusions: list[Confusion]  # the commonest that are accepted


@dataclass(frozen=True, eq=False)
class EvaluateResult(Record):
    model: str
    method: str
    runtime: str
    threshold: float
    conventions: str
    inside: InsideSummary = field(metadata={"key": "in"})
    ood: list[OodSummary]
    acceptance: Acceptance | None  # None without labels, or where the graph gives no `doubt`


@dataclass(frozen=True, eq=False)
class SetSeparation(Separation):
    name: str
    caught: float  # at a threshold that flags the asked share of the in-distribution set


@dataclass(frozen=True, eq=False)
class MethodRanking(Separation):
    """The figures are means over the sets."""

    method: str
    caught: float
    ood: list[SetSeparation]
    overhead: float  # fused / forward, estimated
    added_bytes: int


@dataclass(frozen=True, eq=False)
class CompareResult(Record):
    model: str
    runtime: str
    conventions: str
    false_alarm_rate: float  # at which `caught` is measured
    methods: list[MethodRanking]  # the best first
    not_applicable: dict[str, str]  # why, by method
    also_in_calibration: dict[str, int]  # by set
    best: str
    command: str


@dataclass(frozen=True, eq=False)
class TritonResult(Record):
    name: str
    backend: str
    max_batch: int
    folder: str
    cpu_only: bool
    tensorrt: str | None  # the version that the server must have
    gpu: str | None
    container_tensorrt: str | None


@dataclass(frozen=True, eq=False)
class DeepStreamResult(Record):
    folder: str
    files: list[str]


@dataclass(frozen=True, eq=False)
class DemoResult(Record):
    export: ExportResult
    evaluate: EvaluateResult
    bench: BenchResult
