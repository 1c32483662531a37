"""Times whole training runs, each in a process of its own.

refrl is timed through `train.py`, with its logging and an offline wandb run. The peers are given
the settings that this run resolved, and log nothing. Nobody evaluates or saves while being
timed. Runs are set up to be long and are then stopped, so that every ring has its full size.
"""

import json
import os
import signal
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import yaml

from refrl.scripts.benchmark.measuring import Options, figure, run_python, spread
from refrl.scripts.tables import markdown_table

PEERS = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX", "sb3_contrib": "sb3-contrib"}
WANDB = "offline" if find_spec("wandb") else "disabled"


class Work(NamedTuple):
    title: str
    window: int  # Steps in one timed stretch.
    untimed: int  # Stretches before those, which hold the warm-up and any compiling.
    overrides: str
    warmup_steps: int = 0
    variants: tuple[str, ...] = ()  # Further overrides, for each of which refrl is timed again.
    peers: tuple[str, ...] = ("stable_baselines3", "sbx")


WORK = {
    "sac": Work(
        "SAC, HalfCheetah-v5, 256×256, batch 256",
        *(500, 2, "agent=sac env=HalfCheetah-v5", 750, ("buffer=per",)),
    ),
    "td3": Work("TD3, HalfCheetah-v5, the same", 500, 2, "agent=td3 env=HalfCheetah-v5", 750),
    "ppo": Work("PPO, HalfCheetah-v5, one env", 4096, 1, "agent=ppo env=HalfCheetah-v5"),
    "ppo-wide": Work(
        "PPO, CartPole-v1, 1,024 envs, 32 steps, 4 epochs, batch 4,096. refrl picks its `torch` "
        "back end, and the peers step gymnasium's envs one by one",
        2 * 32 * 1024,
        1,
        "agent=ppo env=CartPole-v1 env.num_envs=1024 buffer.length=32 agent.epochs=4 "
        "agent.batch_size=4096",
        variants=("env.backend=gymnasium",),
    ),
    "ppo-lstm": Work(
        "Recurrent PPO, CartPole-v1, 8 of gymnasium's envs, 32 steps, 20 epochs, batch 256",
        *(2048, 1),
        "agent=ppo_lstm env=CartPole-v1 env.backend=gymnasium env.num_envs=8 buffer.length=32 "
        "agent.sequence_length=32 agent.epochs=20 agent.batch_size=256",
        peers=("sb3_contrib",),
    ),
    "her": Work(
        "SAC with hindsight, FetchReach-v4, 64×64, batch 256",
        *(500, 2, "agent=sac buffer=her env=FetchReach-v4 agent.hidden=[64,64]", 750),
        peers=("stable_baselines3",),
    ),
}


class Timing(NamedTuple):
    threads: int
    rates: list[float]  # Steps per second in each timed stretch.
    start_up: float  # Seconds from the launch to the first step.
    compiling: float  # Seconds by which the untimed stretches exceeded the steady rate.
    peak_bytes: int


def table(options: Options, name: str) -> str:
    work = WORK[name]
    timings = measure(work, options)
    ours = statistics.median(rate for timing in timings["refrl"] for rate in timing.rates)
    rows = []
    for trainer, turns in timings.items():
        rates = [rate for timing in turns for rate in timing.rates]
        rows.append(
            [
                trainer,
                turns[0].threads,
                *spread(rates),
                f"{ours / statistics.median(rates):.2f}×",
                f"{statistics.median(timing.start_up for timing in turns):.1f}",
                ", then ".join(f"{timing.compiling:.0f}" for timing in turns[:2]),
                figure(max(timing.peak_bytes for timing in turns) / 1e6),
            ]
        )
    header = ["trainer", "threads", "steps/s", "range", "refrl is"]
    header += ["start-up, s", "compiling, s", "peak MB"]
    return f"{work.title}\n\n{markdown_table(header, rows)}"


def measure(work: Work, options: Options) -> dict[str, list[Timing]]:
    """Each trainer's rounds. In the first, a peer tries one thread and all, and keeps the best."""
    trainers: dict[str, Callable[[], Timing]] = {"refrl": partial(time_refrl, work, options)}
    for variant in work.variants:
        trainers[f"refrl, {variant}"] = partial(time_refrl, work, options, variant)
    timings = {name: [time()] for name, time in trainers.items()}
    for peer, name in PEERS.items():
        if peer in options.peers and peer in work.peers:
            trials = [time_peer(work, options, peer, threads) for threads in _thread_counts()]
            timings[name] = [best := max(trials, key=lambda t: statistics.median(t.rates))]
            trainers[name] = partial(time_peer, work, options, peer, best.threads)
    for _ in range(options.rounds - 1):
        for name, time in trainers.items():
            timings[name].append(time())
    return timings


def time_refrl(work: Work, options: Options, *overrides: str) -> Timing:
    stretches = work.untimed + options.windows
    with tempfile.TemporaryDirectory() as folder:

        def lines() -> list[str]:
            file = Path(folder, "metrics.jsonl")
            return file.read_text().splitlines() if file.exists() else []

        finished = run_python(
            *(*_train_arguments(work, options), *overrides, "out=."),
            cwd=folder,
            status=128 + signal.SIGTERM,
            until=lambda: len(lines()) >= stretches,
        )
        clock = [0, *(json.loads(line)["time/seconds"] for line in lines()[:stretches])]
        summary = json.loads((file := Path(folder, "summary.json")).read_text())
        start = file.stat().st_mtime - summary["seconds"]
    rates, compiling = read_clock(work, clock)
    threads = summary["choices"]["threads"]
    return Timing(threads, rates, start - finished.launched, compiling, finished.peak_bytes)


def time_peer(work: Work, options: Options, peer: str, threads: int) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        printed = run_python(*_train_arguments(work, options), "--cfg=job", "--resolve", cwd=folder)
        request = {"peer": peer, "config": yaml.safe_load(printed.output), "threads": threads}
        request["stretches"] = work.untimed + options.windows
        finished = run_python("-m", f"{__package__}.peer_trainers", json.dumps(request), cwd=folder)
    clock = json.loads(finished.output.splitlines()[-1])
    rates, compiling = read_clock(work, clock)
    return Timing(threads, rates, clock[0] - finished.launched, compiling, finished.peak_bytes)


def read_clock(work: Work, clock: list[float]) -> tuple[list[float], float]:
    """The rates and the compile time, from the time at the start and at each stretch's end."""
    rates = [work.window / (end - start) for start, end in pairwise(clock[work.untimed :])]
    steady = (work.window * work.untimed - work.warmup_steps) / statistics.median(rates)
    return rates, max(0, clock[work.untimed] - clock[0] - steady)


def _train_arguments(work: Work, options: Options) -> list[str]:
    return [
        *("-m", "refrl.train", *work.overrides.split(), "tuned=none", f"device={options.device}"),
        *([f"agent.warmup_steps={work.warmup_steps}"] if work.warmup_steps else []),
        *("steps=1e9", f"log.every={work.window}", f"wandb.mode={WANDB}"),
        *("eval.every=1e9", "checkpoint.every=1e9", f"compile={options.compile}"),
    ]


def _thread_counts() -> list[int]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return sorted({1, min(cores or 1, 4), cores or 1})
