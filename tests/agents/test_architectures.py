"""The networks of `agents/architectures`, against hand-worked values."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from refrl.agents.architectures.batch_norm import BatchNormResidual, BatchRenorm
from refrl.agents.architectures.hyperspherical import Hyperspherical
from refrl.agents.architectures.plain import Plain
from refrl.agents.architectures.residual import Residual
from refrl.errors import InputError


def linears(network):
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear)]


@torch.no_grad()
def as_identities(network):
    for layer in linears(network):
        nn.init.eye_(layer.weight)
    return network


def test_a_plain_layer_has_its_steps_in_order_and_no_bias_that_batch_norm_would_cancel():
    layers = Plain(2, 1, [3], ["dropout", "layer_norm", "relu"], dropout=0.1)
    kinds = [nn.Linear, nn.Dropout, nn.LayerNorm, nn.ReLU, nn.Linear]
    assert all(isinstance(layer, kind) for layer, kind in zip(layers, kinds, strict=True))
    before, after = (Plain(2, 1, [3], x) for x in (["batch_norm", "relu"], ["relu", "batch_norm"]))
    assert [x.bias is None for x in linears(before) + linears(after)] == [True, False, False, False]


def test_dropout_zeroes_its_share_and_scales_the_rest_only_in_training():
    dropout, ones = Plain(2, 1, [3], ["dropout"], dropout=0.2)[1], torch.ones(100_000)
    dropped = dropout(ones)
    assert dropped.unique().tolist() == [0, 1.25]
    assert (dropped == 0).float().mean() == pytest.approx(0.2, abs=0.005)  # Four standard errors.
    assert not dropout(ones).equal(dropped)
    assert dropout.eval()(ones).equal(ones)


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_dropout_treats_each_entry_alike_and_on_its_own(share):
    dropout, draws = Plain(2, 1, [3], ["dropout"], dropout=share)[1], 4000
    dropped = torch.stack([dropout(torch.ones(2, 3)) == 0 for _ in range(draws)]).flatten(1).float()
    chances = torch.full((6, 6), share**2).fill_diagonal_(share)  # That both entries are dropped.
    error = (chances * (1 - chances) / draws).sqrt()
    assert ((dropped.T @ dropped / draws - chances).abs() < 4 * error + 1 / draws).all()


@pytest.mark.parametrize(
    ("init", "variance"), [("lecun", 1 / 400), ("he", 2 / 400), ("glorot", 2 / 500)]
)
def test_first_weights_have_their_variance(init, variance):
    first, last = linears(Plain(400, 90, [100], init=init, output_std=0.01))
    assert first.weight.var().item() == pytest.approx(variance, rel=0.03)
    assert last.weight.std().item() == pytest.approx(0.01, rel=0.03)
    assert not torch.cat([first.bias, last.bias]).any()


def test_a_residual_block_adds_to_its_input():
    # (3, 1) is normed to (1, −1), of which the ReLU leaves (1, 0).
    network = as_identities(Residual(2, 2, width=2, blocks=1))
    network.norm = nn.Identity()
    assert_close(network(torch.tensor([[3.0, 1.0]])), torch.tensor([[4.0, 1.0]]))


def test_a_hyperspherical_block_moves_half_way_along_the_sphere():
    # (−4, 3) / 5 is the embedding, u is (0, 1), and their mean is (−0.4, 0.8).
    network = as_identities(Hyperspherical(1, 2, width=2, blocks=1))
    assert_close(network(torch.tensor([[-4.0]])), torch.tensor([[-1.0, 2.0]]) / 5**0.5)


def test_hyperspherical_scales_start_as_published():
    network = Hyperspherical(3, 4, width=8, blocks=3, heads=2)
    block = network.blocks[0]
    starts = network.embed.scale, block.widen.scale, block.share, block.gain * block.share
    assert [x[0].item() for x in starts] == pytest.approx([1 / 2, 1 / 4, 8**-0.5, 1 / 4])
    assert [head[1].out_features for head in network.heads] == [2, 2]


def test_a_batch_norm_block_adds_what_the_batch_leaves_above_zero():
    network = as_identities(BatchNormResidual(2, 2, width=2, blocks=1))
    # The first row is normed to (1, −1), the block adds (1, 0), and (2, −1) has the RMS √2.5.
    found = network(torch.tensor([[5.0, 0.0], [1.0, 8.0]]))
    assert_close(found, torch.tensor([[2.0, -1.0], [-1.0, 2.0]]) / 2.5**0.5, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Plain(2, 3, [4], project=True),
        lambda: Hyperspherical(2, 3, 4),
        lambda: BatchNormResidual(2, 3, 4),
    ],
)
def test_each_units_weights_have_length_one_at_the_start_and_after_projection(make):
    network = make()
    for _ in range(2):
        for layer in linears(network):
            assert_close(layer.weight.norm(dim=1), torch.ones(layer.out_features))
            layer.weight.data += 3
        network.constrain()


def test_a_norms_scale_and_bias_are_projected_as_one_vector():
    network = BatchNormResidual(4, 1, width=4)
    norm = network.embed[0]
    norm.weight.data, norm.bias.data = torch.tensor([3.0, 0, 0, 0]), torch.tensor([0, 4.0, 0, 0])
    network.norm.weight.data *= 7
    network.constrain()
    assert [norm.weight[0].item(), norm.bias[1].item()] == pytest.approx([1.2, 1.6])
    assert_close(network.norm.weight, torch.ones(4))


@pytest.mark.parametrize(
    ("passes", "rows", "expected"),
    [(0, [1, 5], [-1, 1]), (100_000, [1, 5], [1, 5]), (100_000, [0, 20], [2, 8])],
    ids=["plain at first", "then by the running statistics", "as far as its limits allow"],
)
def test_batch_renorm(passes, rows, expected):
    norm = BatchRenorm(1, eps=1e-12)
    norm.num_batches_tracked += passes
    norm.weight.data += 1
    norm.bias.data += 7
    found = norm(torch.tensor(rows).float()[:, None]).flatten().tolist()
    assert found == pytest.approx([2 * x + 7 for x in expected])


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"dropout": 0.1}, "needs `dropout` in"), ({"project": True, "output_std": 0}, "would undo")],
)
def test_a_key_that_would_have_no_effect_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Plain(2, 1, **keys)
