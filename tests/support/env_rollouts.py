"""Seeded random rollouts of a `TensorEnv`, and their exact comparison."""

import copy
import io

import numpy as np
import torch

from refrl.nested import map_leaves


def rollout(env, steps, seed=0):
    space = copy.deepcopy(env.action_space)
    space.seed(seed)
    results = []
    for _ in range(steps):
        rows = [space.sample() for _ in range(env.num_envs)]
        action = map_leaves(lambda *leaves: torch.from_numpy(np.stack(leaves)), *rows)
        results.append(env.step(action)._asdict())
    return results


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)


def through_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def assert_continues(first, second, before, after):
    """`second`, from another seed and `first`'s state, does exactly what `first` goes on to do."""
    first.reset(1)
    rollout(first, before)
    state = first.state_dict()
    expected = rollout(first, after, seed=1)
    second.reset(2)
    assert second.load_state_dict(through_file(state)) is True
    assert_identical(rollout(second, after, seed=1), expected)
    assert any((step["terminated"] | step["truncated"]).any() for step in expected)
