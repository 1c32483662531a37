"""What Hydra knows of how this run was launched: the files it chose, and whether it is a sweep."""

import hashlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from refrl.errors import InputError

CONFIG_FOLDER = Path(__file__).resolve().parents[1] / "configs"
LONGEST_JOB_NAME = 120


def in_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def chosen(group: str) -> str | None:
    """The option that Hydra took from a group. None outside Hydra, or if it took none."""
    return HydraConfig.get().runtime.choices.get(group) if HydraConfig.initialized() else None


def tuned_file() -> Path | None:
    """The file of tuned settings that Hydra found for this agent and env, if it found one."""
    choice = chosen("tuned")
    if choice in (None, "none"):
        return None
    for source in HydraConfig.get().runtime.config_sources:
        if (file := Path(source.path, "tuned", f"{choice}.yaml")).is_file():
            return file
    if choice != f"{chosen('agent')}/{chosen('env')}":
        raise InputError(f"There is no tuned/{choice}.yaml. Write tuned=AGENT/ENV, or tuned=none.")
    return None


def job_name(overrides: Iterable[str], left_out: Collection[str]) -> str:
    """A folder's name from a job's overrides, other than those of the keys `left_out`."""
    exact = ",".join(sorted(o for o in overrides if o.partition("=")[0] not in left_out))
    name = re.sub(r"[^\w=,.+-]+", "_", exact, flags=re.ASCII)[:LONGEST_JOB_NAME]
    if name == exact:
        return name or "job"
    return f"{name}-{hashlib.sha256(exact.encode()).hexdigest()[:8]}"
