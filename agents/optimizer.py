"""Adam in a form that can be compiled with the loss, and captured in a CUDA graph."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

BETAS = 0.9, 0.999
# The moments of a dead unit decay into subnormal numbers, on which a CPU is many times slower.
# Below this they could not move a weight, and are set to 0.
LEAST_MOMENT = 1e-34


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
        means, squares, steps = map(self._state, ("mean", "square", "step"))
        if torch.compiler.is_compiling():
            return self._step_for_compiler(grads, means, squares, steps)
        adam(
            params=list(self.trained),
            grads=grads,
            exp_avgs=means,
            exp_avg_sqs=squares,
            max_exp_avg_sqs=[],
            state_steps=steps,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self.lr,
            weight_decay=0.0,
            eps=self.eps,
            maximize=False,
        )

    def _step_for_compiler(
        self, grads: list[Tensor], means: list[Tensor], squares: list[Tensor], steps: list[Tensor]
    ) -> None:
        """The same step, with the bias corrections taken once (Kingma and Ba 2015, section 2)."""
        count = steps[0] + 1
        first, second = (-(count * math.log(beta)).expm1() for beta in BETAS)
        rate, eps = torch.stack([self.lr * second.sqrt() / first, self.eps * second.sqrt()])
        for weight, grad, mean, square in zip(self.trained, grads, means, squares, strict=True):
            mean.copy_(_flushed(BETAS[0] * mean + (1 - BETAS[0]) * grad))
            square.copy_(_flushed(BETAS[1] * square + (1 - BETAS[1]) * grad * grad))
            weight.sub_(rate * (mean / (square.sqrt() + eps)))
        for step in steps:
            step.copy_(count)

    def _state(self, name: str) -> list[Tensor]:
        return [getattr(self, f"{name}_{i}") for i in range(len(self.trained))]


def _flushed(moment: Tensor) -> Tensor:
    return moment.masked_fill(moment.abs() < LEAST_MOMENT, 0)


def gradients(loss: Tensor, parameters: list[nn.Parameter], max_norm: float | None) -> list[Tensor]:
    """The gradient of `loss`, scaled down as a whole if its norm is above `max_norm`."""
    grads = [grad.contiguous() for grad in torch.autograd.grad(loss, parameters)]
    if max_norm is None:
        return grads
    # Compiled code has no `_foreach_` operation: torch 2.11 crashes on them (pytorch#176591).
    if torch.compiler.is_compiling():
        norm = sum((grad.square().sum() for grad in grads), loss.new_zeros(())).sqrt()
    else:
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    if torch.compiler.is_compiling():
        return [grad * scale for grad in grads]
    return list(torch._foreach_mul(grads, scale))
