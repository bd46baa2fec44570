"""`edgeood export`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeood import names
from edgeood.arrays import Array
from edgeood.bundle.bundle import Bundle, require_replaceable_bundle, was_updated
from edgeood.bundle.engine_files import gpu_to_build_on, require_replaceable_engine, write_engine
from edgeood.bundle.fusion import fuse, require_outputs
from edgeood.bundle.graph_check import Reference, check_graph
from edgeood.bundle.history import replace_bundle
from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.artifact.reuse import reuse_calibration
from edgeood.calibration.features.deployed import DeployedNetwork, open_network
from edgeood.calibration.fit import fit_calibration, open_calibration_data
from edgeood.calibration.update.additions import with_rejected
from edgeood.calibration.update.heatmaps import with_heatmap
from edgeood.data.datasets.batches import Dataset, Images
from edgeood.data.datasets.opening import Sampled, open_boxes_if_any
from edgeood.data.frame_format import FrameFormat
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError, require_choice
from edgeood.options import StrPath, user_path
from edgeood.precision.search import warn_if_no_faster
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.results import ExportResult
from edgeood.runtime.base import require_tensorrt_form
from edgeood.runtime.tensorrt.builder import require_builder
from edgeood.runtime.tensorrt.record import rebuild_advice
from edgeood.scores.core.base import Score
from edgeood.storage.files import final_paths, staged

CHECKED_IMAGES = 32  # on which a new engine is compared with its graph


@dataclass(frozen=True)
class _Calibrated:
    network: DeployedNetwork
    score: Score
    calibration: Calibration
    data: Dataset | None = None
    runtime: str | None = None
    set_aside: Sequence[str] = ()


def export(
    model: Any,
    data: Any,
    out: StrPath,
    request: Request,
    *,
    calibration: StrPath | None,
    outputs: Sequence[str],
    engine: bool,
    reject: Sampled | None,
    frame: FrameFormat | None,
) -> ExportResult:
    folder = user_path(out)
    for output in outputs:
        require_choice("--outputs", output, names.OPTIONAL_OUTPUTS)
    outputs = [each for each in outputs if each != names.REASON]  # every graph has it
    if (data is None) == (calibration is None):
        raise EdgeoodError("Give either --data, the images that the model is meant for, or a saved --calibration.")
    if frame is not None:  # no array is then taken to be cropped already, so it calibrates as a float32 graph does
        request = replace(request, recipe={**request.recipe, "input": "float32"})
    if engine:
        request = replace(request, recipe={"target": "tensorrt", **request.recipe})
        require_tensorrt_form(request.recipe["target"] if request.recipe.get("precision") == "int8" else None)
        require_builder(gpu := gpu_to_build_on(request.runtime.gpu))
        require_replaceable_engine(folder)
    require_replaceable_bundle(folder)
    examples = None if reject is None else open_boxes_if_any("--reject", reject, None)

    with staged(folder) as scratch:
        if calibration is None:
            made = _from_images(model, data, request, outputs, frame)
        else:
            made = _from_saved(model, user_path(calibration), request, outputs)
        made = replace(
            made, calibration=with_rejected(made.calibration, made.score, made.network, examples, request.runtime)
        )
        bundle = _write_graph(made, scratch, outputs, frame, takes_pixels=request.recipe["input"] == "uint8")
        made.calibration.save(scratch / names.CALIBRATION_FILE)
        built = None
        if engine:
            built = write_engine(
                bundle, scratch, folder, gpu, images=_real_inputs(made.data, bundle.description.graph_input)
            )
        files = final_paths(scratch)
        replace_bundle(folder, scratch, keep_earlier=was_updated(folder / names.MODEL_FILE))

    if not engine and (folder / names.ENGINE_FILE).exists():
        log.warning("%s is from an earlier graph. %s", names.ENGINE_FILE, rebuild_advice(folder / names.MODEL_FILE))
    return ExportResult(
        **bundle.description.summary(), runtime=made.runtime, set_aside=list(made.set_aside), engine=built, files=files
    )


def _from_images(
    model: Any, data: Any, request: Request, outputs: Sequence[str], frame: FrameFormat | None
) -> _Calibrated:
    recipe = Recipe().with_options(request.recipe)
    dataset = open_calibration_data(data, recipe)
    network = open_network(model, dataset, recipe, request)
    score = recipe.make_score(network.anatomy)
    require_outputs(score, recipe.method, outputs)
    if recipe.input == "uint8" or frame:
        network.source.input.require_preprocessing()
    calibration, runtime, set_aside = fit_calibration(
        network, score, dataset, recipe, request, with_heatmap=names.HEATMAP in outputs
    )
    return _Calibrated(network, score, calibration, dataset, runtime, set_aside)


def _from_saved(model: Any, path: Path, request: Request, outputs: Sequence[str]) -> _Calibrated:
    network, score, calibration = reuse_calibration(model, path, request)
    require_outputs(score, calibration.recipe.method, outputs)
    if names.HEATMAP in outputs and calibration.heatmap is None:
        calibration = with_heatmap(calibration, score.anatomy, network.model, network.source.input)
    return _Calibrated(network, score, calibration)


def _write_graph(
    made: _Calibrated, folder: Path, outputs: Sequence[str], frame: FrameFormat | None, *, takes_pixels: bool
) -> Bundle:
    network, calibration = made.network, made.calibration
    fused = fuse(network.model, made.score, calibration, outputs, gets_pixels=takes_pixels or bool(frame))
    bundle = Bundle(fused, calibration.description, folder / names.MODEL_FILE)
    bundle = bundle.with_frames(frame) if frame else bundle
    bundle = (bundle.with_pixel_input() if takes_pixels else bundle).write_graph(folder)
    check_graph(bundle, Reference.of_source(network, bundle.description), calibration.held_out)
    if network.plan.target == "cpu":
        warn_if_no_faster(network.source.network, network.model)
    return bundle


def _real_inputs(data: Dataset | None, spec: InputSpec) -> Array | None:
    """A loader may be spent, and floats that are already preprocessed are no input for a uint8 graph."""
    if isinstance(data, Images) and (spec.dtype == "float32" or not data.floats(1)):
        return data.sample(spec, CHECKED_IMAGES)
    return None
