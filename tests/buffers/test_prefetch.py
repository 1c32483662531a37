from functools import partial

import pytest
import torch
from torch.testing import assert_close

from refrl.buffers import ReplayBuffer
from refrl.buffers.prefetch import Prefetcher
from refrl.errors import NonFiniteError


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def filled(block):
    def fill(make):
        buffer = make(20)
        buffer.extend(block(range(12)))
        return buffer

    return fill


@pytest.fixture(params=[None, 3], ids=["transitions", "sequences"])
def make(request, make_replay):
    return partial(make_replay, horizon=request.param)


def draw(buffer):
    """A batch, and numbers to pass as its errors."""
    batch = buffer.sample_windows(4) if buffer.horizon else buffer.sample(4, gamma=0.9)
    return batch, batch.obs[0] if buffer.horizon else batch.obs


def learn(buffer, step, start, stop):
    batches = []
    for t in range(start, stop):
        buffer.add(step(t))
        batch, errors = draw(buffer)
        batches.append(batch)
        buffer.update_priorities(batch.index, errors + t)
    return [batch._asdict() for batch in batches]


def test_batches_are_drawn_one_call_early_and_errors_arrive_one_late(make, filled, device):
    plain, prefetcher = filled(make), Prefetcher(filled(make), device)
    drawn = [draw(plain)]
    errors = torch.zeros(4, device=device)
    for t in range(8):
        batch, found = draw(prefetcher)
        assert (batch.obs.device, batch.index.device.type) == (device, "cpu")
        assert_close(batch._asdict(), drawn[t][0]._asdict(), check_device=False, rtol=0, atol=0)
        prefetcher.update_priorities(batch.index, errors.copy_(found))
        drawn.append(draw(plain))
        if t:
            plain.update_priorities(drawn[t - 1][0].index, drawn[t - 1][1])
    assert (len(prefetcher), prefetcher.metrics()) == (12, plain.metrics())


@pytest.mark.parametrize("through_a_file", [True, False])
def test_it_continues_exactly(make, filled, step, device, tmp_path, through_a_file):
    straight, resumed = Prefetcher(filled(make), device), Prefetcher(make(20), device)
    learn(straight, step, 12, 17)
    straight.check()
    state = straight.state_dict()
    if through_a_file:
        torch.save(state, tmp_path / "state.pt")
        state = torch.load(tmp_path / "state.pt", weights_only=True, mmap=True)
    resumed.load_state_dict(state)
    assert_close(learn(resumed, step, 17, 30), learn(straight, step, 17, 30), rtol=0, atol=0)


def test_states_pass_between_it_and_a_plain_buffer(filled, device):
    prefetcher, plain = Prefetcher(ReplayBuffer(20), device), ReplayBuffer(20)
    prefetcher.load_state_dict(filled(ReplayBuffer).state_dict())
    prefetcher.sample(4, gamma=0.9)
    plain.load_state_dict(prefetcher.state_dict())
    assert plain.read("obs")["obs"].tolist() == list(range(12))


def test_a_batch_drawn_for_other_arguments_is_not_handed_out(filled, device):
    prefetcher = Prefetcher(filled(ReplayBuffer), device)
    for size, gamma in (2, 0.5), (3, 0.5), (3, 0.25):
        assert prefetcher.sample(size, gamma=gamma).discount.tolist() == [gamma] * size


def test_check_sees_a_nan_that_is_still_in_flight(make_prioritized, filled, device):
    prefetcher = Prefetcher(filled(make_prioritized), device)
    batch = prefetcher.sample(4, gamma=0.9)
    prefetcher.update_priorities(batch.index, batch.obs * torch.nan)
    with pytest.raises(NonFiniteError):
        prefetcher.check()
