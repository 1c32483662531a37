from typing import NamedTuple

import pytest
import torch
from gymnasium import spaces

from refrl.envs.batched.select import PORTS, make_batched
from refrl.envs.task import Task


class Port(NamedTuple):
    """One task on one back end and device."""

    backend: str
    id: str
    device: str

    def make(self, num_envs, **settings):
        if self.backend == "warp":
            pytest.importorskip("mujoco_warp")
        return make_batched(Task(self.id, **settings), self.backend, num_envs, self.device)


def marks_of(backend, id, device):
    marks = [pytest.mark.slow] * (backend == "warp") + [pytest.mark.gpu] * (device == "cuda")
    repeats_the_cpu = (backend, device) == ("warp", "cuda") and id != "InvertedPendulum-v5"
    return marks + [pytest.mark.real_gpu] * repeats_the_cpu


def pytest_generate_tests(metafunc):
    """`port` takes every task on every back end, or those of the test's `ports` attribute."""
    if "port" not in metafunc.fixturenames:
        return
    names = getattr(metafunc.function, "ports", None)
    ports = [
        pytest.param(
            Port(backend, id, device),
            id=f"{backend}-{id}-{device}",
            marks=marks_of(backend, id, device),
        )
        for backend, ids in PORTS.items()
        for id in ids
        for device in ("cpu", "cuda")
        # `mujoco` only copies to a GPU, which one task shows as well as nine.
        if (backend, device) != ("mujoco", "cuda") or id == "Hopper-v5"
        if names is None or {backend, id, f"{backend} {id}"} & set(names)
    ]
    assert ports
    metafunc.parametrize("port", ports)


@pytest.fixture
def random_action():
    """Draws a batch of actions. Continuous ones reach beyond [-1, 1]."""

    def draw(env):
        if isinstance(env.action_space, spaces.Discrete):
            return torch.randint(int(env.action_space.n), (env.num_envs,)).to(env.device)
        return (2.6 * torch.rand(env.num_envs, *env.action_space.shape) - 1.3).to(env.device)

    return draw
