"""Stepping an environment at random, to find what would break or slow training."""

import contextlib
import dataclasses
import itertools
import time
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from matinee.envs.copies import Episode
from matinee.envs.rows import REWARD, TERMINATED, TRUNCATED, VALID
from matinee.envs.source import Source
from matinee.errors import InputError, MatineeError, whole_number
from matinee.spaces import Spaces
from matinee.spaces.observations import image_axes
from matinee.tools.walk import DIGESTED, WORKERS_PAY, Walk

_WIDE_CODE = 10_000


@dataclasses.dataclass
class Report:
    """`errors` would stop training. `warnings` would slow it, or limit what it can do."""

    name: str
    facts: dict[str, str] = dataclasses.field(default_factory=dict)
    errors: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    seconds_per_step: float | None = None  # of one copy, with its share of the resets

    def __str__(self) -> str:
        facts = [f"  {name:14}{fact}" for name, fact in self.facts.items()]
        findings = [f"error: {text}" for text in self.errors] + [f"warning: {text}" for text in self.warnings]
        return "\n".join(
            [self.name, *facts, "", *(findings or ["Found nothing that would hinder training."])]
        )


def check(env: Any, steps: int = 2000, *, seed: int = 0, time_limit: float = 20.0) -> Report:
    """Take random legal actions for `steps` steps or `time_limit` seconds, just as training would step."""
    steps, seed = whole_number("steps", steps, 1), whole_number("seed", seed, 0, 2**63)
    if not time_limit > 0:
        raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}.")
    with contextlib.closing(Source(env)) as source:
        report = Report(source.name)
        try:
            _examine(source, report, steps, seed, time_limit)
        except MatineeError as error:
            report.errors.append(str(error))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            report.errors.append(f"{error!r} was raised in {place.name}, at {place.filename}:{place.lineno}.")
    return report


def _examine(source: Source, report: Report, steps: int, seed: int, seconds: float) -> None:
    began, spaces = time.perf_counter(), source.spaces
    report.facts["observations"] = _one_line(spaces.observation_space)
    report.facts["actions"] = _one_line(spaces.action_space) + (", with masks" if spaces.masked else "")
    report.warnings += [f"observation{path} is text, which the agent does not see." for path in source.text]
    report.warnings += _of_spaces(spaces)
    # The first walk only warms up and shows whether the seed decides the steps, so it gets less of the time.
    first = Walk(source, seed).go(min(steps, DIGESTED), began + seconds / 4)
    walk = Walk(source, seed).go(-(-steps // first.rows.copies), began + seconds)
    outcomes = np.concatenate(walk.outcomes)
    outcomes = outcomes[outcomes[:, VALID] > 0]
    report.seconds_per_step = cost = walk.seconds_per_step()
    report.facts["rewards"] = f"{outcomes[:, REWARD].min():.4g} to {outcomes[:, REWARD].max():.4g}"
    report.facts["episodes"] = f"{len(walk.episodes):,} in {len(outcomes):,} random steps"
    if walk.episodes:
        length, total = np.mean([(episode.length, episode.reward) for episode in walk.episodes], axis=0)
        report.facts["episodes"] += f", with mean length {length:.4g} and mean return {total:.4g}"
    report.facts["cost"] = f"{cost * 1e6:,.1f} µs a step, or {1 / cost:,.0f} steps a second"
    if source.compiled:
        report.facts["cost"] += ", one call at a time; training compiles the whole loop"
    if any(a != b for a, b in zip(first.digests, walk.digests, strict=False)):
        report.warnings.append(
            "The same seed and actions gave different steps, so runs cannot be repeated: call "
            "super().reset(seed=seed), draw from self.np_random, and let reset clear all state."
        )
    report.warnings += itertools.chain(_of_observations(walk), _of_outcomes(outcomes, walk.episodes))
    if not source.compiled and not source.is_vector:
        report.warnings += _of_cost(
            np.array(walk.seconds), outcomes[:, TERMINATED] + outcomes[:, TRUNCATED] > 0
        )


def _of_spaces(spaces: Spaces) -> Iterator[str]:
    if spaces.actions.unbounded:
        yield "Some actions have no bound, so SAC, TD3 and DDPG cannot be used: give the Box bounds."
    for part, dtype in zip(spaces.observations.parts, spaces.observations.dtypes, strict=True):
        if image_axes(part) and dtype != np.uint8 and part.size > _WIDE_CODE:
            yield f"{part.name} is an image of {part.space.dtype}: as uint8 it would take far less memory."
        if not part.is_box and (width := int(part.counts.sum())) > _WIDE_CODE:
            yield f"{part.name} becomes a one-hot code of {width:,} entries: if it is a quantity, use a Box."


def _of_observations(walk: Walk) -> Iterator[str]:
    for part, lowest, highest in zip(walk.spaces.observations.parts, walk.lowest, walk.highest, strict=True):
        if part.is_box:
            with np.errstate(over="ignore"):
                low, high = part.space.low.astype(np.float32), part.space.high.astype(np.float32)
            if (strays := np.concatenate([lowest[lowest < low], highest[highest > high]])).size:
                yield f"{part.name} held {strays[0]:.6g}, which is outside its space: widen the bounds."
    if all(map(np.array_equal, walk.lowest, walk.highest, strict=True)):
        yield "The observation never changed, so the policy can only learn one fixed choice."


def _of_outcomes(outcomes: np.ndarray, episodes: list[Episode]) -> Iterator[str]:
    if not episodes:
        yield (
            f"No episode ended in {len(outcomes):,} steps. If none ever does, add TimeLimit: REINFORCE and "
            "evaluation need whole episodes."
        )
    lengths = [episode.length for episode in episodes]
    if len(lengths) >= 3 and min(lengths) == max(lengths) > 1 and not outcomes[:, TRUNCATED].any():
        yield (
            f"Every episode terminated at step {lengths[0]}. If that is a time limit which the observation "
            "does not show, report it as truncated."
        )
    varied_by_length = outcomes[0, REWARD] != 0 and outcomes[:, TERMINATED].any()
    if np.ptp(outcomes[:, REWARD]) == 0 and not varied_by_length:
        yield (
            f"Every reward was {outcomes[0, REWARD]:.4g}, so random actions give nothing to learn from: "
            "reward progress, or start some episodes near the goal."
        )


def _of_cost(seconds: np.ndarray, with_reset: np.ndarray) -> Iterator[str]:
    if seconds.mean() < WORKERS_PAY:
        return
    yield "The environment will take most of the time: step it on several cores, with workers."
    if not with_reset.all() and seconds[with_reset].sum() > 2 * seconds[~with_reset].sum():
        yield f"A reset takes {seconds[with_reset].mean() * 1e3:,.1f} ms: move what it can keep to __init__."


def _one_line(space: Any) -> str:
    text = " ".join(str(space).split())
    return text if len(text) <= 200 else text[:199] + "…"
