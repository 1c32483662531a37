"""Experience storage and sampling, usable without the rest of refrl. See docs/buffers.md."""

from refrl.buffers.base import Batch, Buffer
from refrl.buffers.prioritized import LapBuffer, PrioritizedBuffer
from refrl.buffers.replay import ReplayBuffer
from refrl.buffers.rollout import RolloutBuffer

__all__ = ["Batch", "Buffer", "LapBuffer", "PrioritizedBuffer", "ReplayBuffer", "RolloutBuffer"]
