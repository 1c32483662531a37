"""Fills a run's buffer from `buffer.load`: experience files, and Minari's data sets."""

from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from omegaconf import DictConfig

from refrl.buffers.experience import EXPERIENCE, _fill
from refrl.envs._privileged import dropped
from refrl.envs._tensor_codecs import as_agents_actions
from refrl.envs.base import TensorEnv
from refrl.envs.history import History
from refrl.envs.multitask import MultitaskEnv
from refrl.errors import InputError
from refrl.nested import Nest
from refrl.runner.console import say, warn
from refrl.runner.parts import _minari
from refrl.runner.settings.config import plain, task_label


def rows_to_load(config: DictConfig) -> int:
    """The rows that the sources of `buffer.load` will take."""
    rows = 0
    for source in config.buffer.get("load", []):
        if source.startswith(_minari.PREFIX):
            dataset = _minari.open_dataset(source)
            count, repeat = dataset.total_steps + dataset.total_episodes, 1
        else:
            contents = _file(source)
            count, repeat = len(contents["rows"]["filled"]), contents.get("action_repeat") or 0
        if repeat not in (0, config.env.action_repeat):
            raise InputError(
                f"{source} was recorded with env.action_repeat={repeat}. Use the same."
            )
        rows += int(count) + config.env.num_envs
    return rows


def statistics_of_files(config: DictConfig) -> dict[str, Any]:
    """Of the wrappers behind which the newest file was recorded."""
    files = [x for x in config.buffer.get("load", []) if not x.startswith(_minari.PREFIX)]
    return _file(files[-1]).get("statistics", {}) if files else {}


def load_files(config: DictConfig, buffer: Any, env: TensorEnv) -> None:
    """Fill the buffer from `buffer.load`. A multi-task run also takes its tasks' own files."""
    label, inner = task_label(config), env.env if isinstance(env, History) else env
    hidden = () if config.agent.get("privileged_critic") else env.privileged_keys

    def convert(fields: dict[str, Nest], task: str | None) -> dict[str, Nest]:
        fields = fields | {"obs": dropped(fields["obs"], hidden)}
        if isinstance(inner, MultitaskEnv) and task != label:
            return inner.adopt(fields, str(task))
        if task not in (None, label):
            warn(f"buffer.load has experience of {task}, and this run is on {label}.")
        return fields

    _fill(buffer, [(x, _contents(x, config, inner)) for x in config.buffer.load], convert)
    say(f"Loaded {len(buffer):,} transitions")
    if rows_to_load(config) > buffer.slots:
        warn(
            "buffer.load has more than fits, so its first rows are left out. Raise buffer.capacity."
        )
    if (config.offline or config.buffer.get("demo_fraction")) and not buffer.ready:
        raise InputError(
            f"buffer.load has no episode with a whole window of {buffer.window} steps."
        )


def _file(source: str) -> dict[str, Any]:
    return EXPERIENCE.load(Path(source).expanduser())


def _contents(source: str, config: DictConfig, env: TensorEnv) -> dict[str, Any]:
    """With its actions in the agent's scale."""
    if source.startswith(_minari.PREFIX):
        spec = _minari.open_dataset(source).env_spec
        own = _env_of(spec and spec.id, config, env)
        _minari.check_keys(source, spec, config, own)
        return _within_bounds(
            source, _minari.contents_of(source, own, plain(config.env)["read_as"]), own
        )
    contents = _file(source)
    own, rows = _env_of(contents["task"], config, env), contents["rows"]
    action, space = rows["fields"]["action"], own.action_space
    if config.buffer.get("raw_actions") and not contents.get("by_a_run"):
        try:
            rows["fields"]["action"] = as_agents_actions(own.raw_action_space, action)
        except (RuntimeError, KeyError, IndexError, AttributeError):
            raise InputError(
                f"The actions of {source} are not those of {own.raw_action_space}. Leave "
                "buffer.raw_actions out, or load experience of the same task."
            ) from None
        return _within_bounds(source, contents, own)
    if _lies_outside(action, rows["filled"], space):
        warn(
            f"{source} has actions outside the agent's {space}. If they are in the env's own "
            "units, set buffer.raw_actions=true to convert them."
        )
    return contents


def _within_bounds(source: str, contents: dict[str, Any], env: TensorEnv) -> dict[str, Any]:
    fields, space = contents["rows"]["fields"], env.action_space
    if _lies_outside(fields["action"], contents["rows"]["filled"], space):
        if not isinstance(space, spaces.Box):
            raise InputError(f"{source} has actions that {env.raw_action_space} lacks.")
        warn(f"{source} has actions outside {env.raw_action_space}. They are clipped to it.")
        fields["action"] = fields["action"].clamp(*map(torch.tensor, (space.low, space.high)))
    return contents


def _env_of(task: str | None, config: DictConfig, env: TensorEnv) -> TensorEnv:
    if not isinstance(env, MultitaskEnv) or task == task_label(config):
        return env
    if task not in env.envs:
        raise InputError(f"buffer.load has experience of {task}, which is not in env.tasks.")
    return env.envs[task]


def _lies_outside(action: Nest, filled: torch.Tensor, space: Any) -> bool:
    """Actions of another form are refused when they are loaded."""
    if not isinstance(action, torch.Tensor) or action.shape[1:] != space.shape:
        return False
    action = action[filled]
    if isinstance(space, spaces.Box):
        return bool((action.abs() > torch.tensor(space.high) + 1e-4).any())
    counts = torch.tensor(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    return bool(((action < 0) | (action >= counts)).any())
