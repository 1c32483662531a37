"""`collector=ray` as a user runs it, on a real Ray that stays on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import ray_envs
import ray_loopback
from runs import ROOT, TINY, checkpoint, command_line, rows, summary, train

from refrl.errors import InputError
from refrl.runner.collect.collector import CollectorLost
from refrl.scripts.benchmark import samplers
from refrl.scripts.benchmark.measuring import Options

pytestmark = pytest.mark.slow
PATIENCE = 600  # Seconds. Only a test that fails waits so long.
ENDLESS = ["steps=1e9", "eval.every=1e9", "compile=false"]
ENDLESS += ["collector=ray", f"collector.timeout={PATIENCE}"]


@pytest.fixture(autouse=True)
def ray():
    with ray_loopback.loopback():
        yield pytest.importorskip("ray")


def mortal(folder):
    return ["env=custom", "env.id=ray_envs:Mortal", f"+env.kwargs.folder={folder}"]


@contextmanager
def learner(folder, *overrides, **options):
    """A training process that writes its run to `folder`/run, and its output to `folder`/log."""
    with (folder / "log").open("w") as log:
        line = command_line(*overrides, f"out={folder / 'run'}")
        process = subprocess.Popen(line, cwd=folder, stdout=log, stderr=log, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print((folder / "log").read_text())


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.2)


def last_row(folder):
    with suppress(OSError, ValueError, IndexError):  # It may be in mid-write.
        return rows(folder / "run", without=())[-1]
    return {}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def peers(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {c.raddr.ip for c in process.net_connections() if c.raddr}
    return {host.removeprefix("::ffff:") for host in hosts}


def test_training_survives_a_killed_sampler_and_no_signal_leaves_a_process(tmp_path):
    run = [*TINY["sac"], *ENDLESS, *mortal(tmp_path), "buffer.capacity=1000"]
    with learner(tmp_path, *run) as process:
        wait_until(lambda: last_row(tmp_path).get("train/updates"), process)
        (tmp_path / "die").touch()
        wait_until(lambda: last_row(tmp_path).get("time/sampler_deaths"), process)
        family = psutil.Process(process.pid).children(recursive=True)
        assert peers(family) - {"::1"} == {"127.0.0.1"}
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
        wait_until(lambda: all(map(is_gone, family)))
    assert len(list(tmp_path.glob("*.pid"))) == 3
    step = checkpoint(tmp_path / "run")["step"]
    assert step == summary(tmp_path / "run")["step"]

    with learner(tmp_path, *run) as process:
        wait_until(lambda: last_row(tmp_path).get("step", 0) > step, process)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_until(lambda: all(map(is_gone, family)))
    logged = [row for row in rows(tmp_path / "run") if row["step"] > 60]
    assert all(row["train/updates"] == row["step"] - 60 for row in logged)
    assert {row["train/length"] for row in logged} == {7}


def test_a_cluster_gets_the_code_and_may_lose_a_node(tmp_path, monkeypatch, ray):
    (home := tmp_path / "home").mkdir()
    shutil.copy(ray_envs.__file__, home)
    # The nodes can find neither refrl nor the env by themselves.
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    with ray_loopback.cluster(2) as nodes:
        ray.init(address=nodes.address)
        try:
            # With one of the head's CPUs taken, one sampler must run on the second node.
            taken = ray.util.placement_group([{"CPU": 1}])
            assert taken.wait(PATIENCE)
            second = ray_loopback.add_node(nodes, 1)
            run = [*TINY["ppo"], *ENDLESS, *mortal(tmp_path), f"collector.address={nodes.address}"]
            with pytest.raises(CollectorLost, match=r"too small.* has 3"):
                train(tmp_path / "never", *run, "collector.workers=4")
            # Short, as these samplers have no code: one that died would free its CPU for the third.
            with pytest.raises(CollectorLost, match=r"within collector\.timeout=0\.1 seconds"):
                train(tmp_path / "never", *run, "collector.workers=3", "collector.timeout=0.1")

            with learner(home, *run) as process:
                wait_until(lambda: last_row(home), process)
                (home / "ray_envs.py").unlink()
                ray.util.remove_placement_group(taken)
                nodes.remove_node(second, allow_graceful=False)
                wait_until(lambda: last_row(home).get("time/sampler_deaths"), process)
                (tmp_path / "raise").touch()
                assert process.wait(PATIENCE) == 1
            wait_until(lambda: ray.available_resources().get("CPU") == 2)
        finally:
            ray.shutdown()
    log = (home / "log").read_text()
    assert "ZeroDivisionError: the user's own bug" in log
    assert 'ray_envs.py", line' in log
    samplers = list(tmp_path.glob("*.pid"))
    assert len(samplers) == 3
    for source in (Path(line) for file in samplers for line in file.read_text().splitlines()):
        assert not source.is_relative_to(home)
        assert not source.is_relative_to(ROOT)


def test_refrl_itself_asks_for_a_ray_with_no_outside_contact(tmp_path, monkeypatch, ray):
    class NotStarted(Exception):
        pass

    def init(**arguments):
        assert ray_loopback.INIT_ARGUMENTS.items() <= arguments.items()
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
        assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert os.environ["HOME"] != home
        assert Path("~/ray_bootstrap_config.yaml").expanduser().read_text() == "{}\n"
        raise NotStarted

    home = os.environ["HOME"]
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    with pytest.raises(NotStarted):
        train(tmp_path, *TINY["ppo"], "collector=ray")
    assert os.environ["HOME"] == home


@pytest.mark.gpu
def test_a_learner_on_the_gpu_is_fed_by_samplers_on_cpus(tmp_path):
    train(tmp_path, *TINY["sac"], "collector=ray", "collector.workers=1", "device=cuda")
    assert summary(tmp_path)["choices"]["device"].startswith("cuda")
    assert summary(tmp_path)["updates"] > 0


def test_an_address_where_no_cluster_listens_is_refused(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"collector.address=127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match="Cannot join the Ray cluster"):
            train(tmp_path, *TINY["ppo"], "collector=ray", address)


def test_the_benchmark_starts_one_ray_after_another(monkeypatch):
    monkeypatch.setattr(samplers, "WORKERS", (1, 2))
    monkeypatch.setattr(samplers, "DECISIONS", 20)
    lines = samplers.table(Options(windows=1)).splitlines()
    table = [line.split("|") for line in lines if "|" in line]
    assert [cells[1].strip() for cells in table[2:]] == ["1", "2"]
    assert float(table[2][2]) < 200  # No sampler can beat an env's sleep of 5 ms.
