"""The check that a new graph passes before it replaces anything."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from edgeood import names
from edgeood.arrays import Array
from edgeood.batching import ragged_outputs
from edgeood.bundle.bundle import Bundle
from edgeood.calibration.features.deployed import DeployedNetwork
from edgeood.data.images.decoding import read_pixels
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.analyse.selection import dense_outputs
from edgeood.graph.core.flow import is_reduced
from edgeood.graph.core.probe import Probe, probe_inputs, relative_difference
from edgeood.graph.normalise.network import REDUCED_TOLERANCE, TOLERANCE
from edgeood.progress import log
from edgeood.runtime.description import Description
from edgeood.runtime.ort import OrtRuntime

_SCORE_LEEWAY = 10  # times the outputs' tolerance, since logarithms and divisions magnify rounding


@dataclass(frozen=True)
class Reference:
    """Inputs for a new graph, the outputs of the network that they should give, and how closely."""

    inputs: Array
    outputs: Mapping[str, Array]
    tolerance: float

    @classmethod
    def of_model(cls, model: ir.Model, description: Description, own: InputSpec) -> "Reference":
        """`own` is what `model` takes. A converted network's distance from float32 has been judged already."""
        spec, frame = description.graph_input, description.frame
        inputs = pixels = probe_inputs(spec.shape, spec.dtype)
        if frame is not None:
            pixels = np.array([read_pixels(frame.as_rgb(each), own.require_preprocessing()) for each in inputs])
        found = Probe(model, optimise=True)(inputs if spec == own and not frame else own.from_frames(pixels))
        outputs = {name: found[name] for name in compared_outputs(model, description)}
        # A frame's pixels are rounded to levels, and a few may round the other way.
        return cls(inputs, outputs, REDUCED_TOLERANCE if frame or is_reduced(model.graph) else TOLERANCE)

    @classmethod
    def of_source(cls, deployed: DeployedNetwork, description: Description) -> "Reference":
        source, compared = deployed.source, compared_outputs(deployed.model, description)
        network = source.network
        is_as_it_came = description.graph_input == source.input and deployed.plan.precision == "fp32"
        if not (is_as_it_came and network.probe_values.keys() >= set(compared)):
            return cls.of_model(deployed.model, description, source.input)
        return cls(network.probe_inputs, {name: network.probe_values[name] for name in compared}, network.tolerance)


def compared_outputs(network: ir.Model, description: Description) -> list[str]:
    """Those that rounding moves only a little. It may reorder a detector's picked boxes, or change their number."""
    if description.has_classes:
        return [names.LOGITS]
    ragged = ragged_outputs(network.metadata_props)
    return [name for name in dense_outputs(network.graph) if name not in (*ragged, names.SECOND_OPINION)]


def check_graph(written: Bundle, reference: Reference, held_out: Array) -> None:
    """The file must be valid, keep the network's outputs, and treat each row alone."""
    log.info("Checking the exported graph")
    with explained("The exported graph fails the ONNX checker, so nothing was written"):
        onnx.checker.check_model(written.path, full_check=True)
    session = OrtRuntime(written.path)
    together, singly = session.run(reference.inputs), list(map(session.run, reference.inputs[:, None]))
    alone = {name: np.concatenate([each[name] for each in singly]) for name in (*reference.outputs, names.OOD_SCORE)}
    # A score may be near zero, so its usual spread joins the values that set the scale.
    spread = np.subtract(*np.quantile(held_out, [0.9, 0.1]))
    scores = (np.append(each[names.OOD_SCORE], spread) for each in (alone, together))
    differences = {}
    for name, expected in reference.outputs.items():
        differences[f"its {name} differ from the model's"] = relative_difference(together[name], expected)
        differences[f"its {name} depend on the batch size"] = relative_difference(alone[name], together[name])
    differences["its score depends on the batch size"] = relative_difference(*scores) / _SCORE_LEEWAY
    for problem, difference in differences.items():
        if not difference <= reference.tolerance:
            raise EdgeoodError(
                f"The exported graph failed its check, so nothing was written: {problem} ({difference:.2g})."
            )
