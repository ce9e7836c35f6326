"""Measure the bias and variance of the policy gradient against n and λ, with a half-trained critic.

    python examples/bias_variance.py [FIGURE.png]

A tabular agent learns briefly in a corridor. Its policy and critic are then frozen, and each estimator's
gradient from single episodes is compared with the true gradient, which linear algebra gives exactly.
"""

import sys

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from matinee import ActorCritic, Agent, estimators

STATES, GAMMA, QUIT, NOISE = 6, 0.95, 0.05, 0.25
EPISODES, BATCH, LONGEST = 40_000, 100, 200  # one episode in 30,000 could last 200 steps, and is cut off
LOOKAHEADS, LAMBDAS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32], np.linspace(0, 1, 11)

# The actions step left and right. Leaving on the right pays 1 and ends the episode.
NEXT = (np.arange(STATES)[:, None] + [-1, 1]).clip(0, STATES - 1)
PAY = np.zeros((STATES, 2))
PAY[-1, 1] = 1
END = np.where(PAY > 0, 1, QUIT)


def move(rng, state, action):
    """The next state, a noisy reward, and whether the episode is over: for one state or an array."""
    reward = rng.normal(PAY[state, action], NOISE)
    return NEXT[state, action], reward, rng.random(np.shape(state)) < END[state, action]


class Corridor(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(STATES), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        self.state, reward, over = move(self.np_random, self.state, action)
        return self.state, reward, over, False, {}


def solve(pi):
    """The exact V, and the exact gradient of V(0) with respect to the policy's logits."""
    flow = np.einsum("sa,san->sn", pi * (1 - END), np.eye(STATES)[NEXT])
    visits = np.linalg.inv(np.eye(STATES) - GAMMA * flow)
    v = visits @ (pi * PAY).sum(axis=1)
    advantage = PAY + GAMMA * (1 - END) * v[NEXT] - v[:, None]
    return v, visits[0, :, None] * pi * advantage


def play(rng, pi, episodes):
    """Episodes end to end, as one long rollout: episode, t, state, action, next state, reward, over."""
    episode, state, steps = np.arange(episodes), np.zeros(episodes, int), []
    for t in range(LONGEST):
        action = (rng.random(len(state)) < pi[state, 1]).astype(int)
        after, reward, over = move(rng, state, action)
        steps.append((episode, np.full_like(episode, t), state, action, after, reward, over))
        episode, state = episode[~over], after[~over]
    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    order = columns[0].argsort(kind="stable")
    return [column[order] for column in columns]


def measure(pi, critic, episodes=EPISODES):
    """For n and for λ: the squared bias and the variance of one episode's gradient, relative to |∇J|²."""
    episode, t, state, action, after, reward, over = play(np.random.default_rng(0), pi, episodes)
    inputs = reward, critic[state], critic[after], over, t == LONGEST - 1, GAMMA
    score, truth = GAMMA ** t[:, None] * (np.eye(2)[action] - pi[state]), solve(pi)[1]

    def errors(signal):
        gradients = np.zeros((episodes, STATES, 2))
        np.add.at(gradients, (episode, state), score * np.asarray(signal)[:, None])
        variance = gradients.var(axis=0, ddof=1).sum()
        squared_bias = ((gradients.mean(axis=0) - truth) ** 2).sum() - variance / episodes  # less the noise
        return np.array([squared_bias, variance]) / (truth**2).sum()

    return (
        np.array([errors(estimators.n_step(*inputs, n)) for n in LOOKAHEADS]),
        np.array([errors(estimators.gae(*inputs, lam)) for lam in LAMBDAS]),
    )


def half_trained():
    """The policy and the critic of an agent that stopped long before its critic had converged."""
    plain = {"optimizer": "sgd", "max_grad_norm": None, "normalize_advantage": False, "ent_coef": 0}
    rollouts = {"n_envs": 8, "n_steps": 16, "normalize_rewards": False}
    algorithm = ActorCritic(
        estimator="td", critic="td", hidden=(), gamma=GAMMA, learning_rate=1, vf_coef=0.5, **plain, **rollouts
    )
    with Agent(algorithm, Corridor, seed=0) as agent:
        agent.learn(4000)
        return tuple(np.array([ask(s) for s in range(STATES)]) for ask in (agent.distribution, agent.value))


def draw(by_n, by_lambda, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, x, errors in (left, LOOKAHEADS, by_n), (right, LAMBDAS, by_lambda):
        squared_bias, variance = errors[:, 0], errors[:, 1] / BATCH
        axes.plot(x, squared_bias, "o-", label="squared bias")
        axes.plot(x, variance, "s-", label=f"variance of a mean of {BATCH} episodes")
        axes.plot(x, squared_bias + variance, "k--", label="their sum: the mean squared error")
        axes.grid(alpha=0.3)
    left.set(
        title='estimator="n_step"', xlabel="n (lookahead)", ylabel="error relative to |∇J|²", xscale="log"
    )
    left.set_xticks(LOOKAHEADS, map(str, LOOKAHEADS))
    left.minorticks_off()
    right.set(title='estimator="gae"', xlabel="λ (gae_lambda)")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    pi, critic = half_trained()
    print(f"True V: {solve(pi)[0].round(2)}\nCritic: {critic.round(2)}")
    draw(*measure(pi, critic), sys.argv[1] if len(sys.argv) > 1 else "bias-variance.png")
