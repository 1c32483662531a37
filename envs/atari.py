"""What Atari's standard preprocessing needs besides gymnasium's `AtariPreprocessing`.

configs/family/Atari.yaml puts them together, after Mnih et al. (2015).
"""

from typing import Any

import gymnasium as gym

_Result = tuple[Any, Any, bool, bool, dict[str, Any]]


class RandomStart(gym.Wrapper[Any, Any, Any, Any]):
    """Starts a game with 1 to `most` no-ops. The first step is paid what the game paid for them."""

    def __init__(self, env: gym.Env[Any, Any], most: int = 30) -> None:
        super().__init__(env)
        self.most, self._owed = most, 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._owed = 0.0
        for _ in range(self.np_random.integers(1, self.most + 1)):
            obs, reward, terminated, truncated, info = self.env.step(0)
            self._owed += float(reward)
            if terminated or truncated:
                self._owed = 0.0
                return self.env.reset()
        return obs, info

    def step(self, action: Any) -> _Result:
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward, self._owed = float(reward) + self._owed, 0.0
        return obs, reward, terminated, truncated, info


class EndAtLostLife(gym.Wrapper[Any, Any, Any, Any]):
    """Ends the learner's episode at each lost life. The next one goes on with the same game."""

    _paused: tuple[Any, dict[str, Any]] | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        paused, self._paused = self._paused, None
        return paused if paused and seed is None else self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> _Result:
        emulator = self.env.get_wrapper_attr("ale")
        lives = emulator.lives()
        obs, reward, terminated, truncated, info = self.env.step(action)
        # Some games show no lives for a while before they end.
        is_lost = 0 < emulator.lives() < lives and not (terminated or truncated)
        self._paused = (obs, info) if is_lost else None
        return obs, reward, terminated or is_lost, truncated, info
