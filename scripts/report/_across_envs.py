"""One normalised score for each group over all envs (Agarwal et al. 2021, arXiv 2108.13264)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from refrl.errors import InputError, did_you_mean
from refrl.scripts.intervals import Estimate, _stratified
from refrl.scripts.report.groups import Group, _differing

Bounds = dict[str, tuple[float, float]]  # By env, the scores that become 0 and 1.
_NAMES_OF_THE_ENV = ("env.id", "env.name", "env.tasks")


class Row(NamedTuple):
    label: str
    groups: list[Group]  # One for each env.
    mean: Estimate
    iqm: Estimate


class Aggregate(NamedTuple):
    rows: list[Row]
    notes: list[str]


def aggregate(groups: Sequence[Group], typed_bounds: Sequence[str]) -> Aggregate:
    """`typed_bounds` holds words of the form LOW,HIGH or ENV=LOW,HIGH."""
    envs = list(dict.fromkeys(group.env for group in groups))
    labels = list(dict.fromkeys(group.label for group in groups))
    counted = {(group.label, group.env): group for group in groups if group.counted}
    for label in labels:
        if missing := [env for env in envs if (label, env) not in counted]:
            raise InputError(
                f"--aggregate needs every group on every env, and `{label}` has no finished run "
                f"on {missing[0]}. Run it there, or leave out its folders or that env's."
            )
    given = _read_bounds(typed_bounds, envs)
    bounds = {env: given.get(env) or _extremes(env, groups) for env in envs}
    rows = []
    for label in labels:
        own = [counted[label, env] for env in envs]
        scores = [[_normalised(x, *bounds[group.env]) for x in group.scores] for group in own]
        rows.append(Row(label, own, *_stratified(scores)))
    return Aggregate(rows, _notes(rows, bounds, given))


def _normalised(score: float, low: float, high: float) -> float:
    return (score - low) / (high - low)


def _extremes(env: str, groups: Sequence[Group]) -> tuple[float, float]:
    scores = [score for group in groups if group.env == env for score in group.scores]
    if min(scores) == max(scores):
        raise InputError(f"Every score on {env} is the same. Give --bounds {env}=LOW,HIGH.")
    return min(scores), max(scores)


def _read_bounds(words: Sequence[str], envs: Sequence[str]) -> Bounds:
    for_all: Bounds = {}
    for_one: Bounds = {}
    for word in words:
        env, _, pair = word.rpartition("=")
        try:
            low, high = map(float, pair.split(","))
        except ValueError:
            low = high = math.nan
        if not 0 < high - low < math.inf:
            raise InputError(f"--bounds {word} is not valid. Write ENV=LOW,HIGH, with LOW lower.")
        if not env:
            for_all = dict.fromkeys(envs, (low, high))
        elif env in envs:
            for_one[env] = low, high
        else:
            raise InputError(
                f"--bounds {word} names no env of these runs.{did_you_mean(env, envs)}"
            )
    return for_all | for_one


def _notes(rows: Sequence[Row], bounds: Bounds, given: Bounds) -> list[str]:
    scales = ", ".join(f"{low:g} and {high:g} on {env}" for env, (low, high) in bounds.items())
    notes = [f"The scores that count as 0 and 1 are {scales}."]
    if relative := [env for env in bounds if env not in given]:
        notes.append(
            f"On {', '.join(relative)}, those are the lowest and the highest of these runs, so the "
            "numbers change when a run is added. --bounds fixes them."
        )
    for row in rows:
        keys = _differing(group.settings for group in row.groups)
        if keys := [key for key in keys if key not in _NAMES_OF_THE_ENV]:
            notes.append(f"{row.label}: these keys differ from env to env: {', '.join(keys)}.")
        if len({len(group.counted) for group in row.groups}) > 1:
            notes.append(f"{row.label}: an env with more seeds weighs more in its IQM.")
    return notes
