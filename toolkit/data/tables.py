"""Reading tables as people save them. What is ambiguous is refused, never guessed."""

import gzip
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from io import BufferedReader
from typing import Any

import numpy as np

from toolkit.data import delimited, layout, numbers
from toolkit.data.arrays import MAX_BYTES, PIECE, reading
from toolkit.data.delimited import Row
from toolkit.data.spreadsheet import unprotected
from toolkit.support import arguments, extras
from toolkit.support.files import PathLike

UNUSUAL_DECIMAL = {",": ",", ";": "."}  # for each separator


def folded(name: object) -> str:
    """A name, less its letter case and spacing."""
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _matches(names: Collection[Any], wanted: Any) -> list[Any]:
    return [wanted] if wanted in names else [x for x in names if folded(x) == folded(wanted)]


def column(table: Any, name: str) -> Any:
    """A DataFrame's column, whose name may differ from `name` in letter case and spacing."""
    found = _matches(table.columns, name)
    if len(found) != 1:
        problem = "several columns are named like" if found else "there is no column"
        raise ValueError(f"{problem} {name!r}; they are {', '.join(map(repr, found or table))}")
    return table[found[0]]


def _sheet_cell(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).strip()
    return numbers.Typed(value) if value == value else "#N/A"  # an error arrives as NaN


def _sheet_rows(path: PathLike, sheet: str | None) -> list[Row]:
    pandas, _ = extras.need("pandas", "tables"), extras.need("openpyxl", "tables")
    try:
        sheets = pandas.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (KeyError, SyntaxError) as error:
        raise ValueError(f"it is no whole .xlsx workbook ({error})") from None
    names = _matches(sheets, sheet) if sheet else [k for k, cells in sheets.items() if cells.size]
    if len(names) != 1:
        raise ValueError(f"choose a sheet from {', '.join(map(repr, sheets))}")
    rows = (list(map(_sheet_cell, cells)) for cells in sheets[names[0]].to_numpy())
    return [(line, cells) for line, cells in enumerate(rows, 1) if any(cells)]


def _content(file: BufferedReader) -> bytes:
    with gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file as source:
        content = b""
        while piece := source.read(max(len(content), PIECE)):
            if len(content := content + piece) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES} bytes")
        return content


class _Column:
    """A column's cells, and the ways to read them as numbers: none if it is text."""

    def __init__(
        self, name: str, cells: list[str], lines: list[int], decimals: str, missing: Collection[str]
    ) -> None:
        self.name, self.cells, self.lines, self._missing = name, cells, lines, missing
        absent = numbers.NO_NUMBER.union(missing)
        distinct = [cell for cell in dict.fromkeys(cells) if cell.lower() not in absent]
        is_code = all(map(str.isdigit, distinct)) and any(re.match(r"0\d", x) for x in distinct)
        self.readings = {} if is_code else numbers.readings(distinct, decimals)
        if decimals and not is_code and not self.readings:
            self._refuse_mixture(distinct, decimals)
        if self.readings and any(cell.endswith("%") for cell in distinct):
            values = next(iter(self.readings.values()))
            if bare := next((x for x in distinct if values[x] and not x.endswith("%")), None):
                raise ValueError(f"{self._at(bare)} lacks the % that other cells have")

    def _at(self, cell: str) -> str:
        return f"line {self.lines[self.cells.index(cell)]}, column {self.name!r}: {cell!r}"

    def _refuse_mixture(self, distinct: list[str], decimals: str) -> None:
        counts = Counter(self.cells)
        odd = min(
            ([cell for cell in distinct if numbers.parse(cell, mark) is None] for mark in decimals),
            key=len,
        )
        has_few = 2 * sum(map(counts.__getitem__, odd)) <= sum(map(counts.__getitem__, distinct))
        if has_few or all(map(numbers.is_number, odd)):
            raise ValueError(
                f"{self._at(odd[0])} is not a number like the others; correct it, or list the "
                "column under text"
            )

    def values(self, likely: Collection[str], sep: str) -> Any:
        """`likely` are the decimal marks of the columns that can be read in only one way."""
        if not self.readings:
            texts = (unicodedata.normalize("NFC", unprotected(cell)) for cell in self.cells)
            return [None if text.lower() in self._missing else text for text in texts]
        first, *others = self.readings.values()
        if unclear := next((x for other in others for x in first if first[x] != other[x]), None):
            marks = set(likely) or ({"."} if sep == "," and "." in unclear else set())
            # An unusual decimal mark in another column does not turn this one's into thousands.
            marks -= {UNUSUAL_DECIMAL.get(sep)} - set(unclear)
            if len(marks) != 1 or len(likely) > 1:
                raise ValueError(
                    f"{self._at(unclear)} may have a decimal mark or a thousands mark; give "
                    "decimal as '.' or ','"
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
    """A CSV file (gzipped or not) or an .xlsx sheet, as a DataFrame that is indexed by line.

    The separator, the decimal mark, the encoding and the line of the `header` are found from the
    file unless they are given. Titles above the header and empty rows are skipped.

    Parameters
    ----------
    text : names of columns
        To keep as text even where they look like numbers. Codes such as 007 always are.
    missing : strings
        What stands for a missing cell, in any letter case. Among numbers the defaults always do.
    """
    pandas = extras.need("pandas", "tables")
    decimals = arguments.one_of("read_table", "decimal", decimal, (".", ",")) if decimal else ".,"
    texts = {folded(name) for name in ([text] if isinstance(text, str) else text)}
    absent = {"", *map(str.lower, [missing] if isinstance(missing, str) else missing)}
    with open(path, "rb") as file, reading(path):
        start = file.peek(4)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise ValueError("it is an old Excel file; save it as .xlsx or CSV")
        if start.startswith(b"PK\x03\x04"):
            rows, sep = _sheet_rows(path, sheet), ","
        else:
            content = _content(file)
            rows, sep = delimited.split_cells(delimited.decode(content, encoding), sep, decimal)
        lines, cells = layout.columns_of(rows, header)
        columns = [
            _Column(name, own, lines, "" if folded(name) in texts else decimals, absent)
            for name, own in cells.items()
        ]
        likely = {mark for each in columns if len(each.readings) == 1 for mark in each.readings}
        values = {each.name: each.values(likely, sep) for each in columns}
    return pandas.DataFrame(values, pandas.Index(lines, name="line"))
