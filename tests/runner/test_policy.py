import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from runs import TINY, checkpoint, rows, train

import refrl
from refrl.envs.make import make_env
from refrl.envs.task import Task
from refrl.errors import InputError
from refrl.randomness import derive_seed


@pytest.mark.parametrize("agent", ["sac", "td3", "ppo"])
def test_a_loaded_policy_earns_the_return_that_was_logged(tmp_path, agent):
    train(tmp_path, *TINY[agent], "env.history=2", "eval.episodes=1")
    ours = make_env(Task("Pendulum-v1"))
    cos, sin, speed = ours.reset(derive_seed(1, "evaluation", 200))[0].tolist()
    env = gym.make("Pendulum-v1")
    policy = refrl.load_policy(tmp_path)
    policy(env.reset(seed=0)[0])
    policy.reset()
    env.unwrapped.state = np.array([np.arctan2(sin, cos), speed])
    obs, total = np.float32([cos, sin, speed]), 0
    for _ in range(15):
        obs, reward, *_ = env.step(policy(obs))
        total += reward
    assert total == pytest.approx(rows(tmp_path)[-1]["eval/return"], abs=1e-3)


def test_normalisation_travels_with_the_policy(tmp_path):
    train(tmp_path, *TINY["ppo"], "env=custom", "env.id=run_envs:FarFromZero")
    weights = checkpoint(tmp_path)["agent"]
    # Only training's observations count: 1000 to 1004, equally often.
    moments = [weights[f"encoder.moments.{name}"].item() for name in ("count", "mean", "variance")]
    assert moments == pytest.approx([200, 1002, 2])
    hidden = (weights["actor.0.weight"][:, 0] / 2**0.5 + weights["actor.0.bias"]).tanh()
    expected = weights["actor.2.weight"] @ hidden + weights["actor.2.bias"]

    script = f"import refrl; print(refrl.load_policy({str(tmp_path)!r})([1003.0]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert json.loads(printed) == pytest.approx(expected.tolist(), abs=1e-6)


def test_saturation_gives_the_envs_bound_and_the_file_has_no_critic(tmp_path):
    train(tmp_path, *TINY["td3"], "steps=1")
    contents = torch.load(tmp_path / "policy.pt", weights_only=True)
    assert {name.split(".")[0] for name in contents["weights"]} == {"actor"}
    contents["weights"]["actor.2.bias"] += 100
    torch.save(contents, tmp_path / "saturated.pt")
    assert refrl.load_policy(tmp_path / "saturated.pt")(np.zeros(3)).tolist() == [2]


def test_other_files_are_refused_by_name(tmp_path):
    train(tmp_path, *TINY["td3"], "steps=1")
    torch.save({"format": "refrl policy", "format_version": 99}, tmp_path / "newer.pt")
    torch.save({"weight": torch.ones(1)}, tmp_path / "foreign.pt")
    torch.save({"format": "refrl policy", "code": print}, tmp_path / "pickle.pt")
    for name, message in [
        ("checkpoint.pt", "is a refrl checkpoint file"),
        ("newer.pt", "Upgrade refrl"),
        ("foreign.pt", "another program's file"),
        ("pickle.pt", "cannot be read"),
        ("config.yaml", "cannot be read"),
        ("missing.pt", "There is no file"),
    ]:
        with pytest.raises(InputError, match=message) as error:
            refrl.load_policy(tmp_path / name)
        assert name in str(error.value)
