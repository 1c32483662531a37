"""SAC for discrete actions (Christodoulou 2019, arXiv 1910.07207).

The critics value every action at once, so each expectation over actions is an exact sum.
"""

import math
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from refrl.agents.base import Metrics
from refrl.agents.distributions import gumbel_noise
from refrl.agents.networks import soft_update
from refrl.agents.off_policy import OffPolicyAgent
from refrl.agents.sac import Temperature
from refrl.buffers import Batch
from refrl.errors import InputError
from refrl.nested import Nest
from refrl.randomness import RandomStream

# The default entropy target, as a share of the maximum. docs/agents.md compares others.
ENTROPY_SHARE = 0.5


class DiscreteSAC(OffPolicyAgent):
    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Discrete,
        *,
        temperature: float,
        learn_temperature: bool,
        target_entropy: float | None,
        **shared: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **shared)
        self.num_actions = count = int(action_space.n)
        self._build(actor_outputs=count, action_inputs=0, critic_outputs=count)
        target = ENTROPY_SHARE * math.log(count) if target_entropy is None else target_entropy
        if not 0 <= target <= math.log(count):
            raise InputError(
                f"agent.target_entropy={target} is out of reach. With {count} discrete actions, "
                f"use a value from 0 to {math.log(count):.3f}."
            )
        self.temperature = Temperature(temperature, learn_temperature, target, self.lr)

    def _action_noise(self, envs: int, device: torch.device, random: RandomStream) -> Tensor:
        return gumbel_noise((envs, self.num_actions), device, random)

    def _choose(self, obs: Nest, noise: Tensor) -> Tensor:
        return (self.actor(self.encoder(obs)) + noise).argmax(1)

    def _update_on(self, batch: Batch, huber: float | None) -> tuple[Tensor, Metrics]:
        return self._learn(batch, huber)

    def _learn(self, batch: Batch, huber: float | None) -> tuple[Tensor, Metrics]:
        alpha = self.temperature()

        # Critics:  Q(s, a) → r + γ Σ π(a′ | s′) (min Q′(s′, a′) − α log π(a′ | s′))
        with torch.no_grad():
            next_features = self.encoder(batch.next_obs)
            next_log_probs = self.actor(next_features).log_softmax(1)
            soft_q = self.target_critics(next_features).amin(0) - alpha * next_log_probs
            target = batch.reward + batch.discount * (next_log_probs.exp() * soft_q).sum(1)
        features = self.encoder(batch.obs)
        taken = batch.action[None, :, None].expand(self.num_critics, -1, 1)
        q = self.critics(features).gather(2, taken).squeeze(2)
        td_error, metrics = self._fit_critics(q, target, batch.weight, huber)

        # Actor:  minimise Σ π(a | s) (α log π(a | s) − min Q(s, a))
        features = features.detach()
        with torch.no_grad():
            min_q = self.critics(features).amin(0)
        log_probs = self.actor(features).log_softmax(1)
        actor_loss = (log_probs.exp() * (alpha * log_probs - min_q)).sum(1).mean()
        self.actor_optimizer.minimize(actor_loss)

        log_probs = log_probs.detach()
        metrics.update(self.temperature.adjust(-(log_probs.exp() * log_probs).sum(1).mean()))
        soft_update(self.target_critics, self.critics, self.tau)
        return td_error, {**metrics, "loss/actor": actor_loss.detach()}
