"""Reading numbers as people write them, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

# Missing in any column, and missing among numbers. Both are in lower case.
MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a"})
NO_NUMBER = MISSING | {"?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "n.a."}
PROPER_NAMES = frozenset({"Na", "Nan", "Null"})  # which are not missing among words

_CLEANING = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
    | dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " ")
)
_CURRENCY = "[$€£¥]"
_UNIT = re.compile(f"{_CURRENCY}|%")
_DIGITS = re.compile(r"[+-]?[0-9]+")


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    sign = rf"(?:{_CURRENCY} *)?([+-]?) ?(?:{_CURRENCY} ?)?"
    whole = rf"(?=[{decimal}]?\d)([1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})+|\d*)"
    rest = rf"(?:[{decimal}](\d*))?([eE][+-]?\d+)?(?: ?(%)| *{_CURRENCY})?"
    return re.compile(sign + whole + rest, re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Typed(str):
    """A cell that a workbook holds as a number, so that no decimal mark is in question."""

    __slots__ = ()


def parse(cell: str, decimal: str) -> float | None:
    """The number in a cell, if it is one. A currency sign is dropped, and 5% is 0.05."""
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


def is_word(cell: str) -> bool:
    return cell.lower() not in NO_NUMBER and not is_number(cell)


def are_codes(cells: Collection[str]) -> bool:
    """Whether they are digits, of which a float would lose some at the start or the end."""
    return all(map(_DIGITS.fullmatch, cells)) and any(
        re.match(r"0\d", cell) or (len(cell.strip("+-0")) > 15 and abs(float(cell)) >= 2**53)
        for cell in cells
        if not isinstance(cell, Typed)
    )


def _in_other_units(cells: Collection[str]) -> list[str]:
    """Those whose sign is not the first one. A price may lack its sign; of percentages, only 0."""
    units = {cell: found[0] for cell in cells if (found := _UNIT.search(cell))}
    first = next(iter(units.values()), None)
    if first == "%":
        return [cell for cell in cells if units.get(cell) != "%" and re.search("[1-9]", cell)]
    return [cell for cell, unit in units.items() if unit != first]


def readings(cells: Collection[str], decimals: str) -> dict[str, dict[str, float]]:
    """For each decimal mark by which all cells are numbers in one unit, their values."""
    found = {}
    for decimal in decimals:
        values = {}
        for cell in cells:
            if (value := parse(cell, decimal)) is None:
                break
            values[cell] = value
        else:
            found[decimal] = values
    return {} if found and _in_other_units(cells) else found


def odd_one(cells: Iterable[str]) -> str | None:
    """The first cell that keeps the others from being numbers, if at least half of them are."""
    counts = Counter(cell for cell in cells if cell.lower() not in NO_NUMBER)
    # Full-width digits, and an accountant's (5) or 5-, are not read but were meant as numbers.
    words = (cell for cell in counts if is_word(unicodedata.normalize("NFKC", cell).strip("()-")))
    if 2 * sum(map(counts.__getitem__, words)) > counts.total():
        return None
    unread = ([cell for cell in counts if parse(cell, mark) is None] for mark in _PATTERNS)
    odd: list[str] = min(unread, key=len)
    return next(iter(odd or _in_other_units(counts)), None)
