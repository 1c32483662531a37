"""Episode ends, the ring's end and histories, with values worked by hand."""

import pytest
import torch

from refrl.errors import InputError


def windows(buffer, gamma=0.5):
    """Each sampled observation's (reward, discount, next observation)."""
    batch = buffer.sample(500, gamma=gamma)
    columns = (batch.obs, batch.reward, batch.discount, batch.next_obs)
    rows = set(zip(*(column.tolist() for column in columns), strict=True))
    assert len({row[0] for row in rows}) == len(rows)
    return {obs: tuple(rest) for obs, *rest in rows}


def test_no_row_joins_two_episodes(make_buffer, step):
    buffer = make_buffer(40, num_envs=2)
    for t in range(50):
        buffer.add(step(t % 3, t % 5, truncated=[t % 3 == 2, t % 5 == 4]))
    obs, next_obs = buffer.read("obs", "next_obs", as_tuple=True)
    assert torch.equal(next_obs, obs + 1)
    assert windows(buffer) == {t: (t, 0.5, t + 1) for t in range(5)}


@pytest.mark.parametrize("earlier", range(12))
def test_a_truncation_keeps_its_last_observation_wherever_it_lies(make_buffer, block, earlier):
    buffer = make_buffer(8)
    buffer.extend(block(range(50, 50 + earlier)))
    buffer.extend(block([0, 1, 2, 100], truncated=[0, 0, 1, 0]))
    found = windows(buffer)
    assert (found[2], found[100]) == ((2, 0.5, 3), (100, 0.5, 101))
    assert 3 not in found


@pytest.mark.parametrize(
    ("terminated", "truncated", "discount"), [(0, 1, 0.25), (1, 0, 0), (1, 1, 0), (0, 0, 0.25)]
)
def test_a_window_stops_at_its_episodes_end(make_replay, block, terminated, truncated, discount):
    """With neither flag, the jump in the observation marks the end."""
    buffer = make_replay(10, n_step=3)
    flags = {"terminated": [0, terminated, 0], "truncated": [0, truncated, 0]}
    buffer.extend(block([1, 2, 100], **flags))
    assert windows(buffer) == {1: (2, discount, 3), 2: (2, 2 * discount, 3)}


def test_a_flag_ends_the_episode_though_the_observation_carries_on(make_replay, block):
    buffer = make_replay(10, n_step=3)
    buffer.extend(block([1, 2, 3], truncated=[0, 1, 0]))
    assert windows(buffer) == {1: (2, 0.25, 3), 2: (2, 0.5, 3)}


def test_no_window_joins_the_newest_step_to_the_oldest(make_replay, step):
    buffer = make_replay(8, n_step=3)
    for t in range(11):
        buffer.add(step(t))
    assert buffer.read("obs")["obs"].tolist() == list(range(3, 11))
    assert windows(buffer) == {t: (1.75 * t + 1, 0.125, t + 3) for t in range(3, 9)}


def test_only_termination_stops_the_bootstrap(make_buffer, block):
    buffer = make_buffer(9)
    buffer.extend(block([0, 1, 2], reward=[1, 1, 1], terminated=[0, 0, 1], truncated=[0, 1, 0]))
    targets = {obs: r + d * 10 for obs, (r, d, _) in windows(buffer, gamma=0.9).items()}
    assert targets == pytest.approx({0: 10, 1: 10, 2: 1})


def test_a_table_learns_the_endless_value_through_time_limits(make_buffer, block):
    buffer = make_buffer(100)
    limit = [t % 8 == 7 for t in range(32)]
    buffer.extend(
        block([t % 2 for t in range(32)], reward=[1] * 32, truncated=limit)
        | {"next_obs": (torch.arange(1.0, 33) % 2)[:, None]}
    )
    value = torch.zeros(2)
    for _ in range(70):
        batch = buffer.sample(32, gamma=0.9, replace=False)
        target = batch.reward + batch.discount * value[batch.next_obs.long()]
        value.scatter_reduce_(0, batch.obs.long(), target, "mean", include_self=False)
    assert value.tolist() == pytest.approx([10, 10], abs=0.01)
    assert buffer.read("reward")["reward"].tolist() == [1] * 32


def test_end_episodes_truncates_only_unfinished_ones(make_buffer, block):
    buffer = make_buffer(20, num_envs=2)
    buffer.end_episodes()
    buffer.extend(block([[0, 10], [1, 11]], terminated=[0, 0, 0, 1]))
    buffer.end_episodes()
    assert buffer.read("truncated")["truncated"].tolist() == [False, False, True, False]


def test_an_unfinished_window_is_not_sampled(make_replay, block):
    buffer = make_replay(10, n_step=3)
    buffer.extend(block([0, 1]))
    with pytest.raises(InputError, match="no window of 3 steps"):
        buffer.sample(1, gamma=0.5)


def test_histories_are_zero_padded_and_stored_once(make_replay, block):
    stacks = [[0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 7]]
    next_stacks = [[0, 1, 2], [1, 2, 3], [2, 3, 4], [0, 7, 8]]
    buffer = make_replay(10, history=3)
    buffer.extend(
        block(range(4), truncated=[0, 0, 1, 0])
        | {"obs": torch.tensor(stacks)[:, None], "next_obs": torch.tensor(next_stacks)[:, None]}
    )
    batch = buffer.sample(4, gamma=0.5, replace=False)
    assert batch.obs[batch.action.argsort()].tolist() == stacks
    assert batch.next_obs[batch.action.argsort()].tolist() == next_stacks
    assert buffer.storage["obs"].ndim == 1


def test_a_million_stacked_images_take_21_gigabytes(make_replay):
    buffer = make_replay(1_000_000, history=3, device="meta")
    obs = torch.zeros(3, 3, 84, 84, dtype=torch.uint8)
    outcome = {"reward": 0, "terminated": False, "truncated": False}
    buffer.allocate({"obs": obs, "next_obs": obs, "action": torch.zeros(6), **outcome})
    assert round(buffer.nbytes / 1e9, 1) == 21.2
