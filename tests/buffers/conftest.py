from functools import partial

import pytest
import torch

from refrl.buffers import LapBuffer, PrioritizedBuffer, ReplayBuffer, RolloutBuffer

PRIORITIZED = {
    "per": partial(PrioritizedBuffer, alpha=0.6, beta=0.4),
    "rank": partial(PrioritizedBuffer, alpha=0.7, beta=0.5, rank_based=True, sort_every=3),
    "lap": partial(LapBuffer, alpha=0.4),
}
REPLAYS = {"replay": ReplayBuffer, **PRIORITIZED}
BUFFERS = {**REPLAYS, "rollout": RolloutBuffer}


@pytest.fixture(params=PRIORITIZED)
def make_prioritized(request):
    return partial(PRIORITIZED[request.param], seed=0)


@pytest.fixture(params=REPLAYS)
def make_replay(request):
    return partial(REPLAYS[request.param], seed=0)


@pytest.fixture(params=BUFFERS)
def make_buffer(request):
    return partial(BUFFERS[request.param], seed=0)


@pytest.fixture
def block():
    """Makes steps from observations: [time] for one env, or [time, env].

    Unless given, the next observation is one more, and the reward is the observation.
    """

    def make(obs, **given):
        obs = torch.as_tensor(obs).float()
        obs = obs[:, None] if obs.ndim == 1 else obs
        no = torch.zeros_like(obs, dtype=torch.bool)
        fields = {"obs": obs, "action": obs.long(), "reward": obs, "next_obs": obs + 1}
        fields |= {"terminated": no, "truncated": no}
        return fields | {
            name: torch.as_tensor(values).to(fields[name].dtype).reshape(obs.shape)
            for name, values in given.items()
        }

    return make


@pytest.fixture
def step(block):
    """Makes one step from each env's observation."""
    return lambda *obs, **given: {k: v[0] for k, v in block([obs], **given).items()}
