"""Envs for tests of samplers. It imports none of the tests' other files, so it can be moved."""

import os
import signal
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np


class Tagged(gym.Env):
    """Observes [the episode's random tag, its step count], and pays 1 a step.

    An episode's length is one of `lengths`, each as likely as the others.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    steps_taken = 0  # By all copies in this process.

    def __init__(self, lengths=(7,)):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.count = self.np_random.random(), 0
        self.length = self.np_random.choice(self.lengths)
        return np.float32([self.tag, 0]), {}

    def step(self, action):
        Tagged.steps_taken += 1
        self.count += 1
        return np.float32([self.tag, self.count]), 1.0, bool(self.count == self.length), False, {}


class Blank(Tagged):
    """Always observes zeros, so that nothing but a flag shows where an episode ends."""

    def reset(self, **options):
        return 0 * super().reset(**options)[0], {}

    def step(self, action):
        obs, *rest = super().step(action)
        return 0 * obs, *rest


class Mortal(Tagged):
    """In a sampler, it writes where its code came from to `folder`/PID.pid, and obeys files there.

    One copy meets the fate that a file named `die` or `raise` stands for, in mid-episode.
    """

    def __init__(self, folder, lengths=(7,)):
        super().__init__(lengths)
        self.folder = Path(folder)
        self.in_sampler = sys.argv[0].endswith("default_worker.py")
        if self.in_sampler:
            sources = __file__, sys.modules["refrl.errors"].__file__
            (self.folder / f"{os.getpid()}.pid").write_text("\n".join(sources))

    def step(self, action):
        if self.in_sampler and self.count == 3:
            if self._claim("die"):
                os.kill(os.getpid(), signal.SIGKILL)
            if self._claim("raise"):
                raise ZeroDivisionError("the user's own bug")
        return super().step(action)

    def _claim(self, name):
        try:
            (self.folder / name).unlink()
        except FileNotFoundError:
            return False
        return True
