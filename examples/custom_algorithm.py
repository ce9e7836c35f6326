"""A new algorithm, from outside the package: advantage-weighted regression on each rollout.

The actor imitates its own actions, each weighted by exp(advantage / temperature). Acting, collecting,
normalising, checking the settings, saving and evaluating all come from `OnPolicy` and `Agent`.
"""

import dataclasses

import jax
import jax.numpy as jnp

from matinee import Agent, OnPolicy, estimators
from matinee.algorithms.on_policy import unroll, values
from matinee.algorithms.settings import Count, Fraction, Positive
from matinee.transition import mean, standardize


@dataclasses.dataclass(frozen=True, kw_only=True)
class AWR(OnPolicy):
    temperature: Positive = 1.0
    gae_lambda: Fraction = 0.95
    n_epochs: Count = 10
    n_steps: Count = 128

    def update(self, state, batch, key):
        value, next_value = values(state.policy, batch, unroll(state.policy, batch))
        advantage = estimators.gae(
            batch.reward, value, next_value, batch.terminated, batch.truncated, self.gamma, self.gae_lambda
        )
        weight = jnp.minimum(jnp.exp(standardize(advantage, batch.valid) / self.temperature), 20)

        def loss(policy):
            out = unroll(policy, batch)
            policy_loss = -mean(weight * out.policy.log_prob(batch.action), batch.valid)
            value_loss = mean((out.value - (value + advantage)) ** 2, batch.valid)
            return policy_loss + self.vf_coef * value_loss, value_loss

        def epoch(state, _):
            grads, value_loss = jax.grad(loss, has_aux=True)(state.policy)
            policy, optimizer = self.descend(state.policy, grads, state.optimizer)
            return state._replace(policy=policy, optimizer=optimizer), value_loss

        state, value_losses = jax.lax.scan(epoch, state, length=self.n_epochs)
        return state, {"value_loss": value_losses.mean()}

    def rows_learned(self, collected):
        return self.n_epochs * collected


if __name__ == "__main__":
    agent = Agent(AWR(), "jax/CartPole-v1").learn(60_000)
    print(f"Mean return after {agent.steps:,} steps: {agent.evaluate().mean:.0f}")
