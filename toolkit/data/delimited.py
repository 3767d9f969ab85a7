"""Cutting a text file into rows of cells."""

import codecs
import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from toolkit.data import numbers
from toolkit.support import extras

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252"]
ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
SEPARATORS = "\t;|,"  # of two that fit alike, the first is the less likely to be there by chance
SAMPLE_ROWS = 200
DOS_END = "\x1a"

_LIMIT_LOCK = threading.Lock()


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]  # none, on a blank line
    is_prose: bool = False  # whether a space follows every separator, as in a sentence

    @property
    def filled(self) -> set[int]:
        return {i for i, cell in enumerate(self.cells) if cell}


def decode(content: bytes, encoding: str | None, notes: list[str]) -> str:
    if not encoding:
        detect = extras.need("chardet", "tables").detect
        whole = content.removesuffix(DOS_END.encode())
        encoding = detect(whole, max_bytes=len(whole) + 1, include_encodings=ENCODINGS)["encoding"]
        if encoding and codecs.lookup(encoding).name == "cp1252":  # which other code pages pass for
            notes.append("it is taken for Windows-1252; if letters look wrong, give its encoding")
    try:
        text = content.decode(encoding) if encoding else None
    except UnicodeError:
        text = None
    if text is None:
        raise ValueError(f"it is not text in {encoding or 'a known encoding'}; give its encoding")
    if (at := text.find("\0")) >= 0:
        line = 1 + text.count("\n", 0, at)
        raise ValueError(
            f"line {line} has a NUL character, so it is not text in {encoding}; remove that, or "
            "give its encoding"
        )
    return text.replace("\ufeff", "").removesuffix(DOS_END)


@contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    """Raises csv's limit on a cell, which the whole process shares, for a while."""
    with _LIMIT_LOCK:
        before = csv.field_size_limit(max(csv.field_size_limit(), min(length, 2**31 - 1)))
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _rows(lines: list[str], sep: str, strict: bool = True) -> Iterator[Row]:
    source = map(str.strip, lines) if sep == " " else lines
    reader = csv.reader(source, delimiter=sep, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            line = lines[start - 1]
            is_prose = line.count(sep) == line.count(sep + " ") > 0
            yield Row(start, tuple(map(str.strip, cells)) if line.strip(" \n") else (), is_prose)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start} has a stray quotation mark ({error})") from None


def _sample(lines: list[str], sep: str) -> list[Row]:
    return list(islice((row for row in _rows(lines, sep, False) if any(row.cells)), SAMPLE_ROWS))


def _agreeing(rows: list[Row]) -> list[Row]:
    """The rows with the commonest number of cells above one."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    width = max(widths, key=widths.__getitem__, default=0)
    return [row for row in rows if len(row.cells) == width]


def _spaces_separate(lines: list[str], notes: list[str]) -> bool:
    """Whether spaces lie between cells, and not between the words of a single column."""
    rows = _sample(lines, " ")
    if 2 * len(even := _agreeing(rows)) <= len(rows):
        return False
    if even[0] != rows[0] and any(map(numbers.is_number, even[0].cells)):
        return False  # the first row that is cut like the others is no header
    columns = zip(*(row.cells for row in even[1:]), strict=True)
    if any(2 * sum(map(numbers.is_number, cells)) > len(cells) for cells in columns):
        return True
    if any(re.search(r'" +\S|\S +".*"$', lines[row.line - 1]) for row in even[:2]):
        return True  # a space lies outside the quotation marks
    if is_grid := even == rows and len(even[0].cells) > 2:
        notes.append(
            "spaces are taken to separate its cells; if it has one column, give sep as ','"
        )
    return is_grid


def _separator(lines: list[str], decimal: str | None, notes: list[str]) -> str:
    """The likeliest one. That of a single column cuts nothing."""
    scores = {sep: len(_agreeing(_sample(lines, sep))) for sep in SEPARATORS}
    first = next((line for line in lines if not line.isspace()), "")
    if decimal == "," and ("," not in first or numbers.is_number(first)):
        scores[","] = 0
    if max(scores.values()) <= 1 and _spaces_separate(lines, notes):
        return " "
    return max(scores, key=scores.__getitem__)


def split_cells(
    text: str, sep: str | None, decimal: str | None, notes: list[str]
) -> tuple[list[Row], str]:
    """The rows, and the separator."""
    lines = io.StringIO(text, newline=None).readlines()
    if hint := re.match(r'"?sep=([^\r\n])', text):  # Excel's
        sep, lines[0] = sep or hint[1], "\n"
    with _cells_up_to(len(text)):
        sep = sep.replace("\\t", "\t") if sep else _separator(lines, decimal, notes)
        if len(sep) != 1 or sep in '"\r\n':
            raise ValueError(f"expected one character for sep, and no quotation mark, got {sep!r}")
        return list(_rows(lines, sep)), sep
