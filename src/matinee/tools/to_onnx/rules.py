"""Each JAX primitive in ONNX operators.

A rule gets the graph, the operands, the primitive's parameters and `out`, the result's shape and dtype.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from matinee.tools.to_onnx.graph import Graph, Unsupported, Value, held_as

Rule = Callable[..., Any]
Axes = Sequence[int]


def _same(kind: str, **attributes: Any) -> Rule:
    return lambda g, *operands, **_: g.op(kind, *operands, **attributes)


def _logical(kind: str) -> Rule:
    return lambda g, *operands, out: g.op(kind if out.dtype == bool else f"Bitwise{kind}", *operands)


def _number(value: float, like: Any) -> np.ndarray:
    return np.asarray(value, like.dtype)


def _round(g: Graph, x: Value, *, rounding_method: Any, **_: Any) -> Value:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return g.op("Round", x)
    return g.op("Mul", g.op("Sign", x), g.op("Floor", g.op("Add", g.op("Abs", x), _number(0.5, x))))


def _select(g: Graph, which: Value, *cases: Value, out: Any) -> Value:
    # ONNX Runtime has no Where over booleans.
    chosen, *others = (g.cast(case, np.int32 if out.dtype == bool else out.dtype) for case in cases)
    for index, case in enumerate(others, 1):
        condition = which if which.dtype == bool else g.op("Equal", which, _number(index, which))
        chosen = g.op("Where", condition, case, chosen)
    return g.cast(chosen, bool) if out.dtype == bool else chosen


def _reduce(kind: str) -> Rule:
    def rule(g: Graph, x: Value, *, axes: Axes, out: Any, **_: Any) -> Value:
        # ONNX Runtime reduces neither booleans nor uint32, in which JAX sums bytes.
        wider = {"bool": np.int32, "uint32": np.int64}.get(np.dtype(x.dtype).name)
        numbers = g.cast(x, wider) if wider else x
        result = g.op(kind, numbers, g.integers(axes), keepdims=0) if axes else numbers
        return g.cast(result, out.dtype) if wider else result

    return rule


def _position(kind: str) -> Rule:
    return lambda g, x, *, axes, out, **_: g.cast(g.op(kind, x, axis=int(axes[0]), keepdims=0), out.dtype)


def _reshape(g: Graph, x: Value, *, out: Any, dimensions: Axes | None = None, **_: Any) -> Value:
    return g.reshape(g.transpose(x, dimensions or ()), out.shape)


def _broadcast(g: Graph, x: Value, *, broadcast_dimensions: Axes, out: Any, **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return g.broadcast(g.reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)]), out.shape)


def _cut(g: Graph, x: Value, ranges: dict[int, tuple[Any, Any, int]]) -> Value:
    """`x` with a (start, stop, step) on some axes."""
    ranges = {axis: cut for axis, cut in ranges.items() if cut != (0, x.shape[axis], 1)}
    if not ranges:
        return x
    starts, stops, steps = map(g.integers, zip(*ranges.values(), strict=True))
    return g.op("Slice", x, starts, stops, g.integers(list(ranges)), steps)


def _slice(g: Graph, x: Value, *, start_indices: Axes, limit_indices: Axes, strides: Any, **_: Any) -> Value:
    return _cut(
        g, x, dict(enumerate(zip(start_indices, limit_indices, strides or itertools.repeat(1), strict=False)))
    )


def _dynamic_slice(g: Graph, x: Value, *starts: Value, out: Any, **_: Any) -> Value:
    for axis, (start, whole, size) in enumerate(zip(starts, x.shape, out.shape, strict=True)):
        if size != whole:
            first = g.reshape(_clamp_index(g, start, whole - size), [1])
            x = g.op("Slice", x, first, g.op("Add", first, g.integer(size)), g.integers([axis]))
    return x


def _clamp_index(g: Graph, index: Value, last: Any) -> Value:
    return g.op("Min", g.op("Max", g.cast(index, np.int64), g.integer(0)), g.integer(last))


def _split(g: Graph, x: Value, *, sizes: Axes, axis: int, **_: Any) -> list[Value]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_cut(g, x, {axis: (start, stop, 1)}) for start, stop in edges]


def _unstack(g: Graph, x: Value, *, axis: int, **_: Any) -> list[Value]:
    return [g.op("Gather", x, g.integer(index), axis=axis) for index in range(x.shape[axis])]


def _stack(g: Graph, *parts: Value, axis: int, **_: Any) -> Value:
    return g.op("Concat", *(g.op("Unsqueeze", x, g.integers([axis])) for x in parts), axis=axis)


def _pad(g: Graph, x: Value, fill: Value, *, padding_config: Sequence[Axes], **_: Any) -> Value:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Unsupported("padding between elements")
    return g.op("Pad", x, g.integers(before + after), fill)


def _gather(
    g: Graph, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Axes, out: Any, **_: Any
) -> Value:
    """Works out where in the flattened operand each entry of the result lies."""
    numbers = dimension_numbers
    index_axes = [axis for axis in range(out.ndim) if axis not in numbers.offset_dims]  # of the result
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sliced = [axis for axis in range(len(x.shape)) if axis not in dropped]

    runs_along = dict(zip(sliced, numbers.offset_dims, strict=True)) | {
        axis: index_axes[place]
        for axis, place in zip(
            numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
        )
    }
    coordinates = [(axis, g.iota(out.shape, along)) for axis, along in runs_along.items()]
    spread = [n if axis in index_axes else 1 for axis, n in enumerate(out.shape)]
    for place, axis in enumerate(numbers.start_index_map):
        start = g.op("Gather", indices, g.integer(place), axis=-1)
        coordinates.append(
            (axis, g.reshape(_clamp_index(g, start, x.shape[axis] - slice_sizes[axis]), spread))
        )

    offset = g.integer(0)
    for axis, coordinate in coordinates:
        offset = g.op("Add", offset, g.op("Mul", coordinate, g.integer(math.prod(x.shape[axis + 1 :]))))
    return g.op("Gather", g.reshape(x, [math.prod(x.shape)]), g.broadcast(offset, out.shape))


def _grouped(g: Graph, x: Value, *groups: Axes) -> Value:
    """`x` with one axis for each group of its axes."""
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return g.reshape(g.transpose(x, list(itertools.chain(*groups))), shape)


def _dot(g: Graph, a: Value, b: Value, *, dimension_numbers: Any, out: Any, **_: Any) -> Value:
    (a_summed, b_summed), (a_shared, b_shared) = dimension_numbers
    a_free = [axis for axis in range(len(a.shape)) if axis not in (*a_summed, *a_shared)]
    b_free = [axis for axis in range(len(b.shape)) if axis not in (*b_summed, *b_shared)]
    a, b = g.cast(a, out.dtype), g.cast(b, out.dtype)
    if a_shared:
        a, b = _grouped(g, a, a_shared, a_free, a_summed), _grouped(g, b, b_shared, b_summed, b_free)
    else:
        a, b = _grouped(g, a, *([axis] for axis in a_free), a_summed), _grouped(g, b, b_summed, b_free)
    return g.reshape(g.op("MatMul", a, b)._replace(shape=(*a.shape[:-1], b.shape[-1])), out.shape)


def _convolve(
    g: Graph, x: Value, kernel: Value, *, dimension_numbers: Any, padding: Any, **params: Any
) -> Value:
    if max(*params["lhs_dilation"], params["batch_group_count"]) > 1:
        raise Unsupported("a transposed or batch-grouped convolution")
    x_order, kernel_order, out_order = dimension_numbers  # each from the order that ONNX has
    before, after = zip(*padding, strict=True)
    y = g.op(
        "Conv",
        g.transpose(x, x_order),
        g.transpose(kernel, kernel_order),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=before + after,
        group=params["feature_group_count"],
    )
    return g.transpose(y, np.argsort(out_order))


def _pool(g: Graph, x: Value, kind: str, fill: float, *, padding: Any, out: Any, **params: Any) -> Value:
    if max(*params["base_dilation"], *params["window_dilation"]) > 1:
        raise Unsupported("dilated pooling")
    window, strides = params["window_dimensions"], params["window_strides"]
    pooled = [axis for axis in range(out.ndim) if window[axis] * strides[axis] > 1] or [out.ndim - 1]
    others = [axis for axis in range(out.ndim) if axis not in pooled]
    shape = [n + before + after for n, (before, after) in zip(x.shape, padding, strict=True)]
    padded = _pad(g, x, _number(fill, x), padding_config=[(*sides, 0) for sides in padding])
    planes = g.reshape(
        g.transpose(padded, others + pooled),
        [math.prod(shape[axis] for axis in others), 1, *(shape[axis] for axis in pooled)],
    )
    y = g.op(kind, planes, kernel_shape=[window[i] for i in pooled], strides=[strides[i] for i in pooled])
    return g.transpose(
        g.reshape(y, [out.shape[axis] for axis in others + pooled]), np.argsort(others + pooled)
    )


def _sum_pool(g: Graph, x: Value, **params: Any) -> Value:
    area = math.prod(params["window_dimensions"])
    return g.op("Mul", _pool(g, x, "AveragePool", 0, **params), _number(area, x))


_NAMESAKES = "abs add ceil cos div erf exp floor log max min mul neg sign sin sqrt sub tanh"

RULES: dict[str, Rule] = {
    # Entry by entry
    **{name: _same(name.capitalize()) for name in _NAMESAKES.split()},
    **{name: _logical(name.capitalize()) for name in ("and", "or", "xor", "not")},
    "eq": _same("Equal"),
    "ne": lambda g, a, b, **_: g.op("Not", g.op("Equal", a, b)),
    "lt": _same("Less"),
    "le": _same("LessOrEqual"),
    "gt": _same("Greater"),
    "ge": _same("GreaterOrEqual"),
    "logistic": _same("Sigmoid"),
    "atan": _same("Atan"),
    "pow": _same("Pow"),
    "rem": _same("Mod", fmod=1),
    "integer_pow": lambda g, x, *, y, **_: g.op("Pow", x, _number(y, x)),
    "square": lambda g, x, **_: g.op("Mul", x, x),
    "rsqrt": lambda g, x, **_: g.op("Reciprocal", g.op("Sqrt", x)),
    "expm1": lambda g, x, **_: g.op("Sub", g.op("Exp", x), _number(1, x)),
    "log1p": lambda g, x, **_: g.op("Log", g.op("Add", x, _number(1, x))),
    "erfc": lambda g, x, **_: g.op("Sub", _number(1, x), g.op("Erf", x)),
    "is_finite": lambda g, x, **_: g.op("Less", g.op("Abs", x), _number(np.inf, x)),
    "clamp": lambda g, low, x, high, **_: g.op("Min", g.op("Max", x, low), high),
    "round": _round,
    "select_n": _select,
    "convert_element_type": lambda g, x, *, out, **_: g.cast(x, out.dtype),
    **dict.fromkeys(("copy", "stop_gradient", "name"), lambda g, x, **_: x),
    # Rearrangements
    "reshape": _reshape,
    "squeeze": lambda g, x, *, out, **_: g.reshape(x, out.shape),
    "transpose": lambda g, x, *, permutation, **_: g.transpose(x, permutation),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, *parts, dimension, **_: g.op("Concat", *parts, axis=dimension),
    "stack": _stack,
    "unstack": _unstack,
    "split": _split,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "rev": lambda g, x, *, dimensions, **_: _cut(g, x, dict.fromkeys(dimensions, (-1, -(2**62), -1))),
    "tile": lambda g, x, *, reps, **_: g.op("Tile", x, g.integers(reps)),
    "pad": _pad,
    "gather": _gather,
    "iota": lambda g, *, dimension, out, **_: g.broadcast(
        g.cast(g.iota(out.shape, dimension), out.dtype), out.shape
    ),
    "dim_as_value": lambda g, *, dim, out: g.cast(g.integer(dim), out.dtype),
    # Reductions and products
    "reduce_sum": _reduce("ReduceSum"),
    "reduce_prod": _reduce("ReduceProd"),
    **dict.fromkeys(("reduce_max", "reduce_or"), _reduce("ReduceMax")),
    **dict.fromkeys(("reduce_min", "reduce_and"), _reduce("ReduceMin")),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "cumsum": lambda g, x, *, axis, reverse, **_: g.op("CumSum", x, g.integer(axis), reverse=int(reverse)),
    "reduce_window_max": lambda g, x, **params: _pool(g, x, "MaxPool", -np.inf, **params),
    "reduce_window_sum": _sum_pool,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
}

# These only move, pick or compare their operands, so they treat a byte that is held as a float rightly.
_EXACT_ON_FLOATS = (
    "copy stop_gradient name reshape squeeze transpose broadcast_in_dim concatenate stack unstack split "
    "slice dynamic_slice rev tile pad gather select_n min max clamp reduce_min reduce_max reduce_window_max "
    "argmin argmax eq ne lt le gt ge"
)


def on_bytes(name: str) -> Rule:
    """The rule of a primitive that takes or gives uint8, which the graph holds as float32."""

    def rule(g: Graph, *operands: Value, out: Any, **params: Any) -> Any:
        def apply(operands: Sequence[Value], dtype: Any) -> Any:
            return RULES[name](g, *operands, out=jax.ShapeDtypeStruct(out.shape, dtype), **params)

        if name in _EXACT_ON_FLOATS.split() or out.dtype.kind not in "iu":
            return apply(operands, held_as(out.dtype))
        if name == "convert_element_type" and out.dtype == np.uint8 and operands[0].dtype.kind == "f":
            x = g.cast(operands[0], np.float32)  # JAX saturates a float that does not fit a byte.
            return g.op("Floor", g.op("Clip", x, _number(0, x), _number(255, x)))
        # Arithmetic is done in integers, which round as bytes do, and is then wrapped to a byte's range.
        whole = apply([g.cast(x, np.int32) for x in operands], np.int32)
        if out.dtype == np.uint8:
            whole = g.op("Mod", whole, np.asarray(256, np.int32))
        return g.cast(whole, held_as(out.dtype))

    return rule
