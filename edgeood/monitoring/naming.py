"""Cameras' names: distinct, and in a form that a folder or a topic can have."""

import re
from collections.abc import Collection, Sequence
from itertools import count


def unused(name: str, taken: Collection[str]) -> str:
    candidates = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(each for each in candidates if each not in taken)


def plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")[-100:] or "camera"


def plain_names(names: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        found[name] = unused(plain_name(name), found.values())
    return found
