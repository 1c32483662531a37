"""Builds one gymnasium env from a task: the env itself, its time limit and the user's wrappers."""

import contextlib
import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit

from refrl.envs._layers import layers
from refrl.envs.headless import prepare_headless
from refrl.envs.loading import construct, import_module, load_callable, parameters
from refrl.envs.names import DMC_TASKS, check_id
from refrl.envs.task import Task
from refrl.errors import InputError, did_you_mean


def create_env(task: Task, num_envs: int, render: bool) -> Any:
    """What `task.id` names, which may be a batched simulator of `num_envs` envs."""
    check_id(task.id)
    render = render or task.obs == "pixels"
    if render or task.id in DMC_TASKS:
        prepare_headless()
    creator, spec = _find_creator(task.id)
    accepted = parameters(creator)
    kwargs = (spec.kwargs if spec else {}) | task.kwargs
    if "num_envs" in accepted:
        kwargs = kwargs | {"num_envs": num_envs} | task.kwargs
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
    if render and ("render_mode" in accepted or takes_any):
        kwargs["render_mode"] = "rgb_array"
    with without_mujoco_deprecations():
        env = construct(creator, "env.kwargs", **kwargs)
    if spec is None or not isinstance(env, gym.Env):
        return env
    # Gymnasium adds the registered time limit and wrappers. Its checks are left out, because
    # they look at the first step only and ours look at every step.
    made = gym.make(
        dataclasses.replace(spec, entry_point=lambda **_: env, kwargs=kwargs, order_enforce=False),
        disable_env_checker=True,
    )
    made.unwrapped.spec.entry_point = spec.entry_point  # type: ignore[union-attr]
    return made


@contextlib.contextmanager
def without_mujoco_deprecations() -> Iterator[None]:
    """Gymnasium's models make MuJoCo print a notice for each copy, and leave a log file."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None:
        yield
        return
    messages: list[str] = []
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(messages.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
    for message in messages:
        if "is deprecated" not in message:
            warnings.warn(f"MuJoCo: {message}", stacklevel=1)


def _find_creator(id: str) -> tuple[Callable[..., Any], EnvSpec | None]:
    if id in DMC_TASKS:
        from refrl.envs.dmc import DMCEnv

        domain, task = DMC_TASKS[id]
        limit = None if domain == "lqr" else 1000
        return DMCEnv, EnvSpec(id, max_episode_steps=limit, kwargs={"domain": domain, "task": task})
    module_name, colon, name = id.rpartition(":")
    if colon:
        import_module(module_name, "env.id")
    if name not in gym.registry:
        if name.isidentifier():
            return load_callable(id, "env.id"), None
        raise InputError(
            f"env.id: importing {module_name} does not register {name}."
            f"{did_you_mean(name, gym.registry)}"
        )
    spec = gym.registry[name]
    creator = spec.entry_point or spec.vector_entry_point
    return creator if callable(creator) else load_callable(str(creator), "env.id"), spec


def wrap_env(env: Any, task: Task) -> gym.Env[Any, Any]:
    """Apply the task's time limit and then its wrappers to a single env."""
    _check_is_env(env, f"env.id: {task.id}")
    if task.max_episode_steps is not None:
        limits = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
        # A second limit around the env's own could only ever shorten it.
        for limit in limits:
            limit._max_episode_steps = task.max_episode_steps
        if not limits:
            env = TimeLimit(env, task.max_episode_steps)
    for wrapper in task.wrappers:
        entry: Any = {"id": wrapper} if isinstance(wrapper, str) else wrapper
        if not isinstance(entry, dict) or set(entry) - {"kwargs"} != {"id"}:
            raise InputError(
                f"env.wrappers: write {wrapper} as module:Name or as "
                "{id: module:Name, kwargs: {...}}"
            )
        creator = load_callable(entry["id"], "env.wrappers")
        env = construct(creator, "env.wrappers", env, **(entry.get("kwargs") or {}))
        _check_is_env(env, f"env.wrappers: {entry['id']}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise InputError(f"env.id: {task.id} must set self.{name} to a gymnasium space")
    return env


def _check_is_env(env: Any, source: str) -> None:
    if isinstance(env, gym.vector.VectorEnv):
        raise InputError(
            f"{source} gives a vector env. Give a single env, which env.num_envs copies, or a "
            "simulator that returns batched tensors, with env.backend=auto."
        )
    if not isinstance(env, gym.Env):
        raise InputError(
            f"{source} gives a {type(env).__name__}, which is not a gymnasium.Env. "
            "Subclass gymnasium.Env: the older gym package is not supported."
        )


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    """The shortest `TimeLimit` around the env, if it has one."""
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    return min(limits, default=None)
