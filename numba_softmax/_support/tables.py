"""Tables, as text and for Jupyter. The first of a table's `lines` has its columns' headings."""

from collections.abc import Sequence
from html import escape

Lines = Sequence[Sequence[str]]


def as_text(title: str, lines: Lines) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join([title, *("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)])


def as_html(title: str, lines: Lines) -> str:
    def row(tag: str, line: Sequence[str]) -> str:
        cells = (f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in line)
        return f"<tr>{''.join(cells)}</tr>"

    rows = row("th", lines[0]) + "".join(row("td", line) for line in lines[1:])
    return f"<table><caption>{escape(title)}</caption>{rows}</table>"
