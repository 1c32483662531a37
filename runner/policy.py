"""`policy.pt`: all that acting needs, and the policy that it loads as."""

from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from omegaconf import DictConfig

from refrl.agents.base import Agent, Mode
from refrl.envs.actions import ActionCodec
from refrl.envs.base import TensorEnv
from refrl.envs.history import push_history, start_history
from refrl.envs.multitask import shared_spaces, tagged
from refrl.envs.observations import ObservationCodec, padded_space
from refrl.envs.spaces import build_space, describe_space
from refrl.errors import InputError
from refrl.files import FileFormat
from refrl.nested import Nest, map_leaves
from refrl.randomness import RandomStream
from refrl.runner.build import build_agent, describe_tasks
from refrl.runner.config import plain

POLICY = FileFormat("refrl policy", 1)


def save_policy(path: Path, agent: Agent, env: TensorEnv, config: DictConfig, step: int) -> None:
    POLICY.save(path, policy_contents(agent, env, config, step))


def policy_contents(agent: Agent, env: TensorEnv, config: DictConfig, step: int) -> dict[str, Any]:
    raw_spaces = [
        {
            "observation": describe_space(simulator.raw_observation_space),
            "action": describe_space(simulator.raw_action_space),
        }
        for simulator in env.simulators()
    ]
    return {
        "step": step,
        "config": plain(config),
        "tasks": describe_tasks(env, config.env.action_repeat),
        "spaces": raw_spaces,
        "weights": agent.policy_state_dict(),
    }


def load_policy(
    run: str | Path, *, task: str | None = None, deterministic: bool = True, seed: int = 0
) -> "Policy":
    """The policy of a run's folder, or of a `policy.pt`. `task` picks one of a multi-task run's.

    `seed` serves a policy that samples or plans. This imports the module of the agent that the
    file names, and no env.
    """
    path = Path(run).expanduser()
    contents = POLICY.load(path / "policy.pt" if path.is_dir() else path)
    names = contents["config"]["env"]["tasks"] or [None]
    if task not in names:
        raise InputError(f"load_policy's task must be one of {names} for {path}, not {task}.")
    mode: Mode = "greedy" if deterministic else "sample"
    return Policy(contents, names.index(task), mode, RandomStream(seed))


class Policy:
    """Takes one observation as the env returns it, and gives an action as the env takes it."""

    def __init__(
        self, contents: dict[str, Any], task: int, mode: Mode, random: RandomStream
    ) -> None:
        raw = [{k: build_space(v) for k, v in pair.items()} for pair in contents["spaces"]]
        observations = [ObservationCodec(pair["observation"]) for pair in raw]
        actions = [ActionCodec(pair["action"]) for pair in raw]
        self.observation_space, self.action_space = raw[task]["observation"], raw[task]["action"]
        self._observations, self._actions = observations[task], actions[task]
        self._history = contents["config"]["env"]["history"]
        self._mode = mode
        self._random = random

        seen, chosen = self._observations.space, self._actions.space
        self._task, self._shared = task, None
        if len(raw) > 1:
            seen, chosen = shared_spaces(
                [c.space for c in observations], [c.space for c in actions]
            )
            self._shared = seen
        seen = padded_space(seen, (self._history,)) if self._history > 1 else seen
        settings = contents["config"]["agent"]
        if contents["config"]["offline"]:  # As in training, where no time limit had to give one.
            settings = settings | {"warmup_steps": 0}
        with torch.random.fork_rng(devices=[]):
            self.agent = build_agent(settings, seen, chosen, 0, contents["tasks"])
        if contents["weights"].keys() != self.agent.policy_state_dict().keys():
            raise InputError(
                "The policy's weights do not fit its agent's class, which has changed."
            )
        self.agent.load_state_dict(contents["weights"], strict=False)
        self.reset()

    def reset(self) -> None:
        """Call this when an episode starts, to forget the previous one's observations and plan."""
        self._stack: Nest = None
        self._state = self.agent.initial_state(1)

    def __call__(self, observation: Any) -> Any:
        obs = map_leaves(lambda x: torch.tensor(x)[None], self._observations.encode(observation))
        if self._shared is not None:
            obs = tagged(obs, self._task, self._shared)
        if self._history > 1:
            starts = self._stack is None
            obs = start_history(obs, self._history) if starts else push_history(self._stack, obs)
            self._stack = obs
        action, self._state, _ = self.agent.act(obs, self._state, self._mode, self._random)
        if self._shared is not None:
            action = action[:, : spaces.flatdim(self._actions.space)]
        return self._actions.decode(map_leaves(lambda x: x[0].numpy(), action))
