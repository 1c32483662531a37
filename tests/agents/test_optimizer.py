import copy

import pytest
import torch
from agent_parts import assert_identical
from torch import nn

from refrl.agents.optimizer import Adam


def stepper(network, optimizer, compiled):
    def step(x):
        optimizer.minimize(network(x).square().sum())

    if not compiled:
        return step
    torch.compiler.reset()
    graph = torch.compile(step, fullgraph=True, backend="aot_eager")
    return torch._dynamo.config.patch(trace_autograd_ops=True)(graph)


@pytest.mark.parametrize("compiled", [False, True])
def test_adam_equals_torch_with_clipping_and_a_changing_rate(compiled):
    ours = nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    optimizer = Adam(ours.parameters(), 0.1, eps=1e-2, max_grad_norm=5)
    reference = torch.optim.Adam(theirs.parameters(), eps=1e-2)
    step, norms = stepper(ours, optimizer, compiled), []
    for lr, scale in [(0.1, 10), (0.05, 0.1), (0.2, 5), (0.01, 0.01)]:
        x = scale * torch.randn(2, 3)
        optimizer.lr.fill_(lr)
        step(x)
        reference.param_groups[0]["lr"] = lr
        reference.zero_grad()
        theirs(x).square().sum().backward()
        norms.append(nn.utils.clip_grad_norm_(theirs.parameters(), 5))
        reference.step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)
    assert min(norms) < 5 < max(norms)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_rate_of_zero_moves_nothing_even_where_there_was_never_a_gradient(compiled):
    network = nn.Linear(2, 1)
    before = copy.deepcopy(network.state_dict())
    stepper(network, Adam(network.parameters(), 0), compiled)(torch.tensor([[1.0, 0.0]]))
    assert_identical(network.state_dict(), before)


def test_compiled_moments_skip_the_slow_subnormal_numbers():
    network = nn.Linear(1, 1, bias=False)
    optimizer = Adam(network.parameters(), 0.1)
    step = stepper(network, optimizer, compiled=True)
    step(torch.ones(1, 1))
    for _ in range(900):  # 0.9 to this power is subnormal.
        step(torch.zeros(1, 1))
    assert optimizer.mean_0 == 0
    assert optimizer.square_0 > 0


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("betas", [(0.5, 0.9), (0.0, 0.99)])
def test_its_weight_decay_and_betas_are_adamws_and_a_frozen_weight_stays(compiled, betas):
    ours = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2))
    ours[0].weight.requires_grad_(False)
    theirs = copy.deepcopy(ours)
    step = stepper(ours, Adam(ours.parameters(), 0.1, betas=betas, weight_decay=0.3), compiled)
    reference = torch.optim.AdamW(theirs.parameters(), 0.1, betas, weight_decay=0.3)
    for x in torch.randn(4, 2, 3):
        step(x)
        reference.zero_grad()
        theirs(x).square().sum().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)
