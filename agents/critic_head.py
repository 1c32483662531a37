"""What a critic's outputs mean, and how they are trained. `agent.critic_head` replaces it."""

import torch
from torch import Tensor, nn


class ScalarHead(nn.Module):
    """Each critic gives one value. All `outputs` are [critic, batch, size]."""

    size = 1

    def value(self, outputs: Tensor) -> Tensor:
        """As [critic, batch]."""
        return outputs.squeeze(-1)

    def target(
        self, next_outputs: Tensor, reward: Tensor, discount: Tensor, bonus: Tensor
    ) -> Tensor:
        """What `loss` moves every critic toward, as [batch, ...]. `bonus` is SAC's −α log π."""
        return reward + discount * (self.value(next_outputs).amin(0) + bonus)

    def loss(self, outputs: Tensor, target: Tensor, huber: float | None) -> tuple[Tensor, Tensor]:
        """The [critic, batch] losses, and each sample's TD error, which becomes its priority."""
        q = self.value(outputs)
        if huber is None:
            losses = (q - target).square()
        else:
            losses = nn.functional.huber_loss(q, target.expand_as(q), reduction="none", delta=huber)
        return losses, torch.abs(q.detach() - target).amax(0)
