"""With a paper's preset, and the same weights, batches and noise, we learn as SB3 does."""

import pytest
import torch
from runs import compose

from refrl.buffers import Batch
from refrl.runner.parts.build import build_agent
from refrl.runner.settings.config import checked, plain
from refrl.scripts import peers

UPDATES = 10


class SameBatches:
    """Hands our agent the batch that the peer drew last."""

    huber_threshold = None

    def __init__(self, buffer):
        self.draw, buffer.sample = buffer.sample, self.draw_for_peer

    def draw_for_peer(self, size, env):
        self.drawn = self.draw(size, env)
        return self.drawn

    def sample(self, size, *, gamma):
        obs, action, next_obs, done, reward = (x.float() for x in self.drawn[:5])
        discount, ones = gamma * (1 - done[:, 0]), torch.ones(size)
        return Batch(obs, action, reward[:, 0], next_obs, discount, ones, torch.arange(size), {})

    def update_priorities(self, index, td_error):
        pass


def same_noise(shape, device):
    """SB3 draws from the global generator, and for SAC, the actor's noise before the target's."""
    draws = [torch.randn(shape[-2:]) for _ in range(len(shape) - 1)]
    return torch.stack(draws[::-1]).view(shape)


def matched(agent, model):
    """Views of our weights, each with the peer's parameter for the same."""
    actor = [weights.data for weights in agent.actor.parameters()]
    if hasattr(model, "actor_target"):
        actor += agent.target_actor.parameters()
        theirs = [*model.actor.parameters(), *model.actor_target.parameters()]
    else:  # The peer has one last layer for the mean and another for the log std.
        actor[-2:] = [last.chunk(2)[half] for half in (0, 1) for last in actor[-2:]]
        theirs = list(model.actor.parameters())
    critics = [
        weights.data[member].T
        for ensemble in (agent.critics, agent.target_critics)
        for member in (0, 1)
        for weights in ensemble.parameters()
    ]
    theirs += [*model.critic.parameters(), *model.critic_target.parameters()]
    return [(a.squeeze(), b.data.squeeze()) for a, b in zip(actor + critics, theirs, strict=True)]


@pytest.mark.parametrize("paper", ["td3_2018", "td3_2020", "sac_2018"])
def test_the_weights_move_as_the_peers_do(paper):
    few = ["env=Hopper-v5", "agent.warmup_steps=1000", "buffer.capacity=1000"]
    config = plain(checked(compose(f"paper={paper}", *few)))
    model = peers.build("stable_baselines3", config).learn(300)
    assert model.replay_buffer.dones.any()
    agent = build_agent(config["agent"], model.observation_space, model.action_space, 0, [])
    agent.random.normal = same_noise
    pairs, batches = matched(agent, model), SameBatches(model.replay_buffer)
    starts = [ours.copy_(theirs).clone() for ours, theirs in pairs]

    for update in range(UPDATES):
        torch.manual_seed(update)
        model.train(1, model.batch_size)
        torch.manual_seed(update)
        agent.update(batches)

    for (ours, theirs), start in zip(pairs, starts, strict=True):
        assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()
    if paper == "sac_2018":
        assert agent.temperature.log_alpha.item() == pytest.approx(model.log_ent_coef.item(), 0.01)
