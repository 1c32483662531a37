"""Several copies of a task in one process: all of them, or one worker's share."""

from collections.abc import Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from refrl.envs._seeding import building
from refrl.envs.build import create_env
from refrl.envs.single import SingleEnv
from refrl.envs.task import Task
from refrl.errors import InputError

# Each copy of a vector env that comes in one size steps all of its envs, and plays only one.
_MOST_WASTED = 64


class EnvGroup:
    """Copies `indices` of `num_envs`. `first`, if given, is the first one's env, already built."""

    def __init__(
        self, task: Task, indices: range, num_envs: int, render: bool, first: Any = None
    ) -> None:
        self.envs: list[SingleEnv] = []
        try:
            for index in indices:
                renders = render and index == 0
                is_built = first is not None and not self.envs
                env = first if is_built else create_env(task, num_envs, renders, index)
                if isinstance(env, VectorEnv) and num_envs > 1:
                    env.close()
                    env = create_env(task, num_envs := 1, renders, index)
                _check_size(env, task)
                with building(task, 2, index):
                    self.envs.append(SingleEnv(env, task, index, renders))
        except BaseException:
            self.close()
            raise

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of `SingleEnv` on the first `len(arguments)` envs, each with its own."""
        return [getattr(env, method)(*own) for env, own in zip(self.envs, arguments, strict=False)]

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()


def _check_size(env: Any, task: Task) -> None:
    if isinstance(env, VectorEnv) and env.num_envs > _MOST_WASTED:
        env.close()
        raise InputError(
            f"The vector env {task.id} must be built once for each env here, and always has "
            f"{env.num_envs}. Give its factory a num_envs argument, or see docs/backends.md."
        )
