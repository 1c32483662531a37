"""Priorities and the sum tree, with values worked by hand."""

import math

import pytest
import torch

from refrl.buffers import LapBuffer, PrioritizedBuffer
from refrl.buffers.sum_tree import SumTree
from refrl.errors import InputError, NonFiniteError

CPU = torch.device("cpu")


@pytest.fixture
def prioritize(block):
    """Fills an empty buffer of one env, so that step t has the index t and the t-th error."""

    def fill(buffer, errors):
        buffer.extend(block(range(len(errors))))
        buffer.update_priorities(torch.arange(len(errors)), torch.tensor(errors))
        return buffer

    return fill


def per(capacity=10, **settings):
    return PrioritizedBuffer(capacity, **{"alpha": 1, "beta": 1, "seed": 0} | settings)


def masses(buffer):
    return buffer.tree.leaves[buffer.tree.leaves != 0].tolist()


def weights(buffer):
    batch = buffer.sample(100, gamma=1)
    return [w for _, w in sorted(set(zip(batch.obs.tolist(), batch.weight.tolist(), strict=True)))]


@pytest.mark.parametrize(
    ("buffer", "errors", "frequencies"),
    [
        (per(), [1, -2, 7], [0.1, 0.2, 0.7]),
        (per(100_000), [1, -2, 7], [0.1, 0.2, 0.7]),
        (per(alpha=0.5), [1, 4, 49], [0.1, 0.2, 0.7]),
        (per(alpha=0), [1, 2, 7], [1 / 3] * 3),
        (per(max_priority=2), [1, 2, 7], [0.2, 0.4, 0.4]),
        (per(rank_based=True), [1, 2, 700], [2 / 11, 3 / 11, 6 / 11]),
        (LapBuffer(10, alpha=0.5, seed=0), [0.01, 4, 49], [0.1, 0.2, 0.7]),
    ],
)
def test_frequencies(prioritize, buffer, errors, frequencies):
    """Stratified draws miss each count by less than 2, where independent ones would by about 14."""
    counts = prioritize(buffer, errors).sample(1000, gamma=1).action.bincount()
    assert counts.tolist() == pytest.approx([1000 * f for f in frequencies], abs=2)


@pytest.mark.parametrize("replace", [True, False])
def test_single_draws_follow_the_priorities(prioritize, replace):
    buffer = prioritize(per(), [1, 2, 7])
    draws = torch.cat([buffer.sample(1, gamma=1, replace=replace).action for _ in range(1000)])
    assert (draws.bincount() / 1000).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.045)


def test_weights(prioritize):
    assert weights(prioritize(per(), [1, 2, 3, 4])) == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4])


def test_weights_are_divided_by_the_batchs_largest_not_the_buffers(prioritize):
    assert weights(prioritize(per(), [0, 1e6, 2e6])) == pytest.approx([1, 0.5])


@pytest.mark.parametrize(("progress", "beta"), [(0, 0.4), (0.5, 0.7), (1, 1), (3, 1)])
def test_beta_rises_to_one_and_lap_has_no_weights(prioritize, progress, beta):
    buffer, lap = prioritize(per(beta=0.4), [1, 4]), prioritize(LapBuffer(9, alpha=1), [1, 4])
    buffer.set_progress(progress)
    lap.set_progress(progress)
    assert weights(buffer) == pytest.approx([1, 4**-beta])
    assert buffer.metrics() == pytest.approx(
        {"buffer/size": 2, "buffer/beta": beta, "buffer/max_mass": 4}
    )
    assert weights(lap) == [1, 1]


def test_laps_floor_is_its_huber_threshold(prioritize):
    buffer = prioritize(LapBuffer(9, alpha=1, min_priority=0.5), [0, 0.25, 3])
    assert (masses(buffer), buffer.huber_threshold) == ([0.5, 0.5, 3], 0.5)
    assert per().huber_threshold is None


def test_a_new_row_gets_alpha_applied_once(prioritize, step):
    for buffer in per(alpha=0.5), LapBuffer(10, alpha=0.5):
        prioritize(buffer, [16, 1]).add(step(2))
        assert masses(buffer) == [4, 1, 4]


def test_the_first_row_respects_the_ceiling(step):
    buffer = per(alpha=0.5, max_priority=0.25)
    buffer.add(step(0))
    assert masses(buffer) == [0.5]


@pytest.mark.parametrize("capacity", [500, 50_000])
def test_the_ends_of_the_mass_are_rows_that_start_a_window(make_replay, block, capacity):
    buffer = make_replay(capacity, num_envs=2, n_step=3)
    buffer.extend(block(range(1, 101)), envs=[1])
    index = buffer.tree.find(torch.tensor([0, 1], dtype=torch.float64))
    assert buffer.storage["obs"][index].tolist() == [1, 98]


