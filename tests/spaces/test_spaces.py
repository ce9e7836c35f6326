import json

import jax
import numpy as np
import pytest
from gymnasium import spaces as gs
from hypothesis import given, settings
from hypothesis import strategies as st

from matinee import Action, Spaces
from matinee.errors import InputError
from matinee.spaces.actions import Actions
from matinee.spaces.description import describe, rebuild
from matinee.spaces.masks import Masks
from matinee.spaces.observations import Observations, image_axes

INF = np.inf
SHAPES = st.sampled_from([(), (1,), (2, 3)])
REAL_BOUNDS = [
    (-1, 1),
    (0.1, 0.3),
    (-1e-9, 7e-9),
    (-3, 1e4),
    (0.1, 0.1),
    (0.7, INF),
    (-INF, -0.7),
    (-INF, INF),
]


@st.composite
def boxes(draw):
    shape = draw(SHAPES)
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64]))
    if np.dtype(dtype).kind == "f":
        bounds = REAL_BOUNDS
    else:
        bounds = [
            (0, 1),
            (3, 9),
            (4, 4),
            (np.iinfo(dtype).min, np.iinfo(dtype).max),
            (5, np.iinfo(dtype).max),
        ]
    pairs = [draw(st.sampled_from(bounds)) for _ in range(int(np.prod(shape)))]
    low, high = np.array(pairs, dtype).T
    return gs.Box(low.reshape(shape), high.reshape(shape), dtype=dtype)


def nested(leaves):
    def containers(inner):
        dicts = st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(
            lambda d: gs.Dict(list(d.items()))
        )
        return dicts | st.lists(inner, min_size=1, max_size=3).map(gs.Tuple)

    return st.recursive(leaves, containers, max_leaves=4)


DISCRETE = (
    st.builds(gs.Discrete, st.integers(1, 5), start=st.integers(-9, 9))
    | st.sampled_from([gs.MultiDiscrete([2, 5]), gs.MultiDiscrete([[2, 3], [4, 1]], start=[[-1, 0], [5, 9]])])
    | st.sampled_from([1, 3, (2, 2)]).map(gs.MultiBinary)
)
SPACES = nested(boxes() | DISCRETE)
EXTREMES = np.array([0, 0.3, -0.999999, 1, -1, 1.0001, 40, -40, 1e30, -1e30], np.float32)


def sent(actions, action, squashed=False):
    return actions.members(
        [np.asarray(part) for part in jax.jit(actions.to_env, static_argnums=1)(action, squashed)]
    )


def continuous(space, values, squashed):
    x = np.array(values, np.float32)[:, None]
    return np.ravel(sent(Actions(space), Action(np.zeros((len(x), 0), np.int32), x), squashed))


@given(SPACES, st.booleans())
@settings(max_examples=40)
def test_every_action_sent_is_a_member(space, squashed):
    actions, rng = Actions(space), np.random.default_rng(0)
    x = rng.permuted(np.tile(EXTREMES[:, None], actions.dim), axis=0)
    choices = rng.integers(0, actions.counts or 1, (len(x), len(actions.counts)), np.int32)
    members = sent(actions, Action(choices, x.clip(-1, 1) if squashed else x), squashed)
    assert all(space.contains(member) for member in members)


@given(SPACES)
@settings(max_examples=100)
def test_descriptions_survive_json(space):
    again = rebuild(json.loads(json.dumps(describe(space), allow_nan=False)))
    assert again == space
    assert Spaces(again, again) == Spaces(space, space)
    for ours, theirs in zip(Observations(again).parts, Observations(space).parts, strict=True):
        for name in ("low", "high", "bounded_below", "bounded_above") if ours.is_box else ():
            np.testing.assert_array_equal(getattr(ours.space, name), getattr(theirs.space, name))


@given(nested(DISCRETE | st.sampled_from([gs.Box(-3, 8, (2,)), gs.Box(2, INF, ())])), st.booleans())
def test_an_action_comes_back_from_the_algorithms_form(space, squashed):
    actions = Actions(space)
    space.seed(0)
    action = space.sample()
    (again,) = sent(actions, jax.tree.map(lambda x: x[None], actions.from_env(action, squashed)), squashed)
    np.testing.assert_allclose(gs.flatten(space, again), gs.flatten(space, action), atol=1e-4)


