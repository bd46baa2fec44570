"""The commands as functions. Each imports its pipeline only when it is called."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from edgeood.errors import EdgeoodError, naming_what_to_install
from edgeood.keywords import (
    CalibrateKeywords,
    CompareKeywords,
    Data,
    Model,
    ModelKeywords,
    ReadingKeywords,
    RunningKeywords,
    ScoringKeywords,
    UpdateKeywords,
    with_keywords,
)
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

if sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack

if TYPE_CHECKING:
    from edgeood.data.datasets.opening import Sampled
    from edgeood.request import Request
    from edgeood.runtime.backends import RuntimeChoice

Sets = Data | Sequence[Data] | Mapping[str, Data]


@with_keywords
def export(
    model: Model,
    data: Data | None = None,
    out: StrPath = "out",
    *,
    calibration: StrPath | None = None,
    outputs: Sequence[str] = (),
    engine: bool = False,
    frame: Sequence[int] | None = None,
    frame_order: Literal["rgb", "bgr", "gray"] | None = None,
    **options: Unpack[CalibrateKeywords],
) -> ExportResult:
    """Write `out/model.onnx`: the model with an OOD score and a verdict, calibrated on `data`.

    An option that is left out takes its default, the model's own value or, with `calibration`, the saved one.

    Args:
        model: `timm:NAME`, `torchvision:NAME`, `hf:NAME`, a .onnx or .pt2 file, `package.module:function`, or a module.
        data: The images that the model is meant for: folders, files, videos, arrays, (images, labels), or a loader.
        out: The folder to write.
        calibration: A file from `calibrate`, instead of `data`.
        outputs: More outputs of the graph: `p_value`, `trajectory`, `heatmap`.
        engine: Also build a TensorRT engine.
        frame: A camera's height and width. The graph then takes its uint8 frames, and resizes and crops them too.
        frame_order: Of those frames' channels. Default: rgb. Arrays that you give to edgeood itself are always RGB.
    """
    from edgeood.data.frame_format import frame_format
    from edgeood.pipelines.export import export

    reject = options.get("reject")
    if data is None and reject is None and (options.get("every", 1) != 1 or options.get("boxes")):
        raise EdgeoodError("--every and --boxes say how to read --data. Give that, or leave them out.")
    return export(
        model,
        _if_given(data, options),
        out,
        _request({"input": "float32", **options}),
        calibration=calibration,
        outputs=outputs,
        engine=engine,
        reject=_if_given(reject, options),
        frame=frame_format(frame, frame_order),
    )


@with_keywords
def calibrate(model: Model, data: Data, out: StrPath, **options: Unpack[CalibrateKeywords]) -> CalibrateResult:
    """Save the statistics of `model` on `data` to the file `out`, for `export(calibration=out)`."""
    from edgeood.pipelines.calibrate import calibrate

    reject = _if_given(options.get("reject"), options)
    return calibrate(model, _sampled(data, options), out, _request({"input": "float32", **options}), reject=reject)


@with_keywords
def update(
    bundle: StrPath,
    out: StrPath | None = None,
    *,
    data: Data | None = None,
    threshold: float | None = None,
    outputs: Sequence[str] = (),
    replace: bool = False,
    force: bool = False,
    undo: bool = False,
    **options: Unpack[UpdateKeywords],
) -> UpdateResult:
    """Change an exported detector. It needs neither the model nor the earlier images.

    Args:
        bundle: The folder that `export` or `update` wrote.
        out: Another folder to write, instead of changing that one.
        data: Normal images. About 30 are enough for each new condition, such as a site or the nights.
        threshold: The score above which to flag, instead of a rate. Later updates keep it.
        outputs: Outputs to add to those that the graph has.
        replace: Start afresh from `data`, and forget the earlier images and examples.
        force: Take `data` as normal, whatever that costs in detection.
        undo: Restore the version before, instead of changing anything.
    """
    from edgeood.pipelines import update as pipeline

    rate, goals = options.get("false_alarm_rate"), (options.get("refusal_rate"), options.get("max_error"))
    changes = pipeline.Changes(
        data=_if_given(data, options),
        reject=_if_given(options.get("reject"), options),
        false_alarm_rate=None if rate is None else float(rate),
        threshold=threshold,
        goals={
            name: float(each)
            for name, each in zip(("refusal_rate", "max_error"), goals, strict=True)
            if each is not None
        },
        outputs=tuple(outputs),
        keep_strangers=options.get("keep_strangers", False),
        replace=replace,
        force=force,
        undo=undo,
    )
    return pipeline.undo(bundle, out) if undo else pipeline.update(bundle, out, changes, _runtime(options))


@with_keywords
def explain(
    bundle: StrPath, images: Data, out: StrPath, *, data: Data | None = None, **options: Unpack[ReadingKeywords]
) -> ExplainResult:
    """Write the HTML page `out`: each image with its heatmap, its reason and the parts of its score.

    `data` holds normal images, for the heatmap to compare these with.
    """
    from edgeood.pipelines.explain import explain

    return explain(bundle, _sampled(images, options), out, _if_given(data, options))


@with_keywords
def compare(
    model: Model,
    data: Data,
    inside: Data,
    ood: Sets,
    *,
    methods: Sequence[str] | None = None,
    report: StrPath | None = None,
    **options: Unpack[CompareKeywords],
) -> CompareResult:
    """Rank `methods` (all, by default) from one pass of the network over each set.

    `inside`, `ood` and `report` are as in `evaluate`.
    """
    from edgeood.pipelines.compare import compare

    return compare(model, _sampled(data, options), inside, ood, _request(options), methods=methods, report=report)


@with_keywords
def evaluate(
    bundle: StrPath,
    inside: Data,
    ood: Sets | None = None,
    *,
    report: StrPath | None = None,
    **options: Unpack[ScoringKeywords],
) -> EvaluateResult:
    """Measure an exported detector.

    Args:
        bundle: The folder that `export` wrote.
        inside: Fresh in-distribution images.
        ood: One set of out-of-distribution images, a list or tuple of sets, or a dict of them by name. Optional.
        report: Also write this HTML page, with charts and the worst mistakes.
    """
    from edgeood.pipelines.evaluate import evaluate

    return evaluate(bundle, inside, ood, report=report, **options)


@with_keywords
def inspect(model: Model, **options: Unpack[ModelKeywords]) -> ModelInfo | BundleInfo:
    """For a model, its candidate and chosen taps. For an exported folder, how it was made."""
    from edgeood.pipelines.inspect import inspect

    return inspect(model, _request(options).model)


@naming_what_to_install()
def build(bundle: StrPath, *, opt_batch: int = 1, max_batch: int = MAX_BATCH, gpu: int | None = None) -> BuildResult:
    """Write `model.engine` beside the graph, for batches of 1 to `max_batch`, and tuned for `opt_batch`."""
    from edgeood.pipelines.build import build

    return build(bundle, opt_batch=opt_batch, max_batch=max_batch, gpu=gpu)


@with_keywords
def bench(
    bundle: StrPath,
    *,
    batch_sizes: Sequence[int] = (1, 4, 16),
    seconds: float = 5.0,
    **options: Unpack[RunningKeywords],
) -> BenchResult:
    """Time the fused graph against the same network with no taps, for about `seconds` at each batch size."""
    from edgeood.pipelines.bench import bench

    return bench(bundle, _runtime(options), batch_sizes=batch_sizes, seconds=seconds)


@naming_what_to_install()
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


@naming_what_to_install()
def deepstream(bundle: StrPath, folder: StrPath) -> DeepStreamResult:
    """Write a graph and nvinfer configurations for DeepStream into a new folder."""
    from edgeood.deploy.deepstream import write_deepstream

    return write_deepstream(bundle, folder)


def _sampled(data: Data, options: Mapping[str, Any]) -> "Sampled":
    """`data` with the options that say which parts of its files to take, for `open_data` to apply."""
    from edgeood.data.datasets.opening import Sampled

    every, boxes = options.get("every", 1), options.get("boxes", False)
    return Sampled(data, every, boxes, box_classes=options.get("labels") == "true")


def _if_given(data: Data | None, options: Mapping[str, Any]) -> "Sampled | None":
    return None if data is None else _sampled(data, options)


def _runtime(options: RunningKeywords) -> "RuntimeChoice":
    from edgeood.runtime.backends import RuntimeChoice

    return RuntimeChoice(options.get("runtime", "auto"), options.get("gpu"))


def _request(options: Mapping[str, Any]) -> "Request":
    from edgeood.request import Request

    return Request.of(**{name: each for name, each in options.items() if name not in ("reject", "every", "boxes")})
