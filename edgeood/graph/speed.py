"""Rewrites that leave a network's results alone and let runtimes use faster kernels."""

from collections.abc import Mapping

import onnx_ir as ir

from edgeood.graph.builder import Builder, constant_of, replace
from edgeood.graph.probe import Shape


def speed_up(model: ir.Model, shapes: Mapping[str, Shape]) -> None:
    op = Builder(model)
    for node in list(model.graph):
        source = node.inputs[0] if node.inputs else None
        if node.op_type == "ReduceMean" and source is not None and len(shapes.get(source.name or "", ())) == 4:
            _mean_to_pool(op, node)
    model.graph.sort()


def _mean_to_pool(op: Builder, node: ir.Node) -> None:
    """A mean over height and width is GlobalAveragePool, which keeps the blocked layout and has an INT8 kernel."""
    axes = constant_of(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    if axes is not None and sorted(axis % 4 for axis in axes) == [2, 3]:
        pooled = op.GlobalAveragePool(node.inputs[0])
        replace(node, pooled if node.attributes.get_int("keepdims", 1) else op.Flatten(pooled))
