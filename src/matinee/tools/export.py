"""An agent's policy as an ONNX file, checked against the agent before it is written."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from matinee.agent import Agent
from matinee.errors import InputError
from matinee.extras import import_extra
from matinee.networks.on_policy import ActorCriticNetwork
from matinee.packing import Packed
from matinee.runs.tensor_file import write_atomically
from matinee.spaces import MASK_KEY
from matinee.spaces.observations import in_two_floats
from matinee.spaces.parts import Part
from matinee.tools.to_onnx.translate import translate
from matinee.training.inference import Inference, Inputs, policy_step
from matinee.training.moments import Standardizer

# These pass observations and actions on as they are, so a policy can do without them.
_NEUTRAL_WRAPPERS = {
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
}

_PROBES = 32
_TOLERANCE = 1e-3  # far above rounding, and far below a mistake


class WrappersLeftOut(UserWarning):
    """The exported policy expects observations that have been through wrappers which it does not hold."""


def export(agent: Agent, path: str | os.PathLike[str]) -> None:
    """Write the deterministic policy, from raw observations to actions in the environment's units."""
    if Path(path).suffix == ".safetensors":
        raise InputError("A name in .safetensors is an agent's file, which this would replace: use .onnx.")
    onnxruntime = import_runtime()
    actor = _Actor(agent.trainee.inference)
    model = translate(actor, actor.inputs, actor.outputs)
    left_out = [name for name in agent.trainee.env_json["wrapped_in"] if name not in _NEUTRAL_WRAPPERS]
    _split_wide_inputs(model, actor)
    model.metadata_props.add(key="wrappers_left_out", value=json.dumps(left_out))
    data = model.SerializeToString()
    _check(actor, onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]))
    write_atomically(Path(path), data)
    if left_out:
        warnings.warn(
            f"The exported policy leaves out the wrappers {', '.join(left_out)} (innermost first): "
            "do what they do to observations and actions yourself.",
            WrappersLeftOut,
            stacklevel=3,
        )


def import_runtime() -> Any:
    """ONNX Runtime, which sends telemetry to its maker unless it is told not to before it is imported."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime", extra="onnx", purpose="Export")


class _Actor:
    """The policy as a function of one observation, with the names and types that it has in the file."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.program = inference, inference.program
        algorithm, spaces = self.program.algorithm, self.program.spaces
        self.policy = inference.weights.learner.policy
        self.state_size = self.program.carry_size if algorithm.has_memory else 0
        network = getattr(self.policy, "net", None)
        if isinstance(network, ActorCriticNetwork) and network.critic_torso:
            # The second half of the carry is the critic's memory, which would bring its weights along.
            self.policy = Packed.of(eqx.tree_at(lambda net: net.critic_torso, network, None))
            self.state_size //= 2

        self.seen = _named("obs", self.program.actor_parts)
        self.actions = _named("action", spaces.actions.parts)
        self.inputs = {name: jax.ShapeDtypeStruct(p.shape, _dtype(p)) for name, p in self.seen.items()}
        # A precise part comes as float64 only if the agent has seen it vary by less than float32 can show.
        given, self.moments = spaces.observations.given, _moments(inference)
        self.precise = {given.parts[index].path for index in given.precise}
        self.wide = [
            name
            for name, p in self.seen.items()
            if p.path in self.precise and _is_wide(p, self.moments[p.path])
        ]
        self.inputs |= {
            name: jax.ShapeDtypeStruct((*self.seen[name].shape, 2), np.float32) for name in self.wide
        }
        self.outputs = {name: _dtype(part) for name, part in self.actions.items()}
        if spaces.masked and not (spaces.mask_in_obs and MASK_KEY not in algorithm.critic_keys):
            self.inputs["mask"] = jax.ShapeDtypeStruct((spaces.masks.size,), bool)
        if self.state_size:
            self.inputs["state"] = jax.ShapeDtypeStruct((self.state_size,), np.float32)
            self.outputs["next_state"] = np.dtype(np.float32)

    def __call__(self, *values: Any) -> list[Any]:
        rows = {name: value[None] for name, value in zip(self.inputs, values, strict=True)}
        normalizer = self.inference.weights.normalizer
        actions, carry = policy_step(self.program, self.policy, normalizer, self.read(rows))
        return [x[0] for x in (actions if carry is None or not self.state_size else [*actions, carry])]

    def read(self, feed: dict[str, Any]) -> Inputs:
        """From a batch of the file's inputs. What only the critic sees is filled in with zeros."""
        spaces, size = self.program.spaces, len(next(iter(feed.values())))
        given, parts = {part.path: feed[name] for name, part in self.seen.items()}, []
        observations = spaces.observations.given
        for part, dtype in zip(observations.parts, observations.dtypes, strict=True):
            x = jnp.asarray(given.get(part.path, np.zeros((size, *part.shape), dtype)), dtype)
            is_single = part.path in self.precise and x.ndim == len(part.shape) + 1
            parts.append(jnp.stack([x, jnp.zeros_like(x)], axis=-1) if is_single else x)
        mask = feed.get("mask")
        if spaces.masked and mask is None:
            mask = jax.vmap(spaces.observed_mask)(observations.treedef.unflatten(parts))
        mask = jax.vmap(spaces.masks.trace)(mask) if spaces.masked else None
        return Inputs(spaces.observations.join(parts, jnp), mask, feed.get("state"))


