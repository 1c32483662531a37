"""Times how collection scales with Ray samplers. Run it on an otherwise idle machine."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import gymnasium as gym
import hydra
import numpy as np

from refrl.errors import RefrlError
from refrl.runner.assembly import assemble
from refrl.runner.cli import prepare_hydra
from refrl.runner.config import checked
from refrl.runner.folder import RunFolder
from refrl.runner.launch import CONFIG_FOLDER


class SlowEnv(gym.Env[Any, Any]):
    """It has HalfCheetah's spaces, and sleeps in each step."""

    def __init__(self, milliseconds: float) -> None:
        self.seconds = milliseconds / 1000
        self.observation_space = gym.spaces.Box(-1, 1, (17,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (6,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.np_random.random(17, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        time.sleep(self.seconds)
        return self.np_random.random(17, np.float32), 0.0, False, False, {}


class Round(NamedTuple):
    """Seconds per step."""

    collecting: float
    storing: float  # The part of that in which the learner was not waiting.
    learning: float


def measure(workers: int, milliseconds: float, decisions: int, rounds: int) -> Round:
    """The medians over rounds of a real PPO run, after one round that is not timed."""
    overrides = ["agent=ppo", "collector=ray", f"collector.workers={workers}", "env=custom"]
    overrides += ["env.id=refrl.scripts.benchmark_ray:SlowEnv", "env.max_episode_steps=1000"]
    overrides += [f"+env.kwargs.milliseconds={milliseconds}", f"buffer.length={decisions}"]
    overrides += ["steps=1e9", "device=cpu", "threads=1", "compile=false", "wandb.mode=disabled"]
    overrides += ["collector.timeout=600"]
    prepare_hydra(overrides)
    with hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        composed = hydra.compose("config", overrides)
    with ExitStack() as resources:
        composed.out = resources.enter_context(tempfile.TemporaryDirectory())
        config = checked(composed)
        with redirect_stdout(StringIO()):
            loop = assemble(config, RunFolder(config), resources)
        step, timed = 0, []
        for _ in range(1 + rounds):
            start = time.perf_counter()
            while not loop.buffer.full:
                step = loop.collector.collect(step)
            collected, waited = time.perf_counter(), loop.collector.metrics()["time/fetch_seconds"]
            loop.agent.update(loop.buffer)
            seconds = collected - start, collected - start - waited, time.perf_counter() - collected
            timed.append([part / (workers * decisions) for part in seconds])
    return Round(*map(statistics.median, zip(*timed[1:], strict=True)))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8], help="to compare")
    parser.add_argument("--milliseconds", type=float, default=5, help="the sleep in each step")
    parser.add_argument("--decisions", type=int, default=1000, help="of each env in a round")
    parser.add_argument("--rounds", type=int, default=3, help="to time")
    arguments = parser.parse_args(argv)
    if min(*arguments.workers, arguments.decisions, arguments.rounds) < 1:
        parser.error("--workers, --decisions and --rounds must be at least 1")
    if not arguments.milliseconds >= 0:
        parser.error("--milliseconds must be at least 0")

    print(f"PPO on an env that sleeps {arguments.milliseconds:g} ms a step, one env a sampler\n")
    print(
        "| samplers | steps/s collecting | speed-up | ms storing | ms learning | steps/s in all |"
    )
    print("|---|---|---|---|---|---|")
    first = None
    for workers in arguments.workers:
        try:
            took = measure(workers, arguments.milliseconds, arguments.decisions, arguments.rounds)
        except RefrlError as error:
            sys.exit(f"Error: {error}")
        first = first or took
        print(
            f"| {workers} | {1 / took.collecting:.0f} | {first.collecting / took.collecting:.2f} "
            f"| {1000 * took.storing:.3f} | {1000 * took.learning:.3f} "
            f"| {1 / (took.collecting + took.learning):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
