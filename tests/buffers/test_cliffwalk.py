"""The Blind Cliffwalk of Schaul et al. 2016 (arXiv 1511.05952). `pytest -s` shows the counts.

In each of n states one action leads on and the other ends the episode. Only the last right action
is rewarded. The buffer holds the episodes of all 2ⁿ action sequences, so one transition in about
2ⁿ⁺¹ has a reward. A table learns from one transition at a time, with no importance weights.
"""

import itertools
from statistics import median

import numpy as np
import pytest

from refrl.buffers import LapBuffer, PrioritizedBuffer, ReplayBuffer

STATES = 8
GAMMA = 1 - 1 / STATES
SEEDS = range(10)
CAPACITY = 2 ** (STATES + 2)


def all_episodes(rng):
    rows = []
    for actions in rng.permutation(list(itertools.product([0, 1], repeat=STATES))):
        for state, action in enumerate(actions):
            right, last = action == state % 2, state == STATES - 1
            rows.append((state, action, right and last, state + 1, last or not right, False))
            if not right:
                break
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return dict(zip(names, np.array(rows).T[:, :, None], strict=True))


def updates_to_learn(buffer, seed):
    """Until the mean squared error of the table is under 0.001."""
    rng = np.random.default_rng(seed)
    buffer.extend(all_episodes(rng))
    assert len(buffer) == 2 ** (STATES + 1) - 2
    true, q = np.zeros((STATES, 2)), rng.normal(0, 0.1, (STATES + 1, 2))
    for state in range(STATES):
        true[state, state % 2] = GAMMA ** (STATES - 1 - state)
    updates = 0
    while updates < 100_000:
        # Uniform draws do not depend on what was learned, so they can come in bulk.
        batch = buffer.sample(1 if buffer.prioritized else 1000, gamma=GAMMA)
        columns = (batch.obs, batch.action, batch.reward, batch.discount, batch.next_obs)
        for state, action, reward, discount, after in zip(
            *(x.tolist() for x in columns), strict=True
        ):
            error = reward + discount * q[after].max() - q[state, action]
            q[state, action] += error / 4
            updates += 1
            if np.mean((q[:-1] - true) ** 2) < 1e-3:
                return updates
        buffer.update_priorities(batch.index, batch.reward.new_full(batch.index.shape, error))
    pytest.fail("The table never learned.")


def median_updates(name, buffer_class, **settings):
    counts = [updates_to_learn(buffer_class(CAPACITY, seed=s, **settings), s) for s in SEEDS]
    print(f"\n{name}: median {median(counts):,.0f}, from {min(counts):,} to {max(counts):,}")
    return median(counts)


@pytest.fixture(scope="module")
def uniform():
    return median_updates("uniform", ReplayBuffer)


RANKS = {"alpha": 0.7, "beta": 0.5, "rank_based": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "buffer_class", "settings", "least_gain"),
    [
        ("proportional", PrioritizedBuffer, {"alpha": 0.6, "beta": 0.4}, 3),
        ("ranks", PrioritizedBuffer, RANKS, 3),
        ("ranks, sorted often", PrioritizedBuffer, RANKS | {"sort_every": 10}, 3),
        ("LAP, low floor", LapBuffer, {"alpha": 0.4, "min_priority": 0.001}, 2),
    ],
)
def test_priorities_need_fewer_updates(uniform, name, buffer_class, settings, least_gain):
    assert uniform / median_updates(name, buffer_class, **settings) >= least_gain
