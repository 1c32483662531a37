"""One rank's share of a run. The config's sizes are totals over all ranks."""

import os
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from refrl._ranks import ranks
from refrl.agents.base import Agent
from refrl.errors import InputError
from refrl.randomness import derive_seed, seed_globals
from refrl.runner.settings.config import _with

_DIVIDED = ("env.num_envs", "agent.batch_size")


def check_can_be_shared(config: DictConfig, size: int) -> None:
    for key in _DIVIDED:
        if (OmegaConf.select(config, key) or 0) % size:
            raise InputError(f"{key} is a total over the ranks. Make it a multiple of {size}.")
    buffer, mixes = config.buffer, not (config.offline or config.buffer.get("demo_fraction"))
    refused = {
        "collector=ray": config.collector.name == "ray",
        "agent.update_after_episodes": config.agent.get("update_after_episodes"),
        "buffer.save, which would hold one rank's share,": buffer.get("save"),
        "buffer.load without offline or demo_fraction": buffer.get("load") and mixes,
        "A device's number": ":" in config.device + buffer.get("device", ""),
    }
    for what in (what for what, is_asked in refused.items() if is_asked):
        raise InputError(f"{what} does not work on several ranks. Leave it out.")


def own_config(config: DictConfig) -> DictConfig:
    """With the seed of the run, from which all ranks draw the same first weights."""
    if ranks.size == 1:
        return config
    values: dict[str, Any] = {"steps": -(-config.steps // ranks.size)}
    for key in (*_DIVIDED, *["buffer.capacity"] * (not config.offline)):
        if total := OmegaConf.select(config, key):
            values[key] = -(-total // ranks.size)
    if config.device != "cpu" and torch.cuda.is_available():
        # A scheduler may show each rank its own GPU alone.
        index = int(os.environ.get("LOCAL_RANK", ranks.rank)) % torch.cuda.device_count()
        values["device"] = f"cuda:{index}"
    return _with(config, values)


def own_seed(seed: int) -> int:
    return derive_seed(seed, "rank", ranks.rank) if ranks.rank else seed


def draw_apart(agent: Agent, seed: int) -> None:
    """Once the weights are drawn, each rank needs noise of its own."""
    if ranks.rank:
        agent.random.seed = own_seed(agent.random.seed)
        seed_globals(derive_seed(own_seed(seed), "globals"))
