"""What the off-policy algorithms share: the settings of replay, and how Q critics learn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from matinee.algorithms.base import Algorithm
from matinee.algorithms.settings import Count, Fraction, Natural
from matinee.networks.off_policy import Critics
from matinee.packing import Packed
from matinee.spaces import Spaces
from matinee.transition import Metrics, Transition, mean

State = TypeVar("State")

# What the papers of SAC, DDPG and TD3 have in common.
AS_PUBLISHED: dict[str, Any] = {
    "n_envs": 1,
    "gamma": 0.99,
    "buffer_size": 1_000_000,
    "train_freq": 1,
    "gradient_steps": 1,
    "n_steps": 1,
    "policy_delay": 1,
    "normalize_observations": False,
    "normalize_rewards": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """Learns from replay: `update` gets `batch_size` rows, each with its own `discount`."""

    buffer_size: Count | None = None
    """Steps that replay holds. None is a million, or 100,000 with images."""
    learning_starts: Natural = 1000
    """Steps of uniformly random actions before the first update."""
    batch_size: Count = 128
    """Replayed steps in one update."""
    train_freq: Count = 1
    """Steps that each copy of the environment takes between rounds of updates."""
    gradient_steps: Literal[-1] | Count = 1
    """Updates in each round. −1 is one for each step collected."""
    n_steps: Count = 1
    """Rewards to sum in a target before the critic takes over."""
    tau: Fraction = 0.005
    """How far target networks move towards the learned ones in each update."""
    policy_delay: Count = 1
    """The actor is updated once for every so many updates of the critics."""
    activation: Literal["tanh", "relu", "elu", "silu"] = "relu"
    n_envs: Count = 1

    default_hidden: ClassVar[tuple[int, ...]] = (128, 128)
    squashed: ClassVar[bool] = True

    def fitted_to(self, spaces: Spaces) -> Self:
        size = self.buffer_size or (100_000 if spaces.observations.has_images else 1_000_000)
        return dataclasses.replace(super().fitted_to(spaces), buffer_size=size)

    def rows_learned(self, collected: int) -> int:
        return self.batch_size * (collected if self.gradient_steps == -1 else self.gradient_steps)

    def follow(self, target: State, learned: State) -> State:
        """A target network, moved by `tau` towards the learned one."""
        return jax.tree.map(lambda old, new: old + self.tau * (new - old), target, learned)

    def if_actors_turn(
        self,
        updates: Array,
        learn: Callable[[State], tuple[State, Metrics]],
        state: State,
        names: Sequence[str],
    ) -> tuple[State, Metrics]:
        """`learn(state)` on every `policy_delay`-th update; on the others its metrics `names` are NaN."""
        if self.policy_delay == 1:
            return learn(state)
        skipped = dict.fromkeys(names, jnp.float32(jnp.nan))
        return jax.lax.cond(updates % self.policy_delay == 0, learn, lambda state: (state, skipped), state)


def critic_loss(
    critics: Packed[Critics], batch: Transition, target: Float[Array, "batch"]
) -> Float[Array, ""]:
    """Half of each critic's mean squared error, summed."""
    return 0.5 * mean(
        jnp.asarray(sum((q - target) ** 2 for q in critics.net(batch.obs, batch.action))), batch.valid
    )
