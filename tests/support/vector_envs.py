"""Factories of gymnasium's vector envs, around an env whose every observation tells its place."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv


class Ticks(gym.Env):
    """Observes and pays its step count. An episode has 2 to 5 steps, and times out at 4."""

    observation_space = spaces.Dict(t=spaces.Box(0, 9, (1,)), side=spaces.Discrete(2, start=3))
    action_space = spaces.Box(0, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.end = 0, self.np_random.integers(2, 6)
        return {"t": np.float32([0]), "side": 3}, {}

    def step(self, action):
        self.t += 1
        info = {"push": action[0]} | ({"last": self.t} if self.t in (self.end, 4) else {})
        obs = {"t": np.float32([self.t]), "side": 4}
        return obs, float(self.t), self.t == self.end, self.t == 4, info


class Unknown(SyncVectorEnv):
    """It knows nothing of masks."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


def ticks(num_envs, mode="NextStep", kind="sync"):
    make = {"sync": SyncVectorEnv, "async": AsyncVectorEnv, "unknown": Unknown}[kind]
    return make([Ticks] * num_envs, autoreset_mode=mode, copy=False)


def three():
    return ticks(3, kind="unknown")


def many():
    return ticks(100, kind="unknown")


def cartpole(num_envs, how=None, normalized=False):
    env = gym.make_vec("CartPole-v1", num_envs, how)
    return gym.wrappers.vector.NormalizeObservation(env) if normalized else env


def pool(num_envs):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=7)


class Reworded(gym.vector.VectorWrapper):
    """Resets within the step, and gives the last observations under `key`, or not at all."""

    def __init__(self, num_envs, key, declared):
        super().__init__(ticks(num_envs, "SameStep"))
        self.key = key
        self.metadata = {"autoreset_mode": "SameStep"} if declared else {}

    @property
    def unwrapped(self):
        return self

    def step(self, actions):
        *result, info = self.env.step(actions)
        return *result, {self.key if k == "final_obs" else k: v for k, v in info.items()}


def recorded(num_envs, mode):
    return gym.wrappers.vector.RecordEpisodeStatistics(ticks(num_envs, mode))
