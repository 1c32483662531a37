"""Makes envs and agents from their sections of the config."""

import inspect
from typing import Any

import torch
from gymnasium import spaces
from omegaconf import DictConfig

from refrl.agents.base import Agent
from refrl.envs.base import TensorEnv
from refrl.envs.loading import load_callable
from refrl.envs.make import make_env
from refrl.envs.task import Task
from refrl.errors import InputError, did_you_mean
from refrl.randomness import derive_seed
from refrl.runner.config import plain


def build_task(config: DictConfig) -> Task:
    settings = plain(config.env)
    for key in ("name", "num_envs", "backend"):
        del settings[key]
    return Task(**settings, info_keys=tuple(config.log.info_keys))


def build_env(config: DictConfig, device: torch.device, backend: str | None = None) -> TensorEnv:
    """The training envs. `backend` stands in for `auto`, when a checkpoint has recorded one."""
    if config.env.backend != "auto" or backend in (None, "adapter"):
        backend = config.env.backend
    return make_env(
        build_task(config), num_envs=config.env.num_envs, backend=backend, device=device
    )


def build_eval_env(config: DictConfig, device: torch.device) -> TensorEnv:
    backend = config.eval.backend
    if backend == "auto":
        backend = "subprocess" if config.env.backend == "subprocess" else "gymnasium"
    return make_env(
        build_task(config),
        num_envs=min(config.eval.num_envs, config.eval.episodes),
        backend=backend,
        device=device,
        render=config.eval.video,
    )


def build_agent(
    settings: dict[str, Any],
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    seed: int,
) -> Agent:
    """On the CPU, so that a seed gives the same first weights whatever the device."""
    target = settings["_target_"]
    if isinstance(action_space, spaces.Discrete):
        target = settings.get("_discrete_target_", target)
    agent_class = load_class("agent", target)
    arguments = constructor_arguments("agent", settings, agent_class)
    # This also seeds whatever a user's agent or env goes on to draw from the global generator.
    torch.manual_seed(derive_seed(seed, "agent"))
    return agent_class(observation_space, action_space, **arguments)


def load_class(section: str, target: str) -> Any:
    module, _, name = target.rpartition(".")
    if not module:
        raise InputError(f"Write {section}._target_={target} as module.Class")
    return load_callable(f"{module}:{name}", f"{section}._target_")


def constructor_arguments(
    section: str, settings: dict[str, Any], part: type, runner_keys: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The settings for `part`'s constructor: all but `name`, `_keys_` and the `runner_keys`."""
    arguments = {
        key: value
        for key, value in settings.items()
        if key not in ("name", *runner_keys) and not (key.startswith("_") and key.endswith("_"))
    }
    parameters = _parameters(part)
    for key in arguments.keys() - parameters.keys():
        hint = did_you_mean(key, parameters)
        raise InputError(
            f"{section}.{key} is not a key of {section}={settings['name']}.{hint} "
            "--help lists its keys."
        )
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise InputError(f"{part.__name__} needs {section}.{key}. Add it to its YAML file.")
    return arguments


def _parameters(part: type) -> dict[str, inspect.Parameter]:
    """What the config may give a constructor, and those to which it hands on `**kwargs`."""
    supplied = {
        "self",
        "observation_space",
        "action_space",
        "num_envs",
        "history",
        "device",
        "seed",
    }
    found: dict[str, inspect.Parameter] = {}
    for base in part.__mro__:
        if "__init__" in vars(base):
            own = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = {p.name: p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
            found = named | found
            if not any(p.kind == p.VAR_KEYWORD for p in own):
                break
    return {name: parameter for name, parameter in found.items() if name not in supplied}
