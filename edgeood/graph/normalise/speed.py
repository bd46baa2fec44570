"""Rewrites that leave a network's results alone and let runtimes use faster kernels."""

from collections.abc import Mapping

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.graph.core.builder import Builder, constant_of, replace


def speed_up(model: ir.Model, shapes: Mapping[str, Shape]) -> None:
    op = Builder(model)
    for node in list(model.graph):
        source = node.inputs[0] if node.inputs else None
        if node.op_type == "ReduceMean" and source is not None and len(shapes.get(source.name or "", ())) == 4:
            if source.dtype != ir.DataType.DOUBLE:  # ONNX Runtime has no pooling in float64
                _mean_to_pool(op, node)
        elif node.op_type == "Erf":
            _regroup_gelu(op, node)
    model.graph.sort()


def _mean_to_pool(op: Builder, node: ir.Node) -> None:
    """A mean over height and width is GlobalAveragePool, which keeps the blocked layout and has an INT8 kernel."""
    axes = constant_of(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    if axes is not None and sorted(axis % 4 for axis in axes) == [2, 3]:
        pooled = op.GlobalAveragePool(node.inputs[0])
        replace(node, pooled if node.attributes.get_int("keepdims", 1) else op.Flatten(pooled))


def _regroup_gelu(op: Builder, erf: ir.Node) -> None:
    """x (0.5 (1 + erf)) = (x (1 + erf)) 0.5. torch writes the first, and ONNX Runtime fuses only the second."""
    chain = [erf]
    while len(chain) < 4 and len(readers := chain[-1].outputs[0].consumers()) == 1:
        chain += readers
    if [node.op_type for node in chain] != ["Erf", "Add", "Mul", "Mul"]:
        return
    _, add, inner, outer = chain
    half = [value for value in inner.inputs if constant_of(value) is not None]
    x = [value for value in outer.inputs if value is not inner.outputs[0]]
    if len(half) == len(x) == 1:
        replace(outer, op.Mul(op.Mul(*x, add.outputs[0]), *half))
