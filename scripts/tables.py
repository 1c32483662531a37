"""Numbers and rows as text."""

import math
from collections.abc import Sequence

from refrl.scripts.intervals import Estimate


def estimate_cells(estimate: Estimate | None) -> tuple[str, str]:
    """The value and its interval, to four figures, and more if the interval is narrower."""
    if estimate is None:
        return "-", "-"
    value, low, high = estimate
    size = max(abs(x) for x in estimate if x is not None)
    decimals = 3 - math.floor(math.log10(size)) if size else 0
    if low is not None and high is not None and high - low > 1e-7 * size:
        decimals = max(decimals, 1 - math.floor(math.log10(high - low)))
    form = f"z.{max(decimals, 0)}f" if decimals < 10 else "z.3e"
    return f"{value:{form}}", "-" if low is None else f"{low:{form}} to {high:{form}}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Padded, so that it also reads well on a terminal."""
    cells = [[" ".join(str(x).split()).replace("|", r"\|") for x in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join(f"| {line} |" for line in lines)
