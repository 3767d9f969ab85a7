"""Telling the row that names a table's columns from titles above it and data below it."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import pairwise

from toolkit.data.delimited import SAMPLE_ROWS, Row
from toolkit.data.numbers import is_number, is_word

_YEAR = re.compile(r"(19|20)\d\d")
_WHOLE = re.compile(r"[0-9]{1,9}")

Look = Enum("Look", "NAMES EITHER DATA")


def filled(row: Row) -> set[int]:
    return {i for i, cell in enumerate(row.cells) if cell}


def columns_in_use(rows: Sequence[Row]) -> set[int]:
    """Those that most rows fill."""
    uses = Counter(i for row in rows for i in filled(row))
    return {i for i, count in uses.items() if 2 * count > len(rows)}


def _columns(row: Row, below: Sequence[Row]) -> list[tuple[str, set[str]]]:
    """Each filled cell of a row, with the cells under it."""
    others = [other.cells for other in below if other.cells != row.cells]
    return [
        (row.cells[i], {cells[i] for cells in others if i < len(cells)})
        for i in sorted(filled(row))
    ]


def _words_over_numbers(row: Row, below: Sequence[Row]) -> int:
    return sum(
        is_word(cell) and not any(map(is_word, under)) and any(map(is_number, under))
        for cell, under in _columns(row, below)
    )


def _look(row: Row, below: Sequence[Row]) -> Look:
    """Names differ from the cells under them, while data recurs there or is of the same kind."""
    columns = _columns(row, below)
    figures = [cell for cell, _ in columns if is_number(cell)]
    are_whole = all(map(_WHOLE.fullmatch, figures))
    recurring = sum(cell in under for cell, under in columns if not is_number(cell))
    if _words_over_numbers(row, below):
        return Look.NAMES if are_whole and recurring < 2 else Look.EITHER
    if recurring:
        return Look.DATA if figures or 2 * recurring > len(columns) else Look.EITHER
    are_years = len(columns) > 1 and all(
        _YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, under))
        for cell, under in columns
        if is_number(cell)
    )
    if not figures or are_years:
        return Look.NAMES
    if not are_whole:
        return Look.DATA
    # Numbers may be names if they count, as in 0, 1, 2, or are in order, as in dose, 10, 50.
    steps = {int(b) - int(a) for a, b in pairwise(figures)}
    are_sorted = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return Look.EITHER if steps == {1} or (are_sorted and is_word(columns[0][0])) else Look.DATA


def _is_title(row: Row, rest: Sequence[Row], used: set[int]) -> bool:
    """Whether a row lies above the header. Where nothing shows that, it is the header."""
    last, needed = max(used, default=0), used - {0}  # an index needs no name
    stops_short = max(filled(row)) < last
    if stops_short and 2 * len(filled(row)) <= len(used):
        return True
    rivals = (i for i, x in enumerate(rest) if needed <= filled(x) and x.cells[0][:2] != "# ")
    at = next(rivals, len(rest))
    if not (body := rest[at + 1 :]) or _look(rival := rest[at], body) is not Look.NAMES:
        return False
    heads_numbers = _words_over_numbers(rival, body) > 0
    if row.cells[0].startswith("#") or rival.line > row.line + at + 1:  # a comment, or a gap
        is_wider = max(filled(row)) >= max(len(other.cells) for other in rest[at:])
        return heads_numbers or stops_short or is_wider or row.is_prose > rival.is_prose
    return len(row.cells) <= last or (heads_numbers and not needed <= filled(row))


def find(rows: Sequence[Row], notes: list[str]) -> int:
    """The header's place among the rows. Doubts are added to `notes`, and grave ones raised."""
    sample = rows[:SAMPLE_ROWS]
    used = columns_in_use(sample[len(sample) // 2 :])
    titles = (_is_title(row, sample[i + 1 :], used) for i, row in enumerate(sample[:-1]))
    index = next((i for i, is_title in enumerate(titles) if not is_title), len(sample) - 1)
    names, *body = rows[index : index + SAMPLE_ROWS]

    choice = f"pass header=False if the file has no names, or else their line (header={names.line})"
    if (look := _look(names, body)) is Look.DATA:
        raise ValueError(
            f"line {names.line} should name the columns, but looks like data; {choice}"
        )
    if look is Look.EITHER:
        notes.append(
            f"line {names.line} is taken for the columns' names, but may be data; {choice}"
        )

    if body and body[0].cells != names.cells and not any(map(is_number, body[0].cells)):
        doubt = (
            f"lines {names.line} and {body[0].line} both look like the columns' names; give the "
            "right one as header, and delete any row of units below it"
        )
        count = _words_over_numbers(body[0], body[1:])
        if count > 1 and filled(body[0]) >= filled(names):
            raise ValueError(doubt)
        notes += [doubt] * (count > 0)
    return index
