"""A policy as one module of tensor operations, from raw observations to the env's actions.

It repeats `ObservationCodec` and `ActionCodec` for batches of tensors. An export is checked
against those, so a difference cannot pass unseen.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from refrl.envs.actions import ActionCodec
from refrl.envs.observations import ObservationCodec, has_channels_last
from refrl.envs.spaces import categories, subspaces
from refrl.errors import InputError
from refrl.nested import Nest, map_leaves, named_leaves
from refrl.randomness import RandomStream
from refrl.runner.policies.policy import SavedPolicy


class PolicyModule(nn.Module):
    """observation → action, or with a history (observation, memory) → (action, memory)."""

    def __init__(self, saved: SavedPolicy, task: int) -> None:
        super().__init__()
        self.agent = saved.agent.requires_grad_(False)
        self.encode = _Encode(saved.observation_spaces[task], "observation")
        self.tag = _Tag(saved.frame_space, task) if saved.multitask else None
        self.history = _History(saved.frame_space, saved.history) if saved.history > 1 else None
        used = {"continuous": 0, "discrete": 0}
        self.decode = _Decode(saved.action_spaces[task], used, saved.clip_actions)
        self.no_noise = _NoNoise(0)

    def forward(self, observation: Any, memory: Tensor | None = None) -> Any:
        obs = self.encode(observation)
        if self.tag is not None:
            obs = self.tag(obs)
        if self.history is not None:
            obs, memory = self.history(obs, memory)
        action = self.decode(self.agent.act(obs, {}, "greedy", self.no_noise).action)
        return action if self.history is None else (action, memory)


class _NoNoise(RandomStream):
    """Agents draw noise and then zero it to act greedily. An export should hold no generator."""

    def normal(self, shape: Sequence[int], device: torch.device, **_: Any) -> Tensor:
        return torch.zeros(shape)

    def uniform(
        self,
        shape: Sequence[int],
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        **_: Any,
    ) -> Tensor:
        return torch.full(shape, 0.5, dtype=dtype)


class _Encode(nn.Module):
    def __init__(self, space: Any, path: str) -> None:
        super().__init__()
        if isinstance(space, spaces.OneOf):
            raise InputError(
                f"{path} is a OneOf, which has no fixed form as tensors, so this policy cannot be "
                "exported. Use refrl.load_policy."
            )
        self.kind = "vector"
        encoded: Any = ObservationCodec(space).space if _size(space) else spaces.Box(0, 1, (0,))
        if isinstance(space, spaces.Dict | spaces.Tuple):
            self.kind, self.keys = "container", list(subspaces(space))
            self.parts = nn.ModuleList(_Encode(space[k], f"{path}[{k!r}]") for k in self.keys)
            return
        self.shape = encoded.shape
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.kind, self.entries = "one-hot", _size(space)
            start, counts = categories(space)
            values = [np.arange(first, first + n) for first, n in zip(start, counts, strict=True)]
            # For each place of the one-hots, the entry that it reads and the value that sets it.
            self.entry = nn.Buffer(torch.tensor(np.repeat(np.arange(len(counts)), counts)))
            self.value = nn.Buffer(torch.tensor(np.concatenate(values)))
        elif encoded.dtype == np.uint8:
            self.kind, self.channels_last = "image", has_channels_last(space.shape)

    def forward(self, x: Any) -> Nest:
        if self.kind == "container":
            return {str(k): part(x[k]) for k, part in zip(self.keys, self.parts, strict=True)}
        if self.kind == "one-hot":
            entries = x.reshape(x.shape[0], self.entries).long()
            return (entries.index_select(1, self.entry) == self.value).float()
        if self.kind == "image":
            return (x.movedim(-1, -3) if self.channels_last else x).reshape(x.shape[0], *self.shape)
        return x.reshape(x.shape[0], *self.shape).float()


def _size(space: Any) -> int:
    return 1 if space.shape is None else math.prod(space.shape)


class _Tag(nn.Module):
    """One task's observation in the space that all tasks share."""

    def __init__(self, shared: Any, task: int) -> None:
        super().__init__()
        self.width = shared["state"].shape[0]
        self.one_hot = nn.Buffer(torch.eye(shared["task"].shape[0])[task].clone())

    def forward(self, obs: Tensor) -> Nest:
        state = nn.functional.pad(obs, (0, self.width - obs.shape[1]))
        return {"state": state, "task": self.one_hot.expand(obs.shape[0], -1)}


class _History(nn.Module):
    """The memory is the earlier observations, encoded, as one float32 vector for each env."""

    def __init__(self, frame_space: spaces.Space[Any], length: int) -> None:
        super().__init__()
        self.earlier = length - 1
        self.sizes = [self.earlier * _size(box) for box in named_leaves(frame_space).values()]
        self.size = sum(self.sizes)

    def forward(self, obs: Nest, memory: Tensor) -> tuple[Nest, Tensor]:
        parts, kept = list(memory.split(self.sizes, 1)), []

        def push(new: Tensor) -> Tensor:
            old = parts.pop(0).reshape(new.shape[0], self.earlier, *new.shape[1:]).to(new.dtype)
            stack = torch.cat([old, new[:, None]], 1)
            kept.append(stack[:, 1:].flatten(1).float())
            return stack

        return map_leaves(push, _sorted(obs)), torch.cat(kept, 1)


def _sorted(nest: Nest) -> Nest:
    return {key: _sorted(nest[key]) for key in sorted(nest)} if isinstance(nest, dict) else nest


class _Decode(nn.Module):
    """`used` counts the agent's entries of each kind that earlier parts of the space have taken."""

    def __init__(self, space: Any, used: dict[str, int], clip: bool) -> None:
        super().__init__()
        if isinstance(space, spaces.Dict | spaces.Tuple):
            self.kind = "dict" if isinstance(space, spaces.Dict) else "tuple"
            self.keys = list(subspaces(space))
            self.parts = nn.ModuleList(_Decode(space[key], used, clip) for key in self.keys)
            return
        self.kind = "continuous" if isinstance(space, spaces.Box) else "discrete"
        self.first, self.count = used[self.kind], _size(space)
        used[self.kind] += self.count
        self.shape, self.dtype = space.shape, torch.from_numpy(np.zeros(1, space.dtype)).dtype
        codec = ActionCodec(space, clip)
        if self.kind == "discrete":
            self.start = nn.Buffer(torch.tensor(codec.start))
        else:
            self.scale = nn.Buffer(torch.tensor(codec.scale))
            self.offset = nn.Buffer(torch.tensor(codec.offset))
            self.low = nn.Buffer(torch.tensor(codec.low))
            self.high = nn.Buffer(torch.tensor(codec.high))

    def forward(self, action: Nest) -> Any:
        if self.kind in ("dict", "tuple"):
            parts = [part(action) for part in self.parts]
            return dict(zip(self.keys, parts, strict=True)) if self.kind == "dict" else tuple(parts)
        x = action[self.kind] if isinstance(action, dict) else action
        x = (x[:, None] if x.ndim == 1 else x)[:, self.first : self.first + self.count]
        if self.kind == "discrete":
            x = x + self.start
        else:
            x = (x.double() * self.scale + self.offset).maximum(self.low).minimum(self.high)
            x = x if self.dtype.is_floating_point else x.floor()
        return x.to(self.dtype).reshape(x.shape[0], *self.shape)
