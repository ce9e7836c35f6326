"""Stable-Baselines3's own `train()` and our `update`, from the same weights on the same steps."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from matinee import A2C, PPO, SAC, Action, Agent, Spaces, Transition, estimators
from tests.algorithms.exact import random_state

pytestmark = pytest.mark.slow
sb3, torch = pytest.importorskip("stable_baselines3"), pytest.importorskip("torch")

KEY, HIDDEN, TIME, ENVS = jax.random.key(0), (16, 8), 128, 2
RAW = {"hidden": HIDDEN, "normalize_observations": False, "normalize_rewards": False}


class Forces(gymnasium.ActionWrapper):
    """CartPole with two continuous actions."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def action(self, action):
        return int(self.np_random.random() < 0.5 + action.mean() / 4)


class Diary(gymnasium.Wrapper):
    """Keeps what Stable-Baselines3's buffers fold away: true rewards, successors and both flags."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def step(self, action):
        result = super().step(action)
        self.steps.append(result[:4])
        return result


def cartpole(continuous):
    """With a time limit that cuts off some of an untrained policy's episodes, but not all."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=14)
    return Diary(Forces(env) if continuous else env)


def linears(*modules):
    return [layer for module in modules for layer in module.modules() if isinstance(layer, torch.nn.Linear)]


def pair(ours, theirs):
    """Each weight of our dense layers beside the parameter that plays its part."""
    for dense, linear in zip(ours, theirs, strict=True):
        yield from [(dense.weight.T, linear.weight), (dense.bias, linear.bias)]


def on_policy_pairs(state, model):
    net, policy = state.policy.net, model.policy
    yield from pair(
        [*net.torso.mlp.layers, net.head.output, *net.critic_torso.mlp.layers, net.v],
        linears(policy.mlp_extractor.policy_net, policy.action_net)
        + linears(policy.mlp_extractor.value_net, policy.value_net),
    )
    if net.head.dim:
        yield net.head.log_std, policy.log_std


def sac_pairs(state, model):
    actor = state.policy.net
    yield from pair(actor.mlp.layers, linears(model.actor.latent_pi))
    for half, linear in (np.s_[:2], model.actor.mu), (np.s_[2:], model.actor.log_std):
        yield actor.head.output.weight.T[half], linear.weight
        yield actor.head.output.bias[half], linear.bias
    for ours, theirs in (state.critics, model.critic), (state.target_critics, model.critic_target):
        yield from pair(
            [x for head in ours.net.heads for x in (*head.mlp.layers, head.output)], linears(theirs)
        )
    yield state.log_alpha[1:], model.log_ent_coef


def give(pairs):
    for ours, theirs in pairs:
        theirs.data = torch.tensor(np.array(ours, order="C"))


def assert_same_change(before, after):
    for (old, _), (new, theirs) in zip(before, after, strict=True):
        assert abs(new - old).max() > 1e-4
        np.testing.assert_allclose(new - old, theirs.detach().numpy() - old, rtol=2e-3, atol=3e-6)


def assert_same_metrics(metrics, model, names):
    for ours, theirs in names.items():
        assert metrics[ours] == pytest.approx(
            model.logger.name_to_value[f"train/{theirs}"], rel=1e-3, abs=1e-6
        )


def train_on_policy(algorithm, make_model, continuous):
    """Let the peer collect one rollout and learn from it. Then learn from the same."""
    envs = [cartpole(continuous) for _ in range(ENVS)]
    spaces = Spaces(envs[0].observation_space, envs[0].action_space)
    algorithm = algorithm.fitted_to(spaces)
    model = make_model(sb3.common.vec_env.DummyVecEnv([lambda env=env: env for env in envs]))
    state = random_state(algorithm, spaces)
    state = state._replace(optimizer=algorithm.init_optimizer(state.policy))
    give(on_policy_pairs(state, model))

    seen, buffer = {}, model.rollout_buffer
    callback = sb3.common.callbacks.EventCallback()
    callback.on_rollout_end = lambda: seen.update(
        (name, getattr(buffer, name).copy())
        for name in ("observations", "actions", "log_probs", "advantages")
    )
    model.learn(TIME * ENVS, callback)

    next_obs, reward, terminated, truncated = (
        np.array([[step[field] for step in env.steps] for env in envs]).swapaxes(0, 1) for field in range(4)
    )
    assert (terminated & ~truncated).any() and (truncated & ~terminated).any()
    actions, none = seen["actions"], np.zeros((TIME, ENVS, 0))
    action = Action(np.int32(none), actions) if continuous else Action(np.int32(actions), none)
    rollout = Transition(
        *(seen["observations"], action, reward, next_obs, terminated, truncated),
        t=np.zeros((TIME, ENVS), np.int32),  # only memory and the factor γ^j read it
        valid=np.ones((TIME, ENVS), bool),
        extras={"log_prob": seen["log_probs"]},
    )

    value, next_value = (state.policy.net(none, obs, None).value for obs in (rollout.obs, next_obs))
    ends = terminated, truncated
    advantage = estimators.gae(reward, value, next_value, *ends, algorithm.gamma, algorithm.gae_lambda)
    np.testing.assert_allclose(advantage, seen["advantages"], atol=1e-5)

    after, metrics = jax.jit(algorithm.update)(state, rollout, KEY)
    assert_same_change(on_policy_pairs(state, model), on_policy_pairs(after, model))
    assert_same_metrics(metrics | {"loss": -metrics["entropy"]}, model, {"loss": "entropy_loss"})
    return metrics, model


