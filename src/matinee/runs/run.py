"""The loop around a trainer: reports, evaluations, the clock, and what goes into the run folder."""

import contextlib
import dataclasses
import functools
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from matinee.errors import DivergedError, FileError, InputError, MatineeError
from matinee.interrupts import exiting_on_sigterm
from matinee.runs import agent_file, metrics, settings_file, tensor_file
from matinee.runs.agent_file import SavedAgent
from matinee.runs.checkpoints import Checkpoint, Checkpoints
from matinee.runs.folder import Folder
from matinee.runs.history import History
from matinee.runs.plan import Plan
from matinee.runs.progress import Progress, watching
from matinee.runs.referee import Referee, TimeIsUp
from matinee.runs.settings_file import RunSettings, versions
from matinee.training.evaluation import Evaluation, Watch
from matinee.training.journal import Journal, journal_of
from matinee.training.program import Program
from matinee.training.trainer import Trainer

BEST = "best.safetensors"

_TICK = 0.2  # seconds between looks at the clock and the progress bar
_CHECKPOINT_SECONDS, _CHECKPOINT_SHARE = 30.0, 0.01


class Learner(NamedTuple):
    """What the loop needs of an agent."""

    trainer: Trainer
    seed: int
    saved: Callable[[], SavedAgent]  # raises if training has diverged
    evaluate: Callable[..., Evaluation] | None  # see `Trainee.judge`. None if there are to be no evaluations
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
        self, folder: Folder, saved: RunSettings, program: Program, start: Callable[[Checkpoint], Any]
    ) -> bool:
        """Go back to the folder's newest checkpoint, if it has one. `start` makes the trainer."""
        self.keep_in(folder)
        self.plan = saved.plan
        assert self.checkpoints
        if (checkpoint := self.checkpoints.newest(program)) is None:
            if (folder.path / agent_file.NAME).exists():
                raise FileError(
                    f"{folder.shown!r} holds a trained agent but no checkpoint, so its run cannot go on: "
                    "put its checkpoints folder back, or start a new run from this one's agent."
                )
            kept = folder.keep_copies([metrics.NAME, BEST])
            where = f" What it had written is kept in {kept}." if kept else ""
            warnings.warn(
                f"The run has no checkpoint yet, so it starts again from its settings.{where}", stacklevel=3
            )
            return False
        for name, now in versions().items():
            if (then := saved.versions.get(name, now)) != now:
                warnings.warn(
                    f"The run had {name} {then}, not {now}, so it may not resume bit for bit.", stacklevel=3
                )
        if _steps_in(folder.path / agent_file.NAME) > checkpoint.header["steps"]:  # a later one was lost
            kept = folder.keep_copies([metrics.NAME, agent_file.NAME])
            warnings.warn(
                f"The run's agent is further on than its checkpoint, and is kept in {kept}.", stacklevel=3
            )
        start(checkpoint)
        assert self.journal
        checkpoint.restore(self.journal)
        data, self.history = checkpoint.header, checkpoint.history
        self.seconds, self.reported = data["seconds"], data["reported"]
        self.referee = Referee(**data["referee"] | {"episodes": 0})  # a later agent may be the best one
        return True

    def begin(self, plan: Plan, describe: Callable[[], RunSettings]) -> None:
        """From here on, the run can be resumed."""
        if plan.tensorboard:
            if not self.folder:
                raise InputError("TensorBoard's files need a run folder: pass out= to the Agent.")
            metrics.import_tensorboard()
        if self.folder:
            self.folder.check_held()
            if self._csv is None:  # first, as it refuses a table that it cannot understand
                self._csv = metrics.MetricsFile(self.folder.path / metrics.NAME, self.history, self.reported)
                self._csv.fill_in(self.history)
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
                stack.enter_context(exiting_on_sigterm())
            stack.enter_context(trainer.shield.watching())  # also for the checkpoint after an error
            stack.callback(self._read_clock)
            logs = stack.enter_context(self._recording(learner)) if self.folder else []
            bar, label = None, progress if isinstance(progress, str) else ""
            if progress:
                warm_up = int(trainer.state.updates_from) if trainer.replay else 0
                bar = stack.enter_context(Progress(trainer.steps, plan.steps, warm_up, self.history, label))
            stack.enter_context(trainer.learning(plan.steps))
            trainer.finish_round()

            def report(may_evaluate: bool) -> bool:
                try:
                    referee = self._judge(learner, watching(bar, deadline)) if may_evaluate else None
                except TimeIsUp:
                    return False  # a resumed run makes this evaluation again
                row = self._report(trainer, logs, referee)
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

    def _judge(self, learner: Learner, watch: Watch) -> Referee | None:
        """Evaluate, if that is due, and keep the agent if it is the best so far."""
        referee, plan, steps = self.referee, self.plan, learner.trainer.steps
        if not learner.evaluate or not referee.is_due(steps, plan, self.history, learner.evaluation_cost):
            return None
        saved, play = learner.saved(), functools.partial(learner.evaluate, watch=watch)
        if self.folder and referee.episodes != plan.best_episodes:
            referee = dataclasses.replace(referee, best=-math.inf)
            with contextlib.suppress(FileError):  # there is no best agent, or none that is whole
                best = SavedAgent.read(self.folder.path / BEST, saved.algorithm)
                referee = referee.with_best(functools.partial(play, saved=best), learner.seed, plan)
        referee = referee.judge(play, learner.seed, steps, plan)
        if self.folder and referee.latest >= referee.best:
            saved.write(self.folder.path / BEST)
        return referee

    def _report(self, trainer: Trainer, logs: list[Any], referee: Referee | None) -> dict[str, float]:
        with trainer.shield:  # a row is reported everywhere or nowhere
            row = {"steps": trainer.steps, "seconds": self._read_clock()}
            row |= self.history.within_limit(trainer.report())
            if referee:
                self.referee, row["eval_return"] = referee, referee.latest
            self.history.append(row)
            self.reported = trainer.steps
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
            logs: list[Any] = [self._csv]
            if self.plan.tensorboard:
                board = metrics.Board(folder.path / "tensorboard", self.reported)
                logs.append(stack.enter_context(contextlib.closing(board)))
            self._schedule_checkpoint(0)
            if self.journal.changes:  # which the settings alone would not bring back
                self._checkpoint(learner)
            try:
                yield logs
            except DivergedError:
                raise  # the last checkpoint is better than one of these weights
            except BaseException:
                self._leave(learner)
                raise

    def _leave(self, learner: Learner) -> None:
        """After an interruption or an error, which no trouble here may hide."""
        try:
            self._checkpoint(learner)
            print(
                f"Stopped at {learner.trainer.steps:,} steps. To go on: {self.how_to_resume}", file=sys.stderr
            )
        except MatineeError:
            print(f"Stopped. To go on from the last checkpoint: {self.how_to_resume}", file=sys.stderr)

    def _checkpoint(self, learner: Learner) -> None:
        assert self.folder and self.checkpoints and self.journal and self._csv
        began, trainer = time.perf_counter(), learner.trainer
        with trainer.shield:
            saved, state = learner.saved(), trainer.state
            self._csv.sync()
            data: dict[str, Any] = {"seconds": self._read_clock(), "reported": self.reported}
            data |= {"referee": dataclasses.asdict(self.referee)}
            self.checkpoints.write(
                saved.header() | data, saved.wrapper_arrays(), state, self.history, self.journal
            )
            saved.write(self.folder.path / agent_file.NAME)
        self._schedule_checkpoint(time.perf_counter() - began)

    def _schedule_checkpoint(self, took: float) -> None:
        wait = self.plan.checkpoint_every
        if wait is None:
            wait = max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE)
        self._checkpoint_at = time.perf_counter() + wait


def _steps_in(agent: Path) -> int:
    try:
        return tensor_file.read(agent, "agent", agent_file.VERSION)[0]["steps"]
    except FileError:
        return 0
