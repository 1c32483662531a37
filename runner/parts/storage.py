"""Makes the run's buffer: no larger than the run can fill, and where it fits."""

from typing import Any

import psutil
import torch
from omegaconf import DictConfig

from refrl._attributes import note_as_built
from refrl.agents.base import Agent
from refrl.buffers._demonstrations import WithDemonstrations
from refrl.buffers.prefetch import Prefetcher
from refrl.envs.base import TensorEnv
from refrl.errors import InputError
from refrl.nested import Nest
from refrl.randomness import derive_seed
from refrl.runner._cgroups import cgroup_room as cgroup_room
from refrl.runner._cgroups import memory_room
from refrl.runner.console import say
from refrl.runner.parts._goals import goal_arguments
from refrl.runner.parts._loading import load_files as load_files
from refrl.runner.parts._loading import rows_to_load as rows_to_load
from refrl.runner.parts.build import constructor_arguments
from refrl.runner.settings._classes import arguments_of, load_class
from refrl.runner.settings.config import plain
from refrl.runner.speed.device import resolve_device

# A GPU keeps the buffer only if it has this many times the room, to leave some for learning.
GPU_HEADROOM = 2.5


def build_buffer(
    config: DictConfig,
    agent: Agent,
    example: dict[str, Nest],
    loaded_rows: int = 0,
    least_capacity: int = 0,
    env: TensorEnv | None = None,
) -> Any:
    """An empty, allocated buffer for transitions like `example`, that feeds `agent`'s device.

    A buffer that relabels goals needs the `env`.
    """
    settings = plain(config.buffer)
    buffer_class = load_class("buffer", settings["_target_"])
    from_env = goal_arguments(config, env, agent, arguments_of(buffer_class)) if env else {}
    settings |= from_env
    own = settings | agent.buffer_arguments
    window = own.get("horizon") or own.get("n_step", 1)
    fraction = settings.get("demo_fraction")
    rows = max((0 if fraction else loaded_rows) + _rows_of_run(config, window), least_capacity)
    given = buffer_class.run_arguments(own, rows, config.env.history)
    runner_keys = tuple(settings.keys() - given.keys())
    arguments = constructor_arguments("buffer", settings, buffer_class, runner_keys)
    arguments |= {key: value for key, value in given.items() if value != settings.get(key, ...)}
    arguments |= {"num_envs": config.env.num_envs, "seed": derive_seed(config.seed, "buffer")}

    variants = [arguments]
    if fraction:
        apart = {"capacity": max(loaded_rows, window + 2), "num_envs": 1}
        variants.append(arguments | apart | {"seed": derive_seed(config.seed, "demonstrations")})

    def allocated(device: torch.device) -> list[Any]:
        buffers = [buffer_class(**variant, device=device) for variant in variants]
        for buffer in buffers:
            buffer.allocate(example)
            note_as_built(buffer)
        return buffers

    needed = sum(buffer.nbytes for buffer in allocated(torch.device("meta")))
    device = place(
        needed, settings["device"] if "device" in runner_keys else str(agent.device), agent.device
    )
    buffer, *others = allocated(device)
    if fraction:
        buffer = WithDemonstrations(buffer, others[0], fraction)
    say(f"Buffer: {settings['name']}, {buffer.slots:,} rows, {size_text(needed)} on {device}")
    return buffer if device == agent.device else Prefetcher(buffer, agent.device)


def place(needed: int, setting: str, learner: torch.device) -> torch.device:
    """The device for a buffer of `needed` bytes."""
    if setting == "auto":
        fits = learner.type == "cpu" or GPU_HEADROOM * needed <= free_bytes(learner)
        device = learner if fits else torch.device("cpu")
    else:
        as_learner = setting == learner.type or setting == str(learner)
        device = learner if as_learner else resolve_device(setting, "buffer.device")
        if device.type == "cuda" and device != learner:
            raise InputError(f"buffer.device={setting} must be cpu or the run's device, {learner}.")
    if needed > (free := free_bytes(device)):
        raise InputError(
            f"The buffer needs {size_text(needed)} ({needed:,} bytes), and {device} has "
            f"{size_text(free)} ({free:,} bytes) free. Lower buffer.capacity."
        )
    return device


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return min([psutil.virtual_memory().available, *memory_room()])


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _rows_of_run(config: DictConfig, window: int) -> int:
    """The most rows that the run can write. An episode of one step takes two."""
    envs = config.env.num_envs
    decisions = 0 if config.offline else -(-config.steps // (envs * config.env.action_repeat))
    return envs * max(2 * decisions, window + 2)
