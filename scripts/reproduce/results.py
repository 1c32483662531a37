"""results.jsonl: each run's evaluation curve, which outlives the run's folder."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from refrl.errors import InputError
from refrl.files import replacing
from refrl.runner.cli import compose
from refrl.runner.config import checked, defining, experiment, plain
from refrl.runner.distributed.settings import ALGORITHMIC
from refrl.scripts.report_runs import Run, find_runs, read_run

FORMAT_VERSION = 1
NO_SETTINGS = ("seed", "agent._settings_for_", "agent._buffers_")


class Result(NamedTuple):
    paper: str
    changes: str  # The settings that differ from the paper's preset, if any do.
    task: str
    seed: int
    status: str  # As in `Run`.
    curve: dict[int, float]
    origin: dict[str, Any]  # The commit, the hardware and the seconds taken.

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.paper, self.changes, self.task, self.seed

    @property
    def label(self) -> str:
        return f"{self.paper} {self.changes}".strip()

    @property
    def reached(self) -> int:
        return max(self.curve, default=0)


def gather(file: Path, folders: Iterable[Path], more: Iterable[Result] = ()) -> list[Result]:
    """The file's, those of the runs in `folders`, and `more`. Of one run's, the longest counts."""
    holding_runs = [folder for folder in folders if any(folder.glob("*/metrics.jsonl"))]
    runs = [read_run(path, "eval/return") for path in find_runs(holding_runs)]
    fresh = [_result(run) for run in runs if run.config.get("paper")]
    by_length = sorted([*_read(file), *fresh, *more], key=lambda result: result.reached)
    return sorted({result.key: result for result in by_length}.values(), key=lambda r: r.key)


def write(file: Path, results: list[Result]) -> None:
    rows = [{"format_version": FORMAT_VERSION, **result._asdict()} for result in results]
    with replacing(file) as stream:
        stream.write("".join(f"{json.dumps(row)}\n" for row in rows).encode())


def changes(paper: str, task: str, settings: dict[str, Any]) -> str:
    """How `settings`, by dotted key, differ from the preset's in what is learned or scored."""
    preset = _preset(paper, task)
    own = defining(settings)
    if settings["collector.name"] != "local":
        own |= {f"collector.{key}": settings[f"collector.{key}"] for key in ("name", *ALGORITHMIC)}
    return " ".join(
        f"{key}={json.dumps(settings.get(key), separators=(',', ':'))}".replace('"', "")
        for key in sorted(preset | own)
        if key not in NO_SETTINGS and own.get(key) != preset.get(key)
    )


@cache
def _preset(paper: str, task: str) -> dict[str, Any]:
    return experiment(plain(checked(compose([f"paper={paper}", f"env={task}"]))))


def origin(summary: dict[str, Any]) -> dict[str, Any]:
    hardware = summary.get("hardware", {})
    return {
        "commit": summary.get("commit"),
        "hardware": hardware.get("gpu") or hardware.get("cpu"),
        "seconds": round(summary.get("seconds", 0)),
    }


def _result(run: Run) -> Result:
    paper = run.config["paper"]
    curve = {step: float(f"{value:.6g}") for step, value in run.curve.items()}
    differing = changes(paper, run.env, run.config)
    return Result(paper, differing, run.env, run.seed, run.status, curve, origin(run.summary))


def _read(file: Path) -> list[Result]:
    results = []
    for number, line in enumerate(file.read_bytes().splitlines() if file.exists() else [], 1):
        try:
            row = json.loads(line)
            version = row.pop("format_version")
            if version <= FORMAT_VERSION:
                curve = {int(step): float(value) for step, value in row["curve"].items()}
                results.append(Result(**row | {"curve": curve}))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"Line {number} of {file} is not a result. Restore it, or give another --report."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(f"{file} has format version {version}. Upgrade refrl.")
    return results
