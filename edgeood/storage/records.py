"""The versioned JSON that edgeood stores, from dataclasses and back into checked ones."""

import json
from collections.abc import Mapping
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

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

    def convert(self, fields: Any, kind: type[_T], arrays: Mapping[str, Any] | None = None) -> _T:
        """`arrays` are those that `without_arrays` took out."""
        with explained(*self._message, catching=msgspec.ValidationError):
            return msgspec.convert(fields, kind, dec_hook=lambda _, name: (arrays or {})[name])


def without_arrays(record: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A dataclass as JSON's values, with a path in the place of each array, and the arrays by those paths."""
    arrays: dict[str, Any] = {}
    paths: dict[int, str] = {}  # an array that stands in two places is stored once

    def plain(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[paths.setdefault(id(value), path[1:])] = value
            return paths[id(value)]
        if is_dataclass(value):
            value = {each.name: getattr(value, each.name) for each in dataclass_fields(value)}
        if isinstance(value, Mapping):
            return {key: plain(each, f"{path}/{key}") for key, each in value.items()}
        if isinstance(value, tuple | list):
            return [plain(each, f"{path}/{index}") for index, each in enumerate(value)]
        return value

    return plain(record, ""), arrays
