"""The translation against JAX itself, one family of operations at a time."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

from matinee.errors import InputError
from matinee.tools.export import import_runtime
from matinee.tools.to_onnx.translate import translate
from tests.extras import require

require("onnx")

ROW = jax.ShapeDtypeStruct((4, 6, 6), np.float32)


def layer(kind, *args, **kwargs):
    """With random weights from NumPy, as JAX would compile a kernel for each of their shapes."""
    random = np.random.default_rng(0)
    shapes = eqx.filter_eval_shape(kind, *args, **kwargs)
    return jax.tree.map(
        lambda x: (
            random.normal(0, 0.4, x.shape).astype(x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x
        ),
        shapes,
    )


def keyed(kind, *args, **kwargs):
    return layer(lambda: kind(*args, **kwargs, key=jax.random.key(0)))


def activations(x):
    names = "relu relu6 elu selu celu silu gelu mish softplus soft_sign sigmoid log_sigmoid leaky_relu"
    names += " hard_tanh hard_swish softmax log_softmax glu standardize"
    return [getattr(jax.nn, name)(x) for name in names.split()] + [jax.nn.gelu(x, approximate=False)]


def arithmetic(x):
    whole = (3 * x).astype(jnp.int32)
    return [
        jnp.sin(x) * jnp.cos(x) - jnp.arctan(x) + x**3 + abs(x) ** 0.3,
        jnp.round(jnp.floor(4 * x) / 2) + jax.lax.round(jnp.ceil(4 * x) / 2),
        x % 0.7,
        whole // 2 + whole % 3 + (whole & 1),
        jnp.where(x > 0, x < 1, ~(x <= -1) ^ (whole != 0)) | ~jnp.isfinite(jnp.log(x)),
        jax.lax.clamp(-0.5, jax.lax.stop_gradient(x), 0.5),
        jax.lax.switch(whole[0, 0, 0], [jnp.sin, jnp.cos, jnp.tanh], x),
    ]


def reductions(x):
    return [
        x.mean((0, 2)),
        x.min(1) * x.prod(1),
        x.argmax(1) - x.argmin(2),
        (x > 1).any(0) ^ (x > -1).all(0),
        jnp.cumsum(x, 1) + jax.lax.cumsum(x, 2, reverse=True),
        jnp.einsum("abc,adc->dab", x, x[:, :3]),
        jnp.einsum("abc,abc", x, x),
        jnp.outer(x[0, 0], x[1, 1]),
        np.ones((3, 4), np.float32) @ x[:, 0],
    ]


def rearrangements(x):
    index = (2 * abs(x[0, 0])).astype(jnp.int32).clip(0, 3)
    return [
        x[-1, ::2, 1:5:3],
        x[::-1, :, ::-1].T,
        x[:, np.array([5, 0, 0]), 2:],
        x[index[:3], :, index[3:]],
        jnp.take_along_axis(x[0], index[:, None], 1),
        jax.lax.dynamic_slice(x, (index[0], 1, index[1]), (2, 2, 3)),
        jax.lax.dynamic_slice(x, (jnp.int32(1), 5, 0), (2, 2, 3)),
        jax.nn.one_hot(index, 4),
        jnp.pad(x, ((1, 0), (0, 0), (2, 3)), constant_values=7),
        jnp.stack(jnp.unstack(x, axis=1)[::2], -1),
        jnp.tile(jnp.concatenate([x[0], jnp.ones((1, 6))]), (2, 1)),
        jnp.roll(jnp.repeat(x, 2, 0), 1, 2),
    ]


def image_layers(x):
    layers = [
        keyed(eqx.nn.Conv2d, 4, 3, 3, stride=2, padding=1),
        keyed(eqx.nn.Conv2d, 4, 4, 2, dilation=2, groups=2, padding="SAME"),
        eqx.nn.MaxPool2d(3, 2, padding=1),
        eqx.nn.AvgPool2d(2, 2),
        eqx.nn.AdaptiveAvgPool2d(2),
        layer(eqx.nn.GroupNorm, 2, 4),
    ]
    channels_last = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (2, 2, 1), (2, 1, 1), "SAME")
    return [f(x) for f in layers] + [keyed(eqx.nn.Conv1d, 6, 2, 3)(x[0]), channels_last]


def vector_layers(x):
    layers = [
        keyed(eqx.nn.MLP, 6, 3, 8, 2),
        layer(eqx.nn.LayerNorm, 6),
        layer(eqx.nn.RMSNorm, 6),
        layer(eqx.nn.PReLU),
        eqx.nn.Dropout(inference=True),
        eqx.filter_checkpoint(keyed(eqx.nn.Linear, 6, 2)),
    ]
    return [f(x[0, 0]) for f in layers]


def sequence_layers(x):
    gru, lstm = keyed(eqx.nn.GRUCell, 6, 5), keyed(eqx.nn.LSTMCell, 6, 5)
    embedding = jax.tree.map(jnp.asarray, keyed(eqx.nn.Embedding, 6, 3))
    return [
        jax.lax.scan(lambda h, row: (gru(row, h), h), jnp.zeros(5), x[:, 0])[1],
        *lstm(x[0, 0], (x[1, 0, :5], x[2, 0, :5])),
        keyed(eqx.nn.MultiheadAttention, 2, 6)(x[0], x[1], x[2], np.tri(6, dtype=bool)),
        embedding(x[0, 0].argmax()),
    ]


def byte_arithmetic(x):
    return [
        x - 200,
        x * x + 7,
        -x,
        x // 3 + x % 5,
        (x & 15) | (~x ^ 3),
        x / 255,
        x.astype(jnp.int8),
        x.astype(bool),
        (x > 99).astype(jnp.uint8),
        (1.5 * x - 20).astype(jnp.uint8),
        (x.astype(jnp.int32) - 300).astype(jnp.uint8),
        x.sum(0, dtype=jnp.uint8),
        x.sum(0).astype(jnp.float32),
        x.mean(1),
        jnp.cumsum(x, 1),
        x[0] @ x[1],
    ]


def byte_rearrangements(x):
    return [
        x,
        *rearrangements(x)[:3],
        jnp.pad(x, 1, constant_values=7),
        jnp.concatenate([x[0], jnp.ones((1, 6), jnp.uint8), jnp.arange(6, dtype=jnp.uint8)[None]]),
        *jnp.split(x, 2),
        jnp.where(x > 99, x, 3).clip(5, 250).max(1),
        x.argmax(1),
        jnp.linspace(0, 1, 256)[x],
        jax.nn.one_hot(x[0] % 4, 4),
    ]


def assert_bytes_only_at_the_ends(model):
    """TensorRT's rule: a uint8 input feeds only Casts to float32, and a uint8 output comes from a Cast."""
    graph, types = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph, onnx.TensorProto
    inputs, inner, outputs = (
        {x.name for x in side if x.type.tensor_type.elem_type == types.UINT8}
        for side in (graph.input, graph.value_info, graph.output)
    )
    assert inner <= outputs and all(x.data_type != types.UINT8 for x in graph.initializer)
    for node in graph.node:
        assert not outputs.intersection(node.input)
        if inputs.intersection(node.input):
            assert (node.op_type, [a.i for a in node.attribute]) == ("Cast", [types.FLOAT])
        if outputs.intersection(node.output):
            assert node.op_type == "Cast"


