"""What the on-policy algorithms share: their network, how they act, and their first look at a rollout."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from matinee import estimators
from matinee.algorithms.base import Algorithm
from matinee.algorithms.schedules import Linear
from matinee.algorithms.settings import Count, NonNegative, Scheduled
from matinee.errors import InputError
from matinee.networks.distributions import Distribution
from matinee.networks.memory import carry_size
from matinee.networks.on_policy import ActorCriticNetwork, Outputs
from matinee.packing import Packed
from matinee.spaces import Spaces
from matinee.transition import Action, Carry, Mask, Obs, Transition, variance


class OnPolicyState(NamedTuple):
    policy: Packed[ActorCriticNetwork]  # with its critics, whose memory must follow the actor's steps
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicy(Algorithm):
    """Learns from each rollout once. A subclass need only write `update`."""

    n_steps: Count = 32
    """Steps that each copy of the environment takes for one rollout."""
    ent_coef: Scheduled = 0.0
    """The weight of the entropy bonus, which keeps the policy exploring. May be a schedule."""
    vf_coef: NonNegative = 0.5
    """The weight of the critic's squared error in the loss."""
    normalize_advantage: bool = True
    """Standardise the actor's signal over each batch."""
    log_std_init: float = -0.5
    """The logarithm of the first spread of continuous actions, whose bounds count as ±1."""
    shared_torso: bool | None = None
    """Whether actor and critic share their hidden layers. None shares them for images only."""
    memory: Literal["gru", "lstm"] | None = None
    """A recurrent cell after the hidden layers, for environments that hide part of their state."""
    memory_size: Count = 64
    """The width of the recurrent cell."""

    @property
    def critics(self) -> str:
        """The critics to build: "v", "q", both or neither."""
        return "v"

    @property
    def longest_episode(self) -> int | None:
        """For algorithms that need rollouts of whole episodes, the most steps that one may have."""
        return None

    @property
    def has_memory(self) -> bool:
        return self.memory is not None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shared_torso and self.critic_keys:
            raise InputError("A shared torso would show critic_keys to the actor: set shared_torso=False.")

    def usual(self, spaces: Spaces) -> dict[str, Any]:
        share = spaces.observations.has_images and not self.critic_keys
        return super().usual(spaces) | {"shared_torso": share}

    def carry_size(self, spaces: Spaces) -> int:
        torsos = 2 if self.critics and not self.shared_torso else 1
        return torsos * carry_size(self.memory, self.memory_size)

    def init(self, key: PRNGKeyArray, spaces: Spaces) -> OnPolicyState:
        network = ActorCriticNetwork(
            key,
            spaces,
            self.architecture,
            critics=self.critics,
            shared_torso=bool(self.shared_torso),
            memory=(self.memory, self.memory_size) if self.memory else None,
            log_std=self.log_std_init,
        )
        policy = Packed.of(network)
        return OnPolicyState(policy, self.init_optimizer(policy))

    def act(
        self, policy: Any, carry: Carry, obs: Obs, mask: Mask, key: PRNGKeyArray, deterministic: bool
    ) -> tuple[Action, Carry, Any]:
        out = policy.net(carry, obs, mask)
        action = out.policy.mode() if deterministic else out.policy.sample(key)
        return action, out.carry, {"log_prob": out.policy.log_prob(action)}

    def distribution(self, policy: Any, carry: Carry, obs: Obs, mask: Mask) -> Distribution:
        return policy.net(carry, obs, mask).policy

    def value(
        self, state: Any, carry: Carry, obs: Obs, mask: Mask, action: Action | None, key: PRNGKeyArray
    ) -> Float[Array, "batch"]:
        out: Outputs = state.policy.net(carry, obs, mask)
        if not self.critics:
            return super().value(state, carry, obs, mask, action, key)
        if action is None:
            return out.value if "v" in self.critics else out.expected_q(key, pairs=128)
        if "q" not in self.critics:
            raise InputError(f"This {type(self).__name__} has no Q critic: call value without an action.")
        return out.q(action)


def falling_rate(spaces: Spaces) -> dict[str, Any]:
    """The usual rate of PPO and A2C: high to learn early, then low to hold on to it. Images keep theirs."""
    start = 1e-3 if spaces.actions.dim else 1.5e-3
    return {} if spaces.observations.has_images else {"learning_rate": Linear(start, 2e-4, 10**6)}


def unroll(policy: Packed[ActorCriticNetwork], rollout: Transition) -> Outputs:
    """The network over `[time, env]` steps, its memory running from the first step's carry."""
    carry = jnp.zeros((*rollout.t.shape, 0)) if rollout.carry is None else rollout.carry
    return policy.net(carry, rollout.obs, rollout.mask, rollout.t == 0)


def values(
    policy: Packed[ActorCriticNetwork], rollout: Transition, now: Outputs
) -> tuple[Float[Array, "time env"], Float[Array, "time env"]]:
    """V of each step's state and of its true successor, given `now`, the rollout unrolled."""
    value = now.value
    if now.v_head is None:
        return value, value
    return value, at_successors(policy, rollout, now, value, lambda out: out.value)


def values_and_advantages(
    policy: Packed[ActorCriticNetwork], rollout: Transition, gamma: float, gae_lambda: float
) -> tuple[Float[Array, "time env"], Float[Array, "time env"]]:
    """V of each step's state, and the generalised advantage estimate of its action."""
    value, next_value = values(policy, rollout, unroll(policy, rollout))
    ends = rollout.terminated, rollout.truncated
    return value, estimators.gae(rollout.reward, value, next_value, *ends, gamma, gae_lambda)


def at_successors(
    policy: Packed[ActorCriticNetwork],
    rollout: Transition,
    now: Outputs,
    here: Float[Array, "time env"],
    read: Callable[[Outputs], Float[Array, "env"]],
) -> Float[Array, "time env"]:
    """A number for each step's true successor, given it `here` and a way to `read` it from the network."""
    # A successor is mostly the next row's state. Only the last row and time limits need the network again.
    unknown = (rollout.truncated & rollout.valid).at[-1].set(True)
    net = policy.net

    def read_row(row: Array) -> Array:
        return read(net(*jax.tree.map(lambda x: x[row], (now.carry, rollout.next_obs, rollout.next_mask))))

    def where_needed(row: Array) -> Array:
        return jax.lax.cond(unknown[row].any(), read_row, lambda _: jnp.zeros_like(here[0]), row)

    return jnp.where(unknown, jax.lax.map(where_needed, jnp.arange(len(here))), jnp.roll(here, -1, axis=0))


def explained_variance(value: Array, target: Array, valid: Array) -> Float[Array, ""]:
    """1 for a critic that predicts its targets, 0 for one no better than a constant."""
    total = variance(target, valid)
    return jnp.where(total > 0, 1 - variance(target - value, valid) / total, jnp.nan)
