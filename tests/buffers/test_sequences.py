"""Windows of a fixed horizon, with values worked by hand."""

import pytest
import torch

from refrl.buffers import Buffer, PrioritizedBuffer, SequenceBuffer
from refrl.errors import InputError


def test_only_whole_windows_of_one_episode_are_drawn_wherever_the_ring_ends(make_replay, block):
    """Episodes of 1, 3, 3 and 3 transitions, of which the last is unfinished."""
    obs = [0, 10, 11, 12, 20, 21, 22, 30, 31, 32]
    for earlier in range(14):
        buffer = make_replay(13, horizon=3)
        buffer.extend(block(range(50, 50 + earlier)))
        buffer.extend(block(obs, truncated=[x in (0, 12, 22) for x in obs]))
        drawn = buffer.sample_windows(100).obs.T.unique(dim=0)
        assert drawn.tolist() == [[10, 11, 12, 13], [20, 21, 22, 23], [30, 31, 32, 33]]


def test_starts_are_uniform_whatever_the_length_of_their_episode(block):
    buffer = SequenceBuffer(60, horizon=3, num_envs=2, seed=0)
    for env, start, length in (0, 0, 3), (1, 10, 2), (1, 20, 9), (0, 40, 4):
        ends = [t == length - 1 for t in range(length)]
        buffer.extend(block(range(start, start + length), terminated=ends), envs=[env])
    batch = buffer.sample_windows(20_000)
    starts, counts = batch.obs[0].unique(return_counts=True)
    assert starts.tolist() == [0, *range(20, 27), 40, 41]
    assert (counts / 20_000).tolist() == pytest.approx([0.1] * 10, abs=0.01)
    assert batch.terminated.equal(torch.isin(batch.obs[:-1], torch.tensor([2, 28, 43])))
    assert batch.weight.unique().tolist() == [1]
    assert buffer.episodes == buffer.metrics()["buffer/episodes"] == 4
    copy = Buffer.from_state_dict(buffer.state_dict())
    assert copy.sample_windows(9).obs.equal(buffer.sample_windows(9).obs)


def test_windows_are_drawn_by_their_priorities(block):
    buffer = PrioritizedBuffer(10, horizon=2, alpha=1, beta=1, seed=0)
    buffer.extend(block(range(4)))
    batch = buffer.sample_windows(3)
    buffer.update_priorities(batch.index, torch.tensor([1.0, 2, 7])[batch.action[0]])
    batch = buffer.sample_windows(1000)
    assert batch.action[0].bincount().tolist() == pytest.approx([100, 200, 700], abs=1)
    torch.testing.assert_close(batch.weight, 1 / torch.tensor([1.0, 2, 7])[batch.action[0]])


@pytest.mark.parametrize("ask", [lambda x: x.sample_windows(1), lambda x: x.check()])
def test_it_says_when_short_episodes_have_pushed_out_every_window(make_replay, block, ask):
    buffer = make_replay(8, horizon=3)
    buffer.extend(block(range(3)))
    assert buffer.ready
    ask(buffer)
    buffer.extend(block([0, 1] * 4))
    with pytest.raises(InputError, match=r"no window of 3 steps.*longer episodes"):
        ask(buffer)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 2, "n_step": 2}, "needs buffer.n_step=1"),
        ({"horizon": 9}, "Raise it to at least 11"),
        ({"horizon": None}, "made with a horizon"),
        ({"horizon": 2}, "no window of 2 steps"),
    ],
)
def test_what_cannot_give_a_window_is_refused(make_replay, arguments, message):
    with pytest.raises(InputError, match=message):
        make_replay(10, **arguments).sample_windows(1)
