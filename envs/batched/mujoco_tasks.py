"""Observation, reward, termination and reset of gymnasium's v5 MuJoCo tasks, for any simulator.

The definitions and constants are those of `gymnasium.envs.mujoco`. A dataclass field is a keyword
argument of gymnasium's env that the port honours, with the same name and default.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, pi
from types import SimpleNamespace
from typing import ClassVar, TypeAlias

import torch
from torch import Tensor

# MuJoCo's arrays by name: `qpos`, `qvel` and the task's `derived_fields`, each [env, ...], and the
# model's `qpos0` and `body_mass`.
Data: TypeAlias = SimpleNamespace
# The reward, whether the episode terminated, and gymnasium's info.
Score: TypeAlias = tuple[Tensor, Tensor, dict[str, Tensor]]
Range: TypeAlias = tuple[float, float]
Keys: TypeAlias = tuple[str, ...]


def uniform(like: Tensor, scale: float, generator: torch.Generator) -> Tensor:
    return like.new_empty(like.shape).uniform_(-scale, scale, generator=generator)


def between(value: Tensor, bounds: Range) -> Tensor:
    return (bounds[0] < value) & (value < bounds[1])


def never(like: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=torch.bool)


@dataclass(frozen=True)
class MujocoTask(ABC):
    # What the task reads of `MjData` besides `qpos` and `qvel`.
    derived_fields: ClassVar[Keys] = ()
    info_keys: ClassVar[Keys]

    @abstractmethod
    def start(self, data: Data, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """A first `qpos` and `qvel` for every env."""

    @abstractmethod
    def observe(self, data: Data) -> Tensor:
        """A new [env, feature] tensor."""

    @abstractmethod
    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        """Judge the step just taken, over which the point of `locate` moved at `velocity`."""

    def locate(self, data: Data) -> Tensor:
        """The [env, axis] position of the point whose progress is rewarded."""
        return data.qpos[:, :1]


@dataclass(frozen=True)
class NoisyStart(MujocoTask):
    """Starts at the model's rest pose, with noise on every position and velocity."""

    reset_noise_scale: float = 0.1
    gaussian_start_velocity: ClassVar[bool] = False

    def start(self, data: Data, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        scale = self.reset_noise_scale
        qpos = data.qpos0 + uniform(data.qpos, scale, generator)
        if self.gaussian_start_velocity:
            return qpos, data.qvel.new_empty(data.qvel.shape).normal_(0, scale, generator=generator)
        return qpos, uniform(data.qvel, scale, generator)


@dataclass(frozen=True)
class Locomotion(NoisyStart):
    """Rewards speed along x and charges for effort. The reward is the sum of its named terms."""

    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    exclude_current_positions_from_observation: bool = True
    # How many leading entries of `qpos` place the robot on the ground: x, or x and y.
    ground_axes: ClassVar[int] = 1
    info_keys: ClassVar[Keys] = ("x_position", "x_velocity", "reward_forward", "reward_ctrl")

    def observe(self, data: Data) -> Tensor:
        skipped = self.ground_axes if self.exclude_current_positions_from_observation else 0
        return torch.cat([data.qpos[:, skipped:], *self._features(data)], dim=1)

    def _features(self, data: Data) -> list[Tensor]:
        """What is observed after the positions."""
        return [data.qvel]

    def locate(self, data: Data) -> Tensor:
        return data.qpos[:, : self.ground_axes]

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        info = {
            "x_position": data.qpos[:, 0],
            "x_velocity": velocity[:, 0],
            "reward_forward": self.forward_reward_weight * velocity[:, 0],
            "reward_ctrl": -self.ctrl_cost_weight * control.square().sum(1),
        }
        if self.ground_axes == 2:
            info["y_position"] = data.qpos[:, 1]
            info["y_velocity"] = velocity[:, 1]
            info["distance_from_origin"] = data.qpos[:, :2].norm(dim=1)
        reward = info["reward_forward"] + info["reward_ctrl"]
        return reward, never(reward), info


PLANE_KEYS = ("y_position", "y_velocity", "distance_from_origin")


@dataclass(frozen=True)
class HalfCheetah(Locomotion):
    gaussian_start_velocity = True


@dataclass(frozen=True)
class Swimmer(Locomotion):
    ctrl_cost_weight: float = 1e-4
    ground_axes = 2
    info_keys = (*Locomotion.info_keys, *PLANE_KEYS)


@dataclass(frozen=True)
class UprightLocomotion(Locomotion):
    """Also rewards each step for which the robot stays healthy, and ends when it does not."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    info_keys: ClassVar[Keys] = (*Locomotion.info_keys, "reward_survive")

    @abstractmethod
    def _is_healthy(self, data: Data) -> Tensor: ...

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        reward, terminated, info = super().score(data, control, velocity)
        healthy = self._is_healthy(data)
        info["reward_survive"] = self.healthy_reward * healthy.to(reward.dtype)
        if self.terminate_when_unhealthy:
            terminated = ~healthy
        return reward + info["reward_survive"], terminated, info


@dataclass(frozen=True)
class Walker2d(UprightLocomotion):
    ctrl_cost_weight: float = 1e-3
    reset_noise_scale: float = 5e-3
    healthy_z_range: Range = (0.8, 2.0)
    healthy_angle_range: Range = (-1.0, 1.0)
    info_keys = (*UprightLocomotion.info_keys, "z_distance_from_origin")

    def _features(self, data: Data) -> list[Tensor]:
        return [data.qvel.clamp(-10, 10)]

    def _is_healthy(self, data: Data) -> Tensor:
        height, angle = data.qpos[:, 1], data.qpos[:, 2]
        return between(height, self.healthy_z_range) & between(angle, self.healthy_angle_range)

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        reward, terminated, info = super().score(data, control, velocity)
        info["z_distance_from_origin"] = data.qpos[:, 1] - data.qpos0[1]
        return reward, terminated, info


@dataclass(frozen=True)
class Hopper(Walker2d):
    healthy_z_range: Range = (0.7, inf)
    healthy_angle_range: Range = (-0.2, 0.2)
    healthy_state_range: Range = (-100.0, 100.0)

    def _is_healthy(self, data: Data) -> Tensor:
        state = torch.cat([data.qpos[:, 2:], data.qvel], dim=1)
        return super()._is_healthy(data) & between(state, self.healthy_state_range).all(1)


@dataclass(frozen=True)
class Ant(UprightLocomotion):
    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    contact_force_range: Range = (-1.0, 1.0)
    healthy_z_range: Range = (0.2, 1.0)
    include_cfrc_ext_in_observation: bool = True
    gaussian_start_velocity = True
    ground_axes = 2
    derived_fields = ("xpos", "cfrc_ext")
    info_keys = (*UprightLocomotion.info_keys, *PLANE_KEYS, "reward_contact")

    def _features(self, data: Data) -> list[Tensor]:
        if not self.include_cfrc_ext_in_observation:
            return [data.qvel]
        return [data.qvel, data.cfrc_ext[:, 1:].clamp(*self.contact_force_range).flatten(1)]

    def locate(self, data: Data) -> Tensor:
        torso = 1
        return data.xpos[:, torso, :2]

    def _is_healthy(self, data: Data) -> Tensor:
        height, (low, high) = data.qpos[:, 2], self.healthy_z_range
        finite = torch.cat([data.qpos, data.qvel], dim=1).isfinite().all(1)
        return finite & (low <= height) & (height <= high)

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        reward, terminated, info = super().score(data, control, velocity)
        forces = data.cfrc_ext.clamp(*self.contact_force_range)
        info["reward_contact"] = -self.contact_cost_weight * forces.square().sum((1, 2))
        return reward + info["reward_contact"], terminated, info


@dataclass(frozen=True)
class Humanoid(UprightLocomotion):
    forward_reward_weight: float = 1.25
    healthy_reward: float = 5.0
    reset_noise_scale: float = 1e-2
    contact_cost_weight: float = 5e-7
    contact_cost_range: Range = (-inf, 10.0)
    healthy_z_range: Range = (1.0, 2.0)
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True
    ground_axes = 2
    derived_fields = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    info_keys = Ant.info_keys

    def _features(self, data: Data) -> list[Tensor]:
        # Body 0 is the world, and no actuator drives the free joint's six degrees of freedom.
        optional = [
            (self.include_cinert_in_observation, data.cinert[:, 1:]),
            (self.include_cvel_in_observation, data.cvel[:, 1:]),
            (self.include_qfrc_actuator_in_observation, data.qfrc_actuator[:, 6:]),
            (self.include_cfrc_ext_in_observation, data.cfrc_ext[:, 1:]),
        ]
        return [data.qvel, *[values.flatten(1) for included, values in optional if included]]

    def locate(self, data: Data) -> Tensor:
        """The centre of mass."""
        return (data.body_mass[:, None] * data.xipos[:, :, :2]).sum(1) / data.body_mass.sum()

    def _is_healthy(self, data: Data) -> Tensor:
        return between(data.qpos[:, 2], self.healthy_z_range)

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        reward, terminated, info = super().score(data, control, velocity)
        cost = self.contact_cost_weight * data.cfrc_ext.square().sum((1, 2))
        info["reward_contact"] = -cost.clamp(*self.contact_cost_range)
        return reward + info["reward_contact"], terminated, info


@dataclass(frozen=True)
class Reacher(MujocoTask):
    """`qpos` holds the arm's two angles, then the target's x and y."""

    reward_dist_weight: float = 1.0
    reward_control_weight: float = 1.0
    derived_fields = ("xpos",)
    info_keys = ("reward_dist", "reward_ctrl")

    def start(self, data: Data, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        pair = data.qpos[:, :2]
        angles = data.qpos0[:2] + uniform(pair, 0.1, generator)
        spins = uniform(pair, 0.005, generator)
        # Uniform over a disc, as gymnasium's rejection sampling is, but with no loop.
        area, bearing = uniform(pair, 1.0, generator).unbind(1)
        direction = torch.stack([(pi * bearing).cos(), (pi * bearing).sin()], dim=1)
        target = 0.2 * area.abs().sqrt()[:, None] * direction
        return torch.cat([angles, target], 1), torch.cat([spins, torch.zeros_like(spins)], 1)

    def _offset(self, data: Data) -> Tensor:
        fingertip, target = 3, 4
        return data.xpos[:, fingertip] - data.xpos[:, target]

    def observe(self, data: Data) -> Tensor:
        angles, target = data.qpos[:, :2], data.qpos[:, 2:]
        offset = self._offset(data)[:, :2]
        return torch.cat([angles.cos(), angles.sin(), target, data.qvel[:, :2], offset], dim=1)

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        info = {
            "reward_dist": -self.reward_dist_weight * self._offset(data).norm(dim=1),
            "reward_ctrl": -self.reward_control_weight * control.square().sum(1),
        }
        reward = info["reward_dist"] + info["reward_ctrl"]
        return reward, never(reward), info


@dataclass(frozen=True)
class InvertedPendulum(NoisyStart):
    reset_noise_scale: float = 0.01
    info_keys = ("reward_survive",)

    def observe(self, data: Data) -> Tensor:
        return torch.cat([data.qpos, data.qvel], dim=1)

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        upright = self.observe(data).isfinite().all(1) & (data.qpos[:, 1].abs() <= 0.2)
        reward = upright.to(data.qpos.dtype)
        return reward, ~upright, {"reward_survive": reward}


@dataclass(frozen=True)
class InvertedDoublePendulum(NoisyStart):
    healthy_reward: float = 10.0
    gaussian_start_velocity = True
    derived_fields = ("site_xpos", "qfrc_constraint")
    info_keys = ("reward_survive", "distance_penalty", "velocity_penalty")

    def observe(self, data: Data) -> Tensor:
        cart, angles = data.qpos[:, :1], data.qpos[:, 1:]
        clipped = torch.cat([data.qvel, data.qfrc_constraint[:, :1]], dim=1).clamp(-10, 10)
        return torch.cat([cart, angles.sin(), angles.cos(), clipped], dim=1)

    def score(self, data: Data, control: Tensor, velocity: Tensor) -> Score:
        tip_x, _, tip_height = data.site_xpos[:, 0].unbind(1)
        _, lower_spin, upper_spin = data.qvel.unbind(1)
        fallen = tip_height <= 1
        info = {
            "reward_survive": self.healthy_reward * (~fallen).to(tip_x.dtype),
            "distance_penalty": -0.01 * tip_x.square() - (tip_height - 2).square(),
            "velocity_penalty": -1e-3 * lower_spin.square() - 5e-3 * upper_spin.square(),
        }
        reward = info["reward_survive"] + info["distance_penalty"] + info["velocity_penalty"]
        return reward, fallen, info


MUJOCO_TASKS: dict[str, type[MujocoTask]] = {
    "Ant-v5": Ant,
    "HalfCheetah-v5": HalfCheetah,
    "Hopper-v5": Hopper,
    "Humanoid-v5": Humanoid,
    "InvertedDoublePendulum-v5": InvertedDoublePendulum,
    "InvertedPendulum-v5": InvertedPendulum,
    "Reacher-v5": Reacher,
    "Swimmer-v5": Swimmer,
    "Walker2d-v5": Walker2d,
}
