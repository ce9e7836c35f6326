"""Which trainer runs an algorithm on a source of environments."""

import math
from collections.abc import Callable

import jax

from matinee.algorithms.a2c import A3C
from matinee.algorithms.impala import IMPALA
from matinee.envs.copies import Copies
from matinee.envs.rows import Rows, row_layout
from matinee.envs.source import Source
from matinee.errors import InputError
from matinee.parallel.actors import ActorsTrainer
from matinee.parallel.cluster import Cluster, check_address
from matinee.parallel.cores import check_room, usual_workers
from matinee.parallel.hogwild import HogwildTrainer
from matinee.parallel.spread import SpreadCopies
from matinee.parallel.worker import LocalWorker
from matinee.training.compiled import CompiledTrainer
from matinee.training.compiled_collector import rollout_length
from matinee.training.gymnasium_trainer import GymnasiumTrainer
from matinee.training.limits import check_fits
from matinee.training.program import Program, State
from matinee.training.trainer import Trainer


def check_trainable(program: Program, source: Source, workers: int | None, ray: str | None = None) -> None:
    """Refuse at once what `prepare_trainer` could not run."""
    check_fits(
        program, rollout_length(program, source.compiled) if source.compiled else program.rollout_steps
    )
    if ray is not None:
        if not isinstance(program.algorithm, IMPALA):
            raise InputError(
                f"One {type(program.algorithm).__name__} agent cannot be spread over a cluster: "
                "use IMPALA, or give ray several seeds to train."
            )
        check_address(ray)
        _ = source.factory  # refuses what cannot be copied
    elif workers is not None and workers > 1:
        _ = source.factory
        if isinstance(program.algorithm, A3C | IMPALA):
            return check_room(workers, worker_bytes(program))
        if source.compiled:
            raise InputError(
                f"{source.name} is compiled, and steps faster without workers: leave workers out."
            )
        if workers > program.copies:
            raise InputError(
                f"{workers:,} workers cannot share n_envs={program.copies}: lower workers, or raise n_envs."
            )
        check_room(workers - 1)


def prepare_trainer(
    program: Program, source: Source, seed: int, workers: int | None, ray: str | None = None
) -> Callable[[State], Trainer]:
    """What makes the trainer from its first state. Its compilation may go on while that state is made.

    One worker is this process itself: with nobody to be stale against, A3C and IMPALA are synchronous.
    """
    if ray is not None:
        cluster = Cluster(ray, workers, at_least=workers or 1)
        return lambda state: ActorsTrainer(program, state, source.factory, seed, cluster.size, cluster.start)
    count, spaces = count_workers(program, source, workers), program.spaces
    if count > 1 and isinstance(program.algorithm, A3C):
        return lambda state: HogwildTrainer(program, state, source.factory, seed, count)
    if count > 1 and isinstance(program.algorithm, IMPALA):
        return lambda state: ActorsTrainer(program, state, source.factory, seed, count, LocalWorker)
    if compiled := source.compiled:
        return lambda state: CompiledTrainer(program, state, compiled, seed)

    def make_copies() -> Copies:
        if count > 1:
            return SpreadCopies(source, spaces, program.rollout_steps, program.copies, seed, count)
        return source.training_copies(Rows(spaces, program.rollout_steps, program.copies), seed)

    GymnasiumTrainer.start_compiling(program)
    return lambda state: GymnasiumTrainer(program, state, make_copies())


def count_workers(program: Program, source: Source, workers: int | None) -> int:
    """Left alone, A3C and IMPALA use every core, if their environment can be copied."""
    if workers is None and isinstance(program.algorithm, A3C | IMPALA) and not source.fixed_copies:
        return usual_workers(worker_bytes(program))
    return workers or 1


def worker_bytes(program: Program) -> int:
    """An estimate: the weights and a rollout, each several times over."""
    rows = row_layout(program.spaces).shapes(program.rollout_steps + 1, program.copies)
    arrays = jax.tree.leaves((program.weight_shapes, rows))
    return 6 * sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
