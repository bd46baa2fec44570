"""ZipMap, which turns class scores into dictionaries. Neither onnx_ir, TensorRT nor Triton has a type for those.

So while a graph is worked on, such an output holds the plain scores, and the metadata holds what makes it a map again.
"""

from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import helper

from edgeood.names import OUTPUTS, PREFIX

STAND_IN = f"{PREFIX}zip_map"  # how the names of the nodes begin that stand in its place
_KEY, _DOMAIN = "edgeood_zip_maps", "ai.onnx.ml"


def set_maps_aside(model: onnx.ModelProto) -> None:
    graph, aside = model.graph, onnx.GraphProto()
    makers = {node.output[0]: node for node in graph.node if node.op_type == "ZipMap"}
    for output in (each for each in graph.output if each.name in makers):
        aside.output.append(output)
        aside.node.append(makers[output.name])
        output.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, None]))
    for value in [each for each in graph.value_info if each.name in makers]:
        graph.value_info.remove(value)
    taken = sum(node.name.startswith(STAND_IN) for node in graph.node)
    for index, node in enumerate(makers.values(), start=taken):
        # The maximum of one tensor is that tensor. An Identity would be looked through, and taken for the logits.
        node.CopyFrom(helper.make_node("Max", node.input, node.output, f"{STAND_IN}_{index}"))
    if aside.output:
        model.metadata_props.add(key=_KEY, value=aside.SerializeToString().hex())


def put_maps_back(path: Path) -> None:
    """Into a saved graph."""
    model = onnx.load(path, load_external_data=False)
    (entry,) = (each for each in model.metadata_props if each.key == _KEY)
    aside = onnx.GraphProto.FromString(bytes.fromhex(entry.value))
    model.metadata_props.remove(entry)
    for declared, maker in zip(aside.output, aside.node, strict=True):
        name = f"{declared.name}_network" if declared.name in OUTPUTS else declared.name
        for output in (each for each in model.graph.output if each.name == name):
            (source,) = (node for node in model.graph.node if name in node.output)
            source.output[0] = maker.input[0] = f"{PREFIX}scores of {name} {len(model.graph.node)}"
            maker.output[0], maker.name = name, f"{PREFIX}map of {name}"
            model.graph.node.append(maker)
            output.type.CopyFrom(declared.type)
    if all(each.domain != _DOMAIN for each in model.opset_import):
        model.opset_import.add(domain=_DOMAIN, version=1)
    onnx.save(model, path)


def map_keys(metadata: Mapping[str, str]) -> list[list[bytes]]:
    """The names that each map which was set aside gives its scores."""
    aside = onnx.GraphProto.FromString(bytes.fromhex(metadata.get(_KEY, "")))
    return [[*each.strings, *(b"%d" % key for key in each.ints)] for node in aside.node for each in node.attribute]


def has_maps(metadata: dict[str, str]) -> bool:
    return _KEY in metadata
