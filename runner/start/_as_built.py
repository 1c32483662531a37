"""Lets a continued run build the class, and hide the keys, that it did when it began."""

import copy
from typing import Any

from gymnasium import spaces
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from refrl._packing import has_state
from refrl._remembering import attributes
from refrl.agents.base import Agent
from refrl.envs._privileged import CRITIC_BESIDE_POLICY, privileged_keys
from refrl.envs.base import TensorEnv
from refrl.errors import InputError, did_you_mean
from refrl.runner.console import say, warn
from refrl.runner.policies.policy import _version_1_class
from refrl.runner.settings._classes import agent_target


def with_stored_keys(config: DictConfig, saved: dict[str, Any] | None) -> DictConfig:
    if saved is None:
        return config
    by_version_1 = CRITIC_BESIDE_POLICY if saved["choices"]["backend"] == "adapter" else []
    return _with(config, {"env.privileged": saved["choices"].get("privileged_keys", by_version_1)})


def with_stored_class(
    config: DictConfig, saved: dict[str, Any] | None, env: TensorEnv
) -> DictConfig:
    if saved is None:
        return config
    discrete, settings = isinstance(env.action_space, spaces.Discrete), saved["config"]["agent"]
    target = saved["choices"].get("agent_class") or _version_1_class(settings, discrete)
    if target == (today := agent_target(settings, discrete)):
        return config
    warn(f"The run goes on as {target}, which it has trained so far. A new run would be {today}.")
    return _with(config, {"agent._target_": target, "agent._discrete_target_": target})


def show_what_is_seen(config: DictConfig, env: TensorEnv) -> None:
    space, hidden = env.observation_space, env.privileged_keys
    keys = list(space) if isinstance(space, spaces.Dict) else []
    listed = config.env.privileged
    for key in (key for key in listed if key not in hidden) if listed != "auto" else ():
        raise InputError(
            f"env.privileged has {key}, which is no key of the observation."
            f"{did_you_mean(key, keys)} It has {keys or 'none'}."
        )
    if keys and not config.env.tasks:
        seen = ", ".join(key for key in keys if key not in hidden)
        say(f"The policy sees: {seen}" + f". Privileged: {', '.join(hidden)}" * bool(hidden))
    if listed == "auto" and (shown := sorted({*privileged_keys(space, "auto")} - {*hidden})):
        warn(f"The policy goes on seeing {', '.join(shown)}, which a new run would hide from it.")


def warn_of_what_is_lacking(agent: Agent, saved: dict[str, Any]) -> None:
    if saved["format_version"] == 1:
        for path in (path for path, value in attributes(agent) if has_state(value)):
            warn(f"The checkpoint is from before {path} was saved, so that starts anew.")


def _with(config: DictConfig, values: dict[str, Any]) -> DictConfig:
    config = copy.deepcopy(config)
    with read_write(config), open_dict(config):
        for key, value in values.items():
            OmegaConf.update(config, key, value, merge=False)
    return config
