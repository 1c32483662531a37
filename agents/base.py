"""What the training loop knows of an agent."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from refrl._joining import beforehand
from refrl.hot import _HotLists
from refrl.nested import Nest, leaves
from refrl.randomness import RandomStream

# "train" explores to gather experience, with random actions during any warm-up. "sample" draws
# from the policy as it stands, and "greedy" takes its best guess.
Mode = Literal["train", "sample", "greedy"]
# Scalars on the device, by metric name. The loop logs their means.
Metrics = dict[str, Tensor]


class Decision(NamedTuple):
    action: Nest  # [env, ...], in the form that `TensorEnv` describes.
    state: Nest  # [env, ...], for the next call of `act`.
    fields: dict[str, Tensor]  # [env, ...], to store with the transition.


class Progress(NamedTuple):
    """Where the run stands, in simulator steps."""

    step: int = 0
    schedule_steps: int = 1  # The step at which schedules end.
    action_repeat: int = 1


class Agent(nn.Module, _HotLists, ABC):
    """A learner. Its constructor takes `observation_space`, `action_space` and its config keys.

    Its `state_dict` holds all that it needs to continue, the optimizers included.
    """

    # The submodules that acting needs, for `policy.pt`. None means all of them.
    policy_parts: ClassVar[tuple[str, ...] | None] = None
    _device: torch.device | None = None

    def __init__(self) -> None:
        super().__init__()
        self.random = RandomStream()  # For updates. Acting draws from its caller's stream.
        self.progress = Progress()
        self.updates = 0  # Gradient steps so far.
        # Arguments for the buffer's constructor that follow from the algorithm.
        self.buffer_arguments: dict[str, Any] = {}
        # The steps to collect before learning again, after a checkpoint that left the buffer out.
        self.refill_steps = 0

    @property
    def device(self) -> torch.device:
        if self._device is None:  # Looking it up takes as long as acting does.
            self._device = next(self.parameters()).device
        return self._device

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """Every move to another device comes through here."""
        self._device = None
        return super()._apply(*arguments, **options)

    def initial_state(self, num_envs: int) -> Nest:
        """The state with which `act` starts an episode."""
        return {}

    @abstractmethod
    def act(self, obs: Nest, state: Nest, mode: Mode, random: RandomStream) -> Decision:
        """Decide for a batch of envs, changing nothing in the agent."""

    @abstractmethod
    def updates_due(self, buffer: Any) -> int:
        """How often to call `update` now, given `self.progress`."""

    @abstractmethod
    def update(self, buffer: Any) -> Metrics:
        """Learn from the buffer, and count the gradient steps in `self.updates`."""

    @abstractmethod
    def planned_updates(self, steps: int, buffer: Any) -> int:
        """About how many gradient steps a run of this length takes in all."""

    @beforehand
    def _count_updates(self, count: int = 1) -> None:
        self.updates += count

    @beforehand
    def _is_before(self, step: int) -> bool:
        return self.progress.step < step

    def policy_state_dict(self) -> dict[str, Tensor]:
        return {
            name: value
            for name, value in self.state_dict().items()
            if isinstance(value, Tensor)
            and (self.policy_parts is None or name.split(".")[0] in self.policy_parts)
        }

    def get_extra_state(self) -> dict[str, Any]:
        return {"updates": self.updates, "random": self.random.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.random.load_state_dict(state["random"])


def batch_size_of(obs: Nest) -> int:
    return len(leaves(obs)[0])
