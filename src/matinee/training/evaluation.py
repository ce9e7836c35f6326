"""Scoring a policy on fresh episodes, which depend on the seed alone."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matinee.compiler import Stream, entropy
from matinee.envs.copies import Episode
from matinee.envs.rows import EPISODE, Rows, T
from matinee.envs.source import Source
from matinee.errors import whole_number
from matinee.training.inference import Inference, Inputs

MAX_STEPS = 100_000

Choose = Callable[[Any], Sequence[Any]]  # from the copies, as they stand in row 0, to an action for each


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns, in the environment's own units."""

    returns: np.ndarray
    lengths: np.ndarray
    infos: list[dict[str, Any]] = dataclasses.field(repr=False)  # of each episode's last step

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __str__(self) -> str:
        return f"{self.mean:.6g} ± {self.std:.3g} over {len(self.returns)} episodes"


def evaluate(
    function: Callable[..., Any], env: Any, episodes: int = 10, *, seed: int = 0, max_steps: int = MAX_STEPS
) -> Evaluation:
    """Score a hand-written rule on the very episodes that `Agent.evaluate` meets.

    `function` maps an observation to an action. If it has a parameter `mask`, that gets the flat mask.
    """
    wants_mask = False
    with contextlib.suppress(ValueError):  # some built-in functions have no signature
        wants_mask = "mask" in inspect.signature(function).parameters

    def choose(copies: Any) -> list[Any]:
        if not wants_mask:
            return [function(obs) for obs in copies.observations]
        rows = copies.rows
        masks = [None] * rows.copies if rows.mask is None else map(rows.spaces.masks.flatten, rows.mask[0])
        return [function(obs, mask=mask) for obs, mask in zip(copies.observations, masks, strict=True)]

    with contextlib.closing(Source(env)) as source:
        return run_episodes(source, choose, episodes, seed, max_steps)


def chooser(inference: Inference, seed: int, deterministic: bool) -> Choose:
    """An agent's way of choosing, with its memory wiped when an episode begins."""
    carry, bits = None, entropy(whole_number("seed", seed, 0, 2**63), Stream.EVALUATION)

    def choose(copies: Any) -> Sequence[Any]:
        nonlocal carry
        rows = copies.rows
        if carry is not None:
            carry = np.asarray(carry) * (rows.outcome[0, :, T, None] > 0)
        bits[1:] += np.uint32(1)
        inputs = Inputs([part[0] for part in rows.obs], None if rows.mask is None else rows.mask[0], carry)
        parts, carry = inference.act(inputs, None if deterministic else bits)
        return inference.program.spaces.actions.members(parts)

    return choose


def run_episodes(source: Source, choose: Choose, episodes: int, seed: int, max_steps: int) -> Evaluation:
    """In rounds of one episode for each copy, so that short episodes are not counted more often."""
    episodes, max_steps = whole_number("episodes", episodes, 1), whole_number("max_steps", max_steps, 1)
    rows = Rows(source.spaces, 1, source.fixed_copies or 1)
    copies = source.sample_as_copies(rows, whole_number("seed", seed, 0, 2**63), Stream.EVALUATION_RESETS)
    copies.reset([0] * rows.copies)
    finished: list[Episode] = []
    while len(finished) < episodes:
        copies.wake()
        rows.check(0)
        over = [False] * rows.copies
        for _ in range(max_steps):
            copies.step(1, choose(copies), over)
            rows.check(1)
            rows.roll(1)
            if all(over := (rows.outcome[0, :, T] == 0).tolist()):
                break
        cut = [Episode(i, float(copies.returns[i]), max_steps, {}) for i in range(rows.copies) if not over[i]]
        finished += sorted(copies.finished() + cut, key=lambda episode: episode.copy)
        if cut:
            warnings.warn(f"An evaluation episode was cut off at max_steps={max_steps:,}.", stacklevel=3)
            copies.reset((rows.outcome[0, :, EPISODE].astype(int) + 1).tolist())
    _, returns, lengths, infos = zip(*finished[:episodes], strict=True)
    return Evaluation(np.array(returns), np.array(lengths), list(infos))
