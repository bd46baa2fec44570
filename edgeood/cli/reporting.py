"""Messages on stderr, and what becomes of an exception."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import click

from edgeood.errors import EdgeoodError, is_disk_full, naming_what_to_install, raise_if_exhausted
from edgeood.progress import log, printable


class Bug(click.ClickException):
    exit_code = 70  # EX_SOFTWARE, so that scripts can tell it from a mistake of theirs


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + _printable_lines(record.getMessage()), err=True)


@contextmanager
def showing_messages() -> Iterator[None]:
    handler, level = _Messages(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


@contextmanager
def one_message_for_a_failure() -> Iterator[None]:
    try:
        with naming_what_to_install():
            yield
    except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
        raise
    except Exception as error:
        raise _as_message(error) from error


def _as_message(error: Exception) -> click.ClickException:
    if isinstance(error, EdgeoodError):
        return click.ClickException(_printable_lines(str(error)))
    if is_disk_full(error):
        cure = "Free some space where the output, EDGEOOD_CACHE and TMPDIR are."
        return click.ClickException(f"{error}\n{cure} Earlier results are unchanged.")
    try:
        raise_if_exhausted(error)
    except MemoryError:
        cure = "Close other programs, or use a smaller model, --size or batch."
        return click.ClickException(f"The machine ran out of memory.\n{cure} Earlier results are unchanged.")
    if isinstance(error, OSError):
        return click.ClickException(f"{printable(error)}\nCheck the path. Earlier results are unchanged.")
    return Bug(
        f"This is a bug of edgeood, and no mistake of yours: {type(error).__name__}: {printable(error)}\n"
        "Run the command again with --debug, and report what it prints."
    )


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
