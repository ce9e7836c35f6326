import dataclasses
import json
import os

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from matinee import DDPG, PPO, SAC, Agent, Environment, cli
from matinee.errors import InputError
from matinee.tools.export import WrappersLeftOut, export, import_runtime
from matinee.tools.to_onnx.rules import RULES
from tests.envs.samples import TINY_PPO
from tests.envs.test_customs import MaskInside, Wide
from tests.extras import require
from tests.tools.test_to_onnx import assert_bytes_only_at_the_ends
from tests.training.test_normalizer import Board, Sign

require("onnx")

VECTOR = Box(100, 101, (3,), np.float64)  # far from 0, so that a missing normaliser shows
TORQUE = Box(np.float32([-3, 10]), np.float32([5, 20]))
PIXELS = Box(0, 255, (2, 10, 9), np.uint8)
# The keys are out of order, as a flat mask follows them and JAX sorts them.
MIXED = Dict([("z", Discrete(3, start=-1)), ("torque", TORQUE), ("a", MultiDiscrete([2, 4]))])


class Still(gymnasium.Env):
    """Only has spaces."""

    def __init__(self, observation_space, action_space, options=0):
        self.observation_space, self.action_space = observation_space, action_space
        self.info = {"action_mask": np.ones(options, bool)} if options else {}

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), self.info


def opinionated(algorithm, env):
    """An agent with random weights that are large enough to matter, and normalisers that suit `VECTOR`."""
    agent, random = Agent(algorithm, env), np.random.default_rng(0)
    shapes = agent.trainee.program.weight_shapes
    learner, normalizer = jax.tree.map(lambda x: random.normal(0, 0.3, x.shape).astype(x.dtype), shapes)

    def around_100(total):
        return total._replace(mean=total.mean + 100.5, deviation=abs(total.deviation) + 0.3)

    moments = [m._replace(total=around_100(m.total)) if hasattr(m, "total") else m for m in normalizer.obs]
    agent.trainee._weights = type(shapes)(learner, normalizer._replace(obs=moments))
    return agent


def exported(agent, folder):
    export(agent, folder / "policy.onnx")
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    assert_bytes_only_at_the_ends(onnx.load(folder / "policy.onnx"))
    return import_runtime().InferenceSession(folder / "policy.onnx")


def samples(space, count):
    batch = gymnasium.vector.utils.batch_space(space, count)
    batch.seed(0)
    return batch.sample()


def named(stem, value):
    """A nested value as the file's inputs or outputs."""
    if isinstance(value, dict | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: x for key, inner in items for name, x in named(f"{stem}.{key}", inner).items()}
    return {stem: value.astype(np.float32) if value.dtype.kind == "f" else value}


def run(session, feed):
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def assert_same(results, actions):
    assert results.keys() == named("action", actions).keys()
    for name, expected in named("action", actions).items():
        np.testing.assert_allclose(results[name], expected, 1e-4, 1e-4, strict=True)


def own_network(space, key):
    layers = [eqx.nn.Linear(3, 8, key=key), eqx.nn.LayerNorm(8), eqx.nn.Lambda(jax.nn.gelu)]
    return eqx.nn.Sequential(layers)


