"""Reading tables as people save them. What is ambiguous gets an error or a warning."""

import gzip
import unicodedata
from collections.abc import Collection
from io import BufferedReader
from typing import Any

import numpy as np

from toolkit.data import delimited, layout, numbers, workbook
from toolkit.data.arrays import MAX_BYTES, read_up_to, reading
from toolkit.data.delimited import Row
from toolkit.data.spreadsheet import unprotected
from toolkit.support import arguments, extras
from toolkit.support.files import PathLike

UNUSUAL_DECIMAL = {",": ",", ";": "."}  # for each separator
MEANT_AS_TEXT = "text"  # the entry in a table's `attrs` that lists the columns given as `text`


def folded(name: object) -> str:
    """A name, less its letter case and spacing."""
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _matches(names: Collection[Any], wanted: Any) -> list[Any]:
    return [wanted] if wanted in names else [x for x in names if folded(x) == folded(wanted)]


def column(table: Any, name: str) -> Any:
    """Returns a DataFrame's column by name, overlooking differences in letter case and spacing."""
    found = _matches(table.columns, name)
    if len(found) != 1:
        problem = "several columns are named like" if found else "there is no column"
        raise ValueError(f"{problem} {name!r}; they are {', '.join(map(repr, found or table))}")
    return table[found[0]]


def _sheet_rows(file: BufferedReader, sheet: str | None) -> list[Row]:
    sheets = workbook.sheets(file)
    in_use = [name for name, rows in sheets.items() if any(row.cells for row in rows)]
    names = _matches(sheets, sheet) if sheet else in_use
    if len(names) != 1:
        raise ValueError(f"choose a sheet from {', '.join(map(repr, sheets))}")
    return sheets[names[0]]


def _content(file: BufferedReader) -> bytes:
    with gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file as source:
        content = read_up_to(source, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES} bytes")
    return bytes(content)


class _Column:
    """A column's cells, and the ways to read them as numbers: none if it is text."""

    def __init__(
        self, name: str, cells: list[str], lines: list[int], decimals: str, missing: Collection[str]
    ) -> None:
        self.name, self.cells, self.lines = name, cells, lines
        distinct, marks = dict.fromkeys(cells), {"", *map(str.lower, missing)}
        words = numbers.PROPER_NAMES.intersection(distinct if missing is numbers.MISSING else ())
        self._missing = {cell for cell in distinct if cell.lower() in marks} - words
        marks |= numbers.NO_NUMBER
        present = [cell for cell in distinct if cell.lower() not in marks] or words
        self.readings = {} if numbers.are_codes(present) else numbers.readings(present, decimals)

    def values(self, likely: Collection[str], sep: str) -> Any:
        """`likely` are the decimal marks of the columns that can be read in only one way."""
        if not self.readings:
            return [
                None if cell in self._missing else unicodedata.normalize("NFC", unprotected(cell))
                for cell in self.cells
            ]
        first, *others = self.readings.values()
        if unclear := next((x for other in others for x in first if first[x] != other[x]), None):
            marks = set(likely) or ({"."} if sep == "," and "." in unclear else set())
            # An unusual decimal mark in another column does not turn this one's into thousands.
            marks -= {UNUSUAL_DECIMAL.get(sep)} - set(unclear)
            if len(marks) != 1 or len(likely) > 1:
                raise ValueError(
                    f"line {self.lines[self.cells.index(unclear)]}, column {self.name!r}: "
                    f"{unclear!r} may have a decimal mark or a thousands mark; give decimal as "
                    "'.' or ','"
                )
            first = self.readings[marks.pop()]
        values = np.array([first.get(cell, np.nan) for cell in self.cells])
        is_whole = np.all(abs(values) < 2**53) and not np.any(values % 1)
        return values.astype("int64") if is_whole else values


def read_table(
    path: PathLike,
    *,
    text: Collection[str] = (),
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    missing: Collection[str] = numbers.MISSING,
) -> Any:
    """Reads a CSV file, gzipped or not, or an .xlsx sheet into a pandas DataFrame.

    The index holds each row's line number in the file. A warning names the lines that are left out,
    such as titles and totals, unless they are blank.

    Parameters
    ----------
    text : collection of str
        The columns to keep as text even where they look like numbers. Codes such as 007 always stay
        text.
    sep, decimal, encoding : str, optional
        The separator, the decimal mark and the encoding. By default they are found from the file.
    header : int or False, optional
        The line with the columns' names, counted from 1. By default it is found from the file. With
        False there is none, and the names are "column 1", "column 2" and so on.
    sheet : str, optional
        The name of the sheet to read from an .xlsx file.
    missing : collection of str
        What stands for a missing cell, in any letter case. In a column of numbers, the defaults
        always do so too.
    """
    pandas = extras.need("pandas", "tables")
    decimals = arguments.one_of("read_table", "decimal", decimal, (".", ",")) if decimal else ".,"
    texts = {folded(name) for name in ([text] if isinstance(text, str) else text)}
    missing = [missing] if isinstance(missing, str) else missing
    if header is not None and not isinstance(header, bool):
        header = arguments.integer("read_table", "header", header)
    notes: list[str] = []
    with open(path, "rb") as file, reading(path):
        start = file.peek(4)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise ValueError("it is an old Excel file; save it as .xlsx or CSV")
        if start.startswith(b"PK\x03\x04"):
            rows, sep = _sheet_rows(file, sheet), ","
        else:
            content = delimited.decode(_content(file), encoding, notes)
            rows, sep = delimited.split_cells(content, sep, decimal, notes)
        lines, cells = layout.columns_of(rows, header, notes)
        columns = [
            _Column(name, own, lines, "" if folded(name) in texts else decimals, missing)
            for name, own in cells.items()
        ]
        likely = {mark for each in columns if len(each.readings) == 1 for mark in each.readings}
        values = {each.name: each.values(likely, sep) for each in columns}
    for note in notes:
        arguments.warn(f"{path}: {note}")
    table = pandas.DataFrame(values, pandas.Index(lines, name="line"))
    if meant := [name for name in values if folded(name) in texts]:
        table.attrs[MEANT_AS_TEXT] = meant
    return table
