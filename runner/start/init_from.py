"""Starts an agent from the weights of another run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from torch import Tensor

from refrl._remembering import EXTRA_STATE, restore
from refrl.agents.base import Agent
from refrl.agents.optimizer import Optimizer
from refrl.envs._statistics import Statistics
from refrl.errors import InputError
from refrl.runner.console import say
from refrl.runner.output.record import CHECKPOINT
from refrl.runner.policies.policy import POLICY
from refrl.runner.settings.config import flatten, plain

# Weights would fit an agent that differs in these, and mean something else in it.
MUST_MATCH = ("activation", "encoder._target_", "actor_network._target_")
_FOR_CRITICS = ("critic_network._target_", "critic_head._target_")


def start_from(config: DictConfig, agent: Agent) -> Statistics:
    """Take all that a checkpoint has learned, or a policy file's policy alone.

    Optimizers, counters and settings stay this run's own. Returns the statistics of that run's
    wrappers, behind which the weights were learned.
    """
    path = Path(config.init_from).expanduser()
    saved = _load(path)
    whole = "agent" in saved
    _check_settings(path, saved["config"], config, MUST_MATCH + _FOR_CRITICS * whole)
    weights = saved["agent"] if whole else saved["weights"]
    own = agent.state_dict() if whole else agent.policy_state_dict()
    optimizers = [name for name, x in agent.named_modules() if isinstance(x, Optimizer)]
    theirs, ours = _shapes(weights, optimizers), _shapes(own, optimizers)
    for name in (name for name in ours | theirs if theirs.get(name) != ours.get(name)):
        other = saved["config"]["agent"]["name"]
        fix = "that run's network settings" if other == config.agent.name else f"agent={other}"
        raise InputError(
            f"The weights of init_from={path} do not fit: {name} is "
            f"{theirs.get(name, 'absent')} there, and {ours.get(name, 'absent')} here. Use "
            f"{fix}, and an env with the same spaces."
        )
    agent.load_state_dict({k: weights[k] for k in _learned(agent) if k in ours}, strict=False)
    attributes = weights["_extra_state"].get("attributes") if whole else saved.get("attributes")
    own_paths = tuple(_users_modules(agent))
    restore(agent, {k: x for k, x in (attributes or {}).items() if k.startswith(own_paths)})
    extras = {
        k: x for k, x in weights.items() if k.startswith(own_paths) and k.endswith(EXTRA_STATE)
    }
    agent.load_state_dict(extras, strict=False)
    if not whole:
        agent._copy_into_targets()
    say(f"{'Weights' if whole else 'Policy'}: from {path}, at its step {saved['step']:,}")
    return (saved["collector"] if whole else saved).get("statistics", {})


def _load(path: Path) -> dict[str, Any]:
    try:
        return CHECKPOINT.load(path / "checkpoint.pt" if path.is_dir() else path)
    except InputError as error:
        if f"is a {POLICY.kind} file" in str(error):
            return POLICY.load(path)
        raise InputError(
            f"init_from takes a run's folder, its checkpoint or a policy file. {error}"
        ) from None


def _check_settings(
    path: Path, stored: dict[str, Any], config: DictConfig, keys: tuple[str, ...]
) -> None:
    theirs, ours = flatten(stored["agent"]), flatten(plain(config.agent))
    for key in (key for key in keys if theirs.get(key) != ours.get(key)):
        name = stored["agent"]["name"]
        same_agent = theirs["_target_"] == ours["_target_"]
        setting = f"agent.{key}={theirs.get(key) or 'null'}"
        raise InputError(
            f"init_from={path} was trained with {'' if same_agent else f'agent={name} '}{setting}. "
            "Use the same."
        )
    tasks = stored["env"]["tasks"]
    if tasks != list(config.env.tasks):  # What is learned of a task is kept by its position.
        raise InputError(
            f"init_from={path} was trained with env.tasks=[{','.join(tasks)}]. Use the same."
        )


def _shapes(state: dict[str, Any], optimizers: list[str]) -> dict[str, tuple[int, ...]]:
    """Of all but the optimizers, which may be of another kind in the other run."""
    left_out = tuple(f"{name}." for name in optimizers)
    return {
        name: tuple(value.shape)
        for name, value in state.items()
        if isinstance(value, Tensor) and not (name.startswith(left_out) or "optimizer." in name)
    }


def _users_modules(agent: Agent) -> Iterator[str]:
    """Their paths. What else they have changed, such as a running mean, was learned too."""
    for path, module in agent.named_modules():
        is_stock = type(module).__module__.startswith(("refrl.", "torch."))
        if path and not (is_stock or isinstance(module, Optimizer)):
            yield f"{path}."


def _learned(agent: Agent) -> Iterator[str]:
    """A module lists in `configured` those of its buffers that only hold a setting."""
    for name in agent.state_dict():
        path, _, attribute = name.rpartition(".")
        if attribute not in getattr(agent.get_submodule(path), "configured", ()):
            yield name
