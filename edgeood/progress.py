"""Messages and progress bars. Both go to stderr, and bars only to a terminal."""

import logging
from typing import Any

log = logging.getLogger("edgeood")


def bar(description: str, total: int | None, done: int = 0) -> Any:
    from tqdm import tqdm

    return tqdm(desc=description, total=total, initial=done, unit="image", disable=None, leave=False)


def printable(text: object) -> str:
    """File and class names with control characters and undecodable bytes spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
