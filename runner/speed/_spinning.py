"""Keeps a run's threads from spinning for each other on cores that other programs use too."""

import os

# By default a waiting thread spins for milliseconds. If the thread that it waits for has no core
# meanwhile, every parallel operation takes that long. This many rounds take microseconds.
SPINS = 500


def spin_briefly() -> None:
    """torch's OpenMP reads this when torch is first imported. The user's own setting wins."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
