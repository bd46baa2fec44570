"""How a method declares its options and its constants."""

from dataclasses import dataclass, field, fields
from typing import TypeVar

_T = TypeVar("_T")


@dataclass(frozen=True)
class Parameters:
    """Every number that a method's `emit` reads, besides its statistics.

    All are saved with a calibration, so retuning one in the code cannot move the scores under an old threshold.
    Those made with `option` can also be set by users, in Python and on the command line.
    """

    @classmethod
    def options(cls) -> dict[str, str]:
        """The help of each one that users can set, by its name."""
        return {each.name: each.metadata["help"] for each in fields(cls) if "help" in each.metadata}


def option(default: _T, help: str) -> _T:
    return field(default=default, metadata={"help": help})
