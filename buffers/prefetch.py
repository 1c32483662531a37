"""Feeds a learner on the GPU from a replay buffer in host memory."""

from typing import Any

import torch
from torch import Tensor

from refrl.buffers.base import Batch
from refrl.buffers.replay import ReplayBuffer
from refrl.nested import map_leaves


class Prefetcher:
    """Stands in for `buffer`, and hands out batches that are already on `device`.

    Each call of `sample` returns the batch that the previous call drew, and draws the next while
    the GPU is busy. TD errors travel back in the same way, one call late. The order of all this
    is fixed, so a run does not depend on which processor is ahead.
    """

    def __init__(self, buffer: ReplayBuffer, device: torch.device) -> None:
        self.buffer = buffer
        self.target = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._staged: Batch | None = None
        self._errors: tuple[Tensor, Tensor] | None = None
        self._errors_arrived = torch.cuda.Event() if self._stream else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.buffer, name)

    def __len__(self) -> int:
        return len(self.buffer)

    def sample(self, batch_size: int, *, gamma: float) -> Batch:
        batch = self._staged or self._upload(self.buffer.sample(batch_size, gamma=gamma))
        if self._stream:
            learner = torch.cuda.current_stream(self.target)
            learner.wait_stream(self._stream)
            map_leaves(lambda x: x.is_cuda and x.record_stream(learner), batch._asdict())
        self._staged = self._upload(self.buffer.sample(batch_size, gamma=gamma))
        return batch

    def update_priorities(self, index: Tensor, td_error: Tensor) -> None:
        if not self.buffer.prioritized:
            return
        if self._errors:
            self._await_errors()
            self.buffer.update_priorities(*self._errors)
        self._errors = index, td_error.to("cpu", non_blocking=True)
        if self._errors_arrived:
            self._errors_arrived.record(torch.cuda.current_stream(self.target))

    def state_dict(self) -> dict[str, Any]:
        if self._stream:
            torch.cuda.synchronize(self.target)
        staged = self._staged._asdict() if self._staged else None
        return self.buffer.state_dict() | {"prefetch": {"batch": staged, "errors": self._errors}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer.load_state_dict(state)
        in_flight = state.get("prefetch", {"batch": None, "errors": None})
        self._staged = in_flight["batch"] and self._upload(Batch(**in_flight["batch"]))
        self._errors = in_flight["errors"]

    def _await_errors(self) -> None:
        if self._errors_arrived:
            self._errors_arrived.synchronize()

    def _upload(self, batch: Batch) -> Batch:
        """Start the copy. The indices stay on the host, where they are needed."""
        fields = {name: value for name, value in batch._asdict().items() if name != "index"}
        if not self._stream:
            return batch._replace(**map_leaves(lambda x: x.to(self.target), fields))
        with torch.cuda.stream(self._stream):
            moved = map_leaves(lambda x: x.pin_memory().to(self.target, non_blocking=True), fields)
        return batch._replace(**moved)
