"""Finding a table's header and body among the rows of a file."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from toolkit.data import delimited, numbers
from toolkit.data.delimited import Row
from toolkit.data.spreadsheet import unprotected
from toolkit.support import arguments

FEWEST_SUMMED = 10  # rows, of which the last is unlikely to be the sum by chance

_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*):?")


def _filled(cells: Sequence[str]) -> set[int]:
    return {i for i, cell in enumerate(cells) if cell}


def _has_number(row: Row) -> bool:
    return any(map(numbers.is_number, row[1]))


def _header_index(rows: Sequence[Row]) -> int:
    """The first row that names every column in use. The first column may be an unnamed index."""
    sample = rows[: delimited.SAMPLE_ROWS]
    last = sample[len(sample) // 2 :]
    uses = Counter(i for _, cells in last for i in _filled(cells))
    used = {i for i, count in uses.items() if 2 * count > len(last)}
    used -= {0} if len(used) > 1 else set()
    full = [i for i, (_, cells) in enumerate(sample) if used <= _filled(cells)] or [0]
    has_gaps = all(b - a > 1 for (a, _), (b, _) in pairwise(sample))
    for index, following in pairwise(full):
        (line, cells), below = sample[index], sample[following]
        # A title may happen to have enough cells. A gap or a comment sign gives it away.
        is_set_off = cells[0].startswith("# ") or (below[0] > line + 1 and not has_gaps)
        if not is_set_off or _has_number(below) or following == full[-1]:
            return index
    return full[0]


def _refuse_doubtful_header(rows: Sequence[Row], index: int) -> None:
    (line, names), *body = rows[index : index + delimited.SAMPLE_ROWS]
    body = [row for row in body if row[1] != names]
    counts = [numbers.parse(cell, ".") for cell in names if numbers.is_number(cell)]
    is_counting = all(a is not None and a + 1 == b for a, b in pairwise(counts))
    recurs = any(a == b != "" for _, cells in body for a, b in zip(names, cells, strict=False))
    # Numbers may be names if they count, as in 0, 1, 2 or 2019, 2020.
    if not (len(counts) > 1 and is_counting) and (counts or recurs):
        raise ValueError(
            f"line {line} should name the columns, but looks like data; give every column a name, "
            "or give the line of the names as header"
        )
    if len(body) > 1 and not _has_number(body[0]) and all(map(_has_number, body[1:])):
        words = {cell.lower() for cell in body[0][1]}
        if words.isdisjoint(numbers.NO_NUMBER - {""}) and _filled(body[0][1]) >= _filled(names):
            raise ValueError(
                f"lines {line} and {body[0][0]} both look like the columns' names; give the right "
                "one as header, and delete any row of units below it"
            )


def _is_total(body: Sequence[Row]) -> bool:
    """Whether the last row says that it sums the others, or plainly does."""
    *others, (_, last) = body
    columns = [(cell, [cells[i] for _, cells in others]) for i, cell in enumerate(last) if cell]
    if others and any(_TOTAL.fullmatch(cell) and cell not in above for cell, above in columns):
        return True

    def is_sum(cell: str, above: list[str]) -> bool:
        found = numbers.readings([cell, *above], ".,").values()
        sums = ((x[cell], sum(map(x.__getitem__, above))) for x in found)
        return any(
            total and math.isclose(total, expected, rel_tol=1e-4) for total, expected in sums
        )

    sums = (is_sum(cell, above) for cell, above in columns if numbers.is_number(cell))
    return len(others) >= FEWEST_SUMMED and next(sums, False) and all(sums)


def columns_of(rows: list[Row], header: int | None) -> tuple[list[int], dict[str, list[str]]]:
    """The lines that hold data, and the cells of each column."""
    if not rows:
        raise ValueError("it is empty")
    lines = [line for line, _ in rows]
    if header is not None and header not in lines:
        raise ValueError(f"line {header}, which was given as header, is empty")
    index = _header_index(rows) if header is None else lines.index(header)
    if header is None:
        _refuse_doubtful_header(rows, index)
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
    if _is_total(body):
        arguments.warn(f"line {body.pop()[0]} is a row of totals, so it is left out")
    if not names[0] and not all(cells[0].isdigit() or not cells[0] for _, cells in body):
        arguments.warn("the first column has no name, so it is left out")
    columns = {name: [cells[i] for _, cells in body] for i, name in enumerate(names) if name}
    return [line for line, _ in body], columns
