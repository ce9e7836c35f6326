"""Scoring a policy on fresh episodes, which depend on the seed alone."""

import contextlib
import dataclasses
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matinee.compiler import Stream, entropy
from matinee.envs.copies import Episode
from matinee.envs.rows import EPISODE, Rows, T
from matinee.envs.source import Source
from matinee.errors import whole_number
from matinee.spaces import Spaces
from matinee.training.inference import Inference, Inputs

MAX_STEPS = 100_000

Choose = Callable[[Any], Sequence[Any]]  # from the copies, as they stand in row 0, to an action for each
type Watch = Callable[
    [int, int, int], bool
]  # is told the episodes done and wanted and the steps; False stops


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns, in the environment's own units."""

    returns: np.ndarray
    lengths: np.ndarray
    infos: list[dict[str, Any]] = dataclasses.field(repr=False)  # of each episode's last step
    cut_off: int = 0  # episodes that had not ended at `max_steps`, so their returns are not whole
    env: str = ""  # its name
    untrained: bool = False  # the agent had made no update

    @property
    def mean(self) -> float:
        return float(self.returns.mean()) if len(self.returns) else math.nan

    @property
    def std(self) -> float:
        return float(self.returns.std()) if len(self.returns) else math.nan

    def __str__(self) -> str:
        text = f"{self.mean:.6g} ± {self.std:.3g} (standard deviation) over {len(self.returns)} episodes"
        text += f" of {self.env}" * bool(self.env) + ", before any update" * self.untrained
        return text + f"; {self.cut_off} cut off at {self.lengths.max():,} steps" if self.cut_off else text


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
        return warn_if_cut_off(run_episodes(source, source.spaces, choose, episodes, seed, max_steps))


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


def run_episodes(
    source: Source,
    spaces: Spaces,
    choose: Choose,
    episodes: int,
    seed: int,
    max_steps: int,
    watch: Watch | None = None,
    *,
    until_cut_off: bool = False,
) -> Evaluation:
    """In rounds of one episode for each copy, so that short episodes are not counted more often.

    There are fewer episodes if `watch` stops them, or if one is cut off and `until_cut_off` is set.
    """
    episodes, max_steps = whole_number("episodes", episodes, 1), whole_number("max_steps", max_steps, 1)
    rows = Rows(spaces, 1, source.fixed_copies or 1)
    copies = source.sample_as_copies(rows, whole_number("seed", seed, 0, 2**63), Stream.EVALUATION_RESETS)
    copies.reset([0] * rows.copies)
    finished: list[Episode] = []
    steps = cut_off = 0
    while (wanted := episodes - len(finished)) > 0 and not (cut_off and until_cut_off):
        copies.wake()
        rows.check(0)
        over, stopped = [False] * rows.copies, False
        for _ in range(max_steps):
            if stopped := watch is not None and not watch(len(finished), episodes, steps := steps + 1):
                break
            copies.step(1, choose(copies), over)
            rows.check(1)
            rows.roll(1)
            if all(over := (rows.outcome[0, :, T] == 0).tolist()):
                break
        if stopped:
            break
        cut = [Episode(i, float(copies.returns[i]), max_steps, {}) for i in range(rows.copies) if not over[i]]
        finished += sorted(copies.finished() + cut, key=lambda episode: episode.copy)[:wanted]
        cut_off += over[:wanted].count(False)
        if cut:
            copies.reset((rows.outcome[0, :, EPISODE].astype(int) + 1).tolist())
    returns, lengths = np.array([e.reward for e in finished]), np.array([e.length for e in finished], int)
    return Evaluation(returns, lengths, [episode.info for episode in finished], cut_off, source.name)


def warn_if_cut_off(result: Evaluation) -> Evaluation:
    if result.cut_off:
        warnings.warn(
            f"An evaluation episode was cut off at max_steps={result.lengths.max():,}.", stacklevel=3
        )
    return result
