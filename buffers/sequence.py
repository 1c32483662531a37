"""Uniform replay of whole sequences, for agents that learn a model."""

from typing import Any

from refrl.buffers.replay import ReplayBuffer


class SequenceBuffer(ReplayBuffer):
    """`sample_windows` gives `horizon` consecutive transitions of one episode.

    The prioritized buffers do the same when they are given a `horizon`.
    """

    def __init__(self, capacity: int, *, horizon: int, **replay: Any) -> None:
        super().__init__(capacity, horizon=horizon, **replay)