def _moments(inference: Inference) -> dict[tuple[Any, ...], tuple[np.ndarray, np.ndarray] | None]:
    """The mean and deviation of each part that the environment gives, if it is standardised."""
    observations = inference.program.spaces.observations
    found: dict[Any, Any] = dict.fromkeys(part.path for part in observations.given.parts)
    for index, seen in enumerate(inference.weights.normalizer.obs):
        if isinstance(seen, Standardizer):
            both = np.stack([np.add(seen.total.mean, seen.total.residue, dtype=float), seen.total.deviation])
            found |= {part.path: (x[0], x[1]) for part, x in observations.separate(index, both)}
    return found


def _is_wide(part: Part, moments: tuple[np.ndarray, np.ndarray] | None) -> bool:
    if moments is None:
        return False
    size, deviation = abs(moments[0]), moments[1]
    return bool(((1e-13 * size < deviation) & (deviation < 1e-4 * size)).any())


def _split_wide_inputs(model: Any, actor: _Actor) -> None:
    """Have the model take those parts as float64, and make its two floats of each number itself."""
    onnx = import_extra("onnx", extra="onnx", purpose="Export")
    graph, node, types = model.graph, onnx.helper.make_node, onnx.TensorProto
    for value in (value for value in graph.input if value.name in actor.wide):
        name, declared = value.name, value.type.tensor_type
        for user in graph.node:
            user.input[:] = [f"{name}/pair" if source == name else source for source in user.input]
        part = actor.seen[name]
        own = (
            types.DOUBLE
            if part.space.dtype.kind == "f"
            else onnx.helper.np_dtype_to_tensor_dtype(part.space.dtype)
        )
        declared.elem_type = own
        del declared.shape.dim[-1]
        steps = [
            node("Constant", [], [f"{name}/axis"], value_ints=[-1]),
            node("Cast", [name], [f"{name}/wide"], to=types.DOUBLE),
            node("Unsqueeze", [f"{name}/wide", f"{name}/axis"], [f"{name}/whole"]),
            node("Cast", [f"{name}/whole"], [f"{name}/first"], to=types.FLOAT),
            node("Cast", [f"{name}/first"], [f"{name}/rounded"], to=types.DOUBLE),
            node("Sub", [f"{name}/whole", f"{name}/rounded"], [f"{name}/rest"]),
            node("Cast", [f"{name}/rest"], [f"{name}/second"], to=types.FLOAT),
            node("Concat", [f"{name}/first", f"{name}/second"], [f"{name}/pair"], axis=-1),
        ]
        for step in reversed(steps):
            graph.node.insert(0, step)


