"""Adds the steps of parallel envs up into episodes, on the host."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refrl.envs.base import Step
from refrl.errors import NonFiniteError
from refrl.nested import Nest, leaves
from refrl.runner.collect.meters import Means
from refrl.runner.console import warn

# Its "return", its "length" in simulator steps, and each info key's last reported value or NaN.
Episode = dict[str, float]
# Observations of up to so many numbers are queued whole, which is quicker than summing them.
LARGEST_KEPT = 512


class EpisodeTracker:
    """`record` only queues a few numbers per env. `drain` reads the queue from the device."""

    def __init__(
        self, num_envs: int, action_repeat: int, info_keys: Sequence[str], first_env: int = 0
    ) -> None:
        self.first_env = first_env  # The number by which errors name the first of these envs.
        self.action_repeat = action_repeat
        self.info_keys = list(info_keys)
        self.names = ["return", "length", *info_keys]
        self._fresh = np.array([0.0, 0.0, *[np.nan] * len(info_keys)])
        self.running = np.tile(self._fresh, (num_envs, 1))
        self._queue: list[list[Tensor]] = []
        self._steps: list[int] = []

    @property
    def queued(self) -> int:
        return len(self._queue)

    def record(self, acted_on: Nest, outcome: Step, step: int) -> None:
        # A sum is finite only if its terms are, and is all that need be kept of an observation.
        observed = (*leaves(acted_on), *leaves(outcome.next_obs))
        sums = [x if x.numel() <= LARGEST_KEPT else x.flatten(1).sum(1) for x in observed]
        info = [outcome.info[key] for key in self.info_keys]
        self._queue.append([outcome.reward, outcome.terminated, outcome.truncated, *info, *sums])
        self._steps.append(step)

    def drain(self, role: str = "env") -> list[tuple[int, Episode]]:
        """The episodes that ended since the last call, with their envs. Raises on a NaN or inf."""
        if not self._queue:
            return []
        columns = [torch.stack(column).cpu().numpy() for column in zip(*self._queue, strict=True)]
        steps, self._queue, self._steps = self._steps, [], []
        reward, terminated, truncated, *rest = columns
        info, sums = rest[: len(self.info_keys)], rest[len(self.info_keys) :]

        bad_obs = ~np.all([np.isfinite(x).reshape(*reward.shape, -1).all(2) for x in sums], 0)
        for time, env in np.argwhere(bad_obs | ~np.isfinite(reward))[:1]:
            source = "observation" if bad_obs[time, env] else "reward"
            raise NonFiniteError(
                f"The {source} of {role} {self.first_env + env} was NaN or infinite at step "
                f"{steps[time]}. Make the env return finite values."
            )

        episodes, start, ends = [], 0, terminated | truncated
        for stop in sorted({*(1 + ends.any(1).nonzero()[0]).tolist(), len(ends)}):
            self._add(reward[start:stop], [values[start:stop] for values in info])
            episodes += [(env, self.close(env)) for env in ends[stop - 1].nonzero()[0].tolist()]
            start = stop
        return episodes

    def _add(self, reward: np.ndarray, info: list[np.ndarray]) -> None:
        """[time, env] steps. They are summed in turn, so no return depends on when it is read."""
        self.running[:, 0] = np.add.accumulate(np.vstack([self.running[:, 0], reward]))[-1]
        self.running[:, 1] += self.action_repeat * len(reward)
        for column, values in enumerate(info, 2):
            for row in values:
                np.copyto(self.running[:, column], row, where=~np.isnan(row))

    def close(self, env: int) -> Episode:
        """End an env's episode where it stands."""
        episode = dict(zip(self.names, self.running[env].tolist(), strict=True))
        self.running[env] = self._fresh
        return episode

    def state_dict(self) -> dict[str, Any]:
        """Call `drain` first."""
        return {"running": torch.from_numpy(self.running)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.running[:] = state["running"].numpy()


def episode_metrics(episode: Episode, prefix: str, task: str | None) -> dict[str, float]:
    """The episode's values by metric name, without the info keys that it never reported."""
    for key in (key for key, value in episode.items() if math.isnan(value)):
        warn(
            f"An episode ended with no {key!r} in its info (log.info_keys). "
            f"{prefix}/{key} averages only the episodes that have it."
        )
    suffixes = ["", f"/{task}"] if task else [""]
    return {
        f"{prefix}/{key}{suffix}": value
        for key, value in episode.items()
        for suffix in suffixes
        if not math.isnan(value)
    }


class TrainingMeans(Means):
    """Means over the training episodes of a logging interval, and their count since the start."""

    episodes = 0

    def add_episode(self, episode: Episode, task: str | None) -> None:
        self.episodes += 1
        self.add(episode_metrics(episode, "train", task))

    def take(self) -> dict[str, float]:
        return super().take() | {"train/episodes": self.episodes}

    def state_dict(self) -> dict[str, Any]:
        """Entries of a collector's state."""
        return {"means": super().state_dict(), "episodes": self.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["means"])
        self.episodes = state["episodes"]
