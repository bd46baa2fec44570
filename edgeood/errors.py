"""What users can mend. Any other exception is a bug of edgeood."""

import errno
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

# How C++ libraries word it, in exceptions of their own types.
_OUT_OF_MEMORY = re.compile(r"bad_alloc|(failed to|can't|cannot) allocate memory|alloc failed", re.IGNORECASE)
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CURES = dict.fromkeys(["av", "certifi", "paho", "prometheus_client", "requests"], "make device-watch")
_CURES |= dict.fromkeys(["jinja2", "matplotlib", "onnx", "onnx_ir", "platformdirs", "scipy"], "pip install .")
_CURES |= dict.fromkeys(["threadpoolctl", "tqdm", "yaml"], "pip install .") | {"sklearn": 'pip install ".[demo]"'}
_LONGEST_REASON = 400  # characters; some libraries put a whole graph into one line


class EdgeoodError(Exception):
    """A problem with the user's model, data, options or machine. The message names the cause and the cure."""


class UnreadableImageError(EdgeoodError):
    """One image cannot be decoded. The others in its batch are still good."""


class ForeignImageError(UnreadableImageError):
    """One image is whole, but of another depth than the detector's. Even alone it is flagged, and raises nothing."""


class NotInstalledError(EdgeoodError):
    """This machine has no usable runtime of this kind, so passing it over needs no warning."""


class NotApplicableError(EdgeoodError):
    """A method cannot work on this network or this much data."""


@contextmanager
def explained(what: str, cure: str = "", *, catching: type[Exception] = Exception) -> Iterator[None]:
    """Turn another library's failure on the user's input into one message.

    The block must hold that library's call alone, or a bug of ours would be blamed on the input. Where our own code has
    to be inside, `catching` names the one exception that means bad input.
    """
    try:
        yield
    except EdgeoodError:
        raise
    except catching as error:
        raise_if_exhausted(error)
        lines = _TERMINAL_COLOUR.sub("", str(error)).strip().splitlines() or [type(error).__name__]
        raise EdgeoodError(f"{what}: {lines[0][:_LONGEST_REASON]}\n{cure}".strip()) from error


@contextmanager
def naming_what_to_install() -> Iterator[None]:
    """For the imports that `make device`, or a plain install, leaves out."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _CURES:
            raise
        raise NotInstalledError(
            f"This needs the {package} package, which is not installed.\nIn edgeood's folder, run: {_CURES[package]}"
        ) from error


def raise_if_exhausted(error: Exception) -> None:
    """Running out of disk or memory says nothing about the file that was being read."""
    if is_disk_full(error) or isinstance(error, MemoryError):
        raise error
    if _OUT_OF_MEMORY.search(str(error)):
        raise MemoryError(str(error)) from error


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise EdgeoodError(f"{option} cannot be {value!r}. Choose from: {', '.join(map(str, choices))}.")


def some_of(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")
