"""Reading a list of class names, in the forms that training tools and people write."""

import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from edgeood.data.labels.classes import Classes
from edgeood.errors import EdgeoodError, explained
from edgeood.options import user_path

MOST_BYTES = 10_000_000
# Where a larger record keeps its classes.
KEYS = ("names", "class_names", "classes", "id2label", "idx_to_class", "class_to_idx", "label2id", "labels")
_MOST_SHARED = 0.01  # of the names; ImageNet has two cranes, but in a short list a repeat is a slip
_NAME_HEADINGS = ("name", "class name", "classname", "display name", "label name", "class", "label", "category")
_INDEX = r"[0-9]{1,7}"
_INDEX_FIRST = re.compile(rf"({_INDEX})(?:[.):]\s+|\s*[:,;=]\s*|\s+-\s+|\s+)(\S.*)")
_INDEX_LAST = re.compile(rf"(.*?\S)(?:\s*[:,;=]\s*|\s+)({_INDEX})")
_WORDNET = re.compile(r"(n[0-9]{8})[\s,:]+(\S.*)")


def read_classes(given: str | PathLike[str] | Sequence[str]) -> Classes:
    """From a UTF-8 file, or from a list, whose entries are the names as they stand."""
    found = _from_file(user_path(given)) if isinstance(given, str | PathLike) else Classes(tuple(given))
    names = tuple(name for each in found.names if (name := unicodedata.normalize("NFC", each.strip())))
    if not names:
        raise EdgeoodError("The list of class names is empty. Give one name a line, in the order of the logits.")
    if len(names) < len(found.names) and isinstance(given, str | PathLike):
        raise EdgeoodError(f"A class in {given} has no name. Give each one.")
    for name in names:
        if any(unicodedata.category(character) == "Cc" and character != "\t" for character in name):
            raise EdgeoodError(f"The class name {name!r} holds a control character. Save the names as UTF-8 text.")
    if len(names) - len(set(names)) > _MOST_SHARED * len(names):
        ((name, _),) = Counter(names).most_common(1)
        first, second, *_ = (index for index, each in enumerate(names) if each == name)
        raise EdgeoodError(f"Classes {first} and {second} are both named {name!r}. Make the two differ.")
    return Classes(names, found.aliases)


def names_in(value: Any) -> list[str] | None:
    """Of a list, or of a map either way round. None if it is neither."""
    if isinstance(value, Mapping):
        by_key, by_value = _in_order(list(value), list(value.values())), _in_order(list(value.values()), list(value))
        # {"0": 1, "1": 0} names its classes by digits: a number that is no text is an index.
        value = (by_value if all(isinstance(each, int) for each in value.values()) else None) or by_key or by_value
    if not isinstance(value, list | tuple) or not all(isinstance(each, str | int) for each in value):
        return None
    return list(map(str, value))


def _from_file(path: Path) -> Classes:
    with explained(f"Cannot read the class names in {path}", "Save them as UTF-8 text, one name a line."):
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is past the limit of {MOST_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig").strip()
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return _from_record(_parse(text, path), path)
    if text[:1] + text[-1:] in ("[]", "{}"):
        with suppress(EdgeoodError):  # names may be in brackets themselves
            return _from_record(_parse(text, path), path)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if path.suffix.lower() in (".csv", ".tsv") or len(lines) == 1:
        return _from_table(lines, path)
    return _from_lines(lines, path)


def _parse(text: str, path: Path) -> Any:
    import yaml

    with explained(f"Cannot read the class names in {path}", "Check it with the tool that wrote it."):
        if path.suffix.lower() == ".json":
            return json.loads(text, parse_float=str)
        return yaml.load(text, yaml.BaseLoader)  # all is text to it, so `no` and `007` stay names


def _from_record(record: Any, path: Path) -> Classes:
    inner = [record[key] for key in KEYS if isinstance(record, dict) and isinstance(record.get(key), list | dict)]
    for value in [*inner, record]:
        if (names := names_in(value)) is not None:
            return Classes(tuple(names))
        # Keras's index of ImageNet gives each class a WordNet id and a name.
        if isinstance(value, dict) and all(isinstance(each, list) and len(each) == 2 for each in value.values()):
            ids, names = (names_in({key: pair[place] for key, pair in value.items()}) for place in (0, 1))
            if ids and names:
                return Classes(tuple(names), (tuple(ids),))
    raise EdgeoodError(
        f"{path} holds no list of class names.\nGive a list, or a map between names and every index from 0, perhaps "
        "under `names`."
    )


def _from_table(lines: Sequence[str], path: Path) -> Classes:
    delimiter = max(",;\t", key=lambda each: sum(each in line for line in lines))
    with explained(f"Cannot read the class names in {path}", catching=csv.Error):
        read = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in read]
    rows = [row for row in rows if any(row)]
    if len(rows) <= 1:
        return Classes(tuple(cell for row in rows for cell in row if cell))
    # A spreadsheet may have a title above its heading.
    headed = (row for row in rows if {*map(_heading, row)} & {*_NAME_HEADINGS} and not any(map(str.isdecimal, row)))
    rows = rows[next((rows.index(row) for row in headed if len(row) > 1), 0) :]
    if len({len(row) for row in rows}) != 1:  # names with commas of their own
        return _from_lines(lines, path)
    columns = [list(each) for each in zip(*rows, strict=True) if any(each[1:])]
    headings = [_heading(each[0]) for each in columns]
    has_heading = any(each in _NAME_HEADINGS for each in headings) or any(
        not each[0].isdecimal() and _in_order(each[1:], each[1:]) for each in columns
    )
    columns = [each[has_heading:] for each in columns]
    if len(columns) == 1:
        return _from_lines(columns[0], path)
    numbered = [each for each in columns if all(re.fullmatch(_INDEX, cell) for cell in each)]
    texts = {heading: each for heading, each in zip(headings, columns, strict=True) if each not in numbered}
    named = [texts[each] for each in _NAME_HEADINGS if each in texts] if len(texts) > 1 else list(texts.values())
    if not numbered and not has_heading:
        return _from_lines(lines, path)
    if not named:
        raise EdgeoodError(f"Cannot tell which column of {path} has the class names. Head it `name`.")
    ordered = {tuple(found) for each in numbered if (found := _in_order(each, named[0]))}
    if numbered and len(ordered) != 1:
        raise _not_numbered(path)
    return Classes(ordered.pop() if numbered else tuple(named[0]))


def _from_lines(lines: Sequence[str], path: Path) -> Classes:
    """The whole lines stay as aliases, since folders may be named like them."""
    for indices, names in _readings(lines):
        ordered, numbers = _in_order(indices, names), sorted(map(int, indices))
        # "1 star, 2 stars, 3 stars" are names, and so are "grade 1, grade 2" and "20 km/h, 30 km/h".
        if len(names) - len(set(names)) > _MOST_SHARED * len(names):
            continue
        if ordered is not None:
            return Classes(tuple(map(_unquoted, ordered)), (tuple(_in_order(indices, lines) or ()),))
        if numbers[0] == 0 and numbers[-1] < 2 * len(numbers):
            raise _not_numbered(path)
    if lines and all(matches := list(map(_WORDNET.fullmatch, lines))):
        ids, descriptions = zip(*(each.groups() for each in matches if each), strict=True)
        return Classes(descriptions, (ids, tuple(lines)))
    bare = tuple(_unquoted(line.removesuffix(",")) for line in lines)
    return Classes(bare if all(line[0] in "\"'" for line in lines) else tuple(map(_unquoted, lines)))


def _readings(lines: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """The indices and the names, for each side on which every line has a number."""
    for pattern, index, name in ((_INDEX_FIRST, 1, 2), (_INDEX_LAST, 2, 1)):
        if len(matches := [match for line in lines if (match := pattern.fullmatch(line))]) == len(lines) > 1:
            yield [each[index] for each in matches], [each[name] for each in matches]


def _in_order(indices: Sequence[Any], values: Sequence[Any]) -> list[Any] | None:
    """None unless the indices count from 0, or from 1, with no gap."""
    if not all(isinstance(each, str | int) and re.fullmatch(_INDEX, str(each)) for each in indices):
        return None
    by_index = dict(zip(map(int, indices), values, strict=True))
    places = range(first := int(0 not in by_index), first + len(indices))
    return [by_index[each] for each in places] if all(each in by_index for each in places) else None


def _heading(cell: str) -> str:
    return cell.casefold().replace("_", " ")


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1,?""", name)
    return quoted[2] if quoted else name


def _not_numbered(path: Path) -> EdgeoodError:
    return EdgeoodError(
        f"The numbers in {path} do not give each class one index, counting from 0.\n"
        "Mend them. If they are part of the names, give the names as a JSON list."
    )
