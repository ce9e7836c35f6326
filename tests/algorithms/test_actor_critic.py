import dataclasses
import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from matinee import REINFORCE, ActorCritic, Agent, Estimator, Spaces, load
from matinee.algorithms.signals import ESTIMATORS
from matinee.errors import EnvError, InputError
from tests.algorithms.exact import (
    GAMMA,
    MDP,
    PLAIN_ON_POLICY,
    SPACES,
    STATES,
    CompiledCount,
    GymnasiumCount,
    GymnasiumMDP,
    batches,
    random_state,
    softmax,
    tables,
    walk,
)

KEY = jax.random.key(0)
CONTINUOUS = Spaces(gymnasium.spaces.Discrete(STATES), gymnasium.spaces.Box(-1, 1, (2,)))

both_collectors = pytest.mark.parametrize(
    "count", [CompiledCount, lambda n: functools.partial(GymnasiumCount, n)], ids=["compiled", "gymnasium"]
)


class Diary(GymnasiumMDP):
    def __init__(self, mdp):
        super().__init__(mdp)
        self.steps = []

    def step(self, action):
        state, result = self.state, super().step(action)
        self.steps.append((state, action, *result[:3]))
        return result


def test_the_online_form_is_the_textbooks_loop():
    online = {"estimator": "td", "critic": "td", "n_steps": 1, "discount_gradient": True}
    algorithm = ActorCritic(**online, **PLAIN_ON_POLICY, learning_rate=0.05, vf_coef=1.5)
    actor_rate, critic_rate = 0.05, 2 * 1.5 * 0.05
    agent = Agent(algorithm, env := Diary(MDP.random(0)))
    theta = np.log([agent.distribution(s) for s in range(STATES)], dtype=float)
    v = np.array([agent.value(s) for s in range(STATES)])
    agent.learn(500)

    discount = 1
    for state, action, next_state, reward, terminated in env.steps:
        delta = reward + GAMMA * v[next_state] * (not terminated) - v[state]
        v[state] += critic_rate * delta
        theta[state] += actor_rate * discount * delta * (np.eye(3)[action] - softmax(theta[state]))
        discount = 1 if terminated else GAMMA * discount

    assert len(env.steps) == 500
    np.testing.assert_allclose([agent.value(s) for s in range(STATES)], v, atol=1e-4)
    np.testing.assert_allclose([agent.distribution(s) for s in range(STATES)], softmax(theta), atol=1e-4)


@both_collectors
def test_an_episode_that_outlasts_many_rollouts_arrives_whole(count):
    algorithm = REINFORCE(n_steps=7, n_envs=2, max_episode_steps=150, **PLAIN_ON_POLICY)
    spaces = Spaces(gymnasium.spaces.Discrete(151), SPACES.action_space)
    rollouts = batches(algorithm, random_state(algorithm, spaces), count(150), 301)
    assert len(rollouts) == 2
    for rollout in rollouts:
        assert rollout.valid[:150].all() and not rollout.valid[150:].any()
        np.testing.assert_array_equal(rollout.reward[:150].T, [np.arange(1, 151)] * 2)
        np.testing.assert_array_equal(rollout.done[:150].T, [np.arange(150) == 149] * 2)


@both_collectors
def test_an_episode_one_step_past_the_limit_is_an_error(count):
    agent = Agent(REINFORCE(n_steps=7, n_envs=2, max_episode_steps=20, **PLAIN_ON_POLICY), count(21))
    with pytest.raises(EnvError, match=r"max_episode_steps=20.*estimator='gae'"):
        agent.learn(100)
    assert agent.steps == 0


@pytest.mark.parametrize(
    ("settings", "waits"),
    [({"estimator": name}, name in ("total_return", "reward_to_go", "baseline")) for name in ESTIMATORS]
    + [({"critic": "monte_carlo"}, True), ({"estimator": {"td": 0.5, "reward_to_go": 0.5}}, True)],
)
def test_only_monte_carlo_methods_wait_for_whole_episodes(settings, waits):
    assert (ActorCritic(**settings).longest_episode is not None) == waits


@pytest.mark.parametrize("estimator", ["total_return", "reward_to_go"])
def test_a_lone_episode_that_pays_makes_each_of_its_actions_likelier(estimator):
    algorithm = ActorCritic(estimator=estimator, **PLAIN_ON_POLICY | {"normalize_advantage": True})
    episode = walk(SPACES, 3, terminated=True)._replace(reward=np.float32([[0], [0], [1]]))
    grads, _ = jax.jit(algorithm.gradient)(random_state(algorithm, SPACES).policy, episode, KEY)
    assert (tables(grads)[0][np.arange(3), episode.action.discrete.ravel()] < -0.01).all()


