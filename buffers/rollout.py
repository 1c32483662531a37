"""The latest steps of every env, for on-policy learning."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from refrl.buffers.base import Batch, Buffer
from refrl.errors import InputError
from refrl.nested import Nest, map_leaves


class RolloutBuffer(Buffer):
    """Holds `capacity / num_envs` steps of each env, rounded up, until it is cleared.

    `derived_fields` names the float32 scalars, such as values and advantages, that are not part
    of a transition. They are computed from the whole rollout and written with `set_field`.
    """

    def __init__(
        self,
        capacity: int,
        *,
        num_envs: int = 1,
        derived_fields: Sequence[str] = (),
        device: torch.device | str = "cpu",
        seed: int | None = None,
    ) -> None:
        super().__init__(capacity, num_envs, device, seed)
        self.derived_fields = list(derived_fields)
        self.steps_added = 0

    def __len__(self) -> int:
        return min(self.steps_added, self.rows) * self.num_envs

    @property
    def full(self) -> bool:
        return self.steps_added >= self.rows

    @property
    def field_names(self) -> list[str]:
        return [*self.example, *self.derived_fields]

    def clear(self) -> None:
        self.steps_added = 0

    def end_episodes(self) -> None:
        """Mark each env's unfinished episode as truncated."""
        if self.steps_added:
            newest = self._time_order()[-self.num_envs :]
            self.storage["truncated"][newest] |= ~self.storage["terminated"][newest]

    def by_time(self, name: str) -> Nest:
        """A copy of one field as [time, env, ...]."""
        return map_leaves(lambda x: x.unflatten(0, (-1, self.num_envs)), self.read(name)[name])

    def set_field(self, name: str, values: Tensor) -> None:
        """Write a derived field from [time, env] values."""
        shape = (len(self) // self.num_envs, self.num_envs)
        if name not in self.derived_fields or values.shape != shape:
            raise InputError(f"set_field takes one of {self.derived_fields}, of shape {shape}.")
        self.storage[name][self._time_order()] = values.detach().flatten()

    def chunks(self, name: str, chunk_size: int | None = None) -> Iterator[Nest]:
        """One field in the order of `read`, at most `chunk_size` rows at a time."""
        self._require_data()
        for index in self._time_order().split(chunk_size or len(self)):
            yield self._field(name, index)

    def minibatches(
        self, batch_size: int | None = None, epochs: int = 1, names: Sequence[str] = ()
    ) -> Iterator[dict[str, Nest]]:
        """Shuffled dicts of the named fields, or of all, with each row once per epoch.

        No `batch_size` means the whole rollout. All minibatches have one size: the last is padded
        with other rows, whose `weight` is 0 where that of the rest is 1.
        """
        self._require_data()
        size = len(self)
        batch_size = min(batch_size or size, size)
        position = torch.arange(-(-size // batch_size) * batch_size, device=self.device)
        weights = (position < size).float().split(batch_size)
        for _ in range(epochs):
            order = self.random.permutation(size, self.device)[position % size]
            for index, weight in zip(order.split(batch_size), weights, strict=True):
                fields = {name: self._field(name, index) for name in names or self.field_names}
                yield fields | {"index": index, "weight": weight}

    def sample(self, batch_size: int, *, gamma: float, replace: bool = True) -> Batch:
        self._require_data()
        if replace:
            index = self.random.integers(len(self), (batch_size,), self.device)
        elif batch_size <= len(self):
            index = self.random.permutation(len(self), self.device)[:batch_size]
        else:
            raise InputError(f"Cannot draw {batch_size} distinct transitions from {len(self)}.")
        return Batch(
            obs=self._field("obs", index),
            action=self._field("action", index),
            reward=self._field("reward", index),
            next_obs=self._field("next_obs", index),
            discount=gamma * ~self._field("terminated", index),
            weight=torch.ones(batch_size, device=self.device),
            index=index,
            fields=self._further_fields(index),
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"steps_added": self.steps_added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.steps_added = state["steps_added"]

    def _append(self, block: dict[str, Nest]) -> None:
        steps = len(block["reward"])
        done = max(0, steps - self.rows)
        while done < steps:  # Twice at most: up to the ring's end, and on from its start.
            row = (self.steps_added + done) % self.rows
            count = min(steps - done, self.rows - row)
            part = block if count == steps else map_leaves(lambda x: x[done : done + count], block)  # noqa: B023
            self._write(part, slice(row * self.num_envs, (row + count) * self.num_envs))
            done += count
        self.steps_added += steps

    def _write(self, block: dict[str, Nest], slots: slice) -> None:
        map_leaves(lambda new, stored: stored[slots].copy_(new.flatten(0, 1)), block, self.storage)

    def _time_order(self) -> Tensor:
        oldest = self.steps_added * self.num_envs - len(self)
        return torch.arange(oldest, oldest + len(self), device=self.device) % self.slots

    def _stored(self, example: dict[str, Nest]) -> dict[str, Nest]:
        return example | {name: torch.zeros(()) for name in self.derived_fields}

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"derived_fields": self.derived_fields}
