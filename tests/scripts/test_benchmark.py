import subprocess
import sys

import pytest
from runs import ROOT, compose

from refrl.runner.config import checked, plain
from refrl.scripts import benchmark_planner, benchmark_sb3, benchmark_training


def peer(agent):
    return benchmark_sb3.build(plain(checked(compose(f"agent={agent}", "env=HalfCheetah-v5"))))


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(("agent", "outputs"), [("sac", 12), ("td3", 6)])
def test_the_off_policy_peer_does_the_same_work(agent, outputs):
    model = peer(agent)
    assert size(model.actor) == 18 * 256 + 257 * 256 + 257 * outputs
    assert size(model.critic) == 2 * (24 * 256 + 257 * 256 + 257)
    assert (model.batch_size, model.gradient_steps, model.train_freq.frequency) == (256, 1, 1)


def test_the_on_policy_peer_does_the_same_work():
    model = peer("ppo")
    assert size(model.policy) == 2 * (18 * 64 + 65 * 64) + 65 * 6 + 65 + 6
    assert (model.n_steps, model.n_epochs, model.batch_size) == (2048, 10, 64)


def test_rates_leave_out_the_untimed_stretches():
    work = benchmark_training.Work(window=100, untimed=2, overrides=())
    assert benchmark_training._rates(work, [1, 50, 52, 56]) == [50, 25]


def test_planning_and_updating_are_timed_apart():
    small = ["agent.model_size=1", "agent.samples=64", "agent.batch_size=8", "threads=1"]
    seconds = benchmark_planner.measure("cpu", 2, False, small)
    assert {key: len(calls) for key, calls in seconds.items()} == {
        ("plan", "eager"): 2,
        ("update", "eager"): 2,
    }


@pytest.mark.slow
def test_the_command_prints_both_trainers():
    line = [
        sys.executable,
        "-m",
        "scripts.benchmark",
        "--only",
        "ppo",
        "--windows=1",
        "--no-compile",
    ]
    table = subprocess.check_output(line, cwd=ROOT, text=True)
    assert "| PPO | refrl, eager | 1 |" in table
    assert "| PPO | Stable-Baselines3 | 1 |" in table
