"""Tables that print as text, and show as HTML in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import ClassVar


class Table:
    _alignments: ClassVar[str]  # "<" or ">" for each column

    def _rows(self) -> Sequence[Sequence[str]]:
        """The header first."""
        raise NotImplementedError

    def _footer(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        forms = [f"{side}{width}" for side, width in zip(self._alignments, widths, strict=True)]
        lines = ["  ".join(map(format, row, forms)).rstrip() for row in rows]
        return "\n".join(filter(None, [*lines, self._footer()]))

    def _repr_html_(self) -> str:
        sides = [{"<": "left", ">": "right"}[side] for side in self._alignments]

        def line(row: Sequence[str], tag: str) -> str:
            cells = (
                f'<{tag} style="text-align: {side}; white-space: pre">{escape(text)}</{tag}>'
                for text, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        header, *rows = self._rows()
        body = line(header, "th") + "".join(line(row, "td") for row in rows)
        return f"<table>{body}</table><p>{escape(self._footer())}</p>"


def title(name: str, kind: str) -> str:
    """A module's name, indented by its depth."""
    return f"{'  ' * (name.count('.') + 1)}{name} ({kind})" if name else kind
