"""Stops runs at random, in every way, until they finish. Each must equal an unbroken one.

It takes minutes and depends on the clock, so it is no part of the test suite:

    .venv/bin/python tests/random_kills.py 50
"""

import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parent / "support")]
from on_ranks import started  # noqa: E402
from runs import TINY, assert_same_run, command_line  # noqa: E402

from refrl.runner.output.folder import read_summary as summary  # noqa: E402

# Saving takes about half of the time, so that many kills fall inside a save.
COMMON = ["env=Hopper-v5", "env.num_envs=2", "checkpoint.every=6", "log.every=10"]
REPLAY = ["buffer=per", "buffer.capacity=100", "steps=800"]
CASES = {
    "sac": [*REPLAY, "buffer.n_step=3"],
    "td3": [*REPLAY, "buffer.n_step=3"],
    "ppo": ["steps=1200"],
    "tdmpc2": [*REPLAY, "steps=600"],
}
RUNS = [("ppo", 2), ("sac", 1), ("tdmpc2", 2), ("ppo", 1), ("td3", 2), ("tdmpc2", 1)]


WAYS = ["SIGKILL", "SIGTERM", "SIGHUP", "a closed pipe, and then SIGKILL"]


def stop_until_finished(out, overrides, size, seconds, stops):
    """Each stop befalls one rank. `stops` counts them by kind."""
    while True:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with started(command_line(*overrides, f"out={out}"), size, **pipes) as processes:
            next((text for text in processes[0].stdout if text.startswith("Updates:")), None)
            way, victim = random.choice(WAYS), random.choice(processes)
            if "pipe" in way:
                processes[0].stdout.close()
            with suppress(subprocess.TimeoutExpired):
                victim.wait(random.uniform(0, seconds))
            number = getattr(signal, way.split()[-1])
            victim.send_signal(number)
            codes = [process.wait(60) for process in processes]
        # The others of a killed rank end with an error.
        assert set(codes) <= {0, -number, 128 + number, int(size > 1)}, (way, codes)
        if not any(codes):
            return
        if summary(out).get("status") != "finished":
            stops.update([way, *["on one of two ranks"] * (size > 1)])
            stops["inside a save"] += any(out.rglob(".*.partial"))


def main(wanted):
    stops = Counter()
    for seed, (agent, size) in enumerate(cycle(RUNS)):
        overrides = [*TINY[agent], *COMMON, *CASES[agent], f"seed={seed}"]
        with tempfile.TemporaryDirectory() as folder:
            straight, broken = Path(folder, "straight"), Path(folder, "broken")
            line = command_line(*overrides, f"out={straight}")
            with started(line, size, stdout=subprocess.DEVNULL) as processes:
                assert not any(process.wait() for process in processes)
            longest = summary(straight)["seconds"] / 4  # For about eight stops a run.
            stop_until_finished(broken, overrides, size, longest, stops)
            assert_same_run(straight, broken)
        print(f"Equal: {agent} on {size} rank(s). Stops so far: {dict(stops)}", flush=True)
        if sum(stops[way] for way in WAYS) >= wanted and seed + 1 >= len(RUNS):
            return


if __name__ == "__main__":
    main(int(sys.argv[1]))
