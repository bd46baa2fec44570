"""The ways in which a graph on disk differs from the form that the passes work on."""

import onnx_ir as ir

from edgeood.detection import ultralytics
from edgeood.detection.further_inputs import further_inputs
from edgeood.graph.core.builder import BATCH, Builder
from edgeood.graph.normalise.further_inputs import bind_further_inputs, with_further_inputs
from edgeood.names import LOGITS, OUTPUTS, PREFIX
from edgeood.runtime.description import Description


def as_written(model: ir.Model, description: Description) -> ir.Model:
    model = with_further_inputs(model, further_inputs(model.metadata_props))
    if ultralytics.kind(model.metadata_props) is None:
        return model
    op = Builder(model.clone())
    if description.has_classes:  # Ultralytics takes the first output for the probabilities
        outputs = op.model.graph.outputs
        ordered = sorted(outputs, key=lambda value: value.name in OUTPUTS or (value.name or "").startswith(PREFIX))
        outputs.clear()
        outputs.extend(ordered)
    # To Ultralytics a batch axis with a name means that any size of image will do. One without is as free.
    for value in op.tensors.values():
        if value.shape is not None and not value.shape.is_static():
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
    return op.model


def as_worked_on(model: ir.Model, description: Description) -> ir.Model:
    bind_further_inputs(model)
    outputs = model.graph.outputs
    if description.has_classes and outputs[0].name != LOGITS:
        own = list(outputs)[: [value.name for value in outputs].index(LOGITS)]
        for value in own:
            outputs.remove(value)
        outputs.extend(own)
    if ultralytics.kind(model.metadata_props) is not None and Builder(model).batch == BATCH:
        for value in (*model.graph.inputs, *outputs):
            if value.shape and not isinstance(value.shape[0], int):
                value.shape = ir.Shape([BATCH, *value.shape[1:]])
    return model
