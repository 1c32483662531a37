"""Uniform replay of n-step windows, with each observation stored once."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from refrl.buffers.base import Batch, Buffer
from refrl.buffers.returns import n_step_return, reached
from refrl.buffers.sum_tree import SumTree
from refrl.errors import InputError
from refrl.nested import Nest, leaves, map_leaves


class ReplayBuffer(Buffer):
    """Each env fills a column of the ring at its own pace.

    A row holds an observation and, if it is `filled`, the transition taken from it. The next
    observation is always in the next row, so an episode's last one takes an unfilled row. A
    transition whose `obs` is not the previous `next_obs` starts a new episode, and the previous
    transition becomes truncated.

    With a `history` of k, observations come and go as [k, ...] stacks that are zero-padded at an
    episode's start, and only the newest frame of each is stored.

    A row is sampled in proportion to its mass in `tree`: 0 if it cannot start a window, else 1.
    """

    captured_methods: Any = ("_write", "_draw")
    # The critic's loss is squared up to this TD error and linear beyond. None is always squared.
    huber_threshold: float | None = None
    prioritized = False

    def __init__(
        self,
        capacity: int,
        *,
        num_envs: int = 1,
        n_step: int = 1,
        history: int = 1,
        device: torch.device | str = "cpu",
        seed: int | None = None,
    ) -> None:
        super().__init__(capacity, num_envs, device, seed)
        if n_step < 1 or history < 1:
            raise InputError(f"n_step ({n_step}) and history ({history}) must be at least 1.")
        if self.rows < n_step + 2:
            raise InputError(
                f"buffer.capacity={capacity} is too small for {num_envs} envs and n_step={n_step}. "
                f"Raise it to at least {(n_step + 2) * num_envs}."
            )
        self.n_step = n_step
        self.history = history
        self.rows += history  # For the newest next observation, and the oldest row's history.
        self.filled = torch.zeros(self.slots, dtype=torch.bool, device=self.device)
        self.first = torch.zeros_like(self.filled)  # Whether the row starts an episode.
        self.all_envs = torch.arange(num_envs, device=self.device)
        # Where each column's newest next observation is, counting on past the ring's end.
        self.head = self.all_envs - num_envs
        self.tree = SumTree(self.slots, self.device, track_max=self.prioritized)
        self._ready = False

    def __len__(self) -> int:
        return int(self._held(torch.arange(self.slots, device=self.device)).sum())

    @property
    def ready(self) -> bool:
        """Whether a window can be sampled. Once true it stays so, and no longer asks the device."""
        self._ready = self._ready or bool(self.tree.total() > 0)
        return self._ready

    def extend(self, block: Mapping[str, Nest], envs: Sequence[int] | None = None) -> None:
        """Append consecutive steps, each field [time, env, ...], to all envs or only to `envs`."""
        if envs is None:
            return super().extend(block)
        if len(set(envs) & set(range(self.num_envs))) != len(envs):
            raise InputError(f"envs={envs} must be distinct, from 0 to {self.num_envs - 1}.")
        checked = self._checked(block, (len(block.get("reward", ())), len(envs)))
        self._append(checked, self.all_envs[list(envs)])

    def end_episodes(self) -> None:
        """Mark each env's unfinished episode as truncated."""
        if self.storage:
            newest = self.offset(self.head, -1)
            self.storage["truncated"][newest] |= self.is_open(newest)
            self.refresh(self.span(self.head, -self.n_step, 0).flatten())

    def sample(self, batch_size: int, *, gamma: float, replace: bool = True) -> Batch:
        if not self.ready:
            raise InputError(f"The buffer holds no window of {self.n_step} steps yet. Add more.")
        if replace:
            return self._draw(self.random.uniform((batch_size,), self.device, torch.float64), gamma)
        # The exponential race of Efraimidis and Spirakis (2006). It visits every row.
        mass = self.tree.leaves
        if batch_size > (available := int(mass.count_nonzero())):
            raise InputError(f"Cannot draw {batch_size} distinct windows from {available}.")
        draws = self.random.uniform(mass.shape, self.device, torch.float64)
        keys = torch.where(mass > 0, (-draws).log1p() / mass, -torch.inf)
        return self._gather(keys.topk(batch_size).indices, gamma)

    def update_priorities(self, index: Tensor, td_error: Tensor) -> None:
        """Tell the buffer the TD errors of the batch at `index`. Uniform replay ignores them."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.tree.rebuild()
        self._ready = False

    def offset(self, index: Tensor, steps: Tensor | int) -> Tensor:
        """The index that lies `steps` rows later in the same column."""
        return (index + steps * self.num_envs) % self.slots

    def span(self, index: Tensor, start: int, stop: int) -> Tensor:
        """The indices from `start` to `stop` − 1 rows after each `index`, as [row, index]."""
        return self.offset(index, torch.arange(start, stop, device=self.device)[:, None])

    def is_open(self, index: Tensor) -> Tensor:
        """Whether the row holds a transition after which its episode goes on."""
        return self.filled[index] & ~self._ends(index)

    def refresh(self, index: Tensor, rewritten: Tensor | None = None) -> None:
        """Give mass to those rows that can start a window, and take it from the rest.

        `rewritten` marks the rows whose old contents are gone.
        """
        self.tree.set(index, self._startable(index).float())

    def _append(self, block: dict[str, Nest], envs: Tensor | None = None) -> None:
        envs = self.all_envs if envs is None else envs
        steps = len(block["reward"])
        # A step takes at most two rows, and one write must not lap itself.
        most = (self.rows - self.n_step - self.history) // 2
        if 0 < steps <= most:
            return self._write(block, envs)
        for start in range(max(0, steps - self.rows), steps, most):
            self._write(map_leaves(lambda x, t=start: x[t : t + most], block), envs)

    def _write(self, block: dict[str, Nest], envs: Tensor) -> None:
        fields = dict(block)
        obs, next_obs = self._frame(fields.pop("obs"), 2), self._frame(fields.pop("next_obs"), 2)
        head = self.head[envs]
        newest = self.offset(head, -1)

        # Which steps start an episode? One that does so unannounced truncates its predecessor.
        ends = fields["terminated"] | fields["truncated"]
        follows_open = torch.cat([self.is_open(newest)[None], ~ends[:-1]])
        expected = map_leaves(
            lambda stored, new: torch.cat([stored[head % self.slots][None], new[:-1]]),
            self.storage["obs"],
            next_obs,
        )
        first = ~follows_open
        for one, other in zip(leaves(obs), leaves(expected), strict=True):
            first = first | (one != other).reshape(*ends.shape, -1).any(2)
        cuts = first & follows_open
        self.storage["truncated"][newest] |= cuts[0]
        cut_after = torch.cat([cuts[1:], torch.zeros_like(cuts[:1])])
        fields["truncated"] = fields["truncated"] | cut_after

        # An episode's first step skips the row that holds the previous one's last observation.
        advance = (1 + first).cumsum(0)
        index, after = self.offset(head, advance - 1), self.offset(head, advance)
        _put(self.storage["obs"], after, next_obs)
        self.filled.index_fill_(0, after.flatten(), False)
        self.first.index_fill_(0, after.flatten(), False)
        _put(self.storage, index, fields | {"obs": obs})
        self.filled.index_fill_(0, index.flatten(), True)
        self.first[index] = first
        self.head[envs] = head + advance[-1] * self.num_envs

        # Earlier rows may have completed their windows, and the oldest ones lost their history.
        steps = torch.arange(1 - self.n_step, 2 * len(ends) + self.history, device=self.device)
        rewritten = (steps[:, None] >= 0) & (steps[:, None] <= advance[-1])
        self.refresh(self.offset(head, steps[:, None]).flatten(), rewritten.flatten())

    def _startable(self, index: Tensor) -> Tensor:
        """Whether each row holds a transition, and the whole window after it is in the ring."""
        startable = self._held(index)
        if self.n_step > 1:
            window = self.span(index, 0, self.n_step)
            startable &= (self.filled[window] | ~reached(self._ends(window))).all(0)
        return startable

    def _held(self, index: Tensor) -> Tensor:
        """Whether each row holds a transition, none of whose history has been overwritten."""
        if self.history == 1:
            return self.filled[index]
        past = self.span(index, 1 - self.history, 1).flip(0)
        return (self.filled[past] | ~reached(self.first[past])).all(0)

    def _draw(self, uniform: Tensor, gamma: float) -> Batch:
        return self._gather(self.tree.find(uniform), gamma)

    def _gather(self, index: Tensor, gamma: float) -> Batch:
        window = self.span(index, 0, self.n_step)
        outcomes = [self.storage[name][window] for name in ("reward", "terminated", "truncated")]
        reward, discount, steps = n_step_return(outcomes[0], outcomes[1], outcomes[2], gamma)
        return Batch(
            obs=self._observation(index),
            action=self._field("action", index),
            reward=reward,
            next_obs=self._observation(self.offset(index, steps)),
            discount=discount,
            weight=self._weight(index),
            index=index,
            fields=self._further_fields(index),
        )

    def _weight(self, index: Tensor) -> Tensor:
        return torch.ones(len(index), device=self.device)

    def _observation(self, index: Tensor) -> Nest:
        if self.history == 1:
            return map_leaves(lambda frames: frames.index_select(0, index), self.storage["obs"])
        past = self.span(index, 1 - self.history, 1).flip(0)
        past, padding = past.flip(0).T, ~reached(self.first[past]).flip(0).T

        def stack(frames: Tensor) -> Tensor:
            return frames[past].masked_fill_(padding.view(past.shape + (1,) * (frames.ndim - 1)), 0)

        return map_leaves(stack, self.storage["obs"])

    def _frame(self, obs: Nest, axis: int) -> Nest:
        """The newest frame of observations whose history, if any, is on `axis`."""
        return obs if self.history == 1 else map_leaves(lambda x: x.select(axis, -1), obs)

    def _ends(self, index: Tensor) -> Tensor:
        return self.storage["terminated"][index] | self.storage["truncated"][index]

    def _stored(self, example: dict[str, Nest]) -> dict[str, Nest]:
        if self.history > 1 and any(x.shape[:1] != (self.history,) for x in leaves(example["obs"])):
            raise InputError(f"With history={self.history}, each observation must stack that many.")
        stored = {name: value for name, value in example.items() if name != "next_obs"}
        return stored | {"obs": self._frame(example["obs"], 0)}

    def _field(self, name: str, index: Tensor) -> Nest:
        if name in ("obs", "next_obs"):
            return self._observation(index if name == "obs" else self.offset(index, 1))
        return super()._field(name, index)

    def _time_order(self) -> Tensor:
        index = self.span(self.head, 1, self.rows + 1)
        held = self._held(index.flatten()).view_as(index)
        age = held.sum(0) - held.cumsum(0)
        return index[held][(self.all_envs - age * self.num_envs)[held].argsort()]

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"n_step": self.n_step, "history": self.history}

    def _tensors(self) -> dict[str, Nest]:
        marks = {"filled": self.filled, "first": self.first, "head": self.head}
        return super()._tensors() | marks | {"mass": self.tree.leaves}

    def _has_wrapped(self, state: dict[str, Any]) -> bool:
        return bool((state["tensors"]["head"] >= len(state["tensors"]["filled"])).any())


def _put(storage: Nest, index: Tensor, values: Nest) -> None:
    map_leaves(lambda field, new: field.index_put_((index,), new), storage, values)
