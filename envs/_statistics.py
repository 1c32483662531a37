"""Reads, pools, sets and freezes the running statistics of an env's wrappers.

They are the attributes that are shaped like gymnasium's `RunningMeanStd`, with `mean`, `var`,
`count` and `update`.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from refrl.envs._layers import layers
from refrl.nested import Nest

# The `mean`, `var` and `count` in plain numbers and lists, by the name of what holds them.
Statistics = dict[str, dict[str, Any]]
FIELDS = ("mean", "var", "count")


class WrapperStatistics:
    """Those of one env. A name counts only like wrappers, from the inside, so others may differ."""

    def __init__(self, env: Any) -> None:
        self.holders: dict[str, Any] = {}
        self.unknown: list[str] = []  # Wrappers that seem to keep statistics in another form.
        for layer in reversed(list(layers(env))[:-1]):
            if not any(_holders(vars(layer))) and _seems_to_gather(layer):
                self.unknown.append(type(layer).__name__)
            for attribute, holder in _holders(vars(layer)):
                names = (f"{n}.{type(layer).__name__}.{attribute}" for n in itertools.count())
                self.holders[next(name for name in names if name not in self.holders)] = holder
        self._before_freezing: Statistics = {}

    def read(self) -> Statistics:
        return {
            name: {field: _plain(getattr(holder, field)) for field in FIELDS}
            for name, holder in self.holders.items()
        }

    def write(self, statistics: Statistics, copies: int = 1) -> None:
        """As one of so many `copies`, which share the count."""
        for name in self.holders.keys() & statistics.keys():
            holder, values = self.holders[name], statistics[name]
            holder.mean = _like(holder.mean, values["mean"])
            holder.var = _like(holder.var, values["var"])
            holder.count = values["count"] / copies

    def freeze(self, statistics: Statistics) -> None:
        """Hold those that are given at these values, until `thaw`."""
        self._before_freezing = {k: v for k, v in self.read().items() if k in statistics}
        self.write(statistics)
        for name in self._before_freezing:
            self.holders[name].update = _ignore

    def thaw(self) -> None:
        before, self._before_freezing = self._before_freezing, {}
        self.write(before)
        for name in before:
            vars(self.holders[name]).pop("update", None)


def pooled(parts: Iterable[Statistics]) -> Statistics:
    """The moments of all the copies' samples together."""
    parts, result = list(parts), {}
    for name in dict.fromkeys(name for part in parts for name in part):
        means, variances, counts = (
            np.array([part[name][field] for part in parts if name in part]) for field in FIELDS
        )
        weights = counts if counts.any() else None
        mean = np.average(means, 0, weights)
        variance = np.average(variances + (means - mean) ** 2, 0, weights)
        result[name] = {
            "mean": mean.tolist(),
            "var": variance.tolist(),
            "count": counts.sum().item(),
        }
    return result


def of_task(statistics: Statistics, task: int) -> Statistics:
    """In a run's statistics, each name starts with the index of its task."""
    prefix = f"{task}/"
    return {k.removeprefix(prefix): v for k, v in statistics.items() if k.startswith(prefix)}


def of_observations(names: Iterable[str]) -> list[str]:
    """The classes that hold these statistics, without those that only scale rewards."""
    classes = (name.rpartition("/")[2].split(".")[1] for name in names)
    return list(dict.fromkeys(name for name in classes if "Reward" not in name))


def _holders(attributes: Nest, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in attributes.items():
        if isinstance(value, dict) and not prefix:  # One for each key of a Dict observation.
            yield from _holders(value, f"{name}.")
        elif {*FIELDS} <= {*getattr(value, "__dict__", ())} and hasattr(value, "update"):
            yield f"{prefix}{name}", value


def _seems_to_gather(layer: Any) -> bool:
    """A mean beside a count, whatever else they are called."""
    patterns = "mean|^_?mu$", "count|^_?n$|num_"
    return all(any(re.search(pattern, name) for name in vars(layer)) for pattern in patterns)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _like(old: Any, values: Any) -> Any:
    if hasattr(old, "new_tensor"):
        return old.new_tensor(values)
    return np.array(values, np.result_type(old, 0.0))


def _ignore(*_: Any, **__: Any) -> None:
    pass
