"""Reads a Minari data set that is on this machine, as the contents of an experience file."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from omegaconf import DictConfig
from torch.utils._pytree import tree_map

from refrl.envs._privileged import without
from refrl.envs._tensor_codecs import Encode, as_agents_actions
from refrl.envs.base import TensorEnv
from refrl.envs.spaces import subspaces
from refrl.errors import InputError, did_you_mean
from refrl.nested import map_leaves
from refrl.runner.console import warn
from refrl.runner.settings.config import plain

PREFIX = "minari:"
_WRAPPERS = ("wrappers", "train_wrappers")


def open_dataset(source: str) -> Any:
    """It downloads nothing."""
    id = source.removeprefix(PREFIX)
    try:
        import minari

        return minari.load_dataset(id, download=False)
    except ImportError as error:
        raise InputError(
            f"buffer.load={source} needs: pip install 'minari[hdf5]' ({error})"
        ) from None
    except FileNotFoundError:
        hint = did_you_mean(id, minari.list_local_datasets())
        raise InputError(
            f"Minari has no data set {id} on this machine.{hint} Run: minari download {id}"
        ) from None


def check_keys(source: str, spec: Any, config: DictConfig, env: TensorEnv) -> None:
    """Its rows pass through none of the run's wrappers. `spec` is the env that it recorded."""
    if env._statistics():
        raise InputError(
            f"The rows of {source} would not pass through the wrappers that normalise this env. "
            "Leave those out, and let the agent standardise its input."
        )
    mask, space = config.agent.get("action_mask"), open_dataset(source).observation_space
    if mask and mask not in getattr(space, "spaces", ()):
        raise InputError(
            f"agent.action_mask={mask} needs that key in the observations of {source}. Record a "
            "data set that has it, or leave the mask out."
        )
    settings = plain(config.env)
    wrappers = [x if isinstance(x, str) else x["id"] for key in _WRAPPERS for x in settings[key]]
    had = {wrapper.name for wrapper in spec.additional_wrappers} if spec else ()
    lacks = [x for x in wrappers if x.rpartition(":")[2] not in had]
    for key, value in settings["kwargs"].items() if spec else ():
        lacks += [f"env.kwargs.{key}={value}"] * (not np.array_equal(spec.kwargs.get(key), value))
    if lacks:
        warn(f"{source} was recorded without {', '.join(lacks)}, and is loaded as it is.")


def contents_of(source: str, env: TensorEnv, read_as: Any) -> dict[str, Any]:
    """With observations and actions as the agent has them."""
    dataset = open_dataset(source)
    space, actions = env.raw_observation_space, env.raw_action_space
    unseen = [*env._text_keys, *(k for k in env.privileged_keys if k not in space)]
    theirs = without(dataset.observation_space, unseen)
    if _form(theirs) != _form(space) or dataset.action_space != actions:
        raise InputError(
            f"{source} has the spaces {dataset.observation_space} and {dataset.action_space}, and "
            f"this env has {space} and {actions}. Use the env that it was recorded in."
        )
    encode, episodes = Encode(space, read_as), []
    for episode in (x for x in dataset.iterate_episodes() if len(x)):
        obs = episode.observations
        obs = {key: x for key, x in obs.items() if key not in unseen} if unseen else obs
        steps = {
            "action": as_agents_actions(actions, _tensors(episode.actions)),
            "reward": torch.tensor(episode.rewards, dtype=torch.float32),
            "terminated": torch.tensor(episode.terminations, dtype=torch.bool),
            "truncated": torch.tensor(episode.truncations, dtype=torch.bool),
        }
        steps["truncated"][-1] |= ~steps["terminated"][-1]
        # The last observation has a row to itself.
        fields = map_leaves(lambda x: torch.cat([x, torch.zeros_like(x[:1])]), steps)
        row = torch.arange(len(episode) + 1)
        marks = {"filled": row < len(episode), "first": row == 0}
        episodes.append(marks | {"fields": fields | {"obs": encode(_tensors(obs))}})
    if not episodes:
        raise InputError(f"{source} holds no step. Give another data set.")
    rows = map_leaves(lambda *parts: torch.cat(parts), *episodes)
    return {"task": dataset.env_spec and dataset.env_spec.id, "rows": rows}


def _form(space: Any) -> Any:
    """All of it but a `Box`'s bounds and precision, which data sets often record otherwise."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return {key: _form(part) for key, part in subspaces(space).items()}
    return (space.shape, space.dtype.kind) if isinstance(space, spaces.Box) else space


def _tensors(arrays: Any) -> Any:
    return tree_map(lambda x: torch.from_numpy(np.array(x)), arrays)
