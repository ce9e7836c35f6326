"""The loop around a trainer: reports, evaluations, the clock, and what goes into the run folder."""

import contextlib
import dataclasses
import math
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from matinee.errors import InputError, MatineeError
from matinee.runs import agent_file, metrics, settings_file
from matinee.runs.agent_file import SavedAgent
from matinee.runs.checkpoints import Checkpoints, is_finite
from matinee.runs.folder import Folder
from matinee.runs.history import History
from matinee.runs.plan import Plan
from matinee.runs.progress import Progress
from matinee.runs.referee import Referee
from matinee.runs.settings_file import RunSettings, versions
from matinee.training.evaluation import Evaluation
from matinee.training.journal import Journal, journal_of
from matinee.training.program import Program, State
from matinee.training.trainer import Trainer

BEST = "best.safetensors"

_TICK = 0.2  # seconds between looks at the clock and the progress bar
_CHECKPOINT_SECONDS, _CHECKPOINT_SHARE = 30.0, 0.01


class Learner(NamedTuple):
    """What the loop needs of an agent."""

    trainer: Trainer
    seed: int
    saved: Callable[[], SavedAgent]
    evaluate: Callable[..., Evaluation] | None  # None if there are to be no evaluations
    evaluation_cost: float


class Run:
    """An agent's training so far, over all calls of `learn`."""

    def __init__(self, steps: int = 0) -> None:
        self.plan, self.history, self.referee = Plan(steps=steps), History(), Referee(steps)
        self.seconds, self.reported = 0.0, steps
        self.folder: Folder | None = None
        self.checkpoints: Checkpoints | None = None
        self.journal: Journal | None = None
        self.how_to_resume = ""
        self._csv: metrics.MetricsFile | None = None

    def keep_in(self, folder: Folder) -> None:
        self.folder, self.checkpoints = folder, Checkpoints(folder.path / "checkpoints")

    def attach(self, trainer: Trainer) -> None:
        """Begin to note what a checkpoint of this trainer needs."""
        self.journal = journal_of(trainer) if self.folder else None

    def resume(
        self, folder: Folder, saved: RunSettings, program: Program, start: Callable[[State], Trainer]
    ) -> bool:
        """Go back to the folder's newest checkpoint, if it has one. `start` makes the trainer."""
        self.keep_in(folder)
        self.plan = saved.plan
        assert self.checkpoints
        if (checkpoint := self.checkpoints.newest(program)) is None:
            warnings.warn(
                "The run has no checkpoint yet, so it starts again from its settings.", stacklevel=3
            )
            return False
        for name, now in versions().items():
            if (then := saved.versions.get(name, now)) != now:
                warnings.warn(
                    f"The run had {name} {then}, not {now}, so it may not resume bit for bit.", stacklevel=3
                )
        start(checkpoint.state)
        assert self.journal
        checkpoint.restore(self.journal)
        data, self.history = checkpoint.header, checkpoint.history
        self.seconds, self.reported = data["seconds"], data["reported"]
        self.referee = Referee(**data["referee"])
        return True

    def begin(self, plan: Plan, describe: Callable[[], RunSettings]) -> None:
        """From here on, the run can be resumed."""
        if plan.tensorboard:
            if not self.folder:
                raise InputError("TensorBoard's files need a run folder: pass out= to the Agent.")
            metrics.import_tensorboard()
        if self.folder:
            self.folder.check_held()
            (described := describe()).write(self.folder.path / settings_file.NAME)
            again = "".join(f", {name}=..." for name in described.what_is_code())
            self.how_to_resume = self.how_to_resume or f"matinee.resume({self.folder.shown!r}{again}).learn()"
        self.plan = plan

    def learn(
        self, learner: Learner, callback: Callable[[dict[str, float]], Any] | None, progress: bool | str
    ) -> None:
        """Follow the plan. Text as `progress` is a label for its lines."""
        trainer, plan, now = learner.trainer, self.plan, time.perf_counter()
        self._origin, deadline = now - self.seconds, now + (plan.time_limit or math.inf)
        with contextlib.ExitStack() as stack:
            if self.folder:
                stack.enter_context(_exit_on_sigterm())
            stack.enter_context(trainer.shield.watching())  # also for the checkpoint after an error
            stack.callback(self._read_clock)
            logs = stack.enter_context(self._recording(learner)) if self.folder else []
            bar, label = None, progress if isinstance(progress, str) else ""
            if progress:
                bar = stack.enter_context(Progress(trainer.steps, plan.steps, self.history, label))
            stack.enter_context(trainer.learning(plan.steps))

            def report(may_evaluate: bool) -> bool:
                row = self._report(learner, logs, may_evaluate)
                return callback is None or (answer := callback(row)) is None or bool(answer)

            while self.reported < plan.steps and not self.referee.reached(plan.target_return):
                due = min(plan.steps, (self.reported // trainer.report_every + 1) * trainer.report_every)
                if trainer.steps < due:
                    trainer.advance(due, _TICK)
                go_on = trainer.steps < due or report(may_evaluate=True)
                if bar:
                    bar.show(trainer.steps)
                if not go_on or (now := time.perf_counter()) >= deadline:
                    break
                if self.folder and now >= self._checkpoint_at:
                    self._checkpoint(learner)
            if self.folder:
                self._checkpoint(learner)
            if trainer.steps > self.reported:  # time is up
                report(may_evaluate=False)  # after the checkpoint, so that it leaves no trace there

    def close(self) -> None:
        if self.folder:
            self.folder.close()

    def _read_clock(self) -> float:
        self.seconds = time.perf_counter() - self._origin
        return self.seconds

    def _report(self, learner: Learner, logs: list[Any], may_evaluate: bool) -> dict[str, float]:
        trainer, referee, steps = learner.trainer, self.referee, learner.trainer.steps
        row = {"steps": steps, "seconds": self._read_clock()}
        if (
            may_evaluate
            and learner.evaluate
            and referee.is_due(steps, self.plan, self.history, learner.evaluation_cost)
            and is_finite((saved := learner.saved()).weights)
        ):
            referee = referee.judge(learner.evaluate, learner.seed, steps, self.plan, self.history)
            if self.folder and referee.latest >= self.referee.best:
                saved.write(self.folder.path / BEST)
        with trainer.shield:  # a row is reported everywhere or nowhere
            row |= trainer.report()
            if referee is not self.referee:
                row["eval_return"] = referee.latest
            self.history.append(row)
            self.reported, self.referee = steps, referee
            for log in logs:
                log.append(row)
        return row

    @contextlib.contextmanager
    def _recording(self, learner: Learner) -> Iterator[list[Any]]:
        """Gives the logs. If the block is interrupted, it leaves a checkpoint."""
        folder = self.folder
        assert folder and self.journal
        with contextlib.ExitStack() as stack:
            folder.learning = True
            stack.callback(setattr, folder, "learning", False)
            if self._csv is None:
                self._csv = metrics.MetricsFile(folder.path / metrics.NAME, self.history, self.reported)
                self._csv.fill_in(self.history)
            logs: list[Any] = [self._csv]
            if self.plan.tensorboard:
                board = metrics.Board(folder.path / "tensorboard", self.reported)
                logs.append(stack.enter_context(contextlib.closing(board)))
            self._schedule_checkpoint(0)
            if self.journal.changes:  # which the settings alone would not bring back
                self._checkpoint(learner)
            try:
                yield logs
            except BaseException:
                self._leave(learner)
                raise

    def _leave(self, learner: Learner) -> None:
        """After an interruption or an error, which no trouble here may hide."""
        try:
            if self._checkpoint(learner):
                steps = learner.trainer.steps
                print(f"Stopped at {steps:,} steps. To go on: {self.how_to_resume}", file=sys.stderr)
        except MatineeError:
            print(f"Stopped. To go on from the last checkpoint: {self.how_to_resume}", file=sys.stderr)

    def _checkpoint(self, learner: Learner) -> bool:
        """Whether one was written, which it is not if training has diverged."""
        assert self.folder and self.checkpoints and self.journal and self._csv
        began, trainer = time.perf_counter(), learner.trainer
        with trainer.shield:
            state = trainer.state
            if not is_finite(state):
                return False
            self._csv.sync()
            data: dict[str, Any] = {"seconds": self._read_clock(), "reported": self.reported}
            data |= {"referee": dataclasses.asdict(self.referee)}
            saved = learner.saved()
            self.checkpoints.write(saved.header() | data, state, self.history, self.journal)
            saved.write(self.folder.path / agent_file.NAME)
        self._schedule_checkpoint(time.perf_counter() - began)
        return True

    def _schedule_checkpoint(self, took: float) -> None:
        wait = self.plan.checkpoint_every
        if wait is None:
            wait = max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE)
        self._checkpoint_at = time.perf_counter() + wait


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python on the spot, which would leave no checkpoint."""
    with contextlib.ExitStack() as restore:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            restore.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield
