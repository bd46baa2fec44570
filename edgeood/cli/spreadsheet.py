"""CSV whose text a spreadsheet leaves alone."""

import csv
import io
import re
from collections.abc import Iterable

from edgeood.progress import printable

_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@#'\uff1d\uff0b\uff0d\uff20]")  # the full-width signs too
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_LETTERS_OF_A_VALUE = re.compile(rf"{_MONTH}|[ap]m?|[etz]", re.IGNORECASE)  # as in MARCH1, 3 PM and 2E5


def csv_line(values: Iterable[object]) -> str:
    cells = [_as_text(printable(each)) if isinstance(each, str) else each for each in values]
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(cells)
    return line.getvalue()


def _as_text(text: str) -> str:
    """With an apostrophe before what would become a formula, a number, a date or a truth value. Quotes do not help."""
    rest = _LETTERS_OF_A_VALUE.sub("", text)
    is_value = any(map(str.isdigit, rest)) and not any(map(str.isalpha, rest))
    return (
        f"'{text}" if is_value or _STARTS_A_FORMULA.match(text) or text.strip().lower() in ("true", "false") else text
    )
