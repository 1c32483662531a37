"""Plays the first env of a gymnasium `VectorEnv` as an ordinary env, in any autoreset mode."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from refrl.errors import InputError


class Alone(gym.Env[Any, Any]):
    """Each episode starts with a reset of the whole vector, so no late reset is ever stepped."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env = env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata, self.render_mode = dict(env.metadata), env.render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed)
        return self._first(obs), _first_info(info)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        space, count = self.action_space, self.env.num_envs
        empty: Any = create_empty_array(space, count)
        actions = concatenate(space, [action] * count, empty)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        obs = self._first(obs)
        if (terminated[0] or truncated[0]) and (
            last := last_observations(self.env, info)
        ) is not None:
            obs, info = (
                last[0] if is_by_env(last) else self._first(last),
                info.get("final_info", info),
            )
            info = info[0] if is_by_env(info) else _first_info(info)
        else:
            info = _first_info(info)
        return obs, reward[0], terminated[0], truncated[0], info

    def __getattr__(self, name: str) -> Any:
        """A goal env's functions, which are the vector's own or those of its copies."""
        if name not in ("compute_reward", "compute_terminated"):
            raise AttributeError(name)
        base = self.env.unwrapped
        has_copies = isinstance(base, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
        if has_copies and all(base.call("has_wrapper_attr", name)):  # type: ignore[attr-defined]
            return lambda *arguments: base.call(name, *arguments)[0]  # type: ignore[attr-defined]
        return getattr(base, name)

    def render(self) -> Any:
        frames = self.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.env.close()

    def _first(self, obs: Any) -> Any:
        return next(iterate(self.env.observation_space, obs))


def autoreset_mode(env: Any) -> AutoresetMode:
    # A SyncVectorEnv keeps its metadata in a dict that all vector envs of one task share.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def last_observations(env: Any, info: Mapping[str, Any]) -> Any:
    """Of a step that ended an episode. None if the env has not reset, so its own are the last."""
    last = info.get("final_obs", info.get("final_observation"))
    if last is None and autoreset_mode(env) == AutoresetMode.SAME_STEP:
        raise InputError(
            "The vector env resets within a step, and did not give the episode's last observation, "
            "which learning needs at a time limit. Put it in info['final_obs']."
        )
    return last


def is_by_env(values: Any) -> bool:
    """Whether it holds an object for each env, and is no batch."""
    return isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object)


def declared_limit(env: Any) -> int | None:
    """A vector env's time limit, from itself, its spec or the specs of its copies."""
    base = env.unwrapped
    specs = base.get_attr("spec") if hasattr(base, "get_attr") else [env.spec]
    limits = (getattr(holder, "max_episode_steps", None) for holder in (base, specs[0]))
    return next(map(int, filter(None, limits)), None)


def _first_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """`_key` is a mask of the envs that have reported `key`."""
    return {
        key: _first_info(value) if isinstance(value, Mapping) else _first_value(value)
        for key, value in info.items()
        if info.get(f"_{key}", [True])[0]
    }


def _first_value(value: Any) -> Any:
    return value[0] if getattr(value, "ndim", 0) else value