def test_a_baseline_function_works_in_the_environments_units():
    algorithm = ActorCritic(estimator="baseline", baseline=lambda obs: obs**2, **PLAIN_ON_POLICY)
    raw = walk(SPACES, 3, terminated=True)
    seen = raw._replace(obs=raw.obs[::-1], raw_obs=raw.obs, reward=10 * raw.reward, reward_scale=10.0)
    policy = random_state(algorithm, SPACES).policy
    signal = algorithm.targets(policy, seen, policy.net(np.zeros((3, 1, 0)), seen.obs, None), KEY).signal
    returns = [sum(GAMMA ** np.arange(3 - j) * raw.reward[j:, 0]) for j in range(3)]
    np.testing.assert_allclose(signal[:, 0], 10 * (returns - np.arange(3) ** 2), rtol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{"estimator": name} for name in ESTIMATORS] + [{"estimator": "q", "q_critic": "sarsa"}],
    ids=str,
)
def test_every_estimator_moves_a_continuous_actor(settings):
    algorithm = ActorCritic(**settings, hidden=(8,)).fitted_to(CONTINUOUS)
    policy = random_state(algorithm, CONTINUOUS).policy
    grads, metrics = jax.jit(algorithm.gradient)(policy, walk(CONTINUOUS, 3, terminated=True), KEY)
    assert np.isfinite(list(metrics.values())).all()
    assert all((abs(x) > 0).all() for x in jax.tree.leaves(grads.net.head))


@pytest.mark.slow
def test_a_mix_of_all_estimators_trains_on_continuous_actions_and_is_saved(tmp_path):
    algorithm = ActorCritic(estimator=dict.fromkeys(ESTIMATORS, 1 / 8), hidden=(8,), n_envs=2)
    agent, obs = Agent(algorithm, "jax/Pendulum-v1"), np.float32([1, 0, 0])
    before = agent.act(obs)
    agent.learn(800).save(tmp_path / "mix.safetensors")
    loaded = load(tmp_path / "mix.safetensors")
    assert loaded.algorithm == agent.algorithm
    assert loaded.act(obs) == agent.act(obs) != before


@pytest.mark.parametrize("spaces", [SPACES, CONTINUOUS])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_changing_the_estimator_changes_no_other_default(name, spaces):
    fitted = ActorCritic(estimator=name).fitted_to(spaces)
    assert dataclasses.replace(fitted, estimator=ActorCritic().estimator) == ActorCritic().fitted_to(spaces)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": "reward_to_go", "critic": "td"}, "no use for critic='td'.*estimator='gae'"),
        ({"estimator": "q", "critic": "td"}, "no use for critic='td'"),
        ({"estimator": "gae", "q_critic": "sarsa"}, "no use for q_critic.*estimator='advantage'"),
        ({"estimator": "td", "baseline": jnp.sum}, "use estimator='baseline'"),
        ({"estimator": "baseline", "baseline": jnp.sum, "critic": "td"}, "no use for critic"),
        ({"critic": "td", "critic_lambda": 0.0}, "Only critic='td_lambda'"),
        ({"estimator": "q", "critic_lambda": 0.5}, "Only critic='td_lambda'"),
        ({"critic_lookahead": 3}, "Only critic='n_step'"),
        ({"estimator": {"td": 0.5, "gae": 0.6}}, "sum to 1, not 1.1"),
        ({"estimator": {}}, "sum to 1, not 0"),
        ({"estimator": "reward-to-go"}, "did you mean 'reward_to_go'"),
        ({"estimator": {"nstep": 0.5, "gae": 0.5}}, "did you mean 'n_step'"),
    ],
)
def test_nonsense_is_refused_with_a_way_out(settings, message):
    with pytest.raises(InputError, match=message):
        ActorCritic(**settings)


def test_q_learning_is_refused_for_continuous_actions():
    with pytest.raises(InputError, match=r"expected_sarsa.*DDPG"):
        ActorCritic(estimator="q", q_critic="q_learning").fitted_to(CONTINUOUS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": lambda e: e.q - e.value}, "reads Q.*critics='vq'"),
        ({"estimator": Estimator(lambda e: e.next_value, critics="q")}, "reads V"),
        ({"estimator": lambda e: e.value[:, 0]}, r"each step, \(3, 1\), not \(3,\)"),
        ({"estimator": lambda e: None}, "not NoneType"),
        ({"estimator": "baseline", "baseline": lambda obs: jnp.ones(2)}, "baseline must return one number"),
    ],
)
def test_a_faulty_function_is_named_and_never_learned_from(settings, message):
    algorithm = ActorCritic(**settings, **PLAIN_ON_POLICY)
    with pytest.raises(InputError, match=message):
        jax.eval_shape(algorithm.gradient, random_state(algorithm, SPACES).policy, walk(SPACES, 3), KEY)


def test_an_estimator_cannot_ask_for_an_unknown_critic():
    with pytest.raises(InputError, match="Unknown critics 'V'"):
        Estimator(lambda e: e.value, critics="V")
