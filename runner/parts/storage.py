"""Makes the run's buffer: no larger than the run can fill, and where it fits."""

from pathlib import Path
from typing import Any

import psutil
import torch
from omegaconf import DictConfig

from refrl._attributes import note_as_built
from refrl.agents.base import Agent
from refrl.buffers.experience import EXPERIENCE, load_experience
from refrl.buffers.prefetch import Prefetcher
from refrl.envs._privileged import dropped
from refrl.envs.base import TensorEnv
from refrl.envs.history import History
from refrl.envs.multitask import MultitaskEnv
from refrl.errors import InputError
from refrl.nested import Nest
from refrl.randomness import derive_seed
from refrl.runner.console import say, warn
from refrl.runner.parts._goals import goal_arguments
from refrl.runner.parts.build import constructor_arguments
from refrl.runner.settings._classes import arguments_of, load_class
from refrl.runner.settings.config import plain, task_label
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
    rows = max(loaded_rows + _rows_of_run(config, window), least_capacity)
    given = buffer_class.run_arguments(own, rows, config.env.history)
    runner_keys = tuple(settings.keys() - given.keys())
    arguments = constructor_arguments("buffer", settings, buffer_class, runner_keys)
    arguments |= {key: value for key, value in given.items() if value != settings.get(key, ...)}
    arguments |= {"num_envs": config.env.num_envs, "seed": derive_seed(config.seed, "buffer")}

    def allocated(device: torch.device) -> Any:
        buffer = buffer_class(**arguments, device=device)
        buffer.allocate(example)
        note_as_built(buffer)
        return buffer

    needed = allocated(torch.device("meta")).nbytes
    device = place(
        needed, settings["device"] if "device" in runner_keys else str(agent.device), agent.device
    )
    buffer = allocated(device)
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
    group = _own_cgroup()
    return min([psutil.virtual_memory().available, *(cgroup_room(group) if group else [])])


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


def rows_to_load(config: DictConfig) -> int:
    """The rows that the files of `buffer.load` will take."""
    rows = 0
    for path in config.buffer.get("load", []):
        contents = EXPERIENCE.load(Path(path).expanduser())
        rows += len(contents["rows"]["filled"]) + config.env.num_envs
        if (repeat := contents.get("action_repeat")) not in (None, config.env.action_repeat):
            raise InputError(f"{path} was recorded with env.action_repeat={repeat}. Use the same.")
    return rows


def _statistics_of_files(config: DictConfig) -> dict[str, Any]:
    """Of the wrappers behind which the newest file of `buffer.load` was recorded."""
    newest = [Path(path).expanduser() for path in [*config.buffer.get("load", [])][-1:]]
    return EXPERIENCE.load(newest[0]).get("statistics", {}) if newest else {}


def load_files(config: DictConfig, buffer: Any, env: TensorEnv) -> None:
    """Fill the buffer from `buffer.load`. A multi-task run also takes its tasks' own files."""
    label, inner = task_label(config), env.env if isinstance(env, History) else env
    hidden = () if config.agent.get("privileged_critic") else env.privileged_keys

    def convert(fields: dict[str, Nest], task: str | None) -> dict[str, Nest]:
        fields = fields | {"obs": dropped(fields["obs"], hidden)}
        if isinstance(inner, MultitaskEnv) and task != label:
            if task not in inner.envs:
                raise InputError(
                    f"buffer.load has experience of {task}, which is not in env.tasks."
                )
            return inner.adopt(fields, task)
        if task not in (None, label):
            warn(f"buffer.load has experience of {task}, and this run is on {label}.")
        return fields

    load_experience(buffer, [Path(path).expanduser() for path in config.buffer.load], convert)
    say(f"Loaded {len(buffer):,} transitions")
    if rows_to_load(config) > buffer.slots:
        warn(
            "buffer.load has more than fits, so its first rows are left out. Raise buffer.capacity."
        )
    if config.offline and not buffer.ready:
        raise InputError(
            f"buffer.load has no episode with a whole window of {buffer.window} steps."
        )


def _own_cgroup() -> Path | None:
    try:
        return Path(
            "/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().split("0::/")[1].strip()
        )
    except (OSError, IndexError):
        return None


def cgroup_room(own: Path) -> list[int]:
    """What each memory limit of a container or a cluster job leaves, under Linux's cgroup v2."""
    room = []
    for group in (own, *own.parents):
        limit = group / "memory.max"
        if limit.is_file() and (text := limit.read_text().strip()) != "max":
            usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            room.append(int(text) - int(usage["anon"]))
    return room
