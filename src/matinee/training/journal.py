"""Where a trainer's environments were after its last whole iteration, and how to bring new ones there.

Most Gymnasium environments cannot be pickled faithfully. But each episode's random numbers follow from its
number, so the episodes under way can be played again from their actions.
"""

import itertools
import math
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from matinee import compiler
from matinee.envs.copies import Episode
from matinee.envs.rows import EPISODE, REWARD, T, row_layout
from matinee.training.compiled import CompiledTrainer
from matinee.training.gymnasium_trainer import GymnasiumTrainer
from matinee.training.tally import info_means
from matinee.training.trainer import Trainer

Arrays = dict[str, np.ndarray]

_MOST_STEPS, _MOST_BYTES = 200_000, 2**25  # of actions. A longer episode is begun anew on resuming.
# Seconds for repeating a run's resets: briefly, as few environments need it, and then if this one does.
_REWIND_SECONDS = 0.5, 60.0


class Change(NamedTuple):
    when: float  # in steps of each copy. Half a step early if it came before the copies were reset.
    name: str
    value: Any  # see `_encode`


class Journal:
    """Keeps the attributes that were set. That is all for workers that run at their own pace."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.changes: list[Change] = []
        self._lost: set[str] = set()
        self._steps = 0  # of each copy, where they are counted

    def note_attribute(self, name: str, value: Any) -> None:
        label = f"set_env_attr({name!r}, ...)"
        try:
            self.changes.append(Change(self._now(), name, _encode(value)))
            self._lost.discard(label)
        except TypeError:
            self._lost.add(label)
        earliest = self._earliest()
        settled = {change.name: change for change in self.changes if change.when < earliest}
        self.changes = [c for c in self.changes if c.when >= earliest or settled[c.name] is c]

    def note_call(self, name: str) -> None:
        self._lost.add(f"call_env({name!r}, ...)")

    def save(self) -> tuple[dict[str, Any], Arrays]:
        changes = [[when - self._steps, name, value] for when, name, value in self.changes]
        data = {"kind": type(self).__name__, "changes": changes, "lost": sorted(self._lost)}
        return data, self._save_place()

    def restore(self, data: dict[str, Any], arrays: Arrays) -> None:
        """Onto a trainer that has not stepped yet."""
        self.changes, self._lost = [Change(*change) for change in data["changes"]], set(data["lost"])
        self._pending = list(self.changes)
        if data["kind"] == type(self).__name__:  # A3C and IMPALA are synchronous if they have one worker
            self._restore_place(arrays)
        else:
            _tell_of_new_episodes("its environments are stepped in another way now")
        self._apply_changes(math.inf)
        if self._lost:
            lost = " and ".join(sorted(self._lost))
            warnings.warn(f"A checkpoint holds no code, so repeat {lost} if the run needs it.", stacklevel=2)

    def _apply_changes(self, before: float) -> None:
        while self._pending and self._pending[0].when < before:
            _, name, value = self._pending.pop(0)
            self.trainer.set_env_attr(name, _decode(value))

    def _now(self) -> float:
        return 0

    def _earliest(self) -> float:
        """When the oldest episode under way began, if episodes are played again."""
        return math.inf

    def _save_place(self) -> Arrays:
        return {}

    def _restore_place(self, arrays: Arrays) -> None:
        pass


class CompiledJournal(Journal):
    """A compiled environment's state is plain arrays."""

    trainer: CompiledTrainer

    def _save_place(self) -> Arrays:
        trainer = self.trainer
        leaves = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(trainer.envs)]
        arrays: dict[str, Any] = {"bits": trainer.bits, "episodes": trainer.episodes, "sums": trainer.sums}
        arrays |= {f"envs.{i}": leaf for i, leaf in enumerate(leaves)}
        return compiler.fetch(arrays)

    def _restore_place(self, arrays: Arrays) -> None:
        trainer = self.trainer
        self._apply_changes(math.inf)
        trainer.bits, trainer.sums = trainer.put((arrays["bits"], arrays["sums"]))
        trainer.episodes = arrays["episodes"]
        treedef: Any
        likes, treedef = jax.tree.flatten(trainer.begin())
        leaves: Any = [
            trainer.put(arrays[name]) for i in range(len(arrays)) if (name := f"envs.{i}") in arrays
        ]
        shapes = [(jax.random.key_data(x) if _is_key(x) else x).shape for x in likes]
        if [leaf.shape for leaf in leaves] == shapes:
            trainer.envs = treedef.unflatten(
                jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if _is_key(like) else leaf
                for leaf, like in zip(leaves, likes, strict=True)
            )
        elif leaves:
            _tell_of_new_episodes("the environment's state has another form now")


