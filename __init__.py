"""refrl, a reference reinforcement-learning trainer.

Nothing is imported eagerly, so that `--help` and config errors never wait for torch.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name == "load_policy":
        from refrl.runner.policies.policy import load_policy

        return load_policy
    raise AttributeError(f"module 'refrl' has no attribute {name!r}")
