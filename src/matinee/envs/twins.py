"""Compiled twins of Gymnasium's classic control tasks: the same equations, limits and spaces."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, PRNGKeyArray

from matinee.envs.compiled import CompiledEnv

Step = tuple[Array, Array | float, Array | bool]


def _within(*limits: float) -> Box:
    return Box(-np.array(limits, np.float32), np.array(limits, np.float32))


def _wrap(angle: Array) -> Array:
    return (angle + math.pi) % math.tau - math.pi


@dataclasses.dataclass(frozen=True)
class CartPole(CompiledEnv):
    """Barto, Sutton and Anderson (1983). The state is position, velocity, angle and angular velocity."""

    gravity: float = 9.8
    masscart: float = 1.0
    masspole: float = 0.1
    length: float = 0.5  # to the pole's centre
    force_mag: float = 10.0
    tau: float = 0.02
    max_episode_steps: int = 500

    observation_space = _within(4.8, math.inf, math.radians(24), math.inf)
    action_space = Discrete(2)

    def reset(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Step:
        _, speed, angle, spin = state
        sin, cos, mass = jnp.sin(angle), jnp.cos(angle), self.masscart + self.masspole
        moment = self.masspole * self.length
        push = (jnp.where(action == 1, self.force_mag, -self.force_mag) + moment * spin**2 * sin) / mass
        turn = (self.gravity * sin - cos * push) / (self.length * (4 / 3 - self.masspole * cos**2 / mass))
        state = state + self.tau * jnp.stack([speed, push - moment * turn * cos / mass, spin, turn])
        return state, 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > math.radians(12))


@dataclasses.dataclass(frozen=True)
class Pendulum(CompiledEnv):
    """A rod of unit mass and length, to be swung upright. The state is angle and angular velocity."""

    g: float = 10.0
    max_episode_steps: int = 200

    observation_space = _within(1, 1, 8)
    action_space = _within(2)

    def reset(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (2,), minval=-1) * jnp.array([math.pi, 1])

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Step:
        (angle, spin), torque = state, jnp.clip(action[0], -2, 2)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + 0.05 * (1.5 * self.g * jnp.sin(angle) + 3 * torque), -8, 8)
        return jnp.stack([angle + 0.05 * spin, spin]), -cost, False

    def observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


@dataclasses.dataclass(frozen=True)
class Acrobot(CompiledEnv):
    """Sutton (1996): two links of unit mass, length and inertia. The state is angles, then speeds."""

    max_episode_steps: int = 500

    observation_space = _within(1, 1, 1, 1, 4 * math.pi, 9 * math.pi)
    action_space = Discrete(3)

    def reset(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Step:
        def stage(slope: Array, reach: Array) -> tuple[Array, Array]:
            slope = self._derivative(state + reach * slope, action - 1.0)
            return slope, slope

        # One Runge–Kutta step of 0.2 s. As a loop, the four stages compile once.
        slopes = jax.lax.scan(stage, jnp.zeros_like(state), jnp.array([0, 0.1, 0.1, 0.2]))[1]
        state = state + 0.2 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        fastest = jnp.array([4 * math.pi, 9 * math.pi])
        state = jnp.concatenate([_wrap(state[:2]), jnp.clip(state[2:], -fastest, fastest)])
        above_the_line = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, above_the_line - 1.0, above_the_line

    def observe(self, state: Array) -> Array:
        upper, lower = state[:2]
        return jnp.stack([jnp.cos(upper), jnp.sin(upper), jnp.cos(lower), jnp.sin(lower), *state[2:]])

    @staticmethod
    def _derivative(state: Array, torque: Array) -> Array:
        upper, lower, upper_speed, lower_speed = state
        sin, cos = jnp.sin(lower), jnp.cos(lower)
        d1, d2 = 3.5 + cos, 1.25 + 0.5 * cos
        phi2 = 4.9 * jnp.sin(upper + lower)
        phi1 = phi2 + 14.7 * jnp.sin(upper) - sin * lower_speed * (0.5 * lower_speed + upper_speed)
        lower_turn = (torque + d2 / d1 * phi1 - 0.5 * upper_speed**2 * sin - phi2) / (1.25 - d2**2 / d1)
        return jnp.stack([upper_speed, lower_speed, -(d2 * lower_turn + phi1) / d1, lower_turn])


class _Valley(CompiledEnv):
    """Moore (1990). The state is position and velocity."""

    observation_space = Box(np.array([-1.2, -0.07], np.float32), np.array([0.6, 0.07], np.float32))

    def reset(self, key: PRNGKeyArray) -> Array:
        return jnp.array([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0])

    @staticmethod
    def _drive(state: Array, push: Array, goal: float) -> tuple[Array, Array]:
        speed = jnp.clip(state[1] + push - 0.0025 * jnp.cos(3 * state[0]), -0.07, 0.07)
        position = jnp.clip(state[0] + speed, -1.2, 0.6)
        speed = jnp.where(position <= -1.2, jnp.maximum(speed, 0), speed)
        return jnp.stack([position, speed]), (position >= goal) & (speed >= 0)


@dataclasses.dataclass(frozen=True)
class MountainCar(_Valley):
    force: float = 0.001
    max_episode_steps: int = 200

    action_space = Discrete(3)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Step:
        state, arrived = self._drive(state, self.force * (action - 1), goal=0.5)
        return state, -1.0, arrived


@dataclasses.dataclass(frozen=True)
class MountainCarContinuous(_Valley):
    power: float = 0.0015
    max_episode_steps: int = 999

    action_space = _within(1)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Step:
        state, arrived = self._drive(state, self.power * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived


TWINS: dict[str, type[CompiledEnv]] = {
    "jax/CartPole-v1": CartPole,
    "jax/Pendulum-v1": Pendulum,
    "jax/Acrobot-v1": Acrobot,
    "jax/MountainCar-v0": MountainCar,
    "jax/MountainCarContinuous-v0": MountainCarContinuous,
}
