"""A short table, as text and as HTML."""

from __future__ import annotations

from typing import Any

_WIDEST = 40


def _cell(item: Any) -> str:
    if item is None:
        return "--"
    text = f"{item:.6g}" if isinstance(item, float) else str(item)
    text = text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."
    return text if text.isprintable() else repr(text)


def _grid(columns: list[tuple[Any, list[Any]]], n_rows: int) -> list[list[str]]:
    grid = [[_cell(name), *map(_cell, items)] for name, items in columns]
    shown = len(columns[0][1])
    for column in grid if shown < n_rows else ():
        column.insert(1 + shown // 2, "...")
    return grid


def _caption(n_rows: int) -> str:
    return f"Folded: {n_rows:,} group{'' if n_rows == 1 else 's'}"


def as_text(columns: list[tuple[Any, list[Any]]], n_rows: int) -> str:
    """`columns` holds a name and the first and last items of each."""
    padded = [[cell.rjust(max(map(len, c))) for cell in c] for c in _grid(columns, n_rows)]
    return "\n".join([_caption(n_rows), *map("  ".join, zip(*padded, strict=True))])


def as_html(columns: list[tuple[Any, list[Any]]], n_rows: int) -> str:
    from html import escape

    def row(cells: tuple[str, ...], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    head, *body = zip(*_grid(columns, n_rows), strict=True)
    return (
        f"<table><caption>{_caption(n_rows)}</caption><thead>{row(head, 'th')}</thead>"
        f"<tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
    )
