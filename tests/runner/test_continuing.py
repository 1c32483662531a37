import os
import signal

import pytest
import run_envs
import torch
from runs import TINY, checkpoint, command, compose, rows, summary, train

from refrl.buffers import Buffer
from refrl.errors import InputError, RefrlError
from refrl.nested import named_leaves
from refrl.runner.config import checked
from refrl.runner.evaluation import Evaluator
from refrl.runner.folder import RunFolder

SIGNALLER = "env.wrappers=[run_envs:Signaller]"
BUSY = ["env.num_envs=2", "env.history=2", "buffer.n_step=3", "buffer.capacity=60"]
CASES = {
    "sac-per": [*TINY["sac"], "buffer=per", *BUSY],
    "sac-rank": [
        *TINY["sac"],
        "buffer=per",
        "buffer.rank_based=true",
        "buffer.sort_every=25",
        *BUSY,
    ],
    "sac-discrete": [*TINY["sac"], "env=CartPole-v1", "env.num_envs=2"],
    "td3-lap": [*TINY["td3"], "buffer=lap", "env=Hopper-v5", *BUSY],
    "tdmpc2-per": [
        *TINY["tdmpc2"],
        "buffer=per",
        *BUSY,
        "buffer.n_step=1",
        "agent.warmup_steps=80",
    ],
    "ppo": [*TINY["ppo"], "env.num_envs=2"],
}


def interrupted(monkeypatch, out, overrides, at, name="SIGTERM"):
    monkeypatch.setattr(run_envs.Signaller, "made", 0)
    monkeypatch.setenv("SIGNAL_AT", f"{name} {at}")
    with pytest.raises(SystemExit) as stop:
        train(out, *overrides)
    monkeypatch.delenv("SIGNAL_AT")
    assert stop.value.code == 128 + getattr(signal, name)


def assert_same_run(one, other):
    assert rows(one) == rows(other)
    states = [
        named_leaves({"agent": saved["agent"], "buffer": saved["buffer"]["tensors"]})
        for saved in map(checkpoint, (one, other))
    ]
    assert states[0].keys() == states[1].keys()
    for name, value in states[0].items():
        assert torch.equal(torch.as_tensor(value), torch.as_tensor(states[1][name])), name


@pytest.mark.parametrize("case", CASES)
def test_an_interrupted_run_continues_bit_for_bit(tmp_path, monkeypatch, case):
    overrides = [*CASES[case], SIGNALLER]
    train(tmp_path / "straight", *overrides)
    interrupted(monkeypatch, tmp_path / "broken", overrides, at=53)
    stopped = summary(tmp_path / "broken")
    assert (stopped["status"], stopped["step"]) == ("interrupted", 106)
    train(tmp_path / "broken", *overrides)
    assert_same_run(tmp_path / "straight", tmp_path / "broken")


@pytest.mark.slow
@pytest.mark.parametrize("case", ["sac-per", "td3-lap", "ppo", "tdmpc2-per"])
def test_a_killed_process_continues_from_its_checkpoint(tmp_path, case):
    overrides = [*CASES[case], SIGNALLER, "checkpoint.every=90"]
    train(tmp_path / "straight", *overrides)
    killing = os.environ | {"SIGNAL_AT": "SIGKILL 80"}
    killed = command(*overrides, "out=broken", cwd=tmp_path, env=killing)
    assert killed.returncode == -signal.SIGKILL
    assert (checkpoint(tmp_path / "broken")["step"], rows(tmp_path / "broken")[-1]["step"]) == (
        90,
        150,
    )
    assert "Continuing from step 90" in command(*overrides, "out=broken", cwd=tmp_path).stdout
    assert_same_run(tmp_path / "straight", tmp_path / "broken")


@pytest.mark.parametrize("name", ["SIGINT", "SIGUSR1"])
def test_the_learning_rate_goes_on_falling(tmp_path, monkeypatch, name):
    overrides = [*TINY["ppo"], SIGNALLER, "log.every=20"]
    interrupted(monkeypatch, tmp_path, overrides, at=100, name=name)
    train(tmp_path, *overrides)
    rates = {row["step"]: row["train/lr"] for row in rows(tmp_path)}
    assert [rates[20], rates[120], rates[140]] == pytest.approx([3e-4, 1.5e-4, 1.2e-4])


def test_a_finished_run_is_left_alone(tmp_path, capsys):
    score = train(tmp_path, *TINY["ppo"])
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert train(tmp_path, *TINY["ppo"], "log.every=7") == score
    assert "already finished" in capsys.readouterr().out
    assert before == {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}


