"""Model-predictive path integral control in the latent space, for all envs at once.

Candidate action sequences are [time, env, candidate, action].
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from refrl.agents.distributions import gumbel_noise
from refrl.agents.tdmpc2 import two_hot
from refrl.agents.tdmpc2.model import WorldModel
from refrl.errors import InputError
from refrl.hot import hot
from refrl.randomness import RandomStream


@dataclass
class Planner:
    model: WorldModel
    num_critics: int
    iterations: int
    samples: int  # Candidates in all, those of the prior included.
    prior_samples: int
    elites: int
    min_std: float
    max_std: float
    temperature: float

    def __post_init__(self) -> None:
        if self.samples <= self.prior_samples or self.samples < self.elites:
            raise InputError(
                f"agent.samples={self.samples} must be above agent.prior_samples="
                f"{self.prior_samples} and at least agent.elites={self.elites}."
            )
        if self.min_std > self.max_std:
            raise InputError("agent.min_std must be no larger than agent.max_std.")

    def plan(
        self, z: Tensor, task: Tensor, previous: Tensor, explore: bool, random: RandomStream
    ) -> tuple[Tensor, Tensor]:
        """An action, and the [env, time, action] mean to pass as `previous` next time."""
        (envs, horizon, actions), device = previous.shape, z.device
        z, task = z[:, None], task[:, None]

        def noise(steps: int, candidates: int) -> Tensor:
            return random.normal((steps, envs, candidates, actions), device)

        from_prior = self.follow_prior(z, task, noise(horizon, self.prior_samples))
        shifted = torch.cat([previous[:, 1:], torch.zeros_like(previous[:, :1])], 1)
        mean = shifted.transpose(0, 1)[:, :, None].contiguous()
        std = torch.full_like(mean, self.max_std)
        for _ in range(self.iterations):
            pair = random.permutation(self.num_critics, device)[:2]
            mean, std, first_actions, log_weights = self.refine(
                z, task, from_prior, mean, std, noise(horizon + 1, self.samples), pair
            )

        # One elite is drawn by its weight. The mean could lie between two good plans.
        chosen = (log_weights + gumbel_noise((envs, self.elites), device, random)).argmax(1)
        action = first_actions[torch.arange(envs, device=device), chosen]
        if explore:
            action = action + std[0, :, 0] * random.normal((envs, actions), device)
        return action.clamp(-1, 1), mean[:, :, 0].transpose(0, 1)

    @hot(cpu="eager", gpu="capture")
    def follow_prior(self, z: Tensor, task: Tensor, noise: Tensor) -> Tensor:
        z = z.expand(-1, noise.shape[2], -1)
        actions = [self.model.policy(z, task, noise[0])[0]]
        for step_noise in noise[1:]:
            z = self.model.next(z, actions[-1], task)
            actions.append(self.model.policy(z, task, step_noise)[0])
        return torch.stack(actions)

    @hot(cpu="compile")
    def refine(
        self,
        z: Tensor,
        task: Tensor,
        from_prior: Tensor,
        mean: Tensor,
        std: Tensor,
        noise: Tensor,
        pair: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Refit the Gaussian to the elites. Also gives their first actions and log weights."""
        mask = self.model.action_masks[task]
        drawn = (mean + std * noise[:-1, :, self.prior_samples :]).clamp(-1, 1) * mask
        candidates = torch.cat([from_prior, drawn], 2)
        scores, best = self.value(z, task, candidates, noise[-1], pair).topk(self.elites, 1)
        elites = candidates.take_along_dim(best[None, :, :, None], 2)

        log_weights = (self.temperature * scores).log_softmax(1)
        weights = log_weights.exp()[:, :, None]
        mean = (weights * elites).sum(2, keepdim=True)
        std = (weights * (elites - mean).square()).sum(2, keepdim=True).sqrt()
        return mean, std.clamp(self.min_std, self.max_std) * mask, elites[0], log_weights

    def value(
        self, z: Tensor, task: Tensor, actions: Tensor, noise: Tensor, pair: Tensor
    ) -> Tensor:
        """Σ γᵗ R(zₜ, aₜ) + γᴴ Q(z_H, π(z_H)), up to a predicted termination."""
        model = self.model
        z = z.expand(-1, actions.shape[2], -1)
        total = torch.zeros_like(z[..., 0])
        discount = torch.ones_like(total)
        for action in actions:
            total = total + discount * two_hot.decode(model.reward_logits(z, action, task))
            z = model.next(z, action, task)
            discount = discount * model.discounts[task]
            if model.termination_head is not None:
                discount = discount * (model.termination_logit(z, task) <= 0)
        q = two_hot.decode(model.q_logits(z, model.policy(z, task, noise)[0], task, pair))
        return (total + discount * q.mean(0)).nan_to_num(0)
