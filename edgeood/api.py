"""The commands as functions. Each imports its pipeline only when it is called."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from edgeood.errors import EdgeoodError
from edgeood.names import MAX_BATCH
from edgeood.options import StrPath
from edgeood.results import (
    BenchResult,
    BuildResult,
    BundleInfo,
    CalibrateResult,
    CompareResult,
    DeepStreamResult,
    EvaluateResult,
    ExplainResult,
    ExportResult,
    ModelInfo,
    TritonResult,
    UpdateResult,
)

if TYPE_CHECKING:
    from edgeood.data.opening import Sampled
    from edgeood.request import Request

Labels = Literal["auto", "true", "pred"]
Kind = Literal["classifier", "multi-label", "detector", "segmenter", "embedding"]
Precision = Literal["fp32", "fp16", "int8"]
Target = Literal["cpu", "tensorrt"]
RuntimeName = Literal["auto", "cpu", "cuda", "tensorrt"]
InputType = Literal["float32", "uint8"]


def export(
    model: Any,
    data: Any = None,
    out: StrPath = "out",
    *,
    calibration: StrPath | None = None,
    reject: Any = None,
    outputs: Sequence[str] = (),
    engine: bool = False,
    every: int = 1,
    boxes: bool = False,
    input: InputType = "float32",
    frame: Sequence[int] | None = None,
    frame_order: Literal["rgb", "bgr", "gray"] | None = None,
    method: str | None = None,
    false_alarm_rate: float | None = None,
    refusal_rate: float | None = None,
    max_error: float | None = None,
    second_opinion: Any = None,
    labels: Labels = "auto",
    unseen: bool = False,
    keep_strangers: bool = False,
    precision: Precision | None = None,
    target: Target | None = None,
    kind: Kind | None = None,
    weights: StrPath | None = None,
    classes: StrPath | Sequence[str] | None = None,
    logits: str | None = None,
    taps: Sequence[str] | None = None,
    size: int | Sequence[int] | None = None,
    resize: int | Sequence[int] | None = None,
    crop: float | None = None,
    letterbox: bool | None = None,
    pad_value: int | None = None,
    pad_after: bool | None = None,
    interpolation: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    layout: Literal["chw", "hwc"] | None = None,
    bit_depth: int | None = None,
    feed: Mapping[str, Any] | None = None,
    runtime: RuntimeName = "auto",
    gpu: int | None = None,
    cache: bool = True,
    **method_options: Any,
) -> ExportResult:
    """Write `out/model.onnx`: the model with an OOD score and a verdict, calibrated on `data`.

    An option left at None takes its default, the model's own value or, with `calibration`, the saved one.

    Args:
        model: `timm:NAME`, `torchvision:NAME`, `hf:NAME`, a .onnx or .pt2 file, `package.module:function`, or a module.
        data: The images that the model is meant for: folders, files, videos, arrays, (images, labels), or a loader.
        out: The folder to write.
        calibration: A file from `calibrate`, instead of `data`.
        reject: Examples of what must be flagged, in any form that `data` takes.
        outputs: More outputs of the graph: `p_value`, `trajectory`, `heatmap`.
        engine: Also build a TensorRT engine.
        every: Take one in so many of a video's frames.
        boxes: Take the boxes of each image's YOLO label file. With `labels="true"` its class ids are the model's.
        input: With `uint8` the graph takes NHWC RGB frames, and normalises them itself.
        frame: A camera's height and width. The graph then takes its uint8 frames, and resizes and crops them too.
        frame_order: Of those frames' channels. Default: rgb. Arrays that you give to edgeood itself are always RGB.
        method: One of those in docs/methods.md.
        false_alarm_rate: The share of fresh in-distribution images to flag. Default: 0.05.
        refusal_rate: The share of a classifier's right answers that `is_accepted` may refuse. Default: twice that.
        max_error: Instead, the share of the accepted answers that may be wrong, with 95% confidence.
        second_opinion: A general backbone to fuse in beside the model, in any form that `model` takes.
        labels: `auto` takes true labels if they name the model's classes, and else predictions.
        unseen: The network was not trained on `data`, so the threshold needs no allowance for that.
        keep_strangers: Do not set aside images that are unlike the rest, or in a folder that is no class.
        precision: Default: fp32.
        target: Whose INT8 form. Default: tensorrt with `engine`, else cpu.
        kind: What the model is. Default: as its graph shows.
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
        runtime: Where the network runs during calibration.
        gpu: A GPU's number. Giving one rules the CPU out.
        cache: Keep features on disk for later runs.
        **method_options: The method's own, such as `knn_k` or `gram_reduce`. `edgeood export --help` lists them.
    """
    request = _request(
        locals(),
        "model",
        "data",
        "out",
        "calibration",
        "reject",
        "outputs",
        "engine",
        "every",
        "boxes",
        "frame",
        "frame_order",
    )
    from edgeood.data.frame_format import frame_format
    from edgeood.pipelines.export import export

    if data is None and reject is None and (every != 1 or boxes):
        raise EdgeoodError("--every and --boxes say how to read --data. Give that, or leave them out.")
    data, reject = (None if each is None else _sampled(each, every, boxes, labels) for each in (data, reject))
    return export(
        model,
        data,
        out,
        request,
        calibration=calibration,
        outputs=outputs,
        engine=engine,
        reject=reject,
        frame=frame_format(frame, frame_order),
    )


def calibrate(
    model: Any,
    data: Any,
    out: StrPath,
    *,
    reject: Any = None,
    every: int = 1,
    boxes: bool = False,
    input: InputType = "float32",
    method: str | None = None,
    false_alarm_rate: float | None = None,
    refusal_rate: float | None = None,
    max_error: float | None = None,
    second_opinion: Any = None,
    labels: Labels = "auto",
    unseen: bool = False,
    keep_strangers: bool = False,
    precision: Precision | None = None,
    target: Target | None = None,
    kind: Kind | None = None,
    weights: StrPath | None = None,
    classes: StrPath | Sequence[str] | None = None,
    logits: str | None = None,
    taps: Sequence[str] | None = None,
    size: int | Sequence[int] | None = None,
    resize: int | Sequence[int] | None = None,
    crop: float | None = None,
    letterbox: bool | None = None,
    pad_value: int | None = None,
    pad_after: bool | None = None,
    interpolation: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    layout: Literal["chw", "hwc"] | None = None,
    bit_depth: int | None = None,
    feed: Mapping[str, Any] | None = None,
    runtime: RuntimeName = "auto",
    gpu: int | None = None,
    cache: bool = True,
    **method_options: Any,
) -> CalibrateResult:
    """Save the statistics of `model` on `data` to the file `out`, for `export(calibration=out)`.

    The options are those of `export`.
    """
    request = _request(locals(), "model", "data", "out", "reject", "every", "boxes")
    from edgeood.pipelines.calibrate import calibrate

    reject = None if reject is None else _sampled(reject, every, boxes)
    return calibrate(model, _sampled(data, every, boxes, labels), out, request, reject=reject)


def update(
    bundle: StrPath,
    out: StrPath | None = None,
    *,
    data: Any = None,
    reject: Any = None,
    false_alarm_rate: float | None = None,
    threshold: float | None = None,
    refusal_rate: float | None = None,
    max_error: float | None = None,
    outputs: Sequence[str] = (),
    keep_strangers: bool = False,
    replace: bool = False,
    force: bool = False,
    undo: bool = False,
    every: int = 1,
    boxes: bool = False,
    runtime: RuntimeName = "auto",
    gpu: int | None = None,
) -> UpdateResult:
    """Change an exported detector. It needs neither the model nor the earlier images.

    Args:
        bundle: The folder that `export` or `update` wrote.
        out: Another folder to write, instead of changing that one.
        data: Normal images. About 30 are enough for each new condition, such as a site or the nights.
        reject: Examples of what must be flagged.
        false_alarm_rate: The share of fresh normal images to flag.
        threshold: The score above which to flag, instead of a rate. Later updates keep it.
        refusal_rate: The share of a classifier's right answers that `is_accepted` may refuse.
        max_error: Instead, the share of the accepted answers that may be wrong, with 95% confidence.
        outputs: Outputs to add to those that the graph has.
        keep_strangers: Do not set aside images of `data` that are unlike the rest of it.
        replace: Start afresh from `data`, and forget the earlier images and examples.
        force: Take `data` as normal, whatever that costs in detection.
        undo: Restore the version before, instead of changing anything.
        every: Take one in so many of a video's frames.
        boxes: Take the boxes of each image's YOLO label file. A `reject` that has none is taken whole.
        runtime: Where the network runs on the new images.
        gpu: A GPU's number.
    """
    from edgeood.pipelines import update as pipeline
    from edgeood.runtime.backends import RuntimeChoice

    data, reject = (None if each is None else _sampled(each, every, boxes) for each in (data, reject))
    rate = None if false_alarm_rate is None else float(false_alarm_rate)
    goals = {
        name: float(share)
        for name, share in (("refusal_rate", refusal_rate), ("max_error", max_error))
        if share is not None
    }
    changes = pipeline.Changes(
        data, reject, rate, threshold, goals, tuple(outputs), keep_strangers, replace, force, undo
    )
    return pipeline.undo(bundle, out) if undo else pipeline.update(bundle, out, changes, RuntimeChoice(runtime, gpu))


def explain(bundle: StrPath, images: Any, out: StrPath, *, every: int = 1, boxes: bool = False) -> ExplainResult:
    """Write the HTML page `out`: each image with its heatmap, its reason and the parts of its score."""
    from edgeood.pipelines.explain import explain

    return explain(bundle, _sampled(images, every, boxes), out)


def compare(
    model: Any,
    data: Any,
    inside: Any,
    ood: Any,
    *,
    methods: Sequence[str] | None = None,
    report: StrPath | None = None,
    every: int = 1,
    boxes: bool = False,
    false_alarm_rate: float | None = None,
    labels: Labels = "auto",
    unseen: bool = False,
    keep_strangers: bool = False,
    precision: Precision | None = None,
    target: Target | None = None,
    kind: Kind | None = None,
    weights: StrPath | None = None,
    classes: StrPath | Sequence[str] | None = None,
    logits: str | None = None,
    taps: Sequence[str] | None = None,
    size: int | Sequence[int] | None = None,
    resize: int | Sequence[int] | None = None,
    crop: float | None = None,
    letterbox: bool | None = None,
    pad_value: int | None = None,
    pad_after: bool | None = None,
    interpolation: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    layout: Literal["chw", "hwc"] | None = None,
    bit_depth: int | None = None,
    feed: Mapping[str, Any] | None = None,
    runtime: RuntimeName = "auto",
    gpu: int | None = None,
    cache: bool = True,
    **method_options: Any,
) -> CompareResult:
    """Rank `methods` (all, by default) from one pass of the network over each set.

    `inside`, `ood` and `report` are as in `evaluate`, and the other options as in `export`.
    """
    if method_options.keys() & {"method", "input"}:
        raise TypeError("compare takes neither method nor input. To choose what it ranks, give methods=[...].")
    request = _request(locals(), "model", "data", "inside", "ood", "methods", "report", "every", "boxes")
    from edgeood.pipelines.compare import compare

    return compare(model, _sampled(data, every, boxes, labels), inside, ood, request, methods=methods, report=report)


def evaluate(
    bundle: StrPath,
    inside: Any,
    ood: Any = None,
    *,
    report: StrPath | None = None,
    every: int = 1,
    boxes: bool = False,
    runtime: RuntimeName = "auto",
    gpu: int | None = None,
) -> EvaluateResult:
    """Measure an exported detector.

    Args:
        bundle: The folder that `export` wrote.
        inside: Fresh in-distribution images.
        ood: One set of out-of-distribution images, a list or tuple of sets, or a dict of them by name. Optional.
        report: Also write this HTML page, with charts and the worst mistakes.
        every: Take one in so many of a video's frames.
        boxes: Take the boxes of each image's YOLO label file. A set of `ood` that has none is taken whole.
        runtime: Where the detector runs.
        gpu: A GPU's number.
    """
    from edgeood.pipelines.evaluate import evaluate

    return evaluate(bundle, inside, ood, report=report, every=every, boxes=boxes, runtime=runtime, gpu=gpu)


def inspect(
    model: Any,
    *,
    kind: Kind | None = None,
    weights: StrPath | None = None,
    classes: StrPath | Sequence[str] | None = None,
    logits: str | None = None,
    taps: Sequence[str] | None = None,
    size: int | Sequence[int] | None = None,
    resize: int | Sequence[int] | None = None,
    crop: float | None = None,
    letterbox: bool | None = None,
    pad_value: int | None = None,
    pad_after: bool | None = None,
    interpolation: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    layout: Literal["chw", "hwc"] | None = None,
    bit_depth: int | None = None,
    feed: Mapping[str, Any] | None = None,
) -> ModelInfo | BundleInfo:
    """For a model, its candidate and chosen taps. For an exported folder, how it was made."""
    request = _request(locals(), "model")
    from edgeood.pipelines.inspect import inspect

    return inspect(model, request.model)


def build(bundle: StrPath, *, opt_batch: int = 1, max_batch: int = MAX_BATCH, gpu: int | None = None) -> BuildResult:
    """Write `model.engine` beside the graph, for batches of 1 to `max_batch`, and tuned for `opt_batch`."""
    from edgeood.pipelines.build import build

    return build(bundle, opt_batch=opt_batch, max_batch=max_batch, gpu=gpu)


def bench(
    bundle: StrPath,
    *,
    batch_sizes: Sequence[int] = (1, 4, 16),
    seconds: float = 5.0,
    runtime: RuntimeName = "auto",
    gpu: int | None = None,
) -> BenchResult:
    """Time the fused graph against the same network with no taps, for about `seconds` at each batch size."""
    from edgeood.pipelines.bench import bench

    return bench(bundle, batch_sizes=batch_sizes, seconds=seconds, runtime=runtime, gpu=gpu)


def triton(
    bundle: StrPath,
    repository: StrPath,
    *,
    name: str = "edgeood",
    backend: Literal["onnxruntime", "tensorrt"] | None = None,
    max_batch: int | None = None,
) -> TritonResult:
    """Add the model `name` to a Triton repository: the engine if Triton can load it, and else the graph."""
    from edgeood.deploy.triton import write_repository

    return write_repository(bundle, repository, name=name, backend=backend, max_batch=max_batch)


def deepstream(bundle: StrPath, folder: StrPath) -> DeepStreamResult:
    """Write a graph and nvinfer configurations for DeepStream into a new folder."""
    from edgeood.deploy.deepstream import write_deepstream

    return write_deepstream(bundle, folder)


def _sampled(data: Any, every: int, boxes: bool, labels: Labels = "auto") -> "Sampled":
    """`data` with the options that say which parts of its files to take, for `open_data` to apply."""
    from edgeood.data.opening import Sampled

    return Sampled(data, every, boxes, box_classes=labels == "true")


def _request(arguments: Mapping[str, Any], *passed_on_apart: str) -> "Request":
    """From a function's `locals()`, so that its signature is the only list of its options."""
    from edgeood.request import Request

    options = {name: value for name, value in arguments.items() if name not in passed_on_apart}
    return Request.of(**options.pop("method_options", {}), **options)
