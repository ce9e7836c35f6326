"""Trust region policy optimisation (Schulman et al. 2015), on the natural gradient (Kakade 2001)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float, PRNGKeyArray

from matinee.algorithms.minibatches import minibatches, take
from matinee.algorithms.on_policy import (
    OnPolicy,
    OnPolicyState,
    explained_variance,
    unroll,
    values_and_advantages,
)
from matinee.algorithms.policy_gradient import Network
from matinee.algorithms.settings import Count, Fraction, Positive, Scheduled, ScheduledOrUsual
from matinee.networks.distributions import Distribution
from matinee.spaces import Spaces
from matinee.transition import Metrics, Transition, mean, standardize

_SHRINK, _TRIES = 0.8, 10  # The line search tries the whole step, then 0.8 of it, and so on.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TRPO(OnPolicy):
    """Trust region policy optimisation: one natural gradient step for each rollout, within a KL limit."""

    target_kl: Scheduled = 0.02
    """The limit δ on the mean KL divergence from the old policy to the new. May be a schedule."""
    cg_max_steps: Count = 10
    """The most steps of conjugate gradients for one natural gradient."""
    cg_damping: Positive = 0.03
    """Added to the Fisher matrix's diagonal, to bound the step where the policy barely responds."""
    gae_lambda: Fraction = 0.97
    """From 0, which trusts the critic, to 1, which trusts the rewards."""
    n_steps: Count = 256
    ent_coef: Scheduled = 0.02
    log_std_init: float = 0.0
    learning_rate: ScheduledOrUsual = None
    """The critic's step size, or a schedule of it. None goes by the space. The actor's is target_kl."""
    batch_size: Count = 256
    """Steps in one of the critic's minibatches."""
    n_epochs: Count = 5
    """The critic's passes over each rollout."""
    sequence_length: Count = 16
    """With memory, the critic's minibatches hold stretches of this many steps."""
    shared_torso: bool | None = None
    """Whether the critic reads the actor's hidden layers, which it then cannot train. None is False."""

    def usual(self, spaces: Spaces) -> dict[str, Any]:
        return super().usual(spaces) | {"shared_torso": False}

    def update(
        self, state: OnPolicyState, batch: Transition, key: PRNGKeyArray
    ) -> tuple[OnPolicyState, Metrics]:
        value, advantage = values_and_advantages(state.policy, batch, self.gamma, self.gae_lambda)
        target = value + advantage
        advantage = standardize(advantage, batch.valid) if self.normalize_advantage else advantage
        policy, metrics = self.improve(state.policy, batch, advantage)

        def fit(state: OnPolicyState, steps: Array) -> tuple[OnPolicyState, Array]:
            grads, loss = jax.grad(self.critic_loss, has_aux=True)(state.policy, *take(batch, target, steps))
            return OnPolicyState(*self.descend(state.policy, grads, state.optimizer)), loss

        length = self.sequence_length if self.memory else 1
        schedule = minibatches(key, batch.valid.shape, self.batch_size, length, self.n_epochs)
        state, losses = jax.lax.scan(fit, state._replace(policy=policy), schedule)
        explained = explained_variance(value, target, batch.valid)
        return state, metrics | {"value_loss": losses.mean(), "explained_variance": explained}

    def rows_learned(self, collected: int) -> int:
        return (self.cg_max_steps + self.n_epochs) * collected

    def improve(
        self, policy: Network, batch: Transition, advantage: Float[Array, "time env"]
    ) -> tuple[Network, Metrics]:
        """The actor's step. It leaves the policy as it is if no length of the step both gains and fits."""
        # The old policy is the network's own: the normaliser has moved since the actions were recorded.
        old, pull_back = jax.vjp(lambda policy: unroll(policy, batch).policy, policy)

        def surrogate(pi: Distribution) -> Array:
            log_ratio = jnp.where(batch.valid, pi.log_prob(batch.action) - old.log_prob(batch.action), 0)
            return mean(jnp.exp(log_ratio) * advantage + self.ent_coef * pi.entropy(), batch.valid)

        def kl(pi: Distribution) -> Array:
            return mean(old.kl(pi), batch.valid)

        before, slope = jax.value_and_grad(surrogate)(old)
        (gradient,) = pull_back(slope)
        fisher = _fisher(pull_back, kl, old, self.cg_damping)
        direction, _ = cg(fisher, gradient, tol=1e-4, maxiter=self.cg_max_steps)
        # To second order, the KL of a step x is ½ xᵀFx. Conjugate gradients keep xᵀFx equal to xᵀg.
        curvature = optax.tree.vdot(direction, gradient)
        whole = jnp.where(curvature > 0, jnp.sqrt(2 * self.target_kl / curvature), 0)

        def attempt(search: tuple[Array, Network, Metrics]) -> tuple[Array, Network, Metrics]:
            tries, *refused = search
            fraction = _SHRINK**tries
            candidate = optax.tree.add_scale(policy, fraction * whole, direction)
            pi = unroll(candidate, batch).policy
            found = {"policy_loss": -surrogate(pi), "kl": kl(pi), "step_fraction": fraction}
            accepted = (-found["policy_loss"] > before) & (found["kl"] <= self.target_kl)
            return optax.tree.where(accepted, (_TRIES, candidate, found), (tries + 1, *refused))

        unmoved = {"policy_loss": -before, "kl": jnp.float32(0), "step_fraction": jnp.float32(0)}
        start = jnp.float32(0), policy, unmoved
        _, improved, metrics = jax.lax.while_loop(lambda search: search[0] < _TRIES, attempt, start)
        entropy = mean(old.entropy(), batch.valid)
        return improved, metrics | {"entropy": entropy, "grad_norm": optax.tree.norm(gradient)}

    def critic_loss(
        self, policy: Network, batch: Transition, target: Float[Array, "time env"]
    ) -> tuple[Array, Array]:
        out = unroll(policy, batch)
        if self.shared_torso:  # Training the torso would move the policy past its KL limit.
            out = out._replace(features=jax.lax.stop_gradient(out.features))
        error = mean((out.value - target) ** 2, batch.valid)
        return self.vf_coef * error, error


def _fisher(
    pull_back: Callable[[Distribution], tuple[Network]],
    kl: Callable[[Distribution], Array],
    old: Distribution,
    damping: float,
) -> Callable[[Network], Network]:
    """x ↦ (JᵀHJ + damping) x, for the network's Jacobian J and the KL's Hessian H in the distribution."""
    # Our layers have no forward-mode derivative. But `pull_back` is Jᵀ, so its own transpose is J.
    _, push_forward = jax.vjp(pull_back, optax.tree.zeros_like(old))
    _, hessian = jax.linearize(jax.grad(kl), old)

    def product(x: Network) -> Network:
        (curved,) = pull_back(hessian(*push_forward((x,))))
        return optax.tree.add_scale(curved, damping, x)

    return product
