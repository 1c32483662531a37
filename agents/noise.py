"""Parts for `agent.noise`, which reshape the noise with which SAC or TD3 acts.

One is built as `Class(action_size, **keys)`. It has `size` numbers of state for each env, which
are 0 at an episode's start, and `forward(noise, state, random) -> (noise, state)`.
"""

import torch
from torch import Tensor, nn

from refrl.keys import Count, NonNegative, PositiveFraction
from refrl.randomness import RandomStream


class PerEnvScale(nn.Module):
    """Each episode scales its noise by a uniform draw from `least` to 1, as in FastTD3."""

    size = 1

    def __init__(self, action_size: int, least: PositiveFraction = 0.0025) -> None:
        super().__init__()
        self.least = least

    def forward(self, noise: Tensor, state: Tensor, random: RandomStream) -> tuple[Tensor, Tensor]:
        drawn = self.least + (1 - self.least) * random.uniform(state.shape, state.device)
        scale = torch.where(state > 0, state, drawn)
        return scale * noise, scale


class Held(nn.Module):
    """Each draw is held for k steps, with P(k) ∝ 1 / kᵖᵒʷᵉʳ up to `longest`, as in FlashSAC."""

    cumulative: Tensor

    def __init__(self, action_size: int, longest: Count = 16, power: NonNegative = 2.0) -> None:
        super().__init__()
        self.size = action_size + 1  # The draw, and the steps for which it is still held.
        chances = torch.arange(1.0, longest + 1) ** -power
        cumulative = chances.cumsum(0)[:-1] / chances.sum()
        self.register_buffer("cumulative", cumulative, persistent=False)

    def forward(self, noise: Tensor, state: Tensor, random: RandomStream) -> tuple[Tensor, Tensor]:
        held, left = state[:, :-1], state[:, -1:]
        repeats = (random.uniform(left.shape, left.device) >= self.cumulative).sum(1, keepdim=True)
        noise = torch.where(left > 0, held, noise)
        return noise, torch.cat([noise, torch.where(left > 0, left - 1, repeats)], 1)
