"""`policy.pt`: all that acting needs, and the policy that it loads as."""

from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from refrl.agents.base import Agent, Mode
from refrl.envs.actions import ActionCodec
from refrl.envs.base import TensorEnv
from refrl.envs.history import push_history, start_history
from refrl.envs.observations import ObservationCodec, padded_space
from refrl.envs.spaces import build_space, describe_space
from refrl.errors import InputError
from refrl.files import FileFormat
from refrl.nested import Nest, map_leaves
from refrl.randomness import RandomStream
from refrl.runner.build import build_agent
from refrl.runner.config import plain

POLICY = FileFormat("refrl policy", 1)


def save_policy(path: Path, agent: Agent, env: TensorEnv, config: DictConfig, step: int) -> None:
    contents = {
        "step": step,
        "config": plain(config),
        "observation_space": describe_space(env.raw_observation_space),
        "action_space": describe_space(env.raw_action_space),
        "weights": agent.policy_state_dict(),
    }
    POLICY.save(path, contents)


def load_policy(run: str | Path, *, deterministic: bool = True, seed: int = 0) -> "Policy":
    """The policy of a run's folder, or of a `policy.pt`. `seed` serves a policy that samples.

    This imports the module of the agent that the file names, and no env.
    """
    path = Path(run).expanduser()
    contents = POLICY.load(path / "policy.pt" if path.is_dir() else path)
    return Policy(contents, "greedy" if deterministic else "sample", RandomStream(seed))


class Policy:
    """Takes one observation as the env returns it, and gives an action as the env takes it."""

    def __init__(self, contents: dict[str, Any], mode: Mode, random: RandomStream) -> None:
        self.observation_space = build_space(contents["observation_space"])
        self.action_space = build_space(contents["action_space"])
        self._observations = ObservationCodec(self.observation_space)
        self._actions = ActionCodec(self.action_space)
        self._history = contents["config"]["env"]["history"]
        self._mode = mode
        self._random = random

        seen = self._observations.space
        seen = padded_space(seen, (self._history,)) if self._history > 1 else seen
        with torch.random.fork_rng(devices=[]):
            self.agent = build_agent(contents["config"]["agent"], seen, self._actions.space, 0)
        if contents["weights"].keys() != self.agent.policy_state_dict().keys():
            raise InputError(
                "The policy's weights do not fit its agent's class, which has changed."
            )
        self.agent.load_state_dict(contents["weights"], strict=False)
        self.reset()

    def reset(self) -> None:
        """Call this when an episode starts, to forget the previous one's observations."""
        self._stack: Nest = None
        self._state = self.agent.initial_state(1)

    def __call__(self, observation: Any) -> Any:
        obs = map_leaves(lambda x: torch.tensor(x)[None], self._observations.encode(observation))
        if self._history > 1:
            starts = self._stack is None
            obs = start_history(obs, self._history) if starts else push_history(self._stack, obs)
            self._stack = obs
        action, self._state, _ = self.agent.act(obs, self._state, self._mode, self._random)
        return self._actions.decode(map_leaves(lambda x: x[0].numpy(), action))
