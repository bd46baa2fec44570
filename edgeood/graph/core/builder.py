"""Appending nodes to a graph, so that a score reads like its formula."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value
from onnx_ir.passes.common import RemoveUnusedNodesPass, RemoveUnusedOpsetsPass

from edgeood.names import PREFIX

OPSET = 17
IR_VERSION = 8
BATCH = "batch"


class Builder:
    """`op.MatMul(x, weights)` appends a node. Numbers and arrays become float32 or int64 constants."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.tensors = ir.convenience.create_value_mapping(model.graph)
        self._taken = set(self.tensors) | {node.name for node in model.graph}
        self._count = 0
        self._shared: dict[Hashable, Value] = {}

    @classmethod
    def empty(cls) -> "Builder":
        graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="score")
        return cls(ir.Model(graph, ir_version=IR_VERSION))

    @property
    def batch(self) -> int | str:
        """1 if the graph's input is fixed at that."""
        shape = self.model.graph.inputs[0].shape if self.model.graph.inputs else None
        return 1 if shape and shape[0] == 1 else BATCH

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._single, op_type)

    def node(self, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Sequence[Value]:
        if "axes" in attributes and self._takes_axes_as_input(op_type):
            inputs = (*inputs, attributes.pop("axes"))
        values = [each if each is None or isinstance(each, Value) else self.constant(each) for each in inputs]
        node = ir.node(op_type, values, attributes, num_outputs=outputs, name=self._fresh_name(op_type))
        for value in node.outputs:
            value.name = self._fresh_name(op_type.lower())
        self.model.graph.append(node)
        return node.outputs

    def like(self, node: ir.Node, *inputs: Any, op_type: str = "") -> Value:
        """A node with the same attributes, on other inputs."""
        return self._single(op_type or node.op_type, *inputs, **node.attributes)

    def constant(self, data: Any) -> Value:
        array = np.asarray(data)
        return self.typed_constant(array, np.float32 if array.dtype.kind == "f" else np.int64)

    def typed_constant(self, data: Any, dtype: Any) -> Value:
        array = np.asarray(data, dtype, order="C")
        tensor = ir.tensor(array, name=self._fresh_name("constant"))
        value = ir.val(tensor.name, tensor.dtype, array.shape, const_value=tensor)
        self.model.graph.register_initializer(value)
        return value

    def input(self, name: str, shape: Sequence[int], dtype: ir.DataType = ir.DataType.FLOAT) -> Value:
        value = ir.val(name, dtype, [BATCH, *shape])
        self.model.graph.inputs.append(value)
        return value

    def replace_input(self, shape: Sequence[int], dtype: Any, front: Callable[[Value], Value]) -> ir.Model:
        """Give the graph another input under the same name. `front` makes the old one of it."""
        old = self.model.graph.inputs[0]
        name, old.name, uses = name_of(old), f"{PREFIX}replaced", list(old.uses())
        self.model.graph.inputs[0] = new = ir.val(name, dtype, [self.batch, *shape])
        redirect(uses, front(new))
        self.model.graph.sort()
        return self.model

    def output(
        self, name: str, value: Value, shape: int | Sequence[int], dtype: ir.DataType = ir.DataType.FLOAT
    ) -> Value:
        """Make `value` an output of the graph. `shape` is that of one image's part, or its width."""
        if not (value.name or "").startswith(PREFIX) or value.is_graph_output():
            value = self.Identity(value)
        sizes = shape if isinstance(shape, Sequence) else [shape]
        value.name, value.dtype, value.shape = name, dtype, ir.Shape([self.batch, *sizes])
        self.model.graph.outputs.append(value)
        return value

    def top(self, values: Value, count: int, *, largest: bool = True) -> tuple[Value, Value]:
        """The `count` largest values of each row, in order, and their columns."""
        chosen, columns = self.node("TopK", values, [count], outputs=2, axis=1, largest=int(largest))
        return chosen, columns

    def shared(self, key: Hashable, emit: Callable[[], Value]) -> Value:
        """Nodes that several others read are appended once."""
        if key not in self._shared:
            self._shared[key] = emit()
        return self._shared[key]

    def join(self, values: Sequence[Value]) -> Value:
        return values[0] if len(values) == 1 else self.Concat(*values, axis=1)

    def float32(self, value: Value) -> Value:
        return self.Cast(value, to=ir.DataType.FLOAT)

    def _single(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(op_type, *inputs, **attributes)[0]

    def _takes_axes_as_input(self, op_type: str) -> bool:
        return op_type in ("ReduceSum", "Squeeze", "Unsqueeze") or self.model.opset_imports[""] >= 18

    def _fresh_name(self, stem: str) -> str:
        self._count += 1
        name = f"{PREFIX}{stem}_{self._count}"
        return self._fresh_name(stem) if name in self._taken else name


def prune(model: ir.Model) -> ir.Model:
    """Drop whatever no output depends on."""
    RemoveUnusedNodesPass()(model)
    RemoveUnusedOpsetsPass()(model)
    return model


def with_outputs(model: ir.Model, keep: Callable[[str], bool]) -> ir.Model:
    """A copy that computes only the outputs whose names `keep` accepts. Weights are shared, not copied."""
    copy = model.clone()
    for value in list(copy.graph.outputs):
        if not keep(name_of(value)):
            copy.graph.outputs.remove(value)
    return prune(copy)


def with_numeric_outputs(model: ir.Model) -> ir.Model:
    """A copy without text or sequences, which servers and engines cannot all give."""
    others = {
        value.name
        for value in model.graph.outputs
        if value.dtype == ir.DataType.STRING or not isinstance(value.type, ir.TensorType | None)
    }
    return with_outputs(model, lambda name: name not in others)


def redirect(uses: Sequence[tuple[ir.Node, int]], value: Value) -> None:
    for node, index in uses:
        node.replace_input_with(index, value)


def replace(node: ir.Node, value: Value) -> None:
    """Put `value` in the place, and under the name, of the node's output."""
    old = node.outputs[0]
    value.name, value.type, value.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(value, replace_graph_outputs=True)
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def name_of(value: Value) -> str:
    assert value.name is not None
    return value.name


def constant_of(value: Value | None) -> Any:
    """The value's array if it is a constant, else None."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def set_attributes(node: ir.Node, attributes: Mapping[str, Any]) -> None:
    for attribute in ir.convenience.convert_attributes(attributes):
        node.attributes[attribute.name] = attribute
