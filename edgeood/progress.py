"""Messages and progress bars. Both go to stderr, and bars only to a terminal."""

import logging
from typing import Any

log = logging.getLogger("edgeood")


def bar(description: str, total: int | None, done: int = 0) -> Any:
    from tqdm import tqdm

    return tqdm(desc=description, total=total, initial=done, unit="image", disable=None, leave=False)
