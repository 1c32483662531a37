"""What is known of each paper: its runs, its published figures, and how our preset departs."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from refrl.errors import InputError, did_you_mean
from refrl.runner.settings.launch import CONFIG_FOLDER

_PUBLISHED = yaml.safe_load(Path(__file__).with_name("published.yaml").read_text(encoding="utf-8"))
SOURCES: dict[str, str] = _PUBLISHED.pop("sources")
NAMES = tuple(_PUBLISHED)
# Ours is "within" if its mean is at most so many of the published standard deviations away.
DEVIATIONS = 2


class Figure(NamedTuple):
    mean: float
    std: float
    source: str

    def verdict(self, ours: float) -> str:
        if abs(ours - self.mean) <= DEVIATIONS * self.std:
            return "within"
        return "above" if ours > self.mean else "below"


class Paper(NamedTuple):
    name: str
    tasks: list[str]
    seeds: int
    steps: int
    core_rate: float
    figures: dict[str, dict[int, Figure]]  # By task and step.
    sb3: str | None = None  # How Stable-Baselines3 departs from the preset, if it can run it.

    @property
    def departures(self) -> list[str]:
        """As the comment at the top of its preset lists them."""
        text = (CONFIG_FOLDER / "paper" / f"{self.name}.yaml").read_text(encoding="utf-8")
        return re.findall(r"(?m)^# - (.*)", text.replace("\n#   ", " "))


class Request(NamedTuple):
    """The part of a paper that is to be run."""

    tasks: list[str]
    seeds: list[int]
    steps: int
    overrides: list[str]
    out: Path
    results: Path


def load_paper(name: str) -> Paper:
    if name not in NAMES:
        raise InputError(
            f"There is no paper {name}.{did_you_mean(name, NAMES)} The choices are "
            f"{', '.join(NAMES)}."
        )
    figures: dict[str, dict[int, Figure]] = {}
    for source, tasks in _PUBLISHED[name]["figures"].items():
        for task, points in tasks.items():
            for step, (mean, std) in points.items():
                figures.setdefault(task, {})[step] = Figure(mean, std, source)
    return Paper(name, **_PUBLISHED[name] | {"figures": figures})


def find_task(typed: str, papers: list[Paper]) -> str:
    """The task's id, which may be typed in any case and without its version."""
    known = dict.fromkeys(task for paper in papers for task in paper.tasks)
    for task in known:
        if typed.lower() in (task.lower(), task.lower().removesuffix("-v5")):
            return task
    raise InputError(
        f"{typed} is not a task of {' or '.join(paper.name for paper in papers)}."
        f"{did_you_mean(typed, known)} The choices are {', '.join(known)}."
    )
