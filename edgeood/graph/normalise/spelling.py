"""Spelling out operators that came after opset 17 in ones that it has."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import Node, Value
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from edgeood.arrays import Array, Shape
from edgeood.graph.core import probe
from edgeood.graph.core.builder import OPSET, Builder, name_of

FLOAT = ir.DataType.FLOAT


class _Speller(Builder):
    """Saved calibrations hold the numbered names that other passes give, so this one must take none of them."""

    def _fresh_name(self, stem: str) -> str:
        return super()._fresh_name(f"spelled_{stem}")


def is_later(node: Node) -> bool:
    return node.domain == "" and not onnx.defs.has(node.op_type, OPSET)


def spell_out(model: ir.Model, nodes: Sequence[Node], sample: Array) -> None:
    """Replace those of `nodes` that have a formula here or a function body in ONNX. The model keeps its opset."""
    sources = [value for node in nodes for value in node.inputs if value is not None]
    probe.note_types(model, sources, sample)
    (shapes,) = probe.shapes(model, [sample], [name_of(value) for value in sources])
    op, own = _Speller(model), set(model.graph)
    for node in nodes:
        if formula := _FORMULAS.get(node.op_type):
            operands = [value for value in node.inputs if value is not None]
            wide = [value if value.dtype == FLOAT else op.float32(value) for value in operands]
            result = formula(op, node, len(shapes[name_of(operands[0])]), *wide)
            # The second input sets the type of RMSNormalization's result, and is of the first's type elsewhere.
            dtype = operands[-1].dtype
            _substitute(node, [result if dtype == FLOAT else op.Cast(result, to=dtype)])
        elif (body := _function_body(node, model.opset_imports[""], shapes)) is not None:
            _substitute(node, _inline(op, node, body))
    model.graph.sort()
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _name_cast_types(model, [node for node in model.graph if node.op_type == "CastLike" and node not in own], sample)


def exact_gelu(op: Builder, x: Value) -> Value:
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, math.sqrt(2))), 1.0)), 0.5)


def _gelu(op: Builder, node: Node, rank: int, x: Value) -> Value:
    """ONNX Runtime would not fuse the function body, which adds with Sum."""
    if node.attributes.get_string("approximate", "none") == "none":
        return exact_gelu(op, x)
    cubic = op.Add(x, op.Mul(op.Pow(x, 3.0), 0.044715))
    return op.Mul(op.Mul(x, 0.5), op.Add(op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi))), 1.0))


def _rms_norm(op: Builder, node: Node, rank: int, x: Value, scale: Value) -> Value:
    """The function body computes its axes, and opset 17 needs them as an attribute."""
    axes = list(range(node.attributes.get_int("axis", -1) % rank - rank, 0))
    power = op.ReduceMean(op.Pow(x, 2.0), axes=axes)
    return op.Mul(op.Div(x, op.Sqrt(op.Add(power, node.attributes.get_float("epsilon", 1e-5)))), scale)


def _group_norm(op: Builder, node: Node, rank: int, x: Value, scale: Value, bias: Value) -> Value:
    """The function body takes the variance as E[x²] - E[x]², which loses its digits when the mean is large."""
    groups = op.Reshape(x, [0, node.attributes.get_int("num_groups"), -1])
    centred = op.Sub(groups, op.ReduceMean(groups, axes=[2]))
    variance = op.ReduceMean(op.Mul(centred, centred), axes=[2])
    normal = op.Div(centred, op.Sqrt(op.Add(variance, node.attributes.get_float("epsilon", 1e-5))))
    if op.model.opset_imports[""] < 21:  # until then, scale and bias had one value a group
        return op.Reshape(op.Add(op.Mul(normal, op.Reshape(scale, [-1, 1])), op.Reshape(bias, [-1, 1])), op.Shape(x))
    per_channel = [-1] + [1] * (rank - 2)
    return op.Add(
        op.Mul(op.Reshape(normal, op.Shape(x)), op.Reshape(scale, per_channel)), op.Reshape(bias, per_channel)
    )


# Each takes the node, the rank of its first input, and its inputs in float32.
_FORMULAS: dict[str, Callable[..., Value]] = {
    "Gelu": _gelu,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
}


def _function_body(node: Node, version: int, shapes: Mapping[str, Shape]) -> ir.Function | None:
    """The oldest body, which uses the fewest later operators."""
    schema: Any = onnx.defs.get_schema(node.op_type, version)
    if versions := schema.function_opset_versions:
        encoded = schema.get_function_with_opset_version(min(versions))
    elif versions := schema.context_dependent_function_opset_versions:
        types = [
            onnx.helper.make_tensor_type_proto(value.dtype, [None] * len(shapes[name_of(value)]))
            if value and value.dtype
            else onnx.TypeProto()
            for value in node.inputs
        ]
        encoded = schema.get_context_dependent_function_with_opset_version(
            min(versions), ir.to_proto(node).SerializeToString(), [each.SerializeToString() for each in types]
        )
    else:
        return None
    proto = onnx.FunctionProto.FromString(encoded)
    # A body lists the optional outputs too, though it makes only those that the node asks for.
    made = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name for name in proto.output if name in made]
    body = ir.serde.deserialize_function(proto)
    has_branches = len(list(body.all_nodes())) > len(body)
    return body if len(body) and not has_branches else None


def _inline(op: Builder, node: Node, body: ir.Function) -> list[Value | None]:
    schema = onnx.defs.get_schema(node.op_type, op.model.opset_imports[""])
    defaults = (each.default_value for each in schema.attributes.values() if each.default_value.name)
    given = {each.name: ir.serde.deserialize_attribute(each) for each in defaults} | dict(node.attributes)
    values: dict[Value | None, Value | None] = dict(zip(body.inputs, node.inputs, strict=False))
    for inner in body:
        attributes = {
            name: (given[each.ref_attr_name] if each.ref_attr_name else each).value
            for name, each in inner.attributes.items()
        }
        made = op.node(inner.op_type, *map(values.get, inner.inputs), outputs=len(inner.outputs), **attributes)
        values.update(zip(inner.outputs, made, strict=True))
    results = {value.name: values[value] for value in body.outputs}
    return [results.get(formal.name) for formal in schema.outputs]


def _substitute(node: Node, results: Iterable[Value | None]) -> None:
    """Put the results in the place, and under the names, of the node's outputs."""
    for old, new in zip(node.outputs, results, strict=False):
        if old.name and new is not None:
            new.name, new.type, new.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def _name_cast_types(model: ir.Model, casts: Sequence[Node], sample: Array) -> None:
    """CastLike becomes Cast. Its second input would make a constant look as if it depended on the image."""
    examples = {node: value for node in casts if (value := node.inputs[1]) is not None}
    probe.note_types(model, examples.values(), sample)
    for node, example in examples.items():
        assert example.dtype is not None
        node.op_type = "Cast"
        node.resize_inputs(1)
        node.attributes["to"] = ir.AttrInt64("to", example.dtype)
