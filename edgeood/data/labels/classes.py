"""Class names, and recognising them in folder names."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass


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


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())
