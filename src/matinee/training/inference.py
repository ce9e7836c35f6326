"""Using what was learned: actions, distributions and values for raw observations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from matinee import compiler
from matinee.packing import Layout, as_state
from matinee.spaces import Spaces
from matinee.spaces.parts import Malformed
from matinee.training.limits import diverged, is_finite
from matinee.training.normalizer import Normalizer
from matinee.training.program import Program, Weights
from matinee.transition import Action, Carry, Mask, Obs


class Normal(NamedTuple):
    """The mean and standard deviation of continuous actions, in the environment's units."""

    mean: np.ndarray
    std: np.ndarray


class Inputs(NamedTuple):
    """A batch of checked observations, as their parts, with what belongs to them."""

    parts: list[Any]
    mask: Any = None
    carry: Any = None  # None is the carry of an episode's start


class Inference:
    """One set of weights, frozen."""

    def __init__(self, program: Program, weights: Weights) -> None:
        self.program, self.weights = program, weights
        if not is_finite((weights.learner.policy, weights.normalizer)):
            raise diverged(program.algorithm)
        self._acting = compiler.put(_layout(program).pack((weights.learner.policy, weights.normalizer)))
        self._all: Weights | None = None

    def act(self, inputs: Inputs, bits: np.ndarray | None) -> tuple[list[np.ndarray], Any]:
        """The parts of the actions, and the next carry. They are sampled if there are random `bits`."""
        parts, carry = self.program.compiled(_act)(self._acting, inputs, bits)
        return [np.asarray(part) for part in parts], carry

    def distribution(self, inputs: Inputs) -> Any:
        """For a batch of one, nested like the action space: probabilities, or a `Normal`."""
        probs, mean, std = jax.tree.map(
            lambda x: np.array(x[0]), self.program.compiled(_distribution)(self._acting, inputs)
        )
        actions, described, taken = self.program.spaces.actions, [], 0
        for part, *normal in zip(actions.parts, mean, std, strict=True):
            if part.is_box:
                described.append(Normal(*normal))
            else:
                table = probs[taken : taken + part.size, : part.counts.max()]
                described.append(table.reshape(*part.shape, -1))
                taken += part.size
        return actions.treedef.unflatten(described)

    def value(self, inputs: Inputs, action: Action | None) -> float:
        self._all = self._all or compiler.put(self.weights)
        return float(self.program.compiled(_value)(self._all, inputs, action)[0])


def policy_step(
    program: Program, policy: Any, normalizer: Normalizer, inputs: Inputs, bits: Array | None = None
) -> tuple[list[Array], Carry | None]:
    """Raw observations to actions in the environment's units, as a pure function."""
    key = compiler.as_key(np.zeros(2, np.uint32) if bits is None else bits)
    action, carry, _ = program.algorithm.act(
        policy, *_prepare(program, normalizer, inputs), key, bits is None
    )
    parts = program.spaces.actions.to_env(action, program.algorithm.squashed)
    return parts, carry if program.carry_size else None


def read_inputs(spaces: Spaces, obs: Any, mask: Any, batch: int | None = None) -> Inputs:
    """From what the user passed: one observation or, given its size, a batch."""
    if batch is None:
        parts = [part[None] for part in spaces.observations.clean(obs)]
        return Inputs(parts, None if mask is None else spaces.masks.read_legal(mask)[None])
    if mask is not None and len(mask) != batch:
        raise Malformed(f"there are {len(mask)} action masks for {batch} observations")
    masks = None if mask is None else np.stack([spaces.masks.read_legal(one) for one in mask])
    return Inputs(spaces.observations.clean(obs, (batch,)), masks)


def _layout(program: Program) -> Layout[tuple[Any, Normalizer]]:
    return Layout.of((program.weight_shapes.learner.policy, program.weight_shapes.normalizer), as_state)


def _prepare(program: Program, normalizer: Normalizer, inputs: Inputs) -> tuple[Carry, Obs, Mask]:
    observations = program.spaces.observations
    obs = observations.treedef.unflatten(map(jnp.asarray, inputs.parts, observations.dtypes, strict=True))
    if (carry := inputs.carry) is None:
        carry = jnp.zeros((inputs.parts[0].shape[0], program.carry_size), jnp.float32)
    return (
        carry,
        normalizer.standardize(obs, program.spaces),
        None if inputs.mask is None else inputs.mask.astype(bool),
    )


def _act(
    program: Program, acting: list[Array], inputs: Inputs, bits: Array | None
) -> tuple[list[Array], Carry | None]:
    return policy_step(program, *_layout(program).unpack(acting), inputs, bits)


def _distribution(
    program: Program, acting: list[Array], inputs: Inputs
) -> tuple[Array, list[Array], list[Array]]:
    policy, normalizer = _layout(program).unpack(acting)
    discrete, continuous = program.algorithm.distribution(policy, *_prepare(program, normalizer, inputs))

    def in_env_units(noise: Array) -> list[Array]:
        action = Action(discrete.mode(), continuous.at(noise))
        return program.spaces.actions.to_env(action, program.algorithm.squashed, clip=False)

    # Gauss–Hermite quadrature: exact for a plain Gaussian, and very close for a squashed one.
    nodes, weights = np.polynomial.hermite_e.hermegauss(64)
    points = jax.vmap(in_env_units)(jnp.asarray(nodes, jnp.float32))
    weights = (weights / weights.sum()).astype(np.float32)
    means = [jnp.tensordot(weights, x.astype(jnp.float32), 1) for x in points]
    stds = [
        jnp.tensordot(weights, (x - mean[None]) ** 2, 1) ** 0.5 for x, mean in zip(points, means, strict=True)
    ]
    return discrete.probs, means, stds


def _value(program: Program, weights: Weights, inputs: Inputs, action: Action | None) -> Array:
    learner, normalizer = weights
    action = jax.tree.map(lambda x: x[None], action)
    key = compiler.as_key(np.zeros(2, np.uint32))
    return (
        program.algorithm.value(learner, *_prepare(program, normalizer, inputs), action, key)
        / normalizer.reward_scale
    )
