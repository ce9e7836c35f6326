"""All that a run needs in order to go on exactly. The two newest checkpoints are kept."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from matinee.algorithms import settings
from matinee.errors import FileError
from matinee.runs import migrations, replay_files, tensor_file
from matinee.runs.history import History
from matinee.runs.naming import Mismatch, from_named, taken_from, to_named, within
from matinee.runs.replay_files import Piece
from matinee.spaces import Spaces
from matinee.training.journal import Journal
from matinee.training.program import Program, State

VERSION = 2


class Checkpoint(NamedTuple):
    header: dict[str, Any]
    program: Program
    state: State
    history: History
    arrays: tensor_file.Arrays
    folder: Path

    def restore(self, journal: Journal) -> None:
        """Give the rest to a trainer that was made from `program` and `state`."""
        trainer, tally = journal.trainer, self.program.tally
        if trainer.replay:
            replay_files.restore(self.folder, _pieces(self.header), trainer)
        tally.names = max(tally.names, tuple(self.header["metrics"]), key=len)  # a report may precede tracing
        journal.restore(self.header["journal"], taken_from("place", self.arrays))


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kept: dict[str, list[Piece]] = {}  # oldest first

    def write(
        self,
        header: dict[str, Any],
        arrays: tensor_file.Arrays,
        state: State,
        history: History,
        journal: Journal,
    ) -> None:
        """The checkpoint's own file comes last, so it never lists a piece that is not there."""
        trainer, steps, pieces = journal.trainer, int(state.steps), next(reversed(self._kept.values()), [])
        try:
            if trainer.replay:
                pieces = replay_files.append(self._folder, steps, trainer.replay, pieces)
            (notes, place), (counts, table) = journal.save(), history.to_data()
            header = header | {"journal": notes, "history": counts, "replay": [list(p) for p in pieces]}
            header |= {"metrics": list(trainer.program.tally.names)}
            arrays = arrays | within("state", to_named(state)) | within("place", place) | {"history": table}
            name = f"checkpoint-{steps:010}.safetensors"
            tensor_file.write(self._folder / name, "checkpoint", VERSION, header, arrays)
        except FileError:
            self._remove("replay-*")
            raise
        self._kept = dict(list((self._kept | {name: pieces}).items())[-2:])
        if len(self._kept) == 2:  # else the one before it, from an earlier process, may still be needed
            self._remove("checkpoint-*")
            self._remove("replay-*")

    def newest(self, program: Program) -> Checkpoint | None:
        """The newest that is whole, or None if none was ever written."""
        faults = []
        for path in sorted(self._folder.glob("checkpoint-*.safetensors"), reverse=True):
            try:
                header, arrays = tensor_file.read(path, "checkpoint", VERSION)
            except FileError as error:
                faults.append(str(error))
                continue
            migrations.upgrade(header, arrays)
            _check_same_run(header, program)
            try:
                checkpoint = self._unpack(header, arrays, program)
            except (FileError, Mismatch, ValueError, LookupError, TypeError) as error:
                faults.append(f"{str(path)!r} cannot be used: {str(error).rstrip('.')}.")
                continue
            if faults:
                warnings.warn(
                    f"{faults[0]} Falling back to the checkpoint at {header['steps']:,} steps.", stacklevel=2
                )
            self._kept = {path.name: _pieces(header)}
            return checkpoint
        if faults:
            raise FileError(
                f"{faults[0]} No earlier checkpoint is whole: start a new run from this one's agent."
            )
        return None

    def _unpack(self, header: dict[str, Any], arrays: tensor_file.Arrays, program: Program) -> Checkpoint:
        saved = Spaces.from_json(header["spaces"])
        spaces = program.spaces.held_as(saved)
        if spaces.mask_in_obs and not saved.masked:  # a run of format version 1 goes on as it began
            spaces = dataclasses.replace(spaces, masked=False, mask_in_obs=False)
        program = Program.of(program.algorithm, spaces)
        state = from_named(program.state_layout.example(), taken_from("state", arrays))
        replay_files.check(self._folder, _pieces(header))
        history = History.from_data(header["history"], arrays["history"])
        return Checkpoint(header, program, state, history, arrays, self._folder)

    def _remove(self, pattern: str) -> None:
        needed = {*self._kept, *(piece.name for pieces in self._kept.values() for piece in pieces)}
        with tensor_file.writing(self._folder):
            for path in self._folder.glob(f"{pattern}.safetensors"):
                if path.name not in needed:
                    tensor_file.remove(path)


def _pieces(header: dict[str, Any]) -> list[Piece]:
    return [Piece(*piece) for piece in header["replay"]]


def _check_same_run(header: dict[str, Any], program: Program) -> None:
    Spaces.from_json(header["spaces"]).check_serves(program.spaces, "The environment")
    for name, value in settings.to_data(program.algorithm).items():
        if header["settings"].get(name, value) != value:
            raise FileError(
                f"The run was trained with {name}={header['settings'][name]!r}, not {value!r}: "
                "to change a setting, start a new run from this one's agent."
            )
