"""The table that ends a sweep. It is Markdown that also lines up on a terminal."""

from collections import Counter

from refrl.runner.sweeps.jobs import Job


def job_table(jobs: list[Job]) -> str:
    rows = [["job", "status", "step", "return", "error"]]
    for job in jobs:
        status, score, step, error = job.outcome
        rows.append([job.label, status, "" if step is None else f"{step:,}", number(score), error])
    if not any(job.outcome.error for job in jobs):
        rows = [row[:-1] for row in rows]
    counts = Counter(job.outcome.status for job in jobs)
    return f"{table(rows)}\n\n{', '.join(f'{n} {status}' for status, n in counts.items())}."


def number(score: float | None) -> str:
    if score is None:
        return ""
    return f"{score:,.1f}" if abs(score) >= 100 else f"{score:.4g}"


def table(rows: list[list[str]]) -> str:
    """The first row is the heading. The last column may be long, and is not padded."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[-1] = min(widths[-1], 16)
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
