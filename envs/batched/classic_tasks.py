"""Gymnasium's classic control tasks as pure functions of a [variable, env] float32 state.

The equations and constants are those of `gymnasium.envs.classic_control`. A dataclass field is a
keyword argument of gymnasium's env that the port honours, with the same name and default.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import pi, radians
from typing import ClassVar

import torch
from torch import Tensor


@dataclass(frozen=True)
class ClassicTask(ABC):
    # Each state variable starts uniformly between its two values.
    start_ranges: ClassVar[tuple[tuple[float, float], ...]]
    info_keys: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next state, the reward and whether the episode terminated."""

    def observe(self, state: Tensor) -> Tensor:
        """A new [env, feature] tensor."""
        return torch.stack(state.unbind(), dim=1)


def wrap_angle(angle: Tensor) -> Tensor:
    """The same direction within [-π, π]. An angle already there keeps every bit."""
    return angle - 2 * pi * torch.round(angle / (2 * pi))


@dataclass(frozen=True)
class CartPole(ClassicTask):
    """State: the cart's position and velocity, the pole's angle and angular velocity."""

    sutton_barto_reward: bool = False
    start_ranges = ((-0.05, 0.05),) * 4

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gravity, force, dt = 9.8, 10.0, 0.02
        pole_mass, total_mass, half_length = 0.1, 1.1, 0.5
        lever = pole_mass * half_length / total_mass

        _, velocity, angle, spin = state.unbind()
        sin, cos = angle.sin(), angle.cos()
        push = (action - 0.5) * (2 * force / total_mass) + lever * spin * spin * sin
        angular_acceleration = (gravity * sin - cos * push) / (
            4 / 3 * half_length - lever * cos * cos
        )
        acceleration = push - lever * angular_acceleration * cos
        state = state.add(
            torch.stack([velocity, acceleration, spin, angular_acceleration]), alpha=dt
        )

        terminated = (state[0].abs() > 2.4) | (state[2].abs() > radians(12))
        reward = -terminated.float() if self.sutton_barto_reward else torch.ones_like(angle)
        return state, reward, terminated


@dataclass(frozen=True)
class Pendulum(ClassicTask):
    """State: the angle from upright, kept within [-π, π], and the angular velocity."""

    g: float = 10.0
    start_ranges = ((-pi, pi), (-1.0, 1.0))

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        dt = 0.05
        angle, spin = state.unbind()
        torque = action[:, 0].clamp(-2, 2)
        reward = -(angle.square() + 0.1 * spin.square() + 0.001 * torque.square())
        spin = (spin + (1.5 * self.g * angle.sin() + 3 * torque) * dt).clamp(-8, 8)
        state = torch.stack([wrap_angle(angle + spin * dt), spin])
        return state, reward, torch.zeros_like(reward, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind()
        return torch.stack([angle.cos(), angle.sin(), spin], dim=1)


@dataclass(frozen=True)
class Acrobot(ClassicTask):
    """State: the shoulder's and the elbow's angles, then their angular velocities."""

    start_ranges = ((-0.1, 0.1),) * 4

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        dt, torque = 0.2, action - 1.0
        # One step of the classical Runge-Kutta method.
        k1 = self._derivative(state, torque)
        k2 = self._derivative(state + dt / 2 * k1, torque)
        k3 = self._derivative(state + dt / 2 * k2, torque)
        k4 = self._derivative(state + dt * k3, torque)
        state = state + dt / 6 * (k1 + 2 * (k2 + k3) + k4)

        shoulder, elbow = wrap_angle(state[:2]).unbind()
        spins = state[2].clamp(-4 * pi, 4 * pi), state[3].clamp(-9 * pi, 9 * pi)
        terminated = shoulder.cos() + (shoulder + elbow).cos() < -1
        return torch.stack([shoulder, elbow, *spins]), terminated.float() - 1, terminated

    @staticmethod
    def _derivative(state: Tensor, torque: Tensor) -> Tensor:
        """Gymnasium's "book" dynamics, for uniform links of unit mass, length and inertia."""
        gravity = 9.8
        shoulder, elbow, spin1, spin2 = state.unbind()
        sin, cos = elbow.sin(), elbow.cos()
        d1, d2 = 3.5 + cos, 1.25 + 0.5 * cos
        phi2 = 0.5 * gravity * (shoulder + elbow).sin()
        phi1 = 1.5 * gravity * shoulder.sin() - sin * spin2 * (0.5 * spin2 + spin1) + phi2
        ratio = d2 / d1
        acceleration2 = (torque + ratio * phi1 - 0.5 * sin * spin1 * spin1 - phi2) / (
            1.25 - ratio * d2
        )
        acceleration1 = -(d2 * acceleration2 + phi1) / d1
        return torch.stack([spin1, spin2, acceleration1, acceleration2])

    def observe(self, state: Tensor) -> Tensor:
        cos, sin = state[:2].cos(), state[:2].sin()
        return torch.stack([cos[0], sin[0], cos[1], sin[1], state[2], state[3]], dim=1)


@dataclass(frozen=True)
class MountainCar(ClassicTask):
    """State: the position and the velocity."""

    goal_velocity: float = 0
    start_ranges = ((-0.6, -0.4), (0.0, 0.0))

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, terminated = self._drive(state, 0.001 * (action - 1), goal=0.5)
        return state, torch.full_like(state[0], -1), terminated

    def _drive(self, state: Tensor, thrust: Tensor, goal: float) -> tuple[Tensor, Tensor]:
        left_wall = -1.2
        position, velocity = state.unbind()
        velocity = (velocity + (thrust - 0.0025 * (3 * position).cos())).clamp(-0.07, 0.07)
        position = (position + velocity).clamp(left_wall, 0.6)
        velocity = velocity.masked_fill((position <= left_wall) & (velocity < 0), 0)
        arrived = (position >= goal) & (velocity >= self.goal_velocity)
        return torch.stack([position, velocity]), arrived


@dataclass(frozen=True)
class MountainCarContinuous(MountainCar):
    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        throttle = action[:, 0]
        state, terminated = self._drive(state, 0.0015 * throttle.clamp(-1, 1), goal=0.45)
        return state, 100.0 * terminated - 0.1 * throttle.square(), terminated


CLASSIC_TASKS: dict[str, type[ClassicTask]] = {
    "Acrobot-v1": Acrobot,
    "CartPole-v1": CartPole,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
    "Pendulum-v1": Pendulum,
}
