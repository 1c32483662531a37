"""Times TD-MPC2's planning and updating, eager and compiled."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from time import perf_counter

import hydra
import torch

from refrl.runner.assembly import assemble
from refrl.runner.cli import prepare_hydra
from refrl.runner.config import checked
from refrl.runner.folder import RunFolder
from refrl.runner.launch import CONFIG_FOLDER

ENV = "HalfCheetah-v5"
RANDOM_STEPS = 500
# The first calls compile, and on a GPU capture.
UNTIMED_CALLS = {"cpu": 1, "cuda": 5}


def measure(
    device: str, calls: int, compile: bool, overrides: Sequence[str] = ()
) -> dict[tuple[str, str], list[float]]:
    """The seconds of each call, by work and by kind of code. They take turns."""
    seconds = defaultdict(list)
    with ExitStack() as resources:
        kinds = {"eager": False} | ({"compiled": True} if compile else {})
        works = {
            (name, code): work
            for code, compiled in kinds.items()
            for name, work in _works(
                [f"device={device}", f"compile={compiled}", *overrides], resources
            ).items()
        }
        untimed = UNTIMED_CALLS[torch.device(device).type]
        for _ in range(untimed + calls):
            for key, work in works.items():
                start = perf_counter()
                work()
                if torch.device(device).type == "cuda":
                    torch.cuda.synchronize()
                seconds[key].append(perf_counter() - start)
    return {key: seconds[key][untimed:] for key in sorted(seconds)}


def _works(overrides: list[str], resources: ExitStack) -> dict[str, Callable[[], object]]:
    """One decision with its env step, and one update with its sampling, of a real run."""
    out = resources.enter_context(tempfile.TemporaryDirectory())
    overrides = ["agent=tdmpc2", f"env={ENV}", "wandb.mode=disabled", *overrides]
    prepare_hydra(overrides)
    with hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        composed = hydra.compose("config", overrides)
    composed.out = out
    config = checked(composed)
    with redirect_stdout(StringIO()):
        loop = assemble(config, RunFolder(config), resources)
    for _ in range(RANDOM_STEPS):
        loop.collector.collect(0)
    loop.agent.progress = loop.agent.progress._replace(step=config.steps)  # Past the warm-up.
    return {
        "plan": lambda: loop.collector.collect(0),
        "update": lambda: loop.agent.update(loop.buffer),
    }
