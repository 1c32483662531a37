"""Feeds a learner on the GPU from a replay buffer in host memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from refrl.buffers.base import Batch, Windows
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
        self._staged: Batch | Windows | None = None
        self._request: tuple[int, float | None] | None = None  # The size and γ of `_staged`.
        self._errors: tuple[Tensor, Tensor] | None = None
        self._errors_arrived = torch.cuda.Event() if self._stream else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.buffer, name)

    def __len__(self) -> int:
        return len(self.buffer)

    def sample(self, batch_size: int, *, gamma: float) -> Batch:
        return self._exchange(
            (batch_size, gamma), lambda: self.buffer.sample(batch_size, gamma=gamma)
        )

    def sample_windows(self, batch_size: int) -> Windows:
        return self._exchange((batch_size, None), lambda: self.buffer.sample_windows(batch_size))

    def update_priorities(self, index: Tensor, td_error: Tensor) -> None:
        if not self.buffer.prioritized:
            return
        if self._errors:
            self._await_errors()
            self.buffer.update_priorities(*self._errors)
        self._errors = index, td_error.detach().to("cpu", non_blocking=True, copy=True)
        if self._errors_arrived:
            self._errors_arrived.record(torch.cuda.current_stream(self.target))

    def check(self) -> None:
        """Covers the TD errors in flight too, or a checkpoint could hold a NaN."""
        self._await_errors()
        if self._errors and not self._errors[1].isfinite().all():
            self.buffer.update_priorities(*self._errors)
        self.buffer.check()

    def state_dict(self) -> dict[str, Any]:
        if self._stream:
            torch.cuda.synchronize(self.target)
        staged = map_leaves(Tensor.cpu, self._staged._asdict()) if self._staged else None
        in_flight = {"batch": staged, "request": self._request, "errors": self._errors}
        return self.buffer.state_dict() | {"prefetch": in_flight}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Also takes the state of a plain buffer, which has nothing in flight."""
        self.buffer.load_state_dict(state)
        in_flight = state.get("prefetch", {})
        staged = in_flight.get("batch")
        kind = Batch if staged and "discount" in staged else Windows
        self._staged = self._upload(kind(**map_leaves(Tensor.clone, staged))) if staged else None
        self._request, self._errors = in_flight.get("request"), in_flight.get("errors")

    def _exchange(self, request: tuple[int, float | None], draw: Callable[[], Any]) -> Any:
        """The staged batch, whose place a new one takes."""
        batch = self._staged
        if batch is None or self._request != request:
            batch, self._request = self._upload(draw()), request
        if self._stream:
            learner = torch.cuda.current_stream(self.target)
            learner.wait_stream(self._stream)
            map_leaves(lambda x: x.is_cuda and x.record_stream(learner), batch._asdict())
        self._staged = self._upload(draw())
        return batch

    def _await_errors(self) -> None:
        if self._errors_arrived:
            self._errors_arrived.synchronize()

    def _upload(self, batch: Any) -> Any:
        """Start the copy. The indices stay on the host, where they are needed."""
        fields = {name: value for name, value in batch._asdict().items() if name != "index"}
        if not self._stream:
            return batch._replace(**map_leaves(lambda x: x.to(self.target), fields))
        with torch.cuda.stream(self._stream):
            moved = map_leaves(lambda x: x.pin_memory().to(self.target, non_blocking=True), fields)
        return batch._replace(**moved)
