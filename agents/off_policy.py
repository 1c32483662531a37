"""What SAC and TD3 share: the warm-up, the update ratio, and critics trained from replay."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from refrl._joining import joined
from refrl.agents.base import Agent, Decision, Metrics, Mode, batch_size_of
from refrl.agents.encoder import Encoder, random_shift
from refrl.agents.networks import Architecture, frozen_copy, glorot_weights
from refrl.agents.optimizer import Adam
from refrl.buffers import Batch, ReplayBuffer
from refrl.hot import hot
from refrl.nested import Nest
from refrl.randomness import RandomStream


class OffPolicyAgent(Agent):
    """An actor and an ensemble of critics on one encoder, which only the critics train.

    A subclass calls `_build`, and writes `_action_noise`, `_choose` and `_update_on`.
    """

    policy_parts = ("encoder", "actor")

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        *,
        gamma: float,
        lr: float,
        batch_size: int,
        tau: float,
        warmup_steps: int,
        updates_per_step: float,
        hidden: Sequence[int],
        activation: str,
        layer_norm: bool,
        num_critics: int,
        image_channels: int,
        image_features: int,
        image_shift: int,
        learning_starts: int | None = None,
        update_after_episodes: bool = False,
        glorot_init: bool = False,
    ) -> None:
        super().__init__()
        self.action_space = action_space
        self.gamma = gamma
        self.lr = lr
        self.batch_size = batch_size
        self.tau = tau
        self.warmup_steps = warmup_steps
        self.learning_starts = learning_starts
        self.refill_steps = max(warmup_steps, batch_size)
        self.updates_per_step = updates_per_step
        self.update_after_episodes = update_after_episodes
        self.architecture = Architecture(hidden, activation, layer_norm)
        self.glorot_init = glorot_init
        self.num_critics = num_critics
        self.encoder = Encoder(observation_space, image_channels, image_features)
        self.image_shift = image_shift if self.encoder.towers else 0

    def _build(self, actor_outputs: int, action_inputs: int, critic_outputs: int) -> None:
        features = self.encoder.size
        self.actor = self.architecture.mlp(features, actor_outputs)
        self.critics = self.architecture.mlp(
            features + action_inputs, critic_outputs, self.num_critics
        )
        if self.glorot_init:
            glorot_weights(self.actor)
            glorot_weights(self.critics)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), self.lr)
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *self.encoder.parameters()], self.lr
        )

    @torch.no_grad()
    def act(self, obs: Nest, state: Nest, mode: Mode, random: RandomStream) -> Decision:
        envs, device = batch_size_of(obs), self.device
        if mode == "train" and self._is_before(self.warmup_steps):
            return Decision(self._random_action(envs, device, random), state, {})
        noise = self._action_noise(envs, device, random)
        return Decision(self._choose(obs, noise.zero_() if mode == "greedy" else noise), state, {})

    def planned_updates(self, steps: int, buffer: ReplayBuffer) -> int:
        start = self.warmup_steps if self.learning_starts is None else self.learning_starts
        decisions = max(0, steps - start) / self.progress.action_repeat
        return math.floor(round(decisions * self.updates_per_step, 6))

    def updates_due(self, buffer: ReplayBuffer) -> int:
        if self.update_after_episodes and not buffer.episode_just_ended:
            return 0
        due = self.planned_updates(self.progress.step, buffer) - self.updates
        return due if due > 0 and buffer.ready else 0

    @joined()
    def update(self, buffer: ReplayBuffer) -> Metrics:
        batch = buffer.sample(self.batch_size, gamma=self.gamma)
        index, device = batch.index, batch.reward.device
        if self.image_shift:
            shifts = self.random.integers(2 * self.image_shift + 1, (2, self.batch_size, 2), device)
            batch = batch._replace(
                obs=random_shift(batch.obs, shifts[0] - self.image_shift),
                next_obs=random_shift(batch.next_obs, shifts[1] - self.image_shift),
            )
        self._count_updates()
        td_error, metrics = self._update_on(batch, buffer.huber_threshold)
        buffer.update_priorities(index, td_error)
        return metrics

    @abstractmethod
    def _action_noise(self, envs: int, device: torch.device, random: RandomStream) -> Tensor:
        """The noise for `_choose`."""

    @hot(gpu="capture")
    @abstractmethod
    def _choose(self, obs: Nest, noise: Tensor) -> Tensor:
        """The policy's action. With no noise, its best guess."""

    @abstractmethod
    def _update_on(self, batch: Batch, huber: float | None) -> tuple[Tensor, Metrics]:
        """Draw the update's noise and call `_learn`. Returns the TD errors and the metrics."""

    @hot
    def _learn(self, *args: Any, **options: Any) -> tuple[Tensor, Metrics]:
        """One gradient step, from a batch and its noise."""
        raise NotImplementedError

    def _fit_critics(
        self, q: Tensor, target: Tensor, weight: Tensor, huber: float | None
    ) -> tuple[Tensor, Metrics]:
        """Step [critic, batch] values toward the target. Returns each sample's largest error."""
        if huber is None:
            losses = (q - target).square()
        else:
            losses = nn.functional.huber_loss(q, target.expand_as(q), reduction="none", delta=huber)
        loss = (weight * losses).mean(1).sum()
        self.critic_optimizer.minimize(loss)
        q = q.detach()
        return (q - target).abs().amax(0), {"loss/critic": loss.detach(), "train/value": q.mean()}

    def _random_action(self, envs: int, device: torch.device, random: RandomStream) -> Tensor:
        if isinstance(self.action_space, spaces.Discrete):
            return random.integers(int(self.action_space.n), (envs,), device)
        return 2 * random.uniform((envs, spaces.flatdim(self.action_space)), device) - 1


def q_values(critics: nn.Module, features: Tensor, action: Tensor) -> Tensor:
    """Q(s, a) as [critic, batch]."""
    return critics(torch.cat([features, action], -1)).squeeze(-1)
