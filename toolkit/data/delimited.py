"""Cutting a text file into cells, whatever its encoding and its separator."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

Row = tuple[int, list[str]]  # a line's number and its cells

SEPARATORS = "\t;|,"  # of two that fit alike, the first is the less likely to be there by chance
SAMPLE_ROWS = 200

_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


def decode(content: bytes, encoding: str | None) -> str:
    encoding = encoding or next(
        (k for k, marks in _MARKS.items() if content.startswith(marks)), None
    )
    if not encoding and b"\0" in content[:4]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    for candidate in [encoding] if encoding else ["utf-8", "cp1252"]:
        with suppress(UnicodeError):
            if "\0" not in (text := content.decode(candidate)):
                return text.replace("\ufeff", "").removesuffix("\x1a")
    raise ValueError(f"it is not text in {encoding or 'UTF-8 or Windows-1252'}; give its encoding")


def _rows(text: str, sep: str, strict: bool = True) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(
        map(str.strip, lines) if sep == " " else lines,
        delimiter=sep,
        skipinitialspace=True,
        strict=strict,
    )
    start = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"line {start} has a stray quotation mark ({error})") from None


def _agreeing_rows(text: str, sep: str) -> int:
    """How many of the first rows `sep` cuts into the same number of cells, and more than one."""
    widths = Counter(len(cells) for _, cells in islice(_rows(text, sep, False), SAMPLE_ROWS))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _separator(text: str, decimal: str | None) -> str:
    """The likeliest one. That of a single column cuts nothing."""
    sample = text[: 1 << 22]
    scores = {sep: _agreeing_rows(sample, sep) for sep in SEPARATORS + " "}
    first_line = sample.lstrip().partition("\n")[0].strip()
    if decimal == "," and "," not in first_line:
        scores[","] = 0
    if " " not in first_line or any(scores[sep] > 1 for sep in SEPARATORS):
        scores[" "] = 0
    return max(scores, key=scores.__getitem__)


def split_cells(text: str, sep: str | None, decimal: str | None) -> tuple[list[Row], str]:
    """The rows that are not empty, and the separator."""
    if hint := re.match(r'"?sep=(.)"?[^\r\n]*', text):  # Excel's
        sep, text = sep or hint[1], text[hint.end() :]
    sep = sep.replace("\\t", "\t") if sep else _separator(text, decimal)
    if len(sep) != 1:
        raise ValueError(f"expected one character for sep, got {sep!r}")
    return list(_rows(text, sep)), sep
