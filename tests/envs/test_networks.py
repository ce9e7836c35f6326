"""The networks that an environment calls for: convolutions, memory, and the user's own."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from matinee import PPO, SAC, Action, ActorCritic, Agent, Spaces, Transition, load
from matinee.algorithms.minibatches import minibatches, take
from matinee.algorithms.on_policy import unroll
from matinee.errors import FileError, InputError
from matinee.networks.convolution import NATURE, SMALL, ConvNet
from matinee.networks.encoders import Architecture, Encoder
from matinee.networks.memory import Memory
from matinee.training.collector import transitions
from tests.envs.samples import TINY_PPO, OwnNetwork, Walk, strict

KEY = jax.random.key(0)


def plain_convolutions(net, images):
    x = images / 255 if images.dtype == np.uint8 else images
    for layer, (outputs, kernel, stride) in zip(net.layers, net.convolutions, strict=True):
        weight = layer.weight.reshape(kernel, kernel, -1, outputs)
        x = jax.lax.conv_general_dilated(
            x, weight, (stride,) * 2, "VALID", None, None, ("NCHW", "HWIO", "NCHW")
        )
        x = jax.nn.relu(x + layer.bias[None, :, None, None])
    return x.transpose(0, 2, 3, 1).reshape(len(x), -1)


@pytest.mark.parametrize(
    ("shape", "convolutions", "dtype"),
    [
        ((67, 4, 45, 38), NATURE, np.uint8),  # in chunks, the last of them short
        ((5, 3, 9, 13), SMALL, np.float32),
        ((1, 1, 23, 20), ((3, 5, 3), (2, 1, 2)), np.float32),  # strides that fit neither kernel nor image
    ],
)
def test_features_and_gradients_are_those_of_plain_convolutions(shape, convolutions, dtype):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: ConvNet(KEY, shape[1:], (1, 2), convolutions))
    net = jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype(np.float32), shapes)
    images = rng.integers(256, size=shape, dtype=dtype) if dtype is np.uint8 else rng.random(shape, dtype)

    def results(function):
        def loss(*arguments):
            return (function(*arguments) ** 2).sum()

        gradient = jax.grad(loss, (0,) if dtype is np.uint8 else (0, 1))
        return jax.tree.leaves(jax.jit(lambda *both: (function(*both), gradient(*both)))(net, images))

    for ours, theirs in zip(results(ConvNet.__call__), results(plain_convolutions), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_every_pixel_of_a_small_image_is_seen():
    dots = np.eye(8 * 10, dtype=np.float32).reshape(-1, 1, 8, 10)
    features = jax.jit(lambda images: ConvNet(KEY, (1, 8, 10), (1, 2), None)(images))(dots)
    assert np.asarray(features).any(axis=1).all()


def test_an_image_is_seen_alike_whatever_its_channel_order_and_brightest_byte():
    def features(image, white):
        space = Dict(camera=Box(0, white, image.shape, np.uint8))
        seen = Spaces(space, Discrete(2)).observations
        return jax.jit(lambda x: Encoder(KEY, seen, Architecture(), actor=True)({"camera": x}))(image)

    image = np.random.default_rng(0).integers(2, size=(9, 11, 3), dtype=np.uint8)
    np.testing.assert_allclose(features(image.transpose(2, 0, 1), 1), features(255 * image, 255), atol=1e-5)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_cell_is_equinoxs(kind):
    ours, x = Memory(KEY, 3, kind, 4), np.linspace(-1, 2, 3)
    carry = np.linspace(-1, 1, 4 if kind == "gru" else 8)
    theirs = (eqx.nn.GRUCell if kind == "gru" else eqx.nn.LSTMCell)(3, 4, key=KEY)
    bias = np.zeros(12) if kind == "gru" else np.repeat([0.0, 1, 0, 0], 4)
    weights = ours.from_input.weight.T, ours.from_state.weight.T, bias
    theirs = eqx.tree_at(lambda cell: (cell.weight_ih, cell.weight_hh, cell.bias), theirs, weights)
    if kind == "gru":
        expected = eqx.tree_at(lambda cell: cell.bias_n, theirs, np.zeros(4))(x, carry)
    else:
        expected = np.concatenate(theirs(x, tuple(np.split(carry, 2))))
    np.testing.assert_allclose(ours(jnp.array(carry), jnp.array(x))[1], expected, atol=1e-6)


@pytest.mark.parametrize(("memory", "shared"), [("gru", True), ("lstm", False)])
def test_minibatches_unroll_to_the_log_probabilities_recorded_while_acting(memory, shared):
    changes = {
        "memory_size": 5,
        "learning_rate": 0.05,
        "shared_torso": shared,
        "normalize_observations": False,
    }
    agent = Agent(dataclasses.replace(TINY_PPO, memory=memory, **changes), Walk).learn(72)
    recording, _ = agent.trainee.trainer.collector.collect(agent.trainee.trainer._acting)

    @jax.jit
    def compare(policy, recording):
        def one(steps):
            batch, _ = take(transitions(agent.trainee.program, recording), None, steps)
            now, blank = (unroll(policy, b) for b in (batch, batch._replace(carry=0 * batch.carry)))
            return batch, now.policy.log_prob(batch.action), blank.policy.log_prob(batch.action)

        return jax.vmap(one)(minibatches(KEY, (8, 3), batch_size=9, length=3, epochs=1))

    batch, unrolled, without_carry = jax.device_get(
        compare(agent.trainee.trainer.weights.learner.policy, recording)
    )
    assert ((batch.t == 0) & batch.valid)[:, 1:].any(), "no episode begins inside a sequence"
    recorded = batch.extras["log_prob"][batch.valid]
    np.testing.assert_allclose(unrolled[batch.valid], recorded, atol=1e-5)
    assert abs(without_carry[batch.valid] - recorded).max() > 1e-3

    obs = np.ones((2, 3))
    with pytest.raises(InputError, match="call predict"):
        agent.act(obs[0])
    _, first = agent.predict(obs)
    _, second = agent.predict(obs, first, episode_start=[True, False])
    np.testing.assert_allclose(second[0], first[0], atol=1e-6)
    assert not np.allclose(second[1], first[1])


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_only_the_critic_sees_critic_keys(algorithm):
    agent = Agent(algorithm(critic_keys=("secret",), hidden=(8,)), strict({"critic_keys", "discrete"}))
    public = {"position": [0.5, -0.5]}
    low, high = (public | {"secret": secret} for secret in (0, 9))
    np.testing.assert_array_equal(agent.distribution(low), agent.distribution(high))
    assert agent.act(public) == agent.act(high)
    assert agent.value(low) != agent.value(high)
    with pytest.raises(InputError, match=r"\['secret'\] is missing"):
        agent.value(public)


@pytest.mark.parametrize(("shared", "torsos"), [(True, 1), (False, 2)])
def test_a_shared_torso_is_there_once(shared, torsos):
    spaces = Spaces(Walk.observation_space, Walk.action_space)
    algorithm = PPO(hidden=(7,), shared_torso=shared).fitted_to(spaces)
    state = jax.eval_shape(lambda: algorithm.init(KEY, spaces))
    assert sum(x.size for x in jax.tree.leaves(state.policy)) == torsos * (3 + 1) * 7 + (7 + 1) * (2 + 1)


def test_an_own_network_is_trained_and_must_be_given_again_to_load(tmp_path):
    def own_weight(agent):
        return agent.trainee.weights.learner.policy.net.torso.encoder.parts[0].weights.mlp.layers[0].weight

    algorithm = dataclasses.replace(TINY_PPO, network=OwnNetwork)
    agent = Agent(algorithm, lambda: strict({"discrete"}))
    assert not np.array_equal(own_weight(agent), own_weight(agent.learn(24)))
    agent.save(path := tmp_path / "own.safetensors")
    with pytest.raises(FileError, match="its own network"):
        load(path)
    np.testing.assert_array_equal(own_weight(load(path, algorithm=algorithm)), own_weight(agent))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": lambda space, key: jnp.tanh}, "callable Equinox module"),
        ({"network": lambda space, key: eqx.nn.Identity()}, "one vector"),
        ({"critic_keys": ("secrte",)}, "did you mean 'secret'"),
        ({"critic_keys": ("secret", "position", "camera")}, "leave it a key"),
        ({"critic_keys": ("secret",), "shared_torso": True}, "shared_torso=False"),
        ({"convolutions": NATURE}, "needs larger images"),
    ],
)
def test_networks_that_cannot_be_built_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        Agent(PPO(**settings), strict({"critic_keys", "images"}))


@pytest.mark.parametrize(
    "algorithm",
    [
        SAC(policy_delay=1, recent_n_steps=1),
        ActorCritic(estimator="q", q_critic="q_learning"),
        ActorCritic(estimator="q"),
        PPO(ent_coef=0.1),
    ],
    ids=["sac", "q_learning", "expected_sarsa", "ppo"],
)
def test_an_illegal_action_counts_for_nothing_in_targets_or_entropy(algorithm):
    """Actions 2 and 3 are never legal, so what the output layers say of them must not change an update."""
    spaces, rng = Spaces(Walk.observation_space, Discrete(4), masked=True), np.random.default_rng(0)
    algorithm = dataclasses.replace(algorithm, hidden=(5,), learning_rate=1e-3).fitted_to(spaces)
    shape = (6,) if isinstance(algorithm, SAC) else (3, 2)
    obs, next_obs = rng.normal(size=(2, *shape, 3)).astype(np.float32)
    action = Action(rng.integers(2, size=(*shape, 1), dtype=np.int32), np.zeros((*shape, 0), np.float32))
    no, ones, mask = (
        np.zeros(shape, bool),
        np.ones(shape, np.float32),
        np.tile([True, True, False, False], (*shape, 1, 1)),
    )
    batch = Transition(obs, action, ones, next_obs, no, no, ones.astype(np.int32), ~no, mask, mask)
    batch = batch._replace(extras={"log_prob": -0.7 * ones}, discount=0.9 * ones)

    @jax.jit
    def metrics(lure, batch):
        def tempt(packed):
            if not hasattr(packed, "net"):
                return packed
            return packed.of(jax.tree.map(lambda x: x + lure if x.shape == (4,) else x, packed.net))

        state = jax.tree.map(tempt, algorithm.init(KEY, spaces), is_leaf=lambda x: hasattr(x, "net"))
        names = [name for name in state._fields if "optimizer" in name]
        state = state._replace(**{name: getattr(algorithm.init(KEY, spaces), name) for name in names})
        return algorithm.update(state, batch, KEY)[1]

    plain, lured = (jax.tree.map(float, metrics(np.array([0.0, 0, x, -x]), batch)) for x in (0, 9))
    assert lured == pytest.approx(plain, abs=1e-4, nan_ok=True)
    assert 0 < plain["entropy"] <= np.log(2) + 1e-6
