"""Envs whose observation is a dict of groups, as simulators for robots have."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from refrl.agents.sac import SAC

VECTOR, ACTION = spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (1,))


class Groups(gym.Env):
    action_space = ACTION

    def __init__(self, groups):
        self.observation_space = spaces.Dict(dict.fromkeys(groups, VECTOR))

    def observe(self):
        draw = self.np_random.uniform
        return {group: draw(-1, 1, 3).astype(np.float32) for group in self.observation_space}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action[0]), False, True, {}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class BatchedGroups:
    """In the style of Isaac Lab."""

    device, max_episode_length, single_action_space = "cpu", 1, ACTION

    def __init__(self, groups, num_envs=1):
        self.num_envs = num_envs
        self.single_observation_space = spaces.Dict(dict.fromkeys(groups, VECTOR))

    def observe(self):
        return {group: torch.randn(self.num_envs, 3) for group in self.single_observation_space}

    def reset(self, *, seed=None, options=None):
        return self.observe(), {}

    def step(self, action):
        over = torch.ones(self.num_envs, dtype=torch.bool)
        return self.observe(), action[:, 0], ~over, over, {"final_obs": self.observe()}


class RenamedSAC(SAC):
    """A user's class, which a stored run on discrete actions names."""
