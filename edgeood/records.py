"""Reading the versioned JSON that edgeood stores, into checked dataclasses."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgeood.errors import EdgeoodError, explained

_T = TypeVar("_T")


class RecordReader:
    """`what` and `cure` are for the message about a damaged one. `newest` is the last version that we can read."""

    def __init__(self, text: str | bytes, path: Path, newest: int, what: str, cure: str) -> None:
        self._message = what, cure
        with explained(*self._message):
            fields = json.loads(text)  # msgspec's own parser refuses Infinity, which an option may be
        self.fields = self.convert(fields, dict[str, Any])
        self.version = self.convert(self.fields.get("version"), int)
        if self.version > newest:
            raise EdgeoodError(
                f"{path} is from a newer edgeood: its format is version {self.version}, and this one reads up to "
                f"{newest}.\nUpgrade edgeood."
            )

    def convert(self, fields: Any, kind: type[_T]) -> _T:
        with explained(*self._message, catching=msgspec.ValidationError):
            return msgspec.convert(fields, kind)
