"""What stops a run before it does harm: too little memory, endless episodes, weights gone wild."""

import math
from typing import Any

import jax
import numpy as np

from matinee.algorithms.base import Algorithm
from matinee.algorithms.off_policy import OffPolicy
from matinee.errors import DivergedError, EnvError, InputError
from matinee.machine import free_memory
from matinee.training.program import Program

MOST_STEPS = 2_000_000_000  # compiled code counts in 32 bits


def check_memory(size: float, what: str, setting: str) -> None:
    if size > (free := free_memory()):
        raise InputError(
            f"{what} would need {size / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free: lower {setting}."
        )


def check_fits(program: Program, rollout_steps: int) -> None:
    """Refuse settings whose arrays cannot fit in memory, before any is allocated."""
    algorithm, spaces = program.algorithm, program.spaces
    weights = 3 * _bytes(program.weight_shapes)  # here, on the device, and as gradients
    check_memory(weights, "The networks", "hidden")
    obs = spaces.observations
    features = sum(part.size if part.is_box else int(part.counts.sum()) for part in obs.parts)
    outputs = spaces.masks.options.size + spaces.actions.dim
    widths = sum(algorithm.architecture.hidden) + 4 * program.carry_size + outputs
    per_step = 4 * _bytes(obs.example()) + 8 * features + 16 * widths + 256  # an estimate, with activations
    collected = rollout_steps * program.copies
    rollout = per_step * collected
    if not isinstance(algorithm, OffPolicy):
        check_memory(weights + rollout, "A rollout", "n_steps or n_envs")
        check_memory(32 * algorithm.rows_learned(collected), "The epochs", "n_epochs")
        return
    batch = per_step * algorithm.batch_size * algorithm.longest_sum
    check_memory(rollout, "A rollout", "train_freq or n_envs")
    check_memory(batch, "A batch", "batch_size, n_steps or recent_n_steps")
    check_memory(weights + rollout + batch + _bytes(program.ring.shapes), "The replay buffer", "buffer_size")


def is_finite(tree: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def diverged(algorithm: Algorithm) -> DivergedError:
    off = [name for name in ("normalize_observations", "normalize_rewards") if not getattr(algorithm, name)]
    instead = f", or, if the environment's numbers are large, turn on {' and '.join(off)}" if off else ""
    return DivergedError(
        f"Training diverged, and the policy gives NaN or infinity: lower learning_rate{instead}."
    )


def episode_too_long(copy: int, limit: int) -> EnvError:
    return EnvError(
        f"An episode of copy {copy} passed max_episode_steps={limit}, and this method waits for whole "
        "episodes: give the environment a time limit, raise max_episode_steps, or use estimator='gae'."
    )


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
