"""Kills runs at random moments until they finish, and compares each with an unbroken one.

It takes minutes and depends on the clock, so it is no part of the test suite:

    .venv/bin/python tests/random_kills.py 50
"""

import random
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parent / "support")]
from runs import TINY, assert_same_run, command_line, train  # noqa: E402

# Saving takes about half of the time, so that many kills fall inside a save.
COMMON = ["env=Hopper-v5", "env.num_envs=2", "checkpoint.every=6", "log.every=10"]
REPLAY = ["buffer=per", "buffer.capacity=100", "steps=800"]
CASES = {
    "sac": [*REPLAY, "buffer.n_step=3"],
    "td3": [*REPLAY, "buffer.n_step=3"],
    "ppo": ["steps=1200"],
    "tdmpc2": [*REPLAY, "steps=600"],
}


def kill_until_finished(out, overrides, seconds):
    """Returns the number of kills, and of those that cut a file short."""
    kills = cut = 0
    while True:
        line = command_line(*overrides, f"out={out}")
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
            next((text for text in process.stdout if text.startswith("Updates:")), None)
            try:
                assert process.wait(random.uniform(0, seconds)) == 0
                return kills, cut
            except subprocess.TimeoutExpired:
                process.kill()
        kills += 1
        cut += any(out.glob(".*.partial"))


def main(wanted):
    total = 0
    for seed, agent in enumerate(cycle(CASES)):
        overrides = [*TINY[agent], *COMMON, *CASES[agent], f"seed={seed}"]
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            train(Path(folder, "straight"), *overrides)
            longest = (time.perf_counter() - start) / 7  # For about 14 kills a run.
            kills, cut = kill_until_finished(Path(folder, "broken"), overrides, longest)
            assert_same_run(Path(folder, "straight"), Path(folder, "broken"))
        total += kills
        print(f"Equal: {agent} after {kills} kills, {cut} of them inside a save", flush=True)
        if total >= wanted and seed + 1 >= len(CASES):
            return


if __name__ == "__main__":
    main(int(sys.argv[1]))
