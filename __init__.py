"""refrl, a reference reinforcement-learning trainer.

Nothing is imported eagerly, so that `--help` and config errors never wait for torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {"load_policy": "refrl.runner.policies.policy", "Hook": "refrl.runner.hooks"}


def __getattr__(name: str) -> Any:
    if name == "train":
        return import_module("refrl.train")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'refrl' has no attribute {name!r}")
