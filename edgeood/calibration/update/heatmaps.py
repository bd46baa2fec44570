"""Fitting a heatmap when one is asked for. Few bundles need it, so an export only leaves some pictures in the cache."""

import io
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.calibration.artifact.format import Calibration
from edgeood.data.datasets.batches import Dataset
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import NotApplicableError
from edgeood.graph.anatomy import Anatomy
from edgeood.heatmap.fit import HEATMAP_IMAGES, fit_heatmap, heatmap_for
from edgeood.storage.cache import kept


def keep_for_heatmap(calibration: Calibration, anatomy: Anatomy, inputs: Iterable[Array]) -> None:
    if (layout := anatomy.pixels) is not None:
        pixels = np.array([np.rint(255 * layout.to_pixels(each).clip(0, 1)) for each in inputs], np.uint8)
        np.save(file := io.BytesIO(), pixels)
        kept(file.getvalue, *_identity(calibration))


def with_heatmap(
    calibration: Calibration, anatomy: Anatomy, model: ir.Model, spec: InputSpec, normal: Dataset | None = None
) -> Calibration:
    """Fitted on the `normal` images or, without any, on those that the export left. `spec` is what `model` takes."""
    heatmap = heatmap_for(anatomy, spec)
    if normal is not None:
        inputs = list(normal.sample(spec, HEATMAP_IMAGES))
    else:
        pixels = np.load(io.BytesIO(kept(_refuse, *_identity(calibration))), allow_pickle=False)
        inputs = [heatmap.pixels.to_input(each / np.float32(255), spec.dtype) for each in pixels]
    return replace(calibration, heatmap=fit_heatmap(heatmap, model, inputs))


def _identity(calibration: Calibration) -> tuple[object, ...]:
    """Updates leave the first condition as it was."""
    first = calibration.samples.conditions[0].appearance.whitenings.values() if calibration.samples else ()
    return "pictures for a heatmap", calibration.fingerprint, [each.centre.tobytes() for each in first]


def _refuse() -> bytes:
    raise NotApplicableError(
        "This calibration has no heatmap, and its images are not on this machine. Give some normal ones with --data."
    )
