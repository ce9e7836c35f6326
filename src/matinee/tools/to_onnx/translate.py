"""Tracing a function, dropping what its results do not need, and translating the rest step by step."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from matinee.tools.to_onnx.graph import BATCH, Graph, Tensor, Unsupported, Value, held_as, is_static
from matinee.tools.to_onnx.rules import RULES, on_bytes

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}


@dataclasses.dataclass(eq=False)
class _Slot:
    """A variable. Unlike a jaxpr's own, it is a new one in each call of a function."""

    aval: Any
    value: Any = None


class _Step(NamedTuple):
    primitive: Any
    params: dict[str, Any]
    inputs: list[_Slot]
    outputs: list[_Slot]


def translate(
    function: Callable[..., Sequence[Any]], inputs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> Any:
    """An ONNX model that applies `function` to each row of a batch.

    `inputs` has the shape and dtype of one row of each argument, and `outputs` the dtype of each result.
    """
    declared = [Tensor(name, (BATCH, *row.shape), np.dtype(row.dtype)) for name, row in inputs.items()]
    graph = Graph(declared)
    with jax.disable_jit():  # which unrolls scans
        traced = jax.make_jaxpr(jax.vmap(function))(
            *(jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in declared)
        )
    arguments = [
        _Slot(a, graph.cast(x, held_as(a.dtype))) for a, x in zip(traced.in_avals, graph.inputs, strict=True)
    ]
    steps: list[_Step] = []
    results = _inline(traced, arguments, steps)
    for step in _fold_constants(_needed(steps, results)):
        _write(graph, step)
    return graph.model(
        {
            Tensor(name, slot.aval.shape, dtype): _value(slot)
            for (name, dtype), slot in zip(outputs.items(), results, strict=True)
        }
    )


def _inline(traced: Any, arguments: list[_Slot], steps: list[_Step]) -> list[_Slot]:
    """Append a jaxpr's equations to `steps`, and those of the functions that it calls."""
    jaxpr = getattr(traced, "jaxpr", traced)
    slots = dict(zip(jaxpr.invars, arguments, strict=True))
    slots |= {
        v: _Slot(v.aval, x) for v, x in zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True)
    }

    def read(atoms: Sequence[Any]) -> list[_Slot]:
        return [
            _Slot(x.aval, np.asarray(x.val, x.aval.dtype)) if isinstance(x, Literal) else slots[x]  # type: ignore[attr-defined]
            for x in atoms
        ]

    for equation in jaxpr.eqns:
        if equation.primitive.name in _CALLS:
            callee = equation.params.get("call_jaxpr") or equation.params["jaxpr"]
            results = _inline(callee, read(equation.invars), steps)
        else:
            results = [_Slot(variable.aval) for variable in equation.outvars]
            steps.append(_Step(equation.primitive, equation.params, read(equation.invars), results))
        slots.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _needed(steps: list[_Step], results: list[_Slot]) -> list[_Step]:
    live, kept = set(results), []
    for step in reversed(steps):
        if live.intersection(step.outputs):
            live.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _fold_constants(steps: list[_Step]) -> list[_Step]:
    """Run the steps that depend on no input, and give the others."""
    left = []
    for step in steps:
        values = [slot.value for slot in step.inputs]
        known = not any(x is None or isinstance(x, Tensor) for x in values)
        fixed = step.primitive.name != "dim_as_value" and all(is_static(x.aval.shape) for x in step.outputs)
        if known and fixed:
            results = step.primitive.bind(*values, **step.params)
            for slot, result in zip(step.outputs, jax.tree.leaves(results), strict=True):
                slot.value = result
        else:
            left.append(step)
    if lacking := sorted({step.primitive.name for step in left} - RULES.keys()):
        raise Unsupported(*(f"the JAX primitive {name!r}" for name in lacking))
    return left


def _write(graph: Graph, step: _Step) -> None:
    name, out = step.primitive.name, step.outputs[0].aval
    has_bytes = any(slot.aval.dtype == np.uint8 for slot in (*step.inputs, *step.outputs))
    rule = on_bytes(name) if has_bytes else RULES[name]
    results = rule(graph, *map(_value, step.inputs), **step.params, out=out)
    for slot, x in zip(step.outputs, results if step.primitive.multiple_results else [results], strict=True):
        slot.value = Tensor(x.name, slot.aval.shape, held_as(slot.aval.dtype)) if isinstance(x, Tensor) else x


def _value(slot: _Slot) -> Value:
    return slot.value if isinstance(slot.value, Tensor) else np.asarray(slot.value, held_as(slot.aval.dtype))
