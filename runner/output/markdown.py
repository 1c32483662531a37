"""Markdown tables that also line up on a terminal."""

from collections.abc import Sequence


def markdown_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], last_width: int | None = None
) -> str:
    """A last column that may be long is padded to no more than `last_width`."""
    cells = [[" ".join(str(x).split()).replace("|", r"\|") for x in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    widths[-1] = min(widths[-1], last_width or widths[-1])
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
