"""Simulators that need versions of their own. `make test-simulators` installs and runs them."""

from contextlib import closing

import numpy as np
import pytest
import torch
from runs import TINY, call, rows

from refrl.envs.make import make_env
from refrl.envs.task import Task
from refrl.errors import InputError

pytestmark = pytest.mark.slow
OWN_LIMIT = ["env.max_episode_steps=null", "steps=100", "eval.episodes=1"]


def test_fetch_trains_and_reports_its_success(tmp_path):
    pytest.importorskip("gymnasium_robotics")
    result = call(
        tmp_path, *TINY["sac"], *OWN_LIMIT, "env=FetchReach-v4", "log.info_keys=is_success"
    )
    row = rows(tmp_path)[-1]
    assert (row["train/length"], row["train/updates"]) == (50, 40)
    assert row["eval/is_success"] in (0, 1)
    assert -50 <= result.eval_return <= 0
    goals = {"achieved_goal": np.zeros(3), "desired_goal": np.zeros(3)}
    assert result.policy()(goals | {"observation": np.zeros(10)}).shape == (4,)


def test_maniskill_ends_at_its_time_limit_with_the_true_last_observation():
    pytest.importorskip("mani_skill")
    with closing(make_env(Task("robots:pick_cube"))) as env:
        assert (env.backend, env.max_episode_steps) == ("adapter", 50)
        first = env.reset(2**32 - 1)
        steps = [env.step(torch.full((1, 8), 0.2)) for _ in range(50)]
    assert [bool(step.truncated) for step in steps] == [False] * 49 + [True]
    before, last = steps[-2:]
    joints = slice(0, 7)  # They have moved far by the end, and are back at the start after it.
    assert (last.next_obs - before.obs)[0, joints].abs().max() < 0.1
    assert (last.next_obs - first)[0, joints].abs().max() > 0.3
    assert (last.obs - first)[0, joints].abs().max() < 0.15


def test_tdmpc2_takes_its_discount_from_maniskills_time_limit(tmp_path):
    pytest.importorskip("mani_skill")
    task = "env=custom", "env.id=robots:pick_cube", "log.info_keys=success", "agent.warmup_steps=90"
    result = call(tmp_path, *TINY["tdmpc2"], *OWN_LIMIT, *task)
    assert result.policy().agent.model.discounts.tolist() == pytest.approx([0.95])
    assert (rows(tmp_path)[-1]["eval/length"], result.summary["updates"]) == (50, 10)


def test_an_older_mujoco_trains_many_envs_on_the_gymnasium_back_end(tmp_path):
    if pytest.importorskip("mujoco").__version__ != "3.3.7":
        pytest.skip("is for the oldest MuJoCo that refrl accepts")
    settings = [*TINY["ppo"], "env=Ant-v5", "env.num_envs=4"]
    assert call(tmp_path / "auto", *settings).summary["choices"]["backend"] == "gymnasium"
    with pytest.raises(InputError, match=r"needs MuJoCo 4\.2 or newer"):
        call(tmp_path / "named", *settings, "env.backend=mujoco")
