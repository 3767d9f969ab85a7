"""Reading numbers as people write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

# Missing in any column, and missing among numbers. Both are in lower case.
MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a"})
NO_NUMBER = MISSING | {"?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "n.a."}

_CLEANING = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
    | dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " ")
    | dict.fromkeys("$€£¥", "")
)


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})+|\d*"
    return re.compile(
        rf"([+-]?) ?(?=[{decimal}]?\d)({whole})(?:[{decimal}](\d*))?([eE][+-]?\d+)? ?(%?)", re.ASCII
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Typed(str):
    """A cell that a workbook holds as a number, so that no decimal mark is in question."""

    __slots__ = ()


def parse(cell: str, decimal: str) -> float | None:
    """The number in a cell, if it is one. Currency signs are dropped, and 5% is 0.05."""
    if isinstance(cell, Typed):
        return float(cell)
    match = _PATTERNS[decimal].fullmatch(cell.translate(_CLEANING).strip())
    if not match:
        return None
    sign, whole, fraction, exponent, percent = match.groups("")
    digits = whole if whole.isdigit() else re.sub(r"\D", "", whole)
    return float(f"{sign}0{digits}.{fraction}{exponent}") / (100 if percent else 1)


def is_number(cell: str) -> bool:
    return any(parse(cell, decimal) is not None for decimal in _PATTERNS)


def readings(cells: Iterable[str], decimals: str) -> dict[str, dict[str, float]]:
    """For each decimal mark by which all cells are numbers, their values."""
    found = {}
    for decimal in decimals:
        values = {}
        for cell in cells:
            if (value := parse(cell, decimal)) is None:
                break
            values[cell] = value
        else:
            found[decimal] = values
    return found
