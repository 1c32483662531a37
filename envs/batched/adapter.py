"""Drives a user's simulator that is already batched and returns tensors.

Two conventions are understood, and both reset an env inside the step that ends its episode.
ManiSkill's `ManiSkillVectorEnv` then adds `final_observation` and `final_info` to the info. Isaac
Lab adds `final_obs` to a dict that it reuses, so an old one stays there on later steps.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from torch import Tensor

from refrl.envs._privileged import split_space
from refrl.envs.actions import ActionCodec
from refrl.envs.base import Step, TensorEnv
from refrl.envs.observations import ObservationCodec
from refrl.envs.packing import pack, unpack
from refrl.envs.task import Task
from refrl.errors import InputError
from refrl.nested import Nest, leaves, named_leaves, where_rows

_LAST_OBSERVATION_FIX = (
    "Learning needs it at a time limit, and the reset observation cannot stand in. Reset within "
    "the step, and put a copy of the whole batch's observations from before the reset in "
    "info['final_obs']. In Isaac Lab, set cfg.compute_final_obs = True. In ManiSkill, return "
    "ManiSkillVectorEnv(env, auto_reset=True)."
)


def is_batched_simulator(env: Any) -> bool:
    """Whether `env` holds its own copies on a torch device, where numpy vector envs have none."""
    return isinstance(_attribute(env, "device"), torch.device | str) and all(
        _attribute(env, name) is not None
        for name in ("num_envs", "single_observation_space", "single_action_space")
    )


class SimulatorAdapter(TensorEnv):
    """Copies all that the simulator returns, since simulators overwrite their buffers."""

    backend = "adapter"
    steps_on_device = True

    def __init__(self, env: Any, task: Task, num_envs: int, device: torch.device | str) -> None:
        self._env, self._task = env, task
        self.num_envs = num_envs
        self.device = torch.device(device)
        self._simulator_device = torch.device(_attribute(env, "device"))
        limit = _attribute(env, "max_episode_length") or getattr(
            _attribute(env, "spec"), "max_episode_steps", None
        )
        self.max_episode_steps = int(limit) if limit else None
        self._closed = False
        self._check_settings()

        space = _attribute(env, "single_observation_space")
        self.raw_observation_space, self.privileged_keys = split_space(space, task)
        self.observation_space = ObservationCodec(self.raw_observation_space).space
        self.raw_action_space = actions = _attribute(env, "single_action_space")
        codec = ActionCodec(actions, task.clip_actions)
        self.action_space = codec.space
        if isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
            self._action_start = torch.tensor(codec.start, device=self._simulator_device)
        elif isinstance(actions, spaces.Box) and actions.low.dtype.kind == "f":
            self._action_map = [
                torch.tensor(values, device=self._simulator_device).float()
                for values in (codec.scale, codec.offset, codec.low, codec.high)
            ]
        else:
            raise self._error(f"has the actions {actions}. Use a float Box or a (Multi)Discrete.")

    def _error(self, problem: str) -> InputError:
        return InputError(f"The batched simulator {self._task.id} {problem}")

    def _check_settings(self) -> None:
        env, task = self._env, self._task
        if (own := _attribute(env, "num_envs")) != self.num_envs:
            raise self._error(
                f"has {own} envs, but env.num_envs is {self.num_envs}. Set env.num_envs={own}, or "
                "give its factory a num_envs argument."
            )
        for key, is_set in [
            ("env.action_repeat", task.action_repeat != 1),
            ("env.max_episode_steps", task.max_episode_steps not in (None, self.max_episode_steps)),
            ("env.wrappers", bool(task.wrappers)),
            ("env.obs", task.obs != "state"),
        ]:
            if is_set:
                raise self._error(
                    f"steps, resets and observes by itself, so {key} cannot apply. Remove that "
                    "key, and configure the simulator in its factory or with env.kwargs."
                )
        mode = (_attribute(env, "metadata") or {}).get("autoreset_mode", AutoresetMode.SAME_STEP)
        if (
            AutoresetMode(mode) != AutoresetMode.SAME_STEP
            or _attribute(env, "auto_reset") is False
            or getattr(_attribute(env, "cfg"), "compute_final_obs", None) is False
        ):
            raise self._error(
                "is not set to give an episode's last observation in the step that resets it. "
                + _LAST_OBSERVATION_FIX
            )

    def reset(self, seed: int) -> Nest:
        obs, _ = self._env.reset(seed=seed)
        return self._encode(obs, self.raw_observation_space, self.observation_space)

    def step(self, action: Tensor) -> Step:
        raw_obs, reward, terminated, truncated, info = self._env.step(self._decode(action))
        terminated = self._per_env(terminated, "terminated", torch.bool)
        truncated = self._per_env(truncated, "truncated", torch.bool)
        ended = terminated | truncated

        obs = next_obs = self._encode(raw_obs, self.raw_observation_space, self.observation_space)
        raw_last = info.get("final_obs", info.get("final_observation"))
        if raw_last is not None and not _share_memory(raw_last, raw_obs):
            last = self._encode(raw_last, self.raw_observation_space, self.observation_space)
            next_obs = where_rows(ended, last, obs)
        elif ended.any():  # The only wait for the device.
            how = "not given" if raw_last is None else "overwritten by the reset"
            raise self._error(
                f"ended an episode, and its last observation was {how}. {_LAST_OBSERVATION_FIX}"
            )

        values = self._read_info(info)
        if "final_info" in info:
            values = where_rows(ended, self._read_info(info["final_info"]), values)
        reward = self._per_env(reward, "the reward", torch.float32)
        return Step(next_obs, reward, terminated, truncated, obs, values)

    def _decode(self, action: Tensor) -> Tensor:
        """`ActionCodec.decode` for a batch."""
        action = action.detach().to(self._simulator_device).reshape(self.num_envs, -1)
        if isinstance(self.raw_action_space, spaces.Box):
            scale, offset, low, high = self._action_map
            action = (action.nan_to_num() * scale + offset).clamp(low, high)
        else:
            action = action + self._action_start
        return action.reshape(self.num_envs, *(self.raw_action_space.shape or ()))

    def _encode(self, value: Any, raw: Any, space: Any, path: str = "observation") -> Nest:
        """`ObservationCodec.encode` for a batch, from the space `raw` to `space`."""
        if isinstance(raw, spaces.Dict):
            if not isinstance(value, Mapping) or any(key not in value for key in raw):
                raise self._error(f"must return {path} as a dict with the keys {list(raw)}.")
            return {
                str(key): self._encode(value[key], part, space[str(key)], f"{path}[{key!r}]")
                for key, part in raw.items()
            }
        if not isinstance(raw, spaces.Box):
            raise self._error(f"declares {path} as {raw}. Use Box spaces, alone or in a Dict.")
        shape = (self.num_envs, *raw.shape)
        if not isinstance(value, Tensor) or value.shape != shape:
            raise self._error(
                f"must return {path} as a tensor of shape {shape}, not {_form(value)}."
            )
        is_image = len(space.shape) == 3
        if is_image and raw.shape[-2:] != space.shape[-2:]:
            value = value.movedim(-1, -3)
        dtype = torch.uint8 if is_image else torch.float32
        value = value.detach().to(self.device, dtype, copy=True)
        return value.reshape(self.num_envs, *space.shape).contiguous()

    def _per_env(self, value: Any, name: str, dtype: torch.dtype) -> Tensor:
        if not isinstance(value, Tensor) or value.shape not in [
            (self.num_envs,),
            (self.num_envs, 1),
        ]:
            raise self._error(
                f"must return {name} as a tensor of shape ({self.num_envs},), not {_form(value)}."
            )
        return value.detach().to(self.device, dtype, copy=True).reshape(self.num_envs)

    def _read_info(self, info: Mapping[str, Any]) -> dict[str, Tensor]:
        """A dot steps into a nested dict. One number for the whole batch counts for each env."""
        found = named_leaves(info) if self._task.info_keys else {}
        values = {}
        for key in self._task.info_keys:
            value = found.get(key, torch.nan)
            if isinstance(value, int | float):
                value = torch.full((), value, device=self.device)
            if isinstance(value, Tensor) and value.ndim == 0:
                value = value.expand(self.num_envs)
            values[key] = self._per_env(value, f"{key} of log.info_keys", torch.float32)
        return values

    def call(self, name: str, *arguments: Any) -> list[Any]:
        if (found := _attribute(self._env, name)) is None:
            raise self._error(f"has no {name} for call_envs.")
        return [found(*arguments) if arguments or callable(found) else found]

    def state_dict(self) -> dict[str, Any]:
        # Only the outermost object is asked, since a wrapper may hold state of its own.
        if not (hasattr(self._env, "state_dict") and hasattr(self._env, "load_state_dict")):
            return {"simulator": None}
        state, data = self._env.state_dict(), bytearray()
        try:
            values = pack(state, data)
        except TypeError as error:
            warnings.warn(
                f"The state of {self._task.id} cannot be saved: {error}. A resumed run will start "
                "new episodes. Its state_dict must hold only tensors, arrays and plain values.",
                stacklevel=2,
            )
            return {"simulator": None}
        return {"simulator": values, "data": torch.tensor(np.frombuffer(data, np.uint8))}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        if state.get("simulator") is None or not hasattr(self._env, "load_state_dict"):
            return False
        saved = unpack(state["simulator"], state["data"].cpu().numpy().tobytes())
        return self._env.load_state_dict(saved) is not False

    def close(self) -> None:
        if not self._closed and hasattr(self._env, "close"):
            self._closed = True
            self._env.close()


def _attribute(env: Any, name: str) -> Any:
    """From the outermost wrapper that has it, or else the simulator. None if none has."""
    inner = getattr(env, "env", None) or getattr(env, "unwrapped", env)
    value = getattr(env, name, None)
    return value if value is not None or inner is env else _attribute(inner, name)


def _share_memory(last: Nest, current: Nest) -> bool:
    addresses = {leaf.data_ptr() for leaf in leaves(current) if isinstance(leaf, Tensor)} - {0}
    return any(isinstance(leaf, Tensor) and leaf.data_ptr() in addresses for leaf in leaves(last))


def _form(value: Any) -> str:
    return str(tuple(value.shape)) if isinstance(value, Tensor) else f"a {type(value).__name__}"
