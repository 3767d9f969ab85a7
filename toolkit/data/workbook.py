"""Reading the rows of a sheet in an .xlsx workbook."""

import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from toolkit.data import layout, numbers
from toolkit.data.arrays import check_claim
from toolkit.data.delimited import Row
from toolkit.support import extras

MOST_ROWS = 1 << 20  # as in Excel


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return "#N/A"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).strip()
    return numbers.Typed(int(value) if value % 1 == 0 else value)


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # which some programs state wrongly
    for line, cells in enumerate(sheet.rows, 1):
        if line > MOST_ROWS:
            raise ValueError(f"a sheet has more than {MOST_ROWS} rows")
        texts = list(map(_text, cells))
        while texts and not texts[-1]:
            texts.pop()
        yield Row(line, tuple(texts))


def sheets(file: IO[bytes]) -> dict[str, list[Row]]:
    """The rows of each sheet. An empty one has no cells, like a blank line."""
    load = extras.need("openpyxl", "tables").load_workbook
    with zipfile.ZipFile(file) as archive:
        claimed = sum(member.compress_size for member in archive.infolist())
    check_claim(claimed, os.fstat(file.fileno()).st_size, math.inf)
    try:
        with closing(load(file, read_only=True, data_only=True, keep_links=False)) as book:
            found = {sheet.title: list(_rows(sheet)) for sheet in book.worksheets}
    except Exception as error:  # a damaged workbook can fail in any way
        raise ValueError(f"it is no whole .xlsx workbook ({error!r})") from None
    return {
        name: layout.padded(rows, max((len(row.cells) for row in rows), default=0))
        for name, rows in found.items()
    }
