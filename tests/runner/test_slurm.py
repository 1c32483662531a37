"""Sweeps on a real SLURM. `make test-slurm` starts one, and runs these beside it."""

import os
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from local_slurm import said, until
from runs import TINY, assert_same_run, command_line, summary, train

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("/slurm-" not in os.environ.get("SLURM_CONF", ""), reason="make test-slurm"),
]
RUN = [*TINY["ppo"], "env.wrappers=[run_envs:Pauser]"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"), *RUN)
    return folder


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Starts the command. Its job pauses once at step 50, until a signal or the file `go`."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(*overrides):
            slurm = "launcher=slurm", "hydra.launcher.cpus_per_task=2", "out=s"
            line, variables = (
                command_line(*RUN, *slurm, *overrides),
                os.environ | {"PAUSE_AT": "50"},
            )
            process = subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=variables)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
    said("scancel", "--user=root")
    until(lambda: not said("squeue", "--noheader"))


def paused_job():
    until(Path("paused").exists)
    return said("squeue", "--noheader", "--format=%i").strip()


def starts():
    return "".join(x.read_text() for x in Path("s/logs").glob("*.log")).count("Agent: ppo")


def skip_requeue_delay(job):
    until(lambda: "PENDING" in said("squeue", "--noheader", "--format=%T", f"--job={job}"))
    time.sleep(3)  # Or the node would take the new start for the one that it has just revoked.
    said("scontrol", "update", f"JobId={job}", "StartTime=now", "TimeLimit=240")


def assert_finishes(process, unbroken, times_started):
    assert "1 finished." in process.communicate(timeout=300)[0]
    (folder,) = (file.parent for file in Path("s").glob("*/config.yaml"))
    assert_same_run(folder, unbroken)
    assert (process.returncode, starts()) == (0, times_started)


def pre_empt():
    said("sbatch", "--partition=urgent", "--cpus-per-task=2", "--mem=1", "--wrap=true")


def test_at_its_time_limit_a_job_is_requeued(sweep, unbroken):
    process = sweep()
    said("scontrol", "update", f"JobId={(job := paused_job())}", "TimeLimit=5")
    skip_requeue_delay(job)
    assert_finishes(process, unbroken, 2)


def test_a_job_that_is_pre_empted_by_requeue_continues(sweep, unbroken):
    process, job = sweep(), paused_job()
    pre_empt()
    skip_requeue_delay(job)
    assert_finishes(process, unbroken, 2)


def test_a_job_that_is_pre_empted_by_cancel_ends_the_sweep_which_then_continues(sweep, unbroken):
    process = sweep("hydra.launcher.partition=cancel")
    paused_job()
    pre_empt()
    output = process.communicate(timeout=300)[0]
    assert re.search(r"\| interrupted \| 50 .*To continue: ", output, re.DOTALL)
    assert_finishes(sweep(), unbroken, 2)


def test_a_suspended_job_is_waited_for_and_a_second_command_takes_it_over(sweep, unbroken):
    first, job = sweep(), paused_job()
    said("scontrol", "suspend", job)
    first.kill()
    second = sweep()
    assert any("which an earlier command submitted" in line for line in second.stdout)
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(3)
    assert said("squeue", "--noheader", "--format=%i %T").split() == [job, "SUSPENDED"]
    said("scontrol", "resume", job)
    Path("go").touch()
    assert_finishes(second, unbroken, 1)


def test_ctrl_c_stops_the_running_job_and_takes_the_others_out_of_the_queue(sweep):
    process = sweep("seed=1,2,3", "launcher.jobs=2")
    paused_job()
    script = next(Path("s/.submitit").glob("*/*_submission.sh")).read_text()
    for line in ("--array=0-2%2", "--signal=USR2@300", "--requeue", "SRUN_CPUS_PER_TASK=2"):
        assert f" {line}\n" in script
    process.send_signal(2)
    assert "1 interrupted, 2 not run." in process.communicate(timeout=300)[0]
    assert (process.returncode, said("squeue", "--noheader")) == (130, "")


def test_the_tasks_of_a_job_are_ranks_that_are_requeued_together(sweep):
    ranks = "hydra.launcher.tasks_per_node=2", "hydra.launcher.cpus_per_task=1", "env.num_envs=2"
    process = sweep(*ranks)
    said("scancel", "--signal=USR2", job := paused_job())
    skip_requeue_delay(job)
    assert "1 finished." in process.communicate(timeout=300)[0]
    (folder,) = (file.parent for file in Path("s").glob("*/config.yaml"))
    assert (summary(folder)["choices"]["ranks"], starts()) == (2, 2)


def test_a_search_takes_over_its_running_trial_and_learns_its_true_score(sweep):
    import optuna

    search = "sweep=custom", "sweep.trials=1", "agent.lr=interval(1e-4,1e-3)"
    first = sweep(*search)
    paused_job()
    first.kill()
    second = sweep(*search)
    assert any("which an earlier command submitted" in line for line in second.stdout)
    Path("go").touch()
    assert (second.wait(120), starts()) == (0, 1)
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend("s/search.log")
    )
    study = optuna.load_study(study_name="search", storage=storage)
    assert study.best_value == summary("s/trial=001,seed=1")["score"]
