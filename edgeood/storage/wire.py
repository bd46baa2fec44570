"""ONNX models in protobuf's wire format. A device predicts without onnx and onnx_ir, which are 130 MB.

The numbers are those of the fields in onnx.proto.
"""

from collections.abc import Iterator, Mapping, Sequence

FLOAT, UINT8, INT64 = 1, 2, 7
_GRAPH, _METADATA = 7, 14  # of a model
_NODE, _INPUT, _OUTPUT, _VALUE_INFO = 1, 11, 12, 13  # of a graph
_READS, _WRITES = 1, 2  # of a node
_INT, _INTS = 2, 7  # an attribute's type

Value = int | str | bytes | memoryview


def node(op_type: str, inputs: str, output: str, **attributes: int | list[int]) -> bytes:
    """`inputs` are names, with spaces between."""
    described = [
        _field(1, name)
        + (_field(8, *value) + _field(20, _INTS) if isinstance(value, list) else _field(3, value) + _field(20, _INT))
        for name, value in attributes.items()
    ]
    return _field(_READS, *inputs.split()) + _field(_WRITES, output) + _field(4, op_type) + _field(5, *described)


def model(nodes: Sequence[bytes], inputs: Mapping[str, int], output: str, kind: int) -> bytes:
    """At opset 17. `inputs` give each one's type, and `kind` the output's. Shapes are left free."""
    graph = _field(_NODE, *nodes) + _field(2, output) + _field(_OUTPUT, _tensor(output, kind))
    graph += _field(_INPUT, *(_tensor(*each) for each in inputs.items()))
    return _field(1, 8) + _field(_GRAPH, graph) + _field(8, _field(2, 17))


def metadata(model: bytes) -> dict[str, str]:
    entries = (_texts(each, 1) + _texts(each, 2) for number, each, _ in _parts(model) if number == _METADATA)
    return {key: "".join(value) for key, *value in entries}


def starting_at(model: bytes, tensors: Sequence[str], kind: int, shape: Sequence[int]) -> bytes:
    """The model with the first of `tensors` that it has as its first input, and without the nodes that made it."""
    graph = [part for number, each, _ in _parts(model) if number == _GRAPH for part in _parts(each)]
    nodes = [(_texts(each, _READS), _texts(each, _WRITES), whole) for number, each, whole in graph if number == _NODE]
    start = next(name for name in tensors if any(name in written for _, written, _ in nodes))
    (old, _), *further = ((each, whole) for number, each, whole in graph if number == _INPUT)
    gone, kept = set(_texts(old, 1)), [_field(_INPUT, _tensor(start, kind, shape)), *(whole for _, whole in further)]
    for read, written, whole in nodes:
        if gone.isdisjoint(read):
            kept.append(whole)
        else:
            gone.update(name for name in written if name != start)
    kept += [whole for number, _, whole in graph if number not in (_NODE, _INPUT, _VALUE_INFO)]
    header = _varint(_GRAPH << 3 | 2) + _varint(sum(map(len, kept)))
    return b"".join([*(whole for number, _, whole in _parts(model) if number != _GRAPH), header, *kept])


def _tensor(name: str, kind: int, shape: Sequence[int] | None = None) -> bytes:
    """A batch axis comes before `shape`."""
    sizes = b"" if shape is None else _field(2, _field(1, b"", *(_field(1, each) for each in shape)))
    return _field(1, name) + _field(2, _field(1, _field(1, kind) + sizes))


def _field(number: int, *values: Value) -> bytes:
    written = b""
    for value in values:
        if isinstance(value, int):
            written += _varint(number << 3) + _varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            written += _varint(number << 3 | 2) + _varint(len(content)) + content
    return written


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _texts(message: memoryview, wanted: int) -> list[str]:
    return [str(each, "utf-8") for number, each, _ in _parts(message) if number == wanted]


def _parts(message: bytes | memoryview) -> Iterator[tuple[int, memoryview, bytes | memoryview]]:
    """Each field's number, its content, and the whole of it. These messages have only numbers and strings of bytes."""
    view, end = memoryview(message), 0
    while (begin := end) < len(view):
        key, end = _read_varint(view, begin)
        value, start = _read_varint(view, end)
        end = start + value * (key & 7 == 2)
        yield key >> 3, view[start:end], view[begin:end]


def _read_varint(view: memoryview, place: int) -> tuple[int, int]:
    value = shift = 0
    while view[place] > 127:
        value, shift, place = value | (view[place] & 127) << shift, shift + 7, place + 1
    return value | view[place] << shift, place + 1
