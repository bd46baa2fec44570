"""Rewrites that leave a network's results alone and keep other runtimes from misreading it."""

import onnx_ir as ir


def make_portable(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        if node.op_type == "HardSigmoid":
            _tell_gate_from_hard_swish(node)


def _tell_gate_from_hard_swish(gate: ir.Node) -> None:
    """OpenCV 5.1 reads y * HardSigmoid(x) as HardSwish(x), whatever y is, if alpha and beta are both written out.

    That is the gate of every squeeze-and-excitation block in MobileNetV3. A beta of 0.5 is the default, so it can go.
    """
    is_hard_swish = all(gate.inputs[0] in reader.inputs for reader in gate.outputs[0].consumers())
    if not is_hard_swish and gate.attributes.get_float("beta") == 0.5:
        gate.attributes.pop("beta")