def _named(stem: str, parts: list[Part]) -> dict[str, Part]:
    named = {".".join(map(str, (stem, *part.path))): part for part in parts}
    if len(named) < len(parts):
        raise InputError(
            f"Two parts of {stem} would share a name in the file: take the dots out of their keys."
        )
    return named


def _dtype(part: Part) -> np.dtype:
    return np.dtype(np.float32) if part.space.dtype.kind == "f" else part.space.dtype


def _check(actor: _Actor, session: Any) -> None:
    """Refuse a model that does not act as the agent does, on a batch or on one observation."""
    feed = _probes(actor)
    inputs = actor.read(feed | {name: in_two_floats(feed[name]) for name in actor.wide})
    if actor.state_size:
        critics_share = actor.program.carry_size - actor.state_size
        inputs = inputs._replace(carry=np.pad(inputs.carry, ((0, 0), (0, critics_share))))
    with jax.default_matmul_precision("highest"):  # accelerators round more coarsely by default
        actions, carry = actor.inference.act(inputs, None)
    expected = [*actions, np.asarray(carry)[:, : actor.state_size]] if actor.state_size else actions

    for rows in (slice(None), slice(1)):
        results = session.run(None, {name: x[rows] for name, x in feed.items()})
        for name, ours, theirs in zip(actor.outputs, expected, results, strict=True):
            wrong = ~_agree(actor, name, ours[rows], theirs)
            # Rounding can tip a whole number over, or a tie between two options, but hardly twice.
            excused = int(theirs.dtype.kind != "f")
            if wrong.reshape(len(wrong), -1).any(axis=1).sum() > excused:
                raise InputError(
                    f"Nothing was written, because the ONNX model's {name!r} is {theirs[wrong][0]} "
                    f"where the agent's is {ours[rows][wrong][0]}."
                )


def _agree(actor: _Actor, name: str, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Entry by entry. Continuous actions are compared where their bounds are ±1, whatever their units."""
    if (part := actor.actions.get(name)) is None:
        return np.isclose(theirs, ours, _TOLERANCE, _TOLERANCE)
    if not part.is_box:
        return theirs == ours
    bounds, squashed = actor.program.spaces.actions.ranges[part.path], actor.program.algorithm.squashed
    unitless = [bounds.from_env(x.astype(float), squashed) for x in (theirs, ours)]
    return np.isclose(unitless[0], unitless[1], _TOLERANCE, _TOLERANCE) | np.isclose(theirs, ours, 1e-6, 0)


def _probes(actor: _Actor) -> dict[str, np.ndarray]:
    """Random inputs, spread like those of training, so that the normaliser does not clip them all."""
    spaces, random = actor.program.spaces, np.random.default_rng(0)
    feed = {}
    for name, part in actor.seen.items():
        shape = (_PROBES, *part.shape)
        x: np.ndarray
        if spaces.mask_in_obs and part.path[0] == MASK_KEY:
            x = random.random(shape) < 0.8
        elif not part.is_box:
            x = part.start + random.integers(part.counts, size=shape)
        elif seen := actor.moments[part.path]:
            x = random.normal(*seen, shape)
        else:
            low, high = (
                np.clip(bound.astype(float), -255, 255) for bound in (part.space.low, part.space.high)
            )
            x = np.where(high - low < 510, random.uniform(low, high, shape), random.normal(size=shape))
        feed[name] = x.astype(
            np.float64 if name in actor.wide and part.space.dtype.kind == "f" else _dtype(part)
        )
    if "mask" in actor.inputs:
        draws = random.random((_PROBES, *spaces.masks.options.shape)) * spaces.masks.options
        feed["mask"] = np.stack([spaces.masks.flatten(x >= x.max(axis=1, keepdims=True) / 2) for x in draws])
    if actor.state_size:
        feed["state"] = random.uniform(-1, 1, (_PROBES, actor.state_size)).astype(np.float32)
    return feed