def test_the_total_does_not_drift():
    size = 20_000
    tree = SumTree(size, CPU, track_max=True)
    for _ in range(10):
        for _ in range(100):
            tree.set(torch.randint(size // 50, (100,)) * 50, 10 ** (9 * torch.rand(100) - 6))
        assert float(tree.total()) == pytest.approx(math.fsum(tree.leaves.tolist()), rel=1e-14)
        assert tree.largest() == tree.leaves.max()
    for index in torch.arange(0, size, 50).split(100):
        tree.set(index, torch.zeros(100))
    assert tree.total() == 0


@pytest.mark.parametrize("size", [1, 100, 20_000, 1_100_000])
def test_find_agrees_with_a_flat_search(size):
    tree = SumTree(size, CPU)
    for index in torch.randint(size, (10, 50)):
        tree.set(index, 10 ** (4 * torch.rand(50)))
    fraction = torch.rand(1000, dtype=torch.float64)
    edges = tree.leaves.double().cumsum(0)
    assert torch.equal(tree.find(fraction), torch.searchsorted(edges, fraction * edges[-1]))


@pytest.mark.parametrize("capacity", [8, 20_000])
def test_an_overwritten_priority_is_not_handed_on(prioritize, step, capacity):
    buffer = prioritize(per(capacity), [1e6] + [0.01] * (capacity - 1))
    buffer.add(step(capacity))
    assert masses(buffer) == pytest.approx([0.01] * capacity)


def test_a_block_across_the_wrap_gets_the_new_row_priority(block):
    buffer = per(30, num_envs=3, n_step=2)
    obs = torch.arange(14)[:, None] + torch.tensor([0, 100, 200])
    buffer.extend(block(obs[:8]))
    batch = buffer.sample(21, gamma=1, replace=False)
    buffer.update_priorities(batch.index, torch.where(batch.obs == 106, 5, 2))
    buffer.extend(block(obs[8:]))
    batch = buffer.sample(256, gamma=1)
    assert set(batch.obs.tolist()) == set(obs[4:13].flatten().tolist())
    expected = torch.where((batch.obs % 100 >= 7) | (batch.obs == 106), 5.0, 2.0)
    assert torch.equal(buffer.tree.leaves[batch.index], expected)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_error_is_not_stored_and_stops_the_run(make_prioritized, prioritize, bad):
    buffer = prioritize(make_prioritized(10), [1, 2, 3])
    buffer.check()
    before = masses(buffer)
    for _ in range(4):  # Through a sort of the ranks.
        buffer.update_priorities(torch.arange(3), torch.tensor([1, bad, bad]))
    assert masses(buffer) == before
    with pytest.raises(NonFiniteError, match="TD error"):
        buffer.check()


def test_an_error_for_an_overwritten_row_does_not_revive_it(make_prioritized, prioritize, step):
    buffer = prioritize(make_prioritized(4), [1, 1, 1, 1])
    buffer.add(step(4))
    for _ in range(4):
        buffer.update_priorities(torch.tensor([0]), torch.tensor([100.0]))
    assert set(buffer.sample(100, gamma=1).obs.tolist()) == {1, 2, 3, 4}


def test_between_sorts_a_priority_is_ranked_against_the_last(prioritize):
    buffer = prioritize(per(rank_based=True, sort_every=2), [30, 20, 10])
    buffer.update_priorities(torch.tensor([2]), torch.tensor([25.0]))
    assert masses(buffer) == pytest.approx([1, 1 / 2, 1 / 2])
    buffer.update_priorities(torch.tensor([0]), torch.tensor([30.0]))
    assert masses(buffer) == pytest.approx([1, 1 / 3, 1 / 2])


@pytest.mark.slow
def test_sampling_reaches_the_last_of_more_than_2_to_the_24_rows(block):
    size = 2**24 + 3
    buffer = per(size)
    for start in range(0, size, 2**20):
        zeros = torch.zeros(min(2**20, size - start))
        buffer.extend(block(zeros, next_obs=zeros, action=torch.arange(len(zeros)) + start))
    assert buffer.tree.find(torch.ones(1, dtype=torch.float64)).tolist() == [size - 1]
    buffer.update_priorities(torch.tensor([size - 1]), torch.tensor([size - 1.0]))
    actions = buffer.sample(100, gamma=1).action
    assert (actions == size - 1).tolist() == [False] * 50 + [True] * 50


def test_bad_settings_are_refused(prioritize):
    for settings in {"alpha": 2}, {"beta": -1}, {"max_priority": 0}, {"sort_every": 0}:
        with pytest.raises(InputError, match=next(iter(settings))):
            per(**settings)
    with pytest.raises(InputError, match="min_priority"):
        LapBuffer(10, alpha=1, min_priority=2, max_priority=1)
    with pytest.raises(InputError, match="one TD error per index"):
        prioritize(per(), [[1], [2]])
