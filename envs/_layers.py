"""The wrappers around an env."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def layers(env: gym.Env[Any, Any]) -> Iterator[Any]:
    """The wrappers from the outermost inwards, and last the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env
