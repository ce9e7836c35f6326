"""Sloppy environments train as clean ones do, and broken ones stop the run."""

import dataclasses
import functools
import itertools

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from matinee import PPO, REINFORCE, SAC, Agent, CompiledEnv, Environment, evaluate
from matinee.errors import EnvError, InputError
from tests.envs.samples import TINY_PPO, Walk, strict, weights


class Sloppy(gym.Wrapper):
    def __init__(self, env, habit):
        super().__init__(env)
        self.habit, self.array = habit, np.zeros(3, np.float32)

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return self.spoil(obs), info

    def step(self, action):
        obs, *rest, info = self.env.step(action)
        forms = {"list": int, "float64": np.float32, "one-element": np.atleast_1d, "same array": np.array}
        return self.spoil(obs), *map(forms[self.habit], rest), info

    def spoil(self, obs):
        self.array[:] = obs
        forms = {"list": obs.tolist(), "float64": obs.astype(float), "same array": self.array}
        return forms.get(self.habit, jnp.asarray(obs))


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("habit", ["same array", "list", "float64", "one-element"])
def test_a_sloppy_environment_trains_exactly_as_a_clean_one(habit, frames):
    clean, sloppy = (
        Agent(TINY_PPO, Environment(Walk, wrappers=wrappers, frame_stack=frames)).learn(96)
        for wrappers in ([], [functools.partial(Sloppy, habit=habit)])
    )
    np.testing.assert_array_equal(weights(sloppy), weights(clean))
    np.testing.assert_array_equal(sloppy.evaluate(3).returns, clean.evaluate(3).returns)


def test_scalars_and_one_element_arrays_stand_for_each_other():
    def trained(level, age):
        def observe(obs):
            return {"level": level(obs[2]), "age": age(obs[0])}

        space = Dict(level=Box(0, 1, (1,)), age=Discrete(7))
        env = Environment(Walk, wrappers=[lambda env: gym.wrappers.TransformObservation(env, observe, space)])
        return weights(Agent(TINY_PPO, env).learn(48))

    np.testing.assert_array_equal(trained(float, np.atleast_1d), trained(np.atleast_1d, int))


class Breaks(gym.Wrapper):
    """Once `armed`, copy 1 spoils the second step of an episode."""

    armed = False

    def __init__(self, env, number, spoil):
        super().__init__(env)
        self.number, self.spoil = number, spoil

    def step(self, action):
        result = self.env.step(action)
        due = self.armed and self.number == 1 and self.unwrapped.t == 2 and not result[2]
        return self.spoil(*result) if due else result


def assert_stops_with_last_good_weights(agent, arm, message):
    agent.learn(48)
    arm(True)
    with pytest.raises(EnvError, match=message):
        for _ in range(20):
            good, steps = weights(agent), agent.steps
            agent.learn(1)
    assert agent.steps == steps
    np.testing.assert_array_equal(weights(agent), good)
    arm(False)
    assert np.isfinite(weights(agent.learn(48))).all()


def masked():
    return strict({"discrete", "masks"})


FAULTS = [
    (Walk, lambda o, r, *rest: (o * np.nan, r, *rest), "observation holds nan"),
    (Walk, lambda o, r, *rest: (o + np.inf, r, True, False, {}), "observation holds inf"),
    (Walk, lambda o, r, *rest: (o, -np.inf, *rest), "the reward is -inf"),
    (Walk, lambda o, r, *rest: (o, None, *rest), "the reward is not numeric"),
    (Walk, lambda o, r, *rest: (o, [r, r], *rest), r"the reward has shape \(2,\)"),
    (Walk, lambda o, r, *rest: (o[:1], r, *rest), r"observation has shape \(1,\), but its space has \(3,\)"),
    (Walk, lambda o, r, *rest: (o, r, False, {}), "step returned four values"),
    (masked, lambda o, *rest: ({"position": [0, np.nan]}, *rest), r"observation\['position'\] holds nan"),
    (masked, lambda o, *rest: ({}, *rest), r"observation\['position'\] is missing"),
    (masked, lambda *r: (*r[:4], {"action_mask": np.zeros(5)}), "the action mask is all false"),
    (masked, lambda *r: (*r[:4], {}), "info has no 'action_mask'"),
]


@pytest.mark.parametrize(("make", "spoil", "field"), FAULTS)
def test_a_fault_names_copy_step_and_field(make, spoil, field):
    numbers = itertools.count(-1)  # the first one made is for evaluation
    agent = Agent(TINY_PPO, lambda: Breaks(make(), next(numbers), spoil))
    arm = functools.partial(agent.set_env_attr, "armed")
    assert_stops_with_last_good_weights(agent, arm, f"copy 1 .* step 2 of its episode, {field}")


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
@pytest.mark.parametrize(("make", "spoil", "field"), [FAULTS[i] for i in (0, 1, 2, 9)])
def test_a_fault_in_a_vector_env_names_copy_step_and_field(make, spoil, field, mode):
    makers = [lambda i=i: Breaks(make(), i, spoil) for i in range(3)]
    agent = Agent(TINY_PPO, gym.vector.SyncVectorEnv(makers, autoreset_mode=mode))
    arm = functools.partial(agent.set_env_attr, "armed")
    assert_stops_with_last_good_weights(agent, arm, f"copy 1 .* step 2 of its episode, {field}")


@pytest.mark.parametrize(("spoil", "field"), [fault[1:] for fault in FAULTS[5:7]])
def test_a_fault_beneath_wrappers_is_named_too(spoil, field):
    def make():
        env = Breaks(Walk(), 1, spoil)
        env.armed = True
        return gym.wrappers.TimeLimit(env, 9)

    with pytest.raises(EnvError, match=f"copy 0 .* step 2 of its episode, {field}"):
        evaluate(lambda obs: 0, Environment(make, frame_stack=2))


