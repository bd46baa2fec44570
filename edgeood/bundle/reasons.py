"""The output that says which part of the score flagged an input."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Value

from edgeood import names
from edgeood.graph.builder import Builder
from edgeood.runtime import reason_nodes
from edgeood.scores.parts import NOT_FINITE
from edgeood.scores.whole import WholeScore


def add_reason(op: Builder, whole: WholeScore, score: Value, verdict: Value, *, is_output: bool) -> None:
    """If it is no output, its nodes go into the metadata, and pruning takes them out of the graph."""
    graph, first = op.model.graph, len(op.model.graph)
    codes = np.array([each.reason for each in whole.parts], np.float32)
    code = op.Gather(codes, op.ArgMax(best_sites_parts(op, whole), axis=1)) if len(codes) > 1 else codes
    code = op.Where(op.Less(score, names.WORST_SCORE), op.Where(verdict, code, 0.0), float(NOT_FINITE))
    name = names.REASON if is_output else names.RESTORED_REASON
    reason = op.output(name, op.Cast(code, to=ir.DataType.INT32), 1, ir.DataType.INT32)
    op.model.metadata_props.pop(reason_nodes.KEY, None)
    if not is_output:
        nodes = list(graph)[first:]
        constants = [each.const_value for node in nodes for each in node.inputs if each and each.const_value]
        extra = onnx.GraphProto(
            node=map(ir.serde.serialize_node, nodes),
            initializer=map(ir.serde.serialize_tensor, constants),
            output=[ir.serde.serialize_value(reason)],
        )
        op.model.metadata_props[reason_nodes.KEY] = reason_nodes.as_metadata(
            onnx.ModelProto(graph=extra).SerializeToString()
        )
        graph.outputs.remove(reason)


def best_sites_parts(op: Builder, whole: WholeScore) -> Value:
    """[N, parts], under the shift of the site that gave the score."""
    if whole.sites == 1:
        return whole.part_values
    choice = op.Gather(np.eye(whole.sites), op.ArgMin(whole.by_site, axis=1))
    return op.Flatten(op.MatMul(choice, op.Reshape(whole.part_values, [-1, whole.sites, len(whole.parts)])))
