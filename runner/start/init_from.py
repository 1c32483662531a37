"""Starts an agent from the weights of another run."""

from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig
from torch import Tensor

from refrl.agents.base import Agent
from refrl.agents.optimizer import Adam
from refrl.errors import InputError
from refrl.runner.console import say
from refrl.runner.output.record import CHECKPOINT

# Weights would fit an agent that differs in these, and mean something else in it.
MUST_MATCH = ("name", "activation")


def start_from(config: DictConfig, agent: Agent) -> None:
    """Take all that was learned. Optimizers, counters and settings stay this run's own."""
    path = Path(config.init_from).expanduser()
    try:
        saved = CHECKPOINT.load(path / "checkpoint.pt" if path.is_dir() else path)
    except InputError as error:
        raise InputError(f"init_from takes a run's folder or its checkpoint. {error}") from None
    for key in MUST_MATCH:
        if (value := saved["config"]["agent"].get(key)) != config.agent.get(key):
            fix = f"agent={value}" if key == "name" else f"agent.{key}={value}"
            raise InputError(f"init_from={path} was trained with {fix}. Use the same.")
    tasks = saved["config"]["env"]["tasks"]
    if tasks != list(config.env.tasks):  # What is learned of a task is kept by its position.
        raise InputError(
            f"init_from={path} was trained with env.tasks=[{','.join(tasks)}]. Use the same."
        )

    theirs, ours = (
        {name: tuple(value.shape) for name, value in state.items() if isinstance(value, Tensor)}
        for state in (saved["agent"], agent.state_dict())
    )
    for name in ours | theirs:
        if theirs.get(name) != ours.get(name):
            raise InputError(
                f"The weights of init_from={path} do not fit: {name} is "
                f"{theirs.get(name, 'absent')} there, and {ours.get(name, 'absent')} here. Use "
                "that run's network settings, and an env with the same spaces."
            )
    agent.load_state_dict({k: saved["agent"][k] for k in _learned(agent)}, strict=False)
    say(f"Weights: from {path}, at its step {saved['step']:,}")


def _learned(agent: Agent) -> Iterator[str]:
    """The names of its weights and statistics, without the optimizers.

    A module lists in `configured` those of its buffers that only hold a setting.
    """
    for name, value in agent.state_dict().items():
        path, _, attribute = name.rpartition(".")
        owner = agent.get_submodule(path)
        fresh = isinstance(owner, Adam) or attribute in getattr(owner, "configured", ())
        if isinstance(value, Tensor) and not fresh:
            yield name
