"""Which trainer runs an algorithm on a source of environments."""

from matinee.envs.rows import Rows
from matinee.envs.source import Source
from matinee.training.compiled import CompiledTrainer, rollout_length
from matinee.training.limits import check_fits
from matinee.training.program import Program, State
from matinee.training.trainer import GymnasiumTrainer, Trainer


def check_trainable(program: Program, source: Source, workers: int | None, ray: str | None = None) -> None:
    """Refuse at once what `make_trainer` could not run."""
    check_fits(
        program, rollout_length(program, source.compiled) if source.compiled else program.rollout_steps
    )


def make_trainer(
    program: Program, state: State, source: Source, seed: int, workers: int | None, ray: str | None = None
) -> Trainer:
    if source.compiled:
        return CompiledTrainer(program, state, source.compiled, seed)
    rows = Rows(program.spaces, program.rollout_steps, program.copies)
    return GymnasiumTrainer(program, state, source.training_copies(rows, seed))
