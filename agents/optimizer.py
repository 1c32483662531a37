"""torch's Adam in a form that can be compiled with the loss, and captured in a CUDA graph."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

# Compiled, torch's Adam divides by the rate. This one is too small to move a weight.
LEAST_LR = 1e-30


class Adam(nn.Module):
    """Its state is made up of module buffers, so it moves, saves and loads in place."""

    lr: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        eps: float = 1e-8,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__()
        self.trained = list(parameters)  # A plain list, as their own modules save them.
        self.eps = eps
        self.max_grad_norm = max_grad_norm
        self.register_buffer("lr", torch.tensor(float(lr)))
        for i, parameter in enumerate(self.trained):
            self.register_buffer(f"mean_{i}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{i}", torch.zeros_like(parameter))
            self.register_buffer(f"step_{i}", torch.zeros(()))

    def minimize(self, loss: Tensor) -> None:
        """Take one step down the gradient of `loss`. No other parameters are affected."""
        self.step(gradients(loss, self.trained, self.max_grad_norm))

    @torch.no_grad()
    def step(self, grads: list[Tensor]) -> None:
        compiling = torch.compiler.is_compiling()  # The compiler does its own fusing.
        adam(
            params=list(self.trained),
            grads=grads,
            exp_avgs=self._state("mean"),
            exp_avg_sqs=self._state("square"),
            max_exp_avg_sqs=[],
            state_steps=self._state("step"),
            foreach=False,
            fused=not compiling,
            capturable=compiling,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr.clamp(min=LEAST_LR) if compiling else self.lr,
            weight_decay=0.0,
            eps=self.eps,
            maximize=False,
        )

    def _state(self, name: str) -> list[Tensor]:
        return [getattr(self, f"{name}_{i}") for i in range(len(self.trained))]


def gradients(loss: Tensor, parameters: list[nn.Parameter], max_norm: float | None) -> list[Tensor]:
    """The gradient of `loss`, scaled down as a whole if its norm is above `max_norm`."""
    grads = [grad.contiguous() for grad in torch.autograd.grad(loss, parameters)]
    if max_norm is None:
        return grads
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    return list(torch._foreach_mul(grads, (max_norm / (norm + 1e-6)).clamp(max=1)))
