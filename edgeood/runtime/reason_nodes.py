"""A graph with no `reason` output keeps the few nodes that make one in its metadata, for `load` to put back.

So its outputs stay as programs expect them, and it pays nothing. Two protobuf messages, one after the other, read as
their union, so putting them back needs no onnx.
"""

from pathlib import Path

KEY = "edgeood_reason_nodes"
_START, _END = "\nedgeood reason nodes\n", "\n"  # JSON has no bare line break, so no class name can pose as this


def as_metadata(message: bytes) -> str:
    return f"{_START}{message.hex()}{_END}"


def with_reason_nodes(graph: Path) -> bytes:
    content = graph.read_bytes()
    if (start := content.rfind(_START.encode())) < 0:
        return content
    start += len(_START)
    return content + bytes.fromhex(content[start : content.index(_END.encode(), start)].decode())
