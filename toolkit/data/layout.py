"""From the rows of a file to named columns, with a note on every row that is left out."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from toolkit.data import headers, numbers
from toolkit.data.delimited import SAMPLE_ROWS, Row
from toolkit.data.spreadsheet import unprotected

FEWEST_SUMMED = 10  # rows, of which the last is unlikely to be the sum by chance
MOST_PADDING = 1 << 25  # cells, so that a small file cannot fill the memory

_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*):?")


def spans(lines: Iterable[int]) -> str:
    """Rising line numbers in words, as in "lines 3, 7 to 9"."""
    runs: list[list[int]] = []
    for line in lines:
        if runs and runs[-1][-1] == line - 1:
            runs[-1][1:] = [line]
        else:
            runs.append([line])
    listed = ", ".join(" to ".join(map(str, run)) for run in runs)
    return f"line {listed}" if listed.isdigit() else f"lines {listed}"


def _note(notes: list[str], what: str, rows: Sequence[Row]) -> None:
    if rows:
        notes.append(f"{what}: {spans(row.line for row in rows)}")


def padded(rows: Sequence[Row], width: int) -> list[Row]:
    """The rows, with empty cells added to the short ones that are not blank."""
    if sum(max(0, width - len(row.cells)) for row in rows if row.cells) > MOST_PADDING:
        raise ValueError(f"it has {width} columns, but far fewer cells in most rows")
    return [
        row._replace(cells=row.cells + ("",) * (width - n))
        if 0 < (n := len(row.cells)) < width
        else row
        for row in rows
    ]


def _is_total(body: Sequence[Row]) -> bool:
    """Whether the last row says that it sums the others, or plainly does."""
    *others, last = body
    columns = [(cell, i) for i, cell in enumerate(last.cells) if cell]
    for cell, i in columns:
        if others and _TOTAL.fullmatch(cell) and all(row.cells[i] != cell for row in others):
            return True

    def is_sum(cell: str, above: list[str]) -> bool:
        found = numbers.readings([cell, *above], ".,").values()
        sums = ((x[cell], sum(map(x.__getitem__, above))) for x in found)
        return any(
            total and math.isclose(total, expected, rel_tol=1e-4) for total, expected in sums
        )

    figures = [(cell, i) for cell, i in columns if numbers.is_number(cell)]
    sums = (is_sum(cell, [row.cells[i] for row in others]) for cell, i in figures)
    return len(others) >= FEWEST_SUMMED and bool(figures) and all(sums)


def _fitted(body: Sequence[Row], width: int, notes: list[str]) -> list[Row]:
    for line, cells, _ in body:
        if any(cells[width:]):
            at = next(i for i in range(width, len(cells)) if cells[i])
            raise ValueError(
                f"line {line} has {cells[at]!r} in column {at + 1}, but the table has {width}; "
                "does a cell hold the separator, without quotes?"
            )
    short = [row for row in body if len(row.cells) < width]
    _note(notes, f"rows with fewer than {width} cells end in missing ones", short)
    return padded(body, width)


def _named(names: Sequence[str], body: Sequence[Row], start: int) -> dict[str, list[str]]:
    """The columns from `start` on that have a name or a cell. A repeated name becomes `name.1`."""
    names = [unicodedata.normalize("NFC", unprotected(name)) for name in names]
    columns: dict[str, list[str]] = {}
    given, repeats = set(names), Counter[str]()
    for i, name in enumerate(names[start:], start):
        if any(cells := [row.cells[i] for row in body]) or name:
            key = stem = name or f"column {i + 1}"
            while key in columns or (key != name and key in given):
                repeats[stem] += 1
                key = f"{stem}.{repeats[stem]}"
            columns[key] = cells
    return columns


def _under_header(
    rows: Sequence[Row], header: int | None, notes: list[str]
) -> tuple[Row, list[Row]]:
    lines = [row.line for row in rows]
    if header is None:
        index = headers.find(rows, notes)
        _note(notes, f"left out above the names (header={lines[index]})", rows[:index])
    elif header in lines:
        index = lines.index(header)
    else:
        raise ValueError(f"line {header}, which was given as header, is empty; lines count from 1")
    (line, names, _), below = rows[index], rows[index + 1 :]
    _note(notes, "left out as repeats of the header", [row for row in below if row.cells == names])
    if not (body := [row for row in below if row.cells != names]):
        raise ValueError(f"it has no rows under the names in line {line}")

    # Past the last name a few cells are a slip, unless the caller vouches for the header.
    named = rows[index].filled
    if header is None:
        used = headers.columns_in_use(body[:SAMPLE_ROWS])
    else:
        used = {i for row in body for i in row.filled}
    width = 1 + max(i for i in named | used if i < len(names))
    body = _fitted(body, width, notes)
    unnamed = [i for i in range(1, width) if not names[i] and any(row.cells[i] for row in body)]
    if listed := ", ".join(str(i + 1) for i in unnamed):
        notes.append(f"line {line} is taken for the header, but has no name for column {listed}")
    if _is_total(body):
        notes.append(f"line {body.pop().line} is a row of totals, so it is left out")
    if not names[0] and not all(row.cells[0].isdigit() or not row.cells[0] for row in body):
        notes.append("the first column has no name, so it is left out")
    return Row(line, names[:width]), body


def columns_of(
    rows: Sequence[Row], header: int | None, notes: list[str]
) -> tuple[list[int], dict[str, list[str]]]:
    """The lines that hold data, and the cells of each column. Warnings are added to `notes`."""
    if not (body := [row for row in rows if any(row.cells)]):
        raise ValueError("it is empty")
    if header is False:
        usual = Counter(len(row.cells) for row in body).most_common(1)[0][0]
        names = Row(0, ("",) * max(usual, 1 + max(body[0].filled)))
        body = _fitted(body, len(names.cells), notes)
    else:
        names, body = _under_header(body, header, notes)

    # A blank line is no row, except in a single column, where it may be a missing cell.
    end = body[-1].line if len(names.cells) == 1 else 0
    empty = [row for row in rows if row.line > names.line and not any(row.cells)]
    _note(notes, "left out as empty", [row for row in empty if row.cells or row.line < end])
    has_index = header is not False and not names.cells[0]
    return [row.line for row in body], _named(names.cells, body, start=int(has_index))
