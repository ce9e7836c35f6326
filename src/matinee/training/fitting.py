"""Fitting an algorithm to a source of environments: its copies, its rollout and how it holds observations."""

import dataclasses
import warnings

from matinee.algorithms import settings
from matinee.algorithms.base import Algorithm
from matinee.algorithms.catalogue import algorithm_name
from matinee.algorithms.on_policy import OnPolicy
from matinee.envs.source import Source
from matinee.errors import InputError
from matinee.spaces.joined import MANY_PARTS
from matinee.training.program import Program


def new_program(algorithm: Algorithm, source: Source, n_envs: int | None) -> Program:
    spaces, usual = source.spaces, type(algorithm)
    if n_envs is None and algorithm.n_envs != usual.n_envs:
        n_envs = algorithm.n_envs
    if (fixed := source.fixed_copies) and n_envs not in (None, fixed):
        what = f"This VectorEnv has {fixed} copies" if source.is_vector else "An instance is never copied"
        raise InputError(
            f"{what}, so n_envs cannot be {n_envs}: pass the environment's id, class or factory, "
            f"or n_envs={fixed}."
        )
    if fixed and n_envs is None and getattr(algorithm, "n_steps", None) == getattr(usual, "n_steps", None):
        algorithm = with_copies(algorithm, fixed)
    algorithm = dataclasses.replace(
        algorithm, n_envs=fixed or (algorithm.n_envs if n_envs is None else n_envs)
    )
    if source.text:
        parts = " and ".join(f"observation{path}" for path in source.text)
        warnings.warn(f"The agent does not see {parts}, as it reads no text.", stacklevel=4)
    # The user's own code gets observations nested as their space is.
    has_code = algorithm_name(algorithm).startswith("custom:") or settings.CODE in repr(
        settings.to_data(algorithm)
    )
    if len(spaces.observations.parts) > MANY_PARTS and not has_code:
        spaces = dataclasses.replace(spaces, joined=algorithm.critic_keys)
    return Program.of(algorithm.fitted_to(spaces), spaces)


def program_on(source: Source, program: Program) -> Program:
    """For an agent that has its weights already."""
    program.spaces.check_serves(source.spaces, source.name)
    algorithm = with_copies(program.algorithm, source.fixed_copies or program.copies)
    return Program.of(algorithm, source.spaces.held_as(program.spaces))


def with_copies(algorithm: Algorithm, copies: int) -> Algorithm:
    """With fewer copies, each takes more steps: an on-policy algorithm's settings suit its rollout's size."""
    if isinstance(algorithm, OnPolicy) and copies < algorithm.n_envs:
        algorithm = dataclasses.replace(algorithm, n_steps=algorithm.n_steps * algorithm.n_envs // copies)
    return dataclasses.replace(algorithm, n_envs=copies)
