"""The values that tuning tries for each setting, by the kind of algorithm and of space.

A range is a ladder of round values in rising order. The sampler sees the rungs' numbers, so it knows which
values are neighbours, while the defaults, 0 and None among them, each have a rung like any other.
"""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from matinee.algorithms import settings
from matinee.algorithms.actor_critic import ActorCritic
from matinee.algorithms.base import Algorithm
from matinee.algorithms.ddpg import DDPG
from matinee.algorithms.off_policy import OffPolicy
from matinee.algorithms.on_policy import OnPolicy
from matinee.algorithms.ppo import PPO
from matinee.algorithms.sac import SAC
from matinee.algorithms.schedules import Linear
from matinee.algorithms.trpo import TRPO
from matinee.errors import InputError
from matinee.spaces import Spaces

Ranges = dict[str, list[Any]]

_RATES = [5e-5, 1e-4, 2e-4, 3e-4, 5e-4, 7e-4, 1e-3, 1.5e-3, 2e-3, 3e-3, 5e-3, 1e-2]
_LAMBDAS = [0.8, 0.9, 0.95, 0.98, 1.0]


def ranges_to_search(
    algorithm: Algorithm, spaces: Spaces, hold: Collection[str], own: Mapping[str, Sequence[Any]] | None
) -> Ranges:
    """As JSON values. Without the user's `own`, the usual ones of each setting that is at its default."""
    kind, fitted = type(algorithm), algorithm.fitted_to(spaces)
    settings.check_names(kind, [*hold, *(own or ())])
    if own is None:
        unset = {f.name for f in dataclasses.fields(kind) if getattr(algorithm, f.name) == f.default}
        own = {name: values for name, values in usual_ranges(fitted, spaces).items() if name in unset}
    ladders = {name: _ladder(fitted, name, values) for name, values in own.items() if name not in hold}
    if not (ranges := {name: ladder for name, ladder in ladders.items() if len(ladder) > 1}):
        raise InputError(
            "Every setting that could be searched is held: give fewer. A run's settings.toml holds them all."
        )
    return ranges


def usual_ranges(algorithm: Algorithm, spaces: Spaces) -> Ranges:
    """For an algorithm that is fitted to the spaces. Settings that would have no effect are left out."""
    ranges: Ranges = {"learning_rate": _RATES[1:], "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]}
    if spaces.observations.has_images:
        ranges |= {"learning_rate": _RATES[:7], "hidden": [(256,), (512,)]}
    else:
        ranges["hidden"] = [(width, width) for width in (32, 64, 128, 256)]
    if isinstance(algorithm, OnPolicy):
        ranges |= _on_policy(algorithm, spaces)
    if isinstance(algorithm, OffPolicy):
        ranges |= _off_policy(algorithm, spaces)
    return ranges


def _on_policy(algorithm: OnPolicy, spaces: Spaces) -> Ranges:
    ranges: Ranges = {
        "ent_coef": [0, 1e-3, 3e-3, 0.01, 0.03] if spaces.actions.counts else [0, 1e-4, 1e-3, 0.01]
    }
    if spaces.actions.dim:
        ranges["log_std_init"] = [-2, -1.5, -1, -0.5, 0]
    if algorithm.shared_torso and algorithm.critics:  # only then do the two losses compete for weights
        ranges["vf_coef"] = [0.25, 0.5, 1]
    if not algorithm.longest_episode:
        ranges["n_steps"] = [4, 8, 16, 32, 64]
    if isinstance(algorithm, PPO):
        ranges |= {"n_steps": [32, 64, 128, 256, 512, 1024], "batch_size": [64, 128, 256, 512]}
        ranges |= {"n_epochs": [2, 4, 6, 10, 20], "gae_lambda": _LAMBDAS, "clip_range": [0.1, 0.2, 0.3, 0.4]}
    if isinstance(algorithm, TRPO):
        ranges.pop("vf_coef", None)  # Its critic never trains a shared torso.
        ranges |= {"n_steps": [64, 128, 256, 512, 1024], "n_epochs": [2, 5, 10], "gae_lambda": _LAMBDAS}
        ranges |= {"target_kl": [0.003, 0.005, 0.01, 0.02, 0.05], "cg_damping": [0.01, 0.03, 0.1, 0.3]}
    if isinstance(algorithm, ActorCritic):
        estimators = [estimator for estimator, _ in algorithm.choices]
        if "gae" in estimators:
            ranges["gae_lambda"] = _LAMBDAS
        if "n_step" in estimators:
            ranges["lookahead"] = [1, 3, 5, 10, 20]
    return ranges


def _off_policy(algorithm: OffPolicy, spaces: Spaces) -> Ranges:
    assert algorithm.train_freq
    collected = algorithm.n_envs * algorithm.train_freq
    ranges: Ranges = {
        "batch_size": [32, 64, 128] if spaces.observations.has_images else [64, 128, 256, 512],
        "tau": [0.002, 0.005, 0.01, 0.02, 0.05],
        "n_steps": [1, 2, 3, 5],
        "gradient_steps": [max(1, int(collected * share)) for share in (0.125, 0.25, 0.5, 1, 2)],
    }
    if algorithm.recent_steps:
        ranges["recent_n_steps"] = [1, 3, 5]
    if isinstance(algorithm, SAC) and algorithm.ent_coef == "auto":
        ranges["ent_coef_init"] = [0.003, 0.01, 0.03, 0.1, 0.3, 1]
        if spaces.actions.dim and algorithm.target_entropy == "auto":
            ranges["target_entropy_per_action"] = [-2, -1, -0.5, 0]
        if spaces.actions.counts:
            ranges["target_entropy_fraction"] = [0.1, 0.2, 0.35, 0.5, 0.7]
    if isinstance(algorithm, DDPG):
        ranges["noise_std"] = [0.05, 0.1, 0.2, 0.3, 0.5]
    return ranges


def _ladder(algorithm: Algorithm, name: str, values: Sequence[Any]) -> list[Any]:
    """The checked `values`, and the algorithm's own among them."""
    if isinstance(values, str) or not isinstance(values, Collection):
        raise InputError(f"The range of {name} must be a list of the values to try, not {values!r}.")
    variants = [*(dataclasses.replace(algorithm, **{name: value}) for value in values), algorithm]
    with contextlib.suppress(TypeError):  # numbers beside None stay in the order given
        variants = sorted(variants, key=lambda variant: _height(getattr(variant, name)))
    ladder = [settings.to_data(variant)[name] for variant in dict.fromkeys(variants)]
    if repr(settings.CODE) in repr(ladder):
        raise InputError(f"The range of {name} holds code, which a study cannot record.")
    return ladder


def _height(value: Any) -> Any:
    """A schedule stands beside the number that it starts from."""
    return value.start if isinstance(value, Linear) else value
