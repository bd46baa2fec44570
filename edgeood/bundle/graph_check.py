"""The check that a new graph passes before it replaces anything."""

import numpy as np
import onnx
import onnx_ir as ir

from edgeood import names
from edgeood.arrays import Array
from edgeood.bundle.bundle import Bundle
from edgeood.calibration.deployed import DeployedNetwork
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.flow import is_reduced
from edgeood.graph.network import REDUCED_TOLERANCE, TOLERANCE
from edgeood.graph.probe import Probe, probe_inputs, relative_difference
from edgeood.progress import log
from edgeood.runtime.ort import OrtRuntime

_SCORE_LEEWAY = 10  # times the logits' tolerance, since logarithms and divisions magnify rounding


def check_graph(written: Bundle, network: DeployedNetwork | ir.Model, held_out: Array) -> None:
    """The file must be valid, keep the network's logits, and treat each row alone. A model is an earlier bundle's."""
    log.info("Checking the exported graph")
    with explained("The exported graph fails the ONNX checker, so nothing was written"):
        onnx.checker.check_model(written.path, full_check=True)
    inputs, expected, tolerance = _reference(written, network)
    session = OrtRuntime(written.path)
    together = session.run(inputs)
    singly = [session.run(inputs[row : row + 1]) for row in range(len(inputs))]
    alone = {name: np.concatenate([each[name] for each in singly]) for name in (names.LOGITS, names.OOD_SCORE)}
    # A score may be near zero, so its usual spread joins the values that set the scale.
    spread = np.subtract(*np.quantile(held_out, [0.9, 0.1]))
    scores = (np.append(each[names.OOD_SCORE], spread) for each in (alone, together))
    differences = {
        "its logits differ from the model's": relative_difference(together[names.LOGITS], expected),
        "its logits depend on the batch size": relative_difference(alone[names.LOGITS], together[names.LOGITS]),
        "its score depends on the batch size": relative_difference(*scores) / _SCORE_LEEWAY,
    }
    for problem, difference in differences.items():
        if not difference <= tolerance:
            raise EdgeoodError(
                f"The exported graph failed its check, so nothing was written: {problem} ({difference:.2g})."
            )


def _reference(written: Bundle, network: DeployedNetwork | ir.Model) -> tuple[Array, Array, float]:
    """Inputs for the written graph, the logits that they should give, and how closely."""
    spec = written.description.input
    if isinstance(network, ir.Model):
        model, inputs = network, probe_inputs(spec.shape, spec.dtype)
        own_inputs = inputs
    else:
        model, source = network.model, network.source
        if spec == source.input and network.plan.precision == "fp32":
            return source.network.probe_inputs, source.network.probe_logits, source.network.tolerance
        inputs = source.network.probe_inputs if spec == source.input else probe_inputs(spec.shape, np.uint8)
        own_inputs = inputs if spec == source.input else source.input.from_frames(inputs)
    # A converted network's distance from float32 has been judged already.
    logits = Probe(model, optimise=True)(own_inputs)[names.LOGITS]
    return inputs, logits, REDUCED_TOLERANCE if is_reduced(model.graph) else TOLERANCE
