"""Telling the row that names a table's columns from titles above it and data below it.

The header is the first row, unless something shows that to be a title.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from toolkit.data.delimited import SAMPLE_ROWS, Row
from toolkit.data.numbers import is_number, is_word

_YEAR = re.compile(r"(19|20)\d\d")
_WHOLE = re.compile(r"[0-9]{1,9}")


def columns_in_use(rows: Sequence[Row]) -> set[int]:
    """Those that most rows fill."""
    uses = Counter(i for row in rows for i in row.filled)
    return {i for i, count in uses.items() if 2 * count > len(rows)}


def _columns(row: Row, below: Sequence[Row]) -> list[tuple[str, set[str]]]:
    """Each filled cell of a row, with the cells under it."""
    others = [other.cells for other in below if other.cells != row.cells]
    return [
        (cell, {cells[i] for cells in others if i < len(cells)})
        for i, cell in enumerate(row.cells)
        if cell
    ]


def _words_over_numbers(row: Row, below: Sequence[Row]) -> int:
    """Counts the cells that speak for a header."""
    return sum(
        is_word(cell) and not any(map(is_word, under)) and any(map(is_number, under))
        for cell, under in _columns(row, below)
    )


def _like_data(row: Row, below: Sequence[Row]) -> list[str]:
    """The cells that speak against one: words that recur, and numbers but for a lone year."""
    found = []
    for cell, under in _columns(row, below):
        is_lone_year = _YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, under))
        if cell in under or (is_number(cell) and not (is_lone_year and len(row.cells) > 1)):
            found.append(cell)
    return found


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row is plainly no header."""
    if _words_over_numbers(row, below):
        return False
    if not any(map(is_number, cells := _like_data(row, below))):
        return 2 * len(cells) > len(row.filled)
    if not all(map(_WHOLE.fullmatch, cells)):
        return True
    # Whole numbers may be names if they count, as in 0, 1, 2, or rise, as in dose, 10, 50.
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return steps != {1} and (is_number(row.cells[0]) or min(steps, default=1) < 1)


def _is_title(row: Row, rest: Sequence[Row], used: set[int]) -> bool:
    """Whether a row lies above the header. Its rival is the next row that could name all."""
    last, needed = max(used, default=0), used - {0}  # an index needs no name
    stops_short = max(row.filled) < last
    if stops_short and 2 * len(row.filled) <= len(used):
        return True
    at = next((i for i, other in enumerate(rest) if needed <= other.filled), len(rest))
    if not (body := rest[at + 1 :]) or _is_data(rival := rest[at], body):
        return False
    if len(row.cells) <= last:
        return True
    if _like_data(rival, body):
        return False
    is_set_off = row.cells[0].startswith("#") or rival.line > row.line + at + 1
    if _words_over_numbers(rival, body[len(body) // 2 :]):  # more titles may follow it
        return is_set_off or not needed <= row.filled
    is_wider = max(row.filled) >= max(len(other.cells) for other in body)
    return is_set_off and (stops_short or is_wider or (row.is_prose and not body[-1].is_prose))


def _check(names: Row, body: Sequence[Row], notes: list[str]) -> None:
    """Adds doubts about the header to `notes`, and raises grave ones."""
    choice = f"pass header=False if the file has no names, or else their line (header={names.line})"
    if _is_data(names, body):
        raise ValueError(
            f"line {names.line} should name the columns, but looks like data; {choice}"
        )
    if _like_data(names, body):
        notes.append(
            f"line {names.line} is taken for the columns' names, but may be data; {choice}"
        )

    # A second header would be the next row, or the first one after a gap.
    gap = next((i for i in range(1, len(body)) if body[i].line > body[i - 1].line + 1), 0)
    for i in sorted({0, gap}) if body else ():
        row, below = body[i], body[i + 1 :]
        count = _words_over_numbers(row, below)
        if count and row.cells != names.cells and not any(map(is_number, row.cells)):
            doubt = (
                f"lines {names.line} and {row.line} both look like the columns' names; give the "
                "right one as header, and delete any row of units below it"
            )
            if count > 1 and row.filled >= names.filled:
                raise ValueError(doubt)
            notes.append(doubt)


def find(rows: Sequence[Row], notes: list[str]) -> int:
    """The header's place among rows that are not empty."""
    sample = rows[:SAMPLE_ROWS]
    used = columns_in_use(sample[len(sample) // 2 :])
    index = 0
    while index < len(sample) - 1 and _is_title(sample[index], sample[index + 1 :], used):
        index += 1
    _check(rows[index], rows[index + 1 : index + SAMPLE_ROWS], notes)
    return index
