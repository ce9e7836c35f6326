"""What the off-policy algorithms share: the settings of replay, and how Q critics learn."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from matinee.algorithms.base import Algorithm
from matinee.algorithms.schedules import Linear
from matinee.algorithms.settings import Count, Fraction, Natural
from matinee.networks.off_policy import Critics
from matinee.packing import Packed
from matinee.spaces import Spaces
from matinee.transition import Metrics, Transition, in_types_of, mean

# What the papers of SAC, DDPG and TD3 have in common.
AS_PUBLISHED: dict[str, Any] = {
    "n_envs": 1,
    "gamma": 0.99,
    "buffer_size": 1_000_000,
    "train_freq": 1,
    "gradient_steps": 1,
    "n_steps": 1,
    "policy_delay": 1,
    "recent_steps": None,
    "recent_n_steps": 1,
    "activation": "relu",
    "learning_starts": 1000,
    "normalize_observations": False,
    "normalize_rewards": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """Learns from replay: `update` gets `batch_size` rows, each with its own `discount`."""

    buffer_size: Count | None = None
    """Steps that replay holds. None is a million, or 100,000 with images, or what fits in 1 GB if less."""
    recent_steps: Count | None = 20_000
    """Half of each batch is drawn from this many of the latest steps. None draws all of it evenly."""
    learning_starts: Natural = 5000
    """Steps of uniformly random actions before the first update."""
    batch_size: Count = 128
    """Replayed steps in one update."""
    train_freq: Count | None = None
    """Steps that each copy takes between rounds of updates. None is 16 in all, or 1 given gradient_steps."""
    gradient_steps: Literal[-1] | Count | None = None
    """Updates in each round. −1 is one for each step collected, and None is one for every two."""
    n_steps: Count = 1
    """Rewards to sum in a target before the critic takes over."""
    recent_n_steps: Count = 1
    """The same for the half from the recent_steps, if more. Their actions are nearly the policy's own."""
    tau: Fraction = 0.02
    """How far target networks move towards the learned ones in each update."""
    policy_delay: Count = 1
    """The actor is updated once for every so many updates of the critics."""
    n_envs: Count = 1

    squashed: ClassVar[bool] = True

    def usual(self, spaces: Spaces) -> dict[str, Any]:
        images, obs = spaces.observations.has_images, jax.tree.leaves(spaces.observations.example())
        fitting = 10**9 * spaces.frames // max(sum(part.nbytes for part in obs), 1)
        # Rounds of several updates, as each round is a call that costs as much as a small update.
        train_freq = self.train_freq or (1 if self.gradient_steps else math.ceil(16 / self.n_envs))
        usual = super().usual(spaces) | {
            "buffer_size": min(100_000 if images else 1_000_000, max(fitting, 1)),
            "train_freq": train_freq,
            "gradient_steps": math.ceil(train_freq * self.n_envs / 2),
        }
        small = {"hidden": (128, 128), "activation": "leaky_relu"}
        return usual if images else usual | small | {"learning_rate": Linear(1.5e-3, 2e-4, 10**6)}

    @property
    def longest_sum(self) -> int:
        """The most rewards that any target sums."""
        return max(self.n_steps, self.recent_n_steps if self.recent_steps else 1)

    def rows_learned(self, collected: int) -> int:
        return self.batch_size * self.updates_after(collected)

    def updates_after(self, collected: Any) -> Any:
        """The updates in a round that has collected so many steps."""
        return collected if self.gradient_steps == -1 else self.gradient_steps

    def follow[State](self, target: State, learned: State) -> State:
        """A target network, moved by `tau` towards the learned one."""
        return jax.tree.map(lambda old, new: old + self.tau * (new - old), target, learned)

    def if_actors_turn[State](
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
        return jax.lax.cond(
            updates % self.policy_delay == 0,
            lambda state: in_types_of((state, skipped), learn(state)),
            lambda state: (state, skipped),
            state,
        )


def critic_loss(
    critics: Packed[Critics], batch: Transition, target: Float[Array, "batch"]
) -> Float[Array, ""]:
    """Half of each critic's mean squared error, summed."""
    return 0.5 * mean(
        jnp.asarray(sum((q - target) ** 2 for q in critics.net(batch.obs, batch.action))), batch.valid
    )
