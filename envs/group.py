"""Several copies of a task in one process: all of them, or one worker's share."""

from collections.abc import Sequence
from typing import Any

from refrl.envs.build import create_env
from refrl.envs.single import SingleEnv
from refrl.envs.task import Task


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
                env = first if is_built else create_env(task, num_envs, renders)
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