@pytest.mark.parametrize(
    ("reset", "field"),
    [
        (lambda self, **_: np.zeros(3), r"reset must return \(obs, info\)"),
        (lambda self: (np.zeros(3), {}), "reset must take the keyword arguments seed"),
        (lambda self, **_: (np.full(3, np.nan), {}), "observation holds nan"),
    ],
)
@pytest.mark.parametrize("frames", [1, 3])
def test_a_fault_at_a_reset_is_named(reset, field, frames):
    def named_reset(self):
        return reset(self)

    named_reset.__qualname__ = "Old.reset"
    kind = type("Old", (Walk,), {"reset": named_reset if "keyword" in field else reset})
    with pytest.raises(EnvError, match=f"copy 0 .* its reset, {field}"):
        Agent(TINY_PPO, Environment(kind, frame_stack=frames)).learn(1)


@dataclasses.dataclass(frozen=True)
class CompiledBreaks(CompiledEnv):
    """Spoils one field, by its number, on reaching step 2."""

    field: int = -1
    armed: bool = False
    max_episode_steps: int | None = 5

    observation_space = Dict(t=Box(0, 9, ()))
    action_space = Discrete(2)

    def reset(self, key):
        return 0.0

    def step(self, state, action, key):
        return state + 1, jnp.where(self.spoils(0, state + 1), jnp.inf, action), False

    def observe(self, state):
        return {"t": jnp.where(self.spoils(1, state), jnp.nan, state)}

    def action_mask(self, state):
        return jnp.full(2, ~self.spoils(2, state))

    def spoils(self, field, state):
        return (state == 2) & (self.armed and self.field == field)


@pytest.mark.parametrize(
    ("number", "field"),
    [
        (0, "the reward"),
        pytest.param(1, r"observation\['t'\]", marks=pytest.mark.slow),
        pytest.param(2, "the action mask is all false", marks=pytest.mark.slow),
    ],
)
def test_a_fault_in_a_compiled_environment_names_copy_step_and_field(number, field):
    agent = Agent(TINY_PPO, CompiledBreaks())
    arm = functools.partial(agent.set_env_attr, "armed")

    def arm_field(on):
        arm(on)
        agent.set_env_attr("field", number if on else -1)

    assert_stops_with_last_good_weights(agent, arm_field, f"copy 0 .* step 2 of its episode, {field}")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, state, action, key: (state, 0.0, False, False), r"must return \(state, reward"),
        (lambda self, state, action, key: (jnp.zeros(2), 0.0, False), "keep the form of the state"),
        (lambda self, state, action, key: (state, jnp.zeros(2), False), "one reward"),
    ],
)
def test_a_misshapen_compiled_step_is_explained(step, message):
    with pytest.raises(EnvError, match=message):
        evaluate(lambda obs: 0, type("Odd", (CompiledBreaks,), {"step": step})())


class Endless(Walk):
    def step(self, action):
        return self.look(action), 1.0, False, False, {}


@pytest.mark.parametrize(
    "env", [Endless, lambda: gym.vector.SyncVectorEnv([Endless] * 2), CompiledBreaks(max_episode_steps=None)]
)
def test_an_endless_episode_cannot_hang_an_evaluation(env):
    with pytest.warns(UserWarning, match="cut off at max_steps=20"):
        assert evaluate(lambda obs: 1, env, 3, max_steps=20).returns.tolist() == [20, 20, 20]


def test_an_endless_episode_cannot_hang_a_method_that_waits_for_whole_ones():
    with pytest.raises(EnvError, match="passed max_episode_steps=50"):
        Agent(REINFORCE(max_episode_steps=50, hidden=()), Endless).learn(1)
    with pytest.raises(InputError, match="needs a max_episode_steps"):
        Agent(REINFORCE(), CompiledBreaks(max_episode_steps=None))


@pytest.mark.parametrize(
    ("algorithm", "setting"),
    [
        (SAC(buffer_size=10**9), "buffer_size"),
        (SAC(batch_size=10**9), "batch_size"),
        (PPO(n_steps=10**9), "n_steps"),
        (PPO(n_envs=10**8), "n_envs"),
        (PPO(hidden=(10**6, 10**6)), "hidden"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(algorithm, setting):
    def env():
        return gym.wrappers.TransformObservation(Walk(), lambda _: np.zeros(9999), Box(0, 1, (9999,)))

    with pytest.raises(InputError, match=rf"would need [\d,.]+ GB.*lower .*{setting}"):
        Agent(algorithm, env)


def rescaled(scale):
    def make():
        env = gym.wrappers.TransformReward(Walk(), lambda reward: reward * scale)
        return gym.wrappers.TransformObservation(env, lambda obs: obs * scale, env.observation_space)

    return make


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
@pytest.mark.parametrize(
    "algorithm",
    [dataclasses.replace(TINY_PPO, learning_rate=0.01), SAC(hidden=(8,), learning_starts=20, batch_size=8)],
    ids=type,
)
def test_the_scale_of_observations_and_rewards_does_not_matter(algorithm, scale):
    usual, odd = (Agent(algorithm, rescaled(s)).learn(480) for s in (1.0, scale))
    obs = np.array([2, 1, 0.5])
    assert usual.distribution(obs)[1] > 0.55
    np.testing.assert_allclose(odd.distribution(obs * scale), usual.distribution(obs), atol=0.02)
    np.testing.assert_allclose(odd.value(obs * scale) / scale, usual.value(obs), rtol=0.2, atol=0.05)
