"""Tasks that a working agent learns in a second, with any kind of observation and action."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def _image(a, b):
    """One bit fills a channel. The other is which half of a second channel is bright."""
    image = np.zeros((16, 16, 3), np.uint8)
    image[..., 0] = 255 * a
    image[8 * b : 8 * b + 8, :, 1] = 255
    return image


# Each kind's space, and how it shows two bits. Where it has several parts, both are needed.
OBSERVATIONS = {
    "box": (spaces.Box(-1, 3, (2, 1), np.float64), lambda a, b: np.array([[2.0 * a - 1], [b]])),
    "discrete": (spaces.Discrete(4, start=-7), lambda a, b: 2 * a + b - 7),
    "multi_discrete": (
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        lambda a, b: np.array([5 + a, 2 * b - 1]),
    ),
    "multi_binary": (spaces.MultiBinary([1, 2]), lambda a, b: np.array([[a, b]], np.int8)),
    "nested": (
        spaces.Dict(
            z=spaces.Tuple([spaces.Box(0, 1, ()), spaces.Discrete(2, start=1)]),
            a=spaces.Dict(b=spaces.Box(-1, 1, (1,), np.int32)),
        ),
        lambda a, b: {
            "z": (np.array(0.5, np.float32), a + 1),
            "a": {"b": np.array([2 * b - 1], np.int32)},
        },
    ),
    "one_of": (
        spaces.OneOf([spaces.Discrete(2), spaces.Box(-1, 1, (1,))]),
        lambda a, b: (1, np.array([2 * b - 1], np.float32)) if a else (0, b),
    ),
    "image": (spaces.Box(0, 255, (16, 16, 3), np.uint8), _image),
}

# Each kind's space, and the two bits that an action answers. Continuous answers lie in between,
# and the right ones are inside the bounds.
ACTIONS = {
    "box": (
        spaces.Box(np.array([[-3], [10]], np.float32), np.array([[1], [18]], np.float32)),
        lambda x: ((x[0, 0] + 2) / 2, (x[1, 0] - 12) / 4),
    ),
    "integer_box": (spaces.Box(3, 11, (2,), np.int16), lambda x: (x - 5) / 4),
    "dict_of_boxes": (
        spaces.Dict(z=spaces.Box(0, 2, ()), a=spaces.Box(-8, 0, (1,), np.float64)),
        lambda x: (x["z"] - 0.5, (x["a"][0] + 6) / 4),
    ),
    "unbounded_box": (spaces.Box(-np.inf, np.inf, (2,)), lambda x: (x + 2) / 4),
    "discrete": (spaces.Discrete(4, start=10), lambda x: divmod(x - 10, 2)),
    "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[-1, 3]), lambda x: (x[0] + 1, x[1] - 4)),
    "multi_binary": (spaces.MultiBinary(2), lambda x: x),
    "mixed": (
        spaces.Dict(move=spaces.Box(2, 6, (1,)), button=spaces.Discrete(2, start=1)),
        lambda x: ((x["move"][0] - 3) / 2, x["button"] - 1),
    ),
}


class Echo(gym.Env):
    """Shows two random bits, and pays for answering with those shown `delay` steps before.

    The best return is 1. The best expected one is 0.5 knowing one bit, and 0 knowing neither.
    """

    ANSWERS = 4

    def __init__(self, observation, action, delay=0):
        self.observation_space, self.show = OBSERVATIONS[observation]
        self.action_space, self.read = ACTIONS[action]
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=(self.ANSWERS + self.delay + 1, 2)).tolist()
        self.time = 0
        return self.show(*self.bits[0]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = 0.0
        if self.time >= self.delay:
            answers = zip(self.read(action), self.bits[self.time - self.delay], strict=True)
            reward = (1 - 2 * sum((float(x) - bit) ** 2 for x, bit in answers)) / self.ANSWERS
        self.time += 1
        ended = self.time == self.ANSWERS + self.delay
        return self.show(*self.bits[self.time]), reward, False, ended, {}


class Endless(gym.Env):
    """Pays 1 for every step, and never ends unless it is told to."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action, terminates=False):
        self.action_space = ACTIONS[action][0]
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, self.terminates, False, {}


class Narrow(gym.Env):
    """Shows random signs, and pays up to `PAY` a step for an action of `signs @ ANSWER`.

    The best action that ignores the signs earns 0, and one that suits the other task less.
    """

    ANSWER = np.array([[0.5], [0]])
    LENGTH, PAY, CENTRE = 4, 0.25, 0

    def __init__(self):
        signs, actions = self.ANSWER.shape
        self.observation_space = spaces.Box(-1, 1, (signs,))
        self.action_space = spaces.Box(self.CENTRE - 1, self.CENTRE + 1, (actions,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        error = np.mean((action - self.CENTRE - self.signs @ self.ANSWER) ** 2)
        self.time += 1
        return self.show(), self.PAY * (1 - 4 * error), False, self.time == self.LENGTH, {}

    def show(self):
        self.signs = self.np_random.choice(np.float32([-1, 1]), len(self.ANSWER))
        return self.signs


class Wide(Narrow):
    """Its best return is 2, where that of `Narrow` is 1."""

    ANSWER = np.array([[-0.5, 0], [0, 0], [0, 0.5]])
    LENGTH, PAY, CENTRE = 5, 0.4, 3
