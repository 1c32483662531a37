"""Small agents, and small collect-and-update cycles on the `torch` back end."""

import numpy as np
import torch
from gymnasium import spaces
from omegaconf import OmegaConf

from refrl.agents.base import Progress
from refrl.buffers import LapBuffer, PrioritizedBuffer, ReplayBuffer, RolloutBuffer
from refrl.envs.batched.select import make_batched
from refrl.envs.history import History
from refrl.envs.task import Task
from refrl.nested import map_leaves
from refrl.runner.build import build_agent
from refrl.runner.cli import CONFIG_FOLDER
from refrl.runner.collector import LocalCollector

OFF_POLICY = ["sac", "discrete_sac", "td3"]
AGENTS = [*OFF_POLICY, "ppo"]
REPLAYS = {
    "replay": (ReplayBuffer, {}),
    "per": (PrioritizedBuffer, {"alpha": 0.6, "beta": 0.4}),
    "rank": (PrioritizedBuffer, {"alpha": 0.7, "beta": 0.5, "rank_based": True, "sort_every": 3}),
    "lap": (LapBuffer, {"alpha": 0.4}),
}
PAIRS = [(agent, buffer) for agent in OFF_POLICY for buffer in REPLAYS]
PAIRS += [("ppo", "rollout"), ("discrete_ppo", "rollout")]
# Each agent once, each with another buffer.
SOME_PAIRS = [("sac", "per"), ("discrete_sac", "rank"), ("td3", "lap"), ("ppo", "rollout")]

VECTOR = spaces.Box(-np.inf, np.inf, (3,))
PICTURE = spaces.Dict(image=spaces.Box(0, 255, (2, 16, 18), np.uint8), vector=VECTOR)
CONTINUOUS = spaces.Box(-1, 1, (2,))
DISCRETE = spaces.Discrete(4)


def make_agent(kind, observation_space=VECTOR, action_space=None, seed=0, **settings):
    """An agent with the settings of its YAML file, made small and with no warm-up."""
    file = CONFIG_FOLDER / "agent" / f"{kind.removeprefix('discrete_')}.yaml"
    defaults = OmegaConf.to_container(OmegaConf.load(file).agent)
    small = {"hidden": [8], "batch_size": 16, "image_channels": 2, "image_features": 4}
    small |= {"epochs": 2} if kind.endswith("ppo") else {"warmup_steps": 0}
    if action_space is None:
        action_space = DISCRETE if kind.startswith("discrete") else CONTINUOUS
    return build_agent(defaults | small | settings, observation_space, action_space, seed)


def random_obs(space, *batch):
    if isinstance(space, spaces.Dict):
        return {key: random_obs(part, *batch) for key, part in space.items()}
    if space.dtype == np.uint8:
        return torch.randint(256, (*batch, *space.shape), dtype=torch.uint8)
    return torch.randn(*batch, *space.shape)


def snapshot(state):
    """A copy of a `state_dict`'s tensors, to compare with `assert_close`."""
    return map_leaves(lambda x: x.clone() if isinstance(x, torch.Tensor) else None, dict(state))


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Pictured(History):
    """Adds an image, drawn from the newest observation, to a history of vectors."""

    def __init__(self, env, length):
        super().__init__(env, length)
        image = spaces.Box(0, 255, (length, 1, 16, 16), np.uint8)
        self.observation_space = spaces.Dict(image=image, vector=self.observation_space)

    def reset(self, seed):
        return self._draw(super().reset(seed))

    def step(self, action):
        step = super().step(action)
        return step._replace(next_obs=self._draw(step.next_obs), obs=self._draw(step.obs))

    def _draw(self, vector):
        ramp = torch.arange(256, device=self.device).view(1, 16, 16)
        image = vector[..., :1, None, None].sin().abs() * ramp
        return {"image": image.to(torch.uint8), "vector": vector}


class Cycle:
    """What the loop does between reports. Episodes end and the ring wraps within a few steps.

    `rich` adds a history, an image and n-step returns.
    """

    ENVS = 4

    def __init__(self, kind, buffer, device="cpu", rich=False, seed=0, **settings):
        task = Task("CartPole-v1" if "discrete" in kind else "Pendulum-v1", max_episode_steps=5)
        self.simulator = make_batched(task, "torch", self.ENVS, device)
        env = Pictured(self.simulator, 2) if rich else self.simulator
        spaces = env.observation_space, env.action_space
        self.agent = make_agent(kind, *spaces, seed, **{"batch_size": 8, "lr": 3e-3} | settings)
        self.agent.to(device).progress = Progress(0, 200)
        shared = {"num_envs": self.ENVS, "device": device, "seed": seed}
        if buffer == "rollout":  # Twelve rows, so the second minibatch is padded.
            self.buffer = RolloutBuffer(12, **self.agent.buffer_arguments, **shared)
        else:
            buffer_class, arguments = REPLAYS[buffer]
            windows = {"history": 2, "n_step": 2} if rich else {}
            self.buffer = buffer_class(32, **arguments, **windows, **shared)
            self.agent.updates_per_step = 1 / self.ENVS
        self.collector = LocalCollector(
            env, self.agent, self.buffer, seed=seed, action_repeat=1, info_keys=[]
        )
        self.parts = [self.agent, self.buffer, self.simulator]

    def run(self, decisions):
        """Returns each update's metrics."""
        metrics = []
        for _ in range(decisions):
            step = self.collector.collect(self.agent.progress.step)
            self.agent.progress = self.agent.progress._replace(step=step)
            self.buffer.set_progress(step / self.agent.progress.schedule_steps)
            due = self.agent.updates_due(self.buffer)
            metrics += [self.agent.update(self.buffer) for _ in range(due)]
        return metrics

    def outcome(self, decisions):
        """All that running computes: the metrics, the agent's state and the experience."""
        return self.run(decisions), snapshot(self.agent.state_dict()), self.buffer.storage
