"""The wrappers around an env."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from refrl.envs._alone import Alone


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outermost inwards, and last the env itself."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper | Alone):
        yield env
        env = env.env
    yield env