class GymnasiumJournal(Journal):
    trainer: GymnasiumTrainer

    def __init__(self, trainer: GymnasiumTrainer) -> None:
        super().__init__(trainer)
        self._collector = collector = trainer.collector
        self._arrays = [*collector.rows.buffers, collector.chosen]
        self._parts = [part[1:] for part in collector.layout.views([collector.chosen]).env_action]
        self._row: list[bytes] = []  # each array's row, after the last whole iteration
        self._actions = [bytearray() for _ in self._parts]  # the latest, `[step, copy, ...]`
        self._most = min(_MOST_STEPS, _MOST_BYTES // sum(part[0].nbytes for part in self._parts))
        if not collector.copies.replayable or trainer.program.longest_episode:
            self._most = 0  # of no use, or of no need as every rollout ends its episodes
        self._rollout_steps, self._trim_at = collector.rows.steps, 0
        trainer.after_iteration = self._note_iteration

    def save(self) -> tuple[dict[str, Any], Arrays]:
        data, arrays = super().save()
        ended = self.trainer.ended
        data |= {"infos": [info_means([e]) for e in ended], "returns": [episode.reward for episode in ended]}
        return data | {"seeded": self._collector.seeded}, arrays

    def restore(self, data: dict[str, Any], arrays: Arrays) -> None:
        self._collector.seeded = data.get("seeded") or []
        super().restore(data, arrays)
        infos = (
            {name.removeprefix("info/"): x for name, x in info.items()} for info in data.get("infos", ())
        )
        returns = data.get("returns") or itertools.repeat(math.nan)
        self.trainer.ended = [Episode(0, total, 0, info) for total, info in zip(returns, infos, strict=False)]

    def _note_iteration(self) -> None:
        """In bytes, which take a few tenths of a microsecond: SAC comes here after every step."""
        row = self._collector.last_row
        self._row = [array[row].tobytes() for array in self._arrays]
        for actions, part in zip(self._actions, self._parts, strict=True):
            actions += part.tobytes()
        self.trainer.ended += self._collector.copies.finished()
        self._steps += self._rollout_steps
        if self._steps >= self._trim_at:
            self._trim()

    def _trim(self) -> None:
        keep = self._oldest_age()
        for actions, part in zip(self._actions, self._parts, strict=True):
            del actions[: max(len(actions) - keep * part[0].nbytes, 0)]
        self._trim_at = self._steps + 1000

    def _last_row(self) -> list[np.ndarray]:
        return [
            np.frombuffer(b, a.dtype).reshape(a.shape[1:])
            for b, a in zip(self._row, self._arrays, strict=False)
        ]

    def _views(self, row: list[np.ndarray]) -> Any:
        return row_layout(self.trainer.program.spaces).views(row[:-1])

    def _oldest_age(self) -> int:
        """0 if the episodes cannot be played again."""
        age = int(self._views(self._last_row()).outcome[:, T].max()) if self._row else 0
        return age if age <= self._most else 0

    def _now(self) -> float:
        return self._steps - 0.5 * self._collector.restarting

    def _earliest(self) -> float:
        return self._steps - self._oldest_age()

    def _save_place(self) -> Arrays:
        self._trim()
        arrays = {f"row.{i}": array for i, array in enumerate(self._last_row())}
        for i, (actions, part) in enumerate(zip(self._actions, self._parts, strict=True)):
            arrays[f"actions.{i}"] = np.frombuffer(bytes(actions), part.dtype).reshape(-1, *part.shape[1:])
        return arrays | {"sums": np.array(self.trainer.sums)}

    def _restore_place(self, arrays: Arrays) -> None:
        self.trainer.sums = self.trainer.put(arrays["sums"])
        if "row.0" not in arrays:
            return
        row = [arrays[f"row.{i}"] for i in range(len(self._arrays))]
        actions = [arrays[f"actions.{i}"] for i in range(len(self._parts))]
        self._row, self._actions = [x.tobytes() for x in row], [bytearray(x.tobytes()) for x in actions]
        place = self._views(row)
        if obstacle := self._play_again(place, actions):
            self._collector.restart((place.outcome[:, EPISODE].astype(int) + 1).tolist())
            _tell_of_new_episodes(obstacle)
        else:
            for array, saved in zip(self._arrays, row, strict=True):
                array[0] = saved
            self._collector.rows.number(0)
            self._collector.go_on()
        self._collector.copies.finished()

    def _play_again(self, place: Any, actions: list[np.ndarray]) -> str | None:
        """Bring the copies to `place`, or say why that cannot be done."""
        collector, changes = self._collector, self._pending
        ages, episodes = (place.outcome[:, column].astype(int) for column in (T, EPISODE))
        if not collector.copies.replayable:
            return "a VectorEnv cannot play an episode again"
        if (oldest := int(ages.max())) > len(actions[0]):
            return "an episode was too long to play again"
        collector.seeded = collector.seeded or episodes.tolist()  # format version 1 seeded every episode
        for seconds in _REWIND_SECONDS:
            self._pending = list(changes)
            self._apply_changes(-oldest)
            is_whole = collector.copies.rewind(collector.seeded, episodes.tolist(), seconds)
            if not (difference := self._play(place, ages, episodes, actions)) or is_whole:
                break
        return difference and f"the same seed and actions led the environment elsewhere ({difference})"

    def _play(
        self, place: Any, ages: np.ndarray, episodes: np.ndarray, actions: list[np.ndarray]
    ) -> str | None:
        """The episodes under way, begun so that all arrive together. Gives what differs, if anything."""
        copies, rows = self._collector.copies, self._collector.rows
        totals = np.zeros(len(ages), np.float32)
        rows.clear()
        for when in range(-int(ages.max()), 1):
            self._apply_changes(when)
            if (begin := ages == -when).any():
                copies.reset(np.where(begin, episodes, np.array(None)).tolist())
            self._apply_changes(when + 0.5)
            if when < 0:
                chosen = rows.spaces.actions.members([part[when].copy() for part in actions])
                try:
                    copies.step(1, chosen, (ages < -when).tolist())
                except Exception as error:  # such as an action that is no longer legal
                    return repr(error)
                totals += rows.outcome[1, :, REWARD]
                rows.roll(1)
        pairs = {
            "other lengths": [(rows.outcome[0, :, T], ages), (rows.outcome[0, :, EPISODE], episodes)],
            "other observations": [(now[0], then) for now, then in zip(rows.obs, place.obs, strict=True)],
            "other masks": [] if rows.mask is None else [(rows.mask[0], place.mask)],
            "other rewards": [(totals, np.where(ages > 0, self.trainer.state.running.total, 0))],
        }
        return next((name for name, both in pairs.items() if not all(np.array_equal(*x) for x in both)), None)


def journal_of(trainer: Trainer) -> Journal:
    if isinstance(trainer, GymnasiumTrainer):
        return GymnasiumJournal(trainer)
    return CompiledJournal(trainer) if isinstance(trainer, CompiledTrainer) else Journal(trainer)


def _tell_of_new_episodes(reason: str) -> None:
    warnings.warn(f"The run resumes with new episodes, so not bit for bit: {reason}.", stacklevel=2)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _encode(value: Any) -> Any:
    """As JSON that keeps its types apart. Raises TypeError for what is not plain data."""
    if isinstance(value, np.ndarray | np.generic | jax.Array) and np.dtype(value.dtype).kind in "biuf":
        kind = "scalar" if isinstance(value, np.generic) else "array"
        return [kind, value.tolist(), value.dtype.name]
    if type(value) in (list, tuple, set, dict):
        return [type(value).__name__, [_encode(x) for x in (value.items() if type(value) is dict else value)]]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(value)


def _decode(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    if data[0] in ("array", "scalar"):
        array = np.array(data[1], data[2])
        return array if data[0] == "array" else array[()]
    return {"list": list, "tuple": tuple, "set": set, "dict": dict}[data[0]](map(_decode, data[1]))
