"""Writing CSV files in which a spreadsheet leaves text alone."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

from toolkit.support import files

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"

# A number or a date. A bracket can only open at its start, as in (5) for -5.
_FIGURE = rf"(?=.*\d)[$€£( ]*+(?:[\d\s.,:/%$€£)+\-e]|[ap]m|{_MONTH})++"

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_AT_RISK = re.compile(rf"(?is)'*+(?:\s*[\t\r].*|\s*+(?:[=+\-@].*|{_FIGURE}|true|false))")


def _protected(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _AT_RISK.fullmatch(value) else value


def unprotected(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _AT_RISK.fullmatch(cell) else cell


def write_csv(path: files.PathLike, columns: Mapping[str, Iterable[Any]]) -> None:
    """Writes a dict of columns, or a DataFrame, as UTF-8.

    Text such as ``=A1``, ``007`` or ``1-2`` gets an apostrophe in front, so that a spreadsheet
    neither runs nor converts it. `read_table` takes that off again.
    """
    text = io.StringIO()
    rows = zip(*([name, *values] for name, values in columns.items()), strict=True)
    csv.writer(text, lineterminator="\r\n").writerows(map(_protected, row) for row in rows)
    content = text.getvalue()
    # Excel needs the mark to see UTF-8, and other readers are better off without it.
    files.write(path, content.encode("utf-8" if content.isascii() else "utf-8-sig"))