@pytest.mark.parametrize(
    "function",
    [activations, arithmetic, reductions, rearrangements, image_layers, vector_layers, sequence_layers],
)
def test_model_agrees_with_jax_on_batches_of_any_size(function):
    assert_agrees_with_jax(function, np.random.default_rng(1).normal(size=(7, *ROW.shape)).astype(np.float32))


@pytest.mark.parametrize("function", [byte_arithmetic, byte_rearrangements])
def test_bytes_are_cast_first_and_still_round_and_wrap_as_bytes(function):
    assert_agrees_with_jax(
        function, np.random.default_rng(1).integers(256, size=(7, *ROW.shape), dtype=np.uint8)
    )


def assert_agrees_with_jax(function, x):
    with jax.numpy_rank_promotion("allow"):  # Equinox's layers rely on it
        expected = jax.jit(jax.vmap(function))(x)
        model = translate(function, {"x": x[0]}, {f"y{i}": y.dtype for i, y in enumerate(expected)})
    onnx.checker.check_model(model, full_check=True)
    assert_bytes_only_at_the_ends(model)
    session = import_runtime().InferenceSession(model.SerializeToString())
    for size in (1, 7):
        for i, (ours, theirs) in enumerate(zip(session.run(None, {"x": x[:size]}), expected, strict=True)):
            np.testing.assert_allclose(ours, theirs[:size], 1e-4, 1e-5, err_msg=f"result {i}", strict=True)


def test_every_lacking_primitive_is_named():
    with pytest.raises(InputError, match=r"'lgamma'.*'sort'"):
        translate(lambda x: [jax.lax.lgamma(jnp.sort(x))], {"x": ROW}, {"y": np.float32})


def test_primitives_on_constants_or_unused_values_need_no_rule():
    model = translate(lambda x: [(jnp.sort(x), x + jax.lax.lgamma(3.0))[1]], {"x": ROW}, {"y": np.float32})
    assert [node.op_type for node in model.graph.node] == ["Add", "Identity"]
