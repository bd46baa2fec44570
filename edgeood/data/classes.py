"""Class names: reading a list of them, and recognising them in folder names."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from edgeood.errors import EdgeoodError, explained
from edgeood.options import user_path


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    aliases: tuple[tuple[str, ...], ...] = ()  # further full lists in logit order, such as WordNet ids

    def indices(self, folders: Sequence[str]) -> list[int | None]:
        """The class that each folder names. A name that several classes share, like ImageNet's "crane", names none."""
        known: dict[str, int | None] = {}
        for names in (*reversed(self.aliases), self.names):
            owners = defaultdict(list)
            for index, name in enumerate(names):
                owners[_plain(name)].append(index)
            known |= {name: found[0] if len(found) == 1 else None for name, found in owners.items()}
        return [known.get(_plain(folder)) for folder in folders]


def read_class_names(given: str | PathLike[str] | Sequence[str]) -> tuple[str, ...]:
    """Names from a UTF-8 file with one a line, or from a list."""
    if isinstance(given, str | PathLike):
        with explained(f"Cannot read the class names in {given}", "Save them as UTF-8 text, one name a line."):
            given = user_path(given).read_text(encoding="utf-8-sig").splitlines()
    lines: dict[str, int] = {}
    names = []
    for number, line in enumerate(given, start=1):
        name = unicodedata.normalize("NFC", line.strip())
        if any(unicodedata.category(character) == "Cc" and character != "\t" for character in name):
            raise EdgeoodError(f"Line {number} of the class names holds a control character. Save them as UTF-8 text.")
        if name and lines.setdefault(name, number) != number:
            raise EdgeoodError(f"The class name {name!r} is on lines {lines[name]} and {number}. Make the two differ.")
        if name:
            names.append(name)
    if not names:
        raise EdgeoodError("The list of class names is empty. Give one name a line, in the order of the logits.")
    return tuple(names)


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())
