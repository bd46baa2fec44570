"""`edgeood calibrate`."""

from typing import Any

from edgeood.calibration.artifact.format import is_artifact
from edgeood.calibration.features.deployed import open_network
from edgeood.calibration.fit import fit_calibration, open_calibration_data
from edgeood.calibration.update.additions import with_rejected
from edgeood.data.datasets.opening import Sampled, open_boxes_if_any
from edgeood.options import StrPath, user_path
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.results import CalibrateResult
from edgeood.storage.files import require_replaceable, staged_file


def calibrate(model: Any, data: Any, out: StrPath, request: Request, *, reject: Sampled | None) -> CalibrateResult:
    path, recipe = user_path(out), Recipe().with_options(request.recipe)
    require_replaceable(path, is_artifact, "a calibration")
    with staged_file(path) as scratch:
        dataset = open_calibration_data(data, recipe)
        examples = None if reject is None else open_boxes_if_any("--reject", reject, None)
        network = open_network(model, dataset, recipe, request)
        score = recipe.make_score(network.anatomy)
        # A later export may ask for a heatmap, and will have no images.
        calibration, runtime, set_aside = fit_calibration(network, score, dataset, recipe, request, with_heatmap=True)
        calibration = with_rejected(calibration, score, network, examples, request.runtime)
        calibration.save(scratch)
    return CalibrateResult(**calibration.description.summary(), runtime=runtime, set_aside=set_aside, files=[str(path)])
