"""Reading the graphs of earlier releases, which predict as they did then."""

from pathlib import Path
from typing import Any

# Version 2 kept the nodes that give the reason in its metadata, unless that was an output.
REASON_NODES_KEY = "edgeood_reason_nodes"
_START, _END = b"\nedgeood reason nodes\n", b"\n"  # JSON has no bare line break, so no class name can pose as this


def with_reason_nodes(graph: Path) -> bytes | None:
    """None if it hides none. Two protobuf messages, one after the other, read as their union, so this needs no onnx."""
    content = graph.read_bytes()
    if (start := content.rfind(_START)) < 0:
        return None
    start += len(_START)
    return content + bytes.fromhex(content[start : content.index(_END, start)].decode())


def upgraded_description(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 2 listed the sites after the first, and its overall figures were the first's."""
    if "further_sites" not in fields:
        return fields
    first = {name: fields.get(name) for name in ("scenes", "expected_false_alarm_rate", "false_alarm_range")}
    first["scenes"] = first["scenes"] or fields.get("images")
    return fields | {"conditions": [first, *fields["further_sites"]] if first["false_alarm_range"] else []}