def test_more_steps_extend_a_run_and_grow_its_ring(tmp_path):
    train(tmp_path / "straight", *TINY["td3"], "steps=600")
    train(tmp_path / "extended", *TINY["td3"])
    train(tmp_path / "extended", *TINY["td3"], "steps=600")
    assert_same_run(tmp_path / "straight", tmp_path / "extended")


def test_an_ended_schedule_stays_at_its_end(tmp_path, capsys):
    train(tmp_path, *TINY["ppo"])
    train(tmp_path, *TINY["ppo"], "steps=300")
    assert "learning rate falls to 0 at step 200" in capsys.readouterr().err
    assert rows(tmp_path)[-1]["train/lr"] == 0


def test_an_env_that_cannot_be_restored_starts_new_episodes(tmp_path, capsys):
    overrides = [*TINY["sac"], "env=custom", "env.id=run_envs:Counter"]
    train(tmp_path, *overrides, "steps=7")
    train(tmp_path, *overrides, "steps=10")
    assert "cannot be restored" in capsys.readouterr().err
    stored = Buffer.from_state_dict(checkpoint(tmp_path)["buffer"]).read()
    assert stored["obs"].flatten().tolist() == [0, 1, 2, 3, 4, 0, 1, 0, 1, 2]
    assert stored["truncated"].nonzero().flatten().tolist() == [4, 6]


def test_another_experiment_is_refused_with_its_differences(tmp_path):
    train(tmp_path, *TINY["ppo"])
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(InputError, match=r"(?s)seed: 1 there, 2 here.*agent.lr: 0.0003 there"):
        train(tmp_path, *TINY["ppo"], "seed=2", "agent.lr=0.1")
    assert before == {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl", "checkpoint.pt"])
def test_a_strangers_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="another out"):
        train(tmp_path, *TINY["ppo"])
    assert (tmp_path / name).read_text() == "mine"


def test_a_lost_or_damaged_checkpoint_is_never_a_fresh_start(tmp_path):
    train(tmp_path, *TINY["ppo"])
    file, logged = tmp_path / "checkpoint.pt", rows(tmp_path)
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"checkpoint\.pt cannot be read"):
        train(tmp_path, *TINY["ppo"], "steps=300")
    file.unlink()
    (tmp_path / "policy.pt").unlink()
    with pytest.raises(InputError, match=r"checkpoint\.pt is missing"):
        train(tmp_path, *TINY["ppo"], "steps=300")
    assert rows(tmp_path) == logged


def test_fewer_steps_than_were_taken_are_refused(tmp_path, monkeypatch):
    interrupted(monkeypatch, tmp_path, [*TINY["ppo"], SIGNALLER], at=170)
    with pytest.raises(InputError, match="already reached step 170"):
        train(tmp_path, *TINY["ppo"], SIGNALLER, "steps=150")
    assert summary(tmp_path)["status"] == "interrupted"


def test_a_failed_evaluation_loses_no_training(tmp_path, monkeypatch):
    score = train(tmp_path / "straight", *TINY["ppo"], "eval.every=500")
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "play", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(tmp_path / "broken", *TINY["ppo"], "eval.every=500")
    assert checkpoint(tmp_path / "broken")["step"] == 200
    assert train(tmp_path / "broken", *TINY["ppo"]) == score


def test_experience_is_saved_on_request_and_replaces_nothing_of_anothers(tmp_path):
    run, file = tmp_path / "run", tmp_path / "experience.pt"
    train(run, *TINY["td3"], "steps=20")
    train(run, *TINY["td3"], "steps=20", f"buffer.save={file}")
    before = file.read_bytes()
    for out, target in [(tmp_path / "other", file), (run, run / "checkpoint.pt")]:
        with pytest.raises(InputError, match="would replace another file"):
            train(out, *TINY["td3"], f"buffer.save={target}")
    assert file.read_bytes() == before
    train(run, *TINY["td3"], "steps=30", f"buffer.save={file}")
    assert file.read_bytes() != before


def test_a_failed_save_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    train(tmp_path, *TINY["ppo"])

    def full_disk(contents, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(RefrlError, match="No space left"):
        train(tmp_path, *TINY["ppo"], "steps=300")
    assert checkpoint(tmp_path)["step"] == 200
    assert not list(tmp_path.glob(".*.partial"))


def test_a_folder_in_use_is_refused(tmp_path):
    holder = RunFolder(checked(compose(*TINY["ppo"], f"out={tmp_path}")))
    with holder, pytest.raises(InputError, match="Another process is training"):
        train(tmp_path, *TINY["ppo"])


def test_runs_that_start_together_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = checked(compose())
    assert len({RunFolder(config).path for _ in range(3)}) == 3