class OwnEyes(eqx.Module):
    """Crops and coarsens an image while it is still bytes."""

    linear: eqx.nn.Linear

    def __init__(self, space, key):
        self.linear = eqx.nn.Linear(2 * 5 * 8, 8, key=key)

    def __call__(self, image):
        return self.linear((image[:, ::2, 1:] // 16).T.ravel() / 8 - 1)


CASES = {
    "own_network_on_bytes": (PPO(hidden=(8,), network=OwnEyes), PIXELS, Box(0, 255, (2,), np.uint8)),
    "nested": (
        PPO(hidden=(8,)),
        Dict(
            camera=PIXELS, rest=Tuple([Discrete(4, start=2), MultiDiscrete([2, 3]), MultiBinary(2), VECTOR])
        ),
        Tuple([MultiBinary(2), Box(-5, 5, (2,), np.int32), Box(-np.inf, np.inf, ())]),
    ),
    "table": (PPO(hidden=()), Discrete(9), Discrete(4)),
    "half_open": (SAC(hidden=(8,)), VECTOR, Box(np.float32([0, -1]), np.float32([np.inf, 1]))),
    "noise_is_no_state": (DDPG(hidden=(8,), noise="ornstein_uhlenbeck"), VECTOR, TORQUE),
    "own_network": (PPO(hidden=(8,), activation="elu", network=own_network), VECTOR, TORQUE),
}


@pytest.mark.parametrize("case", CASES)
def test_file_acts_as_the_agent_does(case, tmp_path):
    algorithm, observation_space, action_space = CASES[case]
    agent = opinionated(algorithm, Still(observation_space, action_space))
    session, obs = exported(agent, tmp_path), samples(observation_space, 32)
    actions, _ = agent.predict(obs, deterministic=True)
    assert all(len(np.unique(part)) > 1 for part in jax.tree.leaves(actions))
    for rows in (slice(None), slice(1), slice(3, 8)):
        some_obs, some_actions = jax.tree.map(lambda x, rows=rows: x[rows], (obs, actions))
        assert_same(run(session, named("obs", some_obs)), some_actions)


def test_masks_are_flat_in_the_order_of_the_space(tmp_path):
    agent = opinionated(PPO(hidden=(8,)), Still(VECTOR, MIXED, options=9))
    session, obs, wanted = exported(agent, tmp_path), samples(VECTOR, 32), samples(MIXED, 32)
    mask = np.hstack([np.eye(3)[wanted["z"] + 1], np.eye(2)[wanted["a"][:, 0]], np.eye(4)[wanted["a"][:, 1]]])
    results = run(session, named("obs", obs) | {"mask": mask.astype(bool)})
    assert_same(results, wanted | {"torque": agent.predict(obs, None, None, True, mask)[0]["torque"]})


@pytest.mark.parametrize(
    ("memory", "shared", "size"), [("gru", False, 6), ("lstm", False, 12), ("gru", True, 6)]
)
def test_state_carries_the_actors_memory_through_an_episode(memory, shared, size, tmp_path):
    agent = opinionated(
        PPO(hidden=(8,), memory=memory, memory_size=6, shared_torso=shared), Still(VECTOR, TORQUE)
    )
    session, ours, theirs = exported(agent, tmp_path), None, np.zeros((32, size), np.float32)
    for obs in samples(VECTOR, 5 * 32).reshape(5, 32, 3):
        actions, ours = agent.predict(obs, ours, deterministic=True)
        results = run(session, named("obs", obs) | {"state": theirs})
        theirs = results.pop("next_state")
        assert_same(results, actions)


def test_nothing_of_the_critic_is_in_the_file(tmp_path):
    algorithm = PPO(hidden=(8,), memory="gru", memory_size=6, critic_keys=("secret",))
    agent = opinionated(algorithm, Still(Dict(seen=VECTOR, secret=VECTOR), TORQUE))
    session = exported(agent, tmp_path)
    assert [x.name for x in session.get_inputs()] == ["obs.seen", "state"]
    learner, normalizer = agent.trainee.weights
    net, data = learner.policy.net, (tmp_path / "policy.onnx").read_bytes()
    assert np.asarray(net.torso.memory.from_state.weight).ravel()[:1].tobytes() in data
    for secret in jax.tree.leaves((net.critic_torso, net.v, normalizer.obs[0])):
        assert np.asarray(secret).ravel()[:1].tobytes() not in data
    assert b"secret" not in data


@pytest.mark.parametrize("actions", [TORQUE, Discrete(4)])
def test_a_wrong_translation_is_caught_and_nothing_is_written(actions, tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, "tanh", RULES["sin"] if actions is TORQUE else RULES["neg"])
    with pytest.raises(InputError, match="Nothing was written"):
        export(opinionated(PPO(hidden=(8,)), Still(VECTOR, actions)), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_rounding_far_out_on_a_half_open_range_is_not_taken_for_a_mistake(tmp_path):
    agent = opinionated(SAC(hidden=(8,)), Still(VECTOR, Box(0, np.inf, (32,))))
    weights = agent.trainee.weights
    agent.trainee._weights = weights._replace(learner=jax.tree.map(lambda x: 5 * x, weights.learner))
    assert exported(agent, tmp_path).run(None, named("obs", samples(VECTOR, 32)))[0].max() > 1e5


def test_a_primitive_that_is_lacking_is_named(tmp_path):
    agent = opinionated(PPO(network=lambda *_: eqx.nn.Lambda(jnp.sort)), Still(VECTOR, TORQUE))
    with pytest.raises(InputError, match="'sort'"):
        export(agent, tmp_path / "policy.onnx")


def test_keys_that_would_share_a_name_are_refused(tmp_path):
    agent = opinionated(PPO(), Still(Dict({"a.b": VECTOR, "a": Dict(b=VECTOR)}), TORQUE))
    with pytest.raises(InputError, match="share a name"):
        export(agent, tmp_path / "policy.onnx")


def test_wrappers_that_are_left_out_are_named(tmp_path, capsys):
    env = Environment("CartPole-v1", wrappers=[gymnasium.wrappers.TimeAwareObservation], frame_stack=2)
    agent = opinionated(PPO(hidden=(8,)), env)
    with pytest.warns(WrappersLeftOut, match="wrappers TimeAwareObservation, FrameStack "):
        metadata = exported(agent, tmp_path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["wrappers_left_out"]) == ["TimeAwareObservation", "FrameStack"]

    agent.save(tmp_path / "agent.safetensors")
    cli.main(["export", str(tmp_path), str(tmp_path / "again.onnx")])
    assert "TimeAwareObservation, FrameStack" in capsys.readouterr().err
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "policy.onnx").read_bytes()


def test_an_agents_file_is_not_overwritten_(tmp_path):
    with pytest.raises(InputError, match=r"\.safetensors"):
        export(Agent(PPO(), "CartPole-v1"), tmp_path / "agent.safetensors")


def test_the_runtime_is_imported_with_its_telemetry_off(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("matinee.tools.export.import_extra", lambda *_, **__: dict(os.environ))
    assert import_runtime() == {"ORT_DISABLE_TELEMETRY": "1"}


@pytest.mark.parametrize("env", [Sign, lambda: Sign(dtype="int64"), MaskInside, Wide, Board])
def test_the_file_holds_observations_as_the_agent_does(env, tmp_path):
    agent = Agent(dataclasses.replace(TINY_PPO, learning_rate=0.01), env).learn(240)
    agent.export(tmp_path / "policy.onnx")
    session, sample = import_runtime().InferenceSession(tmp_path / "policy.onnx"), env()
    for seed in range(10):
        obs = sample.reset(seed=seed)[0]
        parts = {f"obs.{key}": x for key, x in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        assert session.run(None, {name: np.array([x]) for name, x in parts.items()})[0] == agent.act(obs)
