"""Reads a Minari data set that is on this machine, as the contents of an experience file."""

from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from refrl.envs._privileged import without
from refrl.envs._tensor_codecs import Encode, as_agents_actions
from refrl.envs.base import TensorEnv
from refrl.envs.spaces import array_spaces
from refrl.errors import InputError, did_you_mean
from refrl.nested import map_leaves

PREFIX = "minari:"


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


def _form(space: Any) -> list[Any]:
    return [(type(part), part.shape) for part in array_spaces(space, "observation_space", False)]


def _tensors(arrays: Any) -> Any:
    return tree_map(lambda x: torch.from_numpy(np.array(x)), arrays)
