"""Reading tables as people save them. What is ambiguous is refused, never guessed."""

import gzip
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from io import BufferedReader
from itertools import pairwise
from typing import Any

import numpy as np

from toolkit import arguments, extras
from toolkit.data import delimited, numbers
from toolkit.data.arrays import MAX_BYTES, PIECE, reading
from toolkit.data.delimited import Row
from toolkit.data.spreadsheet import unprotected
from toolkit.storage.atomic import PathLike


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


def _sheet_rows(path: PathLike, sheet: str | None) -> list[Row]:
    pandas, _ = extras.need("pandas", "tables"), extras.need("openpyxl", "tables")
    try:
        sheets = pandas.read_excel(
            path, None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (KeyError, SyntaxError) as error:
        raise ValueError(f"it is no whole .xlsx workbook ({error})") from None
    names = _matches(sheets, sheet) if sheet else [k for k, cells in sheets.items() if cells.size]
    if len(names) != 1:
        raise ValueError(f"choose a sheet from {', '.join(map(repr, sheets))}")
    rows = ([cell.strip() for cell in cells] for cells in sheets[names[0]].to_numpy())
    return [(line, cells) for line, cells in enumerate(rows, 1) if any(cells)]


def _content(file: BufferedReader) -> bytes:
    with gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file as source:
        content = b""
        while piece := source.read(max(len(content), PIECE)):
            if len(content := content + piece) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES} bytes")
        return content


def _filled(cells: Sequence[str]) -> set[int]:
    return {i for i, cell in enumerate(cells) if cell}


def _header_index(rows: Sequence[Row]) -> int:
    """The first row that names every column in use. The first column may be an unnamed index."""
    sample = rows[: delimited.SAMPLE_ROWS]
    last = sample[len(sample) // 2 :]
    uses = Counter(i for _, cells in last for i in _filled(cells))
    used = {i for i, count in uses.items() if 2 * count > len(last)}
    used -= {0} if len(used) > 1 else set()
    index = next((i for i, (_, cells) in enumerate(sample) if used <= _filled(cells)), 0)
    while index + 2 < len(sample) and sample[index][1][0].startswith("# "):
        if any(map(numbers.is_number, sample[index + 1][1])):
            break
        index += 1  # a comment that happens to have enough separators
    line, cells = rows[index]
    counts = [numbers.parse(cell, ".") for cell in cells if numbers.is_number(cell)]
    is_counting = all(a is not None and a + 1 == b for a, b in pairwise(counts))
    if counts and not (len(counts) > 1 and is_counting):  # as in 0, 1, 2 or 2019, 2020
        raise ValueError(
            f"line {line} should name the columns, but holds numbers; give every column a name, or "
            "give the line of the names as header"
        )
    return index


def _columns(rows: list[Row], header: int | None) -> tuple[list[int], dict[str, list[str]]]:
    """The lines that hold data, and the cells of each column."""
    if not rows:
        raise ValueError("it is empty")
    lines = [line for line, _ in rows]
    if header is not None and header not in lines:
        raise ValueError(f"line {header}, which was given as header, is empty")
    index = _header_index(rows) if header is None else lines.index(header)
    names = [unicodedata.normalize("NFC", unprotected(name)) for name in rows[index][1]]
    body = [row for row in rows[index + 1 :] if row[1] != rows[index][1]]
    if not body:
        raise ValueError(f"it has no rows under the names in line {lines[index]}")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"line {lines[index]} has the name {repeated[0]!r} more than once")
    allowed = _filled(names) | {0}
    for line, cells in body:
        if strays := _filled(cells) - allowed:
            raise ValueError(
                f"line {line} has {cells[min(strays)]!r} in column {min(strays) + 1}, which has no "
                f"name in line {lines[index]}; does a cell hold the separator, without quotes?"
            )
        cells += [""] * (len(names) - len(cells))
    if not names[0] and not all(cells[0].isdigit() or not cells[0] for _, cells in body):
        arguments.warn("the first column has no name, so it is left out")
    columns = {name: [cells[i] for _, cells in body] for i, name in enumerate(names) if name}
    return [line for line, _ in body], columns


class _Column:
    """A column's cells, and the ways to read them as numbers: none if it is text."""

    def __init__(self, name: str, cells: list[str], lines: list[int], decimals: str) -> None:
        self.name, self.cells, self.lines = name, cells, lines
        distinct = [cell for cell in dict.fromkeys(cells) if cell.lower() not in numbers.NO_NUMBER]
        is_code = all(map(str.isdigit, distinct)) and any(re.match(r"0\d", x) for x in distinct)
        self.readings = {} if is_code else numbers.readings(distinct, decimals)
        if decimals and not is_code and not self.readings:
            self._refuse_mixture(distinct, decimals)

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

    def values(self, likely: Collection[str], missing: Collection[str]) -> Any:
        if not self.readings:
            texts = (unicodedata.normalize("NFC", unprotected(cell)) for cell in self.cells)
            return [None if text.lower() in missing else text for text in texts]
        fitting = [values for mark, values in self.readings.items() if mark in likely]
        first, *others = fitting or self.readings.values()
        if unclear := next((x for other in others for x in first if first[x] != other[x]), None):
            raise ValueError(
                f"{self._at(unclear)} may have a decimal mark or a thousands mark; give decimal as "
                "'.' or ','"
            )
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
        What stands for a missing cell in a column of text, in any letter case.
    """
    pandas = extras.need("pandas", "tables")
    decimals = arguments.one_of("read_table", "decimal", decimal, (".", ",")) if decimal else ".,"
    texts = {folded(name) for name in ([text] if isinstance(text, str) else text)}
    with open(path, "rb") as file, reading(path):
        start = file.peek(4)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise ValueError("it is an old Excel file; save it as .xlsx or CSV")
        if start.startswith(b"PK\x03\x04"):
            rows, sep = _sheet_rows(path, sheet), ","
        else:
            content = _content(file)
            rows, sep = delimited.split_cells(delimited.decode(content, encoding), sep)
        lines, cells = _columns(rows, header)
        columns = [
            _Column(name, own, lines, "" if folded(name) in texts else decimals)
            for name, own in cells.items()
        ]
        # What 1.234 means is settled by a column that can be read only one way, or else by commas
        # between the cells. Those leave "1,234" open.
        likely = {mark for each in columns if len(each.readings) == 1 for mark in each.readings}
        has_commas = any("," in cell for each in columns if each.readings for cell in each.cells)
        likely = likely or ({"."} if sep == "," and not has_commas else set())
        absent = {"", *(word.lower() for word in missing)}
        values = {each.name: each.values(likely, absent) for each in columns}
    return pandas.DataFrame(values, pandas.Index(lines, name="line"))
