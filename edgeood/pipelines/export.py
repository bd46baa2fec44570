"""`edgeood export`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeood import __version__, names
from edgeood.arrays import Array
from edgeood.calibration.artifact import Calibration, is_artifact
from edgeood.calibration.fusion import fuse, require_outputs
from edgeood.data.datasets import Dataset, Indexed
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError, explained, require_choice
from edgeood.files import staged
from edgeood.graph import io
from edgeood.graph.network import REDUCED_TOLERANCE
from edgeood.graph.probe import Probe, probe_inputs, relative_difference
from edgeood.options import StrPath, split_options
from edgeood.pipelines.build import gpu_to_build_on, require_own_engine, write_engine
from edgeood.pipelines.bundle import is_bundle_graph, with_pixel_input
from edgeood.pipelines.calibrate import fit, open_calibration_data, restore
from edgeood.pipelines.preparation import Prepared, prepare
from edgeood.pipelines.reduction import warn_if_no_faster
from edgeood.progress import log
from edgeood.runtime.base import require_tensorrt_form
from edgeood.runtime.engine_builder import require_builder
from edgeood.runtime.engine_record import rebuild_advice
from edgeood.runtime.ort import OrtRuntime
from edgeood.scores import DEFAULT_METHOD, make_score

CHECKED_IMAGES = 32  # on which a new engine is compared with its graph


def export(
    model: Any,
    data: Any = None,
    out: StrPath = "out",
    *,
    calibration: StrPath | None = None,
    outputs: Sequence[str] = (),
    input: str = "float32",
    engine: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write `out/model.onnx`, calibrated on `data` or from a saved `calibration`. Returns a summary.

    `options` are the fields of ModelOptions, CalibrationOptions and GramOptions in `edgeood.options`.
    """
    model_options, settings, gram = split_options(options)
    folder = Path(out)
    require_choice("--input", input, names.INPUTS)
    for output in outputs:
        require_choice("--outputs", output, names.OPTIONAL_OUTPUTS)
    if (data is None) == (calibration is None):
        raise EdgeoodError("Give either --data, the images that the model is meant for, or a saved --calibration.")
    if engine:
        gpu = gpu_to_build_on(settings.gpu)
        require_builder(gpu)
        require_own_engine(folder)
        settings = replace(settings, target=settings.target or "tensorrt")
        require_tensorrt_form(settings.target if settings.precision == "int8" else None)
    old_weights = _require_own_files(folder)

    with staged(folder) as scratch:
        runtime = None
        if calibration is None:
            dataset = open_calibration_data(data, settings, gram)
            dataset.ready_frames = input == "uint8"
            prepared = prepare(model, dataset, model_options, settings)
            method = settings.method or DEFAULT_METHOD
        else:
            prepared, fitted = restore(model, Path(calibration), model_options, settings, gram)
            method, gram = fitted.description.method, fitted.gram
        score = make_score(method, prepared.anatomy, gram)
        require_outputs(score, method, outputs)
        if input == "uint8":
            prepared.source.input.require_preprocessing()
        if calibration is None:
            fitted, runtime = fit(prepared, score, dataset, model_options, settings, gram)

        fused, description = fuse(prepared.model, score, fitted, outputs), fitted.description
        if input == "uint8":
            fused, description = with_pixel_input(fused, description)
        fused.metadata_props.update(description.to_metadata())
        fused.producer_name, fused.producer_version = "edgeood", __version__
        io.save(fused, scratch / names.MODEL_FILE)
        _check(scratch / names.MODEL_FILE, prepared, fitted, description.input)
        if prepared.plan.target == "cpu":
            warn_if_no_faster(prepared.source.network, prepared.model)
        fitted.save(scratch / names.CALIBRATION_FILE)
        built = None
        if engine:
            images = _real_inputs(dataset, description.input) if calibration is None else None
            built = write_engine(scratch / names.MODEL_FILE, scratch, folder, gpu, images=images)
        files = sorted(str(folder / path.name) for path in scratch.iterdir())

    for name in old_weights:
        (folder / name).unlink(missing_ok=True)
    if not engine and (folder / names.ENGINE_FILE).exists():
        log.warning("%s is from an earlier graph. %s", names.ENGINE_FILE, rebuild_advice(folder / names.MODEL_FILE))
    return {**description.summary(), "runtime": runtime, "engine": built, "files": files}


def _real_inputs(data: Dataset, spec: InputSpec) -> Array | None:
    """A loader may be spent, and floats that are already preprocessed are no input for a uint8 graph."""
    is_usable = isinstance(data, Indexed) and (spec.dtype == "float32" or data.ready_shape() is None)
    return data.sample(spec, CHECKED_IMAGES) if is_usable else None


def _require_own_files(folder: Path) -> set[str]:
    """Refuse to replace a file that edgeood did not write. Returns the weight files of the graph being replaced."""
    graph, artifact = folder / names.MODEL_FILE, folder / names.CALIBRATION_FILE
    for path, is_ours in ((graph, is_bundle_graph), (artifact, is_artifact)):
        if path.exists() and not is_ours(path):
            raise EdgeoodError(
                f"{path} is not a whole file of edgeood's, and would be replaced. Move it, or change -o."
            )
    return io.own_weight_files(graph) if graph.exists() else set()


def _check(path: Path, prepared: Prepared, calibration: Calibration, spec: InputSpec) -> None:
    """The written file must be valid, keep the network's logits, and treat each row alone."""
    log.info("Checking the exported graph")
    network, is_converted = prepared.source.network, prepared.plan.precision != "fp32"
    with explained("The exported graph fails the ONNX checker, so nothing was written"):
        onnx.checker.check_model(path, full_check=True)
    inputs, expected = network.probe_inputs, network.probe_logits
    if spec != prepared.source.input:
        inputs = probe_inputs(spec.shape, np.uint8)
        expected = Probe(prepared.model, optimise=True)(prepared.source.input.from_frames(inputs))[names.LOGITS]
    elif is_converted:
        expected = Probe(prepared.model, optimise=True)(inputs)[names.LOGITS]  # its distance from float32 was judged

    session = OrtRuntime(path)
    together = session.run(inputs)
    alone = [session.run(inputs[row : row + 1]) for row in range(len(inputs))]
    scores = np.concatenate([each[names.OOD_SCORE] for each in alone])
    # A score may be near zero, so its usual spread joins the values that set the scale.
    spread = np.subtract(*np.quantile(calibration.held_out, [0.9, 0.1]))
    differences = {
        "its logits differ from the model's": relative_difference(together[names.LOGITS], expected),
        "its logits depend on the batch size": relative_difference(
            np.concatenate([each[names.LOGITS] for each in alone]), together[names.LOGITS]
        ),
        "its score depends on the batch size": relative_difference(
            np.append(scores, spread), np.append(together[names.OOD_SCORE], spread)
        )
        / 10,
    }
    tolerance = REDUCED_TOLERANCE if is_converted else network.tolerance
    for problem, difference in differences.items():
        if not difference <= tolerance:
            raise EdgeoodError(
                f"The exported graph failed its check, so nothing was written: {problem} ({difference:.2g})."
            )