@pytest.mark.parametrize("squashed", [False, True])
def test_bounds_are_reached(squashed):
    np.testing.assert_allclose(continuous(gs.Box(-1, 9, (1,)), [-1, 0, 1], squashed), [-1, 4, 9])
    upwards = continuous(gs.Box(2, INF, (1,)), [-1, 0, 0.5, 1], squashed)
    assert upwards[0] == 2 and (np.diff(upwards) > 0).all()
    downwards = continuous(gs.Box(-INF, -2, (1,)), [1, 0, -0.5, -1], squashed)
    np.testing.assert_array_equal(downwards, -upwards)


def test_whole_actions_are_equally_likely():
    values = continuous(gs.Box(3, 6, (1,), np.int32), np.linspace(-0.999, 0.999, 400), True)
    assert np.bincount(values).tolist() == [0, 0, 0, 100, 100, 100, 100]


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_bounds_that_float32_cannot_tell_apart_are_refused(dtype):
    with pytest.raises(InputError, match="offset from the lower bound"):
        Actions(gs.Box(10**10, 10**10 + 50, (1,), dtype))


@given(
    nested(DISCRETE | st.builds(gs.Box, st.just(0), st.just(9), SHAPES, st.sampled_from([np.uint8, float])))
)
def test_a_sample_is_read_as_the_example_is_formed(space):
    observations = Observations(space)
    space.seed(0)
    arrays = observations.clean(space.sample())
    examples = jax.tree.leaves(observations.example())
    assert [(a.shape, a.dtype) for a in arrays] == [(e.shape, e.dtype) for e in examples]


@pytest.mark.parametrize(
    "space",
    [gs.Text(5), gs.Sequence(gs.Discrete(2)), gs.OneOf([gs.Discrete(2)]), gs.Graph(gs.Discrete(2), None)],
)
def test_other_spaces_are_refused_by_name(space):
    with pytest.raises(InputError, match=rf"observation\['a'\]\[1\] space is a {type(space).__name__}"):
        Observations(gs.Dict(a=gs.Tuple([gs.Discrete(2), space])))


@pytest.mark.parametrize("space", [gs.Discrete(2**24 + 1), gs.Discrete(2, start=2**40), gs.Dict()])
def test_spaces_past_the_limits_are_refused(space):
    with pytest.raises(InputError, match=r"too large|empty"):
        Actions(space)


@pytest.mark.parametrize("obs", [0, 4, 2.5, "2", None, [1, 2]])
def test_a_discrete_observation_outside_its_space_is_refused(obs):
    with pytest.raises(InputError, match="observation"):
        Observations(gs.Discrete(3, start=1)).clean(obs)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((84, 84), (0, 1)),
        ((4, 84, 84), (1, 2)),
        ((210, 160, 3), (0, 1)),
        ((3, 210, 160), (1, 2)),
        ((4, 96, 96, 3), (1, 2)),
        ((4, 3, 96, 96), (2, 3)),
        ((8, 8, 111), (0, 1)),
        ((111, 8, 8), (1, 2)),
        ((4, 128), None),
        ((7, 7, 3), None),
    ],
)
def test_height_and_width_are_found(shape, axes):
    assert image_axes(Observations(gs.Box(0, 255, shape, np.uint8)).parts[0]) == axes


@given(nested(DISCRETE), st.integers(0, 99))
def test_a_flat_mask_comes_back_from_its_table(space, seed):
    masks = Masks(Actions(space))
    flat = np.random.default_rng(seed).random(masks.size) < 0.5
    table = masks.read(flat.tolist())
    assert table.sum() == flat.sum()
    np.testing.assert_array_equal(masks.flatten(table), flat)


def test_flat_masks_follow_a_dicts_own_order_and_nested_ones_its_keys():
    masks = Masks(Actions(gs.Dict([("z", gs.Discrete(2)), ("m", gs.Box(0, 1)), ("a", gs.Discrete(3))])))
    table = [[0, 0, 1], [1, 0, 0]]  # a, then z
    np.testing.assert_array_equal(masks.read([1, 0, 0, 0, 1]), table)
    np.testing.assert_array_equal(masks.read({"z": [1, 0], "m": None, "a": np.array([0, 0, 1])}), table)


@pytest.mark.parametrize(
    ("mask", "fault"), [([1, 1, 0, 0, 0], "all false"), ([1, 1], "2 entries"), ([0, 2, 1, 1, 1], "0 and 1")]
)
def test_bad_masks_are_refused(mask, fault):
    with pytest.raises(InputError, match=fault):
        Masks(Actions(gs.MultiDiscrete([2, 3]))).read_legal(mask)
