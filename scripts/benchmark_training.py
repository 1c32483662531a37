"""Times whole training runs, each in a process of its own.

refrl is timed through `train.py`, with its logging and an offline wandb run. The peer is given
the settings that this run resolved, and logs nothing. Neither evaluates while it is timed.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
import yaml

from refrl.errors import RefrlError

ENV = "HalfCheetah-v5"
SOURCE = Path(__file__).resolve().parents[1]


class Work(NamedTuple):
    window: int  # Steps in one timed stretch.
    untimed: int  # Stretches before those, which hold the warm-up and any compiling.
    overrides: tuple[str, ...]


WORK = {
    "sac": Work(250, 3, ("agent=sac", "agent.warmup_steps=500")),
    "td3": Work(500, 2, ("agent=td3", "agent.warmup_steps=500")),
    "ppo": Work(4096, 1, ("agent=ppo",)),
}


class Timing(NamedTuple):
    trainer: str
    threads: int
    rates: list[float]  # Steps per second in each stretch.


def time_refrl(name: str, device: str, windows: int, compile: bool) -> Timing:
    work = WORK[name]
    with tempfile.TemporaryDirectory() as folder:
        _python(*_train_arguments(work, device, windows), f"compile={compile}", "out=.", cwd=folder)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
        choices = json.loads(Path(folder, "summary.json").read_text())["choices"]
    clock = [json.loads(line)["time/seconds"] for line in lines]
    return Timing("refrl" if compile else "refrl, eager", choices["threads"], _rates(work, clock))


def time_sb3(name: str, device: str, windows: int) -> Timing:
    """With one thread or with all, whichever is faster."""
    work = WORK[name]
    timings = []
    with tempfile.TemporaryDirectory() as folder:
        printing = [*_train_arguments(work, device, windows), "--cfg=job", "--resolve"]
        config = yaml.safe_load(_python(*printing, cwd=folder))
        for threads in sorted({1, torch.get_num_threads()}):
            request = json.dumps({"config": config, "threads": threads})
            output = _python("-m", "refrl.scripts.benchmark_sb3", request, cwd=folder)
            clock = json.loads(output.splitlines()[-1])
            timings.append(Timing("Stable-Baselines3", threads, _rates(work, clock)))
    return max(timings, key=lambda timing: statistics.median(timing.rates))


def _train_arguments(work: Work, device: str, windows: int) -> list[str]:
    steps = work.window * (work.untimed + windows)
    return [
        *("-m", "refrl.train", *work.overrides, f"env={ENV}", f"device={device}", "tuned=none"),
        *(f"steps={steps}", f"log.every={work.window}", "wandb.mode=offline"),
        *(f"eval.every={steps}", "eval.episodes=1", f"checkpoint.every={steps}"),
    ]


def _rates(work: Work, clock: list[float]) -> list[float]:
    """`clock` has the time at the end of each stretch."""
    return [work.window / (end - start) for start, end in pairwise(clock[work.untimed - 1 :])]


def _python(*arguments: str, cwd: str) -> str:
    environment = dict(os.environ)
    if (SOURCE / "pyproject.toml").exists():  # A checkout, which may not be installed.
        paths = [str(SOURCE), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RefrlError(f"{' '.join(arguments[:3])} failed:\n{result.stderr}")
    return result.stdout
