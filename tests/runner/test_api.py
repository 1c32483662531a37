"""`refrl.train`, from a script and from a notebook."""

import os

import numpy as np
import pytest
from my_env import MyEnv
from my_sac import MySAC
from runs import TINY, assert_same_run, call, checkpoint, train

import refrl
from refrl.errors import InputError

QUIET = {"wandb": {"mode": "disabled"}, "device": "cpu", "threads": 1, "eval.episodes": 1}


def test_it_composes_as_the_command_line_does_and_the_same_call_continues(tmp_path, capsys):
    train(tmp_path / "typed", "agent=td3", "agent.lr=0.01", "steps=30", "eval.episodes=1")
    out = tmp_path / "it's a, run=[1]"
    for _ in range(2):
        result = refrl.train("agent.lr=0.01", agent="td3", steps=np.int64(30), out=out, **QUIET)
    assert_same_run(tmp_path / "typed", result.folder)
    said = capsys.readouterr().out
    assert "tuned/td3/Pendulum-v1.yaml" in said
    assert "is already finished" in said
    assert result.eval_return == result.summary["best_eval_return"] < 0
    assert result.policy(best=True)([1, 0, 0]).shape == (1,)


def test_classes_are_recorded_by_their_import_paths(tmp_path):
    class Near(MyEnv):
        pass

    keys = {"env.kwargs": {"size": 1, "render_mode": None}, "agent.hidden": (4,)}
    refrl.train(agent=MySAC, env=Near, steps=3, out=tmp_path, **keys, **QUIET)
    config = checkpoint(tmp_path)["config"]
    assert (config["agent"]["_target_"], config["agent"]["hidden"]) == ("my_sac.MySAC", [4])
    assert config["env"]["id"].endswith("Near")
    with pytest.raises(InputError, match=r"subprocess runs other processes.*Near"):
        refrl.train("env.backend=subprocess", env=Near, out=tmp_path / "b")


@pytest.mark.parametrize(
    ("overrides", "keys", "message"),
    [
        (["agent.lrr=1"], {}, "Did you mean agent.lr"),
        (["agent.tua=1"], {}, "Did you mean agent.tau"),
        ([], {"stepz": 1}, "Did you mean steps"),
        ([], {"agent": "sca"}, "Did you mean sac"),
        ([], {"agent": {"lr": 0}}, "agent.lr=0 is not valid"),
        ([], {"env": MyEnv()}, "takes a name or a class"),
        ([], {"env": lambda: MyEnv()}, "has no name"),
        ([], {"env.kwargs": {"size": object()}}, "env.kwargs.size cannot be"),
        ([], {"config_dir": "nowhere"}, "is not a folder"),
        (["seed=1,2"], {}, "Ambiguous"),
        ([MyEnv], {}, "by keyword"),
    ],
)
def test_a_mistake_raises_an_input_error_and_leaves_nothing(tmp_path, overrides, keys, message):
    with pytest.raises(InputError, match=message):
        refrl.train(*overrides, out=tmp_path / "run", **keys)
    assert not list(tmp_path.iterdir())


def test_it_runs_inside_a_users_own_hydra(tmp_path):
    import hydra

    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert call(tmp_path / "run", *TINY["td3"], "steps=2").summary["step"] == 2
        assert hydra.compose(overrides=["+a=1"]) == {"a": 1}


NOTEBOOK = """
import refrl, my_env
class Mine(my_env.MyEnv):
    def step(self, action):
        Mine.steps = getattr(Mine, "steps", 0) + 1
        if Mine.steps == 50:
            print("interrupt me", flush=True)
        return super().step(action)
def train(steps):
    return refrl.train("device=cpu", agent="ppo", env=Mine, steps=steps, out="run")
train(10**9)
"""


@pytest.mark.slow
def test_a_notebook_trains_its_own_env_is_interrupted_and_continues(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager").KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=tmp_path, env=os.environ | {"WANDB_MODE": "offline"})
    client, printed = manager.client(), []

    def show(message):
        if message["content"].get("name") == "stdout":  # The kernel sends stderr in its own time.
            printed.append(message["content"]["text"])
            if "interrupt me" in printed[-1]:
                manager.interrupt_kernel()

    def cell(code):
        return client.execute_interactive(code, output_hook=show, timeout=300)["content"]

    try:
        client.start_channels()
        client.wait_for_ready(timeout=300)
        assert cell(NOTEBOOK)["ename"] == "KeyboardInterrupt"
        step = checkpoint(tmp_path / "run")["step"]
        assert cell(f"print(train({step + 10}).policy()([0, 0]).shape)")["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert f"Continuing from step {step:,}" in "".join(printed)
    assert "".join(printed).endswith("(2,)\n")
