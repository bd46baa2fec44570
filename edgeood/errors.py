"""What users can mend. Any other exception is a bug of edgeood."""

import errno
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class EdgeoodError(Exception):
    """A problem with the user's model, data, options or machine. The message names the cause and the cure."""


class UnreadableImageError(EdgeoodError):
    """One image cannot be decoded. The others in its batch are still good."""


class NotInstalledError(EdgeoodError):
    """This machine has no usable runtime of this kind, so passing it over needs no warning."""


class NotApplicableError(EdgeoodError):
    """A method cannot work on this network or this much data."""


@contextmanager
def explained(what: str, cure: str = "") -> Iterator[None]:
    """Turn another library's failure on the user's input into one message."""
    try:
        yield
    except EdgeoodError:
        raise
    except Exception as error:
        if is_disk_full(error):
            raise
        lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().splitlines() or [type(error).__name__]
        raise EdgeoodError(f"{what}: {lines[0][:400]}\n{cure}".strip()) from error


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise EdgeoodError(f"{option} cannot be {value!r}. Choose from: {', '.join(map(str, choices))}.")


def some_of(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")
