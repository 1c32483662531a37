"""Numbers and rows as text."""

import math

from refrl.runner.output.markdown import markdown_table
from refrl.scripts.intervals import Estimate

__all__ = ["estimate_cells", "markdown_table"]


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