SHARED = {"n_steps": TIME, "gamma": 0.9, "gae_lambda": 0.8, "ent_coef": 0.02, "vf_coef": 0.7}
SHARED |= {"max_grad_norm": 0.5, "normalize_advantage": True}


@pytest.mark.parametrize("continuous", [False, True])
def test_gae_and_five_epochs_of_ppo_with_adam_agree(continuous):
    shared = SHARED | {"batch_size": TIME * ENVS, "n_epochs": 5, "clip_range": 0.05, "learning_rate": 0.01}
    metrics, model = train_on_policy(
        PPO(**shared, **RAW, activation="tanh", optimizer="adam", optimizer_eps=1e-5),
        lambda env: sb3.PPO("MlpPolicy", env, **shared, policy_kwargs={"net_arch": list(HIDDEN)}, seed=0),
        continuous,
    )
    assert metrics["clip_fraction"] > 0.1
    names = {"policy_loss": "policy_gradient_loss", "value_loss": "value_loss"}
    assert_same_metrics(metrics, model, names | {"explained_variance": "explained_variance"})


@pytest.mark.parametrize("continuous", [False, True])
def test_a2c_agrees(continuous):
    shared = SHARED | {"learning_rate": 1.0}
    policy = {"net_arch": list(HIDDEN), "optimizer_class": torch.optim.SGD}
    metrics, model = train_on_policy(
        A2C(**shared, **RAW, activation="tanh", optimizer="sgd"),
        lambda env: sb3.A2C("MlpPolicy", env, **shared, policy_kwargs=policy, seed=0),
        continuous,
    )
    assert_same_metrics(metrics, model, {"policy_loss": "policy_loss", "value_loss": "value_loss"})


def test_sacs_losses_and_update_agree(monkeypatch):
    env, size = cartpole(continuous=True), 256
    shared = {"learning_rate": 0.05, "gamma": 0.9, "tau": 0.3, "batch_size": size, "buffer_size": 200}
    policy = {"net_arch": list(HIDDEN), "optimizer_class": torch.optim.SGD}
    model = sb3.SAC("MlpPolicy", env, **shared, learning_starts=200, policy_kwargs=policy, seed=0).learn(199)
    model.ent_coef_optimizer = torch.optim.SGD([model.log_ent_coef], 0.05)
    own = {"activation": "relu", "optimizer": "sgd", "ent_coef_rate": None, "max_grad_norm": None}
    own |= {"n_steps": 1, "recent_n_steps": 1, "policy_delay": 1, "target_entropy_per_action": -1}
    algorithm = SAC(**shared, **RAW, **own)
    state = random_state(algorithm, Spaces(env.observation_space, env.action_space))
    # Smaller weights keep actions off the bounds, where the peer's log-probability is only approximate.
    state = jax.tree.map(lambda x: (x / 2).astype(x.dtype), state)
    give(sac_pairs(state, model))

    # Both get the same replayed steps, and the same standard normal draws.
    rows, noise = model.replay_buffer.sample(size), np.random.default_rng(0).normal(size=(size, 2))
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: rows)
    monkeypatch.setattr(
        torch.distributions.normal, "_standard_normal", lambda *_, **__: torch.tensor(noise).float()
    )
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, dtype: jnp.broadcast_to(noise, shape))
    model.train(1, size)

    obs, actions, next_obs, done, reward = (x.numpy() for x in rows[:5])
    terminated = done[:, 0] > 0
    assert terminated.any()
    batch = Transition(
        *(obs, Action(np.zeros((size, 0), np.int32), actions), reward[:, 0], next_obs, terminated),
        truncated=np.zeros(size, bool),
        t=np.zeros(size, np.int32),
        valid=np.ones(size, bool),
        discount=0.9 * ~terminated,
    )
    after, metrics = jax.jit(algorithm.update)(state, batch, KEY)
    assert_same_metrics(metrics, model, {"q_loss": "critic_loss", "policy_loss": "actor_loss"})
    assert_same_change(sac_pairs(state, model), sac_pairs(after, model))


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [(PPO(), "CartPole-v1"), (PPO(memory="gru"), "CartPole-v1"), (SAC(), "Pendulum-v1")],
)
def test_their_evaluate_policy_scores_our_agent_as_a_plain_loop_does(algorithm, name):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    agent = Agent(algorithm, name)

    def two_episodes(seed):
        env = gymnasium.make(name)
        for first in (seed, None):
            obs, state, total, done = env.reset(seed=first)[0], None, 0, False
            while not done:
                action, state = agent.predict(obs, state, deterministic=True)
                obs, reward, *flags, _ = env.step(action)
                total, done = total + reward, any(flags)
            yield total

    returns, _ = evaluate_policy(agent, make_vec_env(name, 2, seed=5), 4, return_episode_rewards=True)
    assert sorted(returns) == pytest.approx(sorted([*two_episodes(5), *two_episodes(6)]), rel=1e-4)
