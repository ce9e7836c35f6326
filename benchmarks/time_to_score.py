"""Time to a score: Matinee's defaults against Stable-Baselines3 and SBX on RL Baselines3 Zoo's settings.

The clock runs from the start of a process, with no compilation cache, until runners/rule.py confirms the
score. A peer is cut off at the target ratio times our median, so our seeds come first. Finished runs are
stored at once and never repeated, unless their settings have changed or they would now get longer.
Run this on an otherwise idle machine.
"""

import argparse
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import launch
from records import RESULTS, Records, Work
from standings import BOTH_PEERS_BELOW, Standing, is_settled, tables, time_of
from tasks import PEERS, TASKS, US, Task
from workloads import REQUIREMENTS

FILE = RESULTS / "time-to-score.jsonl"
GROUPS = {
    "tuned": [name for name, task in TASKS.items() if not (task.held_out or task.only_if_named)],
    "held-out": [name for name, task in TASKS.items() if task.held_out],
}


def peer_python() -> Path:
    return launch.install(launch.PEERS.absolute() / "sb3", REQUIREMENTS["sb3"])


def race(work: Work, limit: float) -> dict[str, Any]:
    """One run. `seconds` is None if it was cut off; `curve` has each check's seconds, steps and screen."""
    python, runner = (Path(sys.executable), "defaults") if work["library"] == US else (peer_python(), "zoo")
    with launch.running(python, runner, work) as run:
        with suppress(subprocess.TimeoutExpired):
            run.process.wait(limit)
        first, *checks = run.messages() or [{"versions": {}}]
    checks = [check for check in checks if check["at"] - run.started_at <= limit]
    curve = [[round(c["at"] - run.started_at, 2), c["steps"], round(c["screen"], 1)] for c in checks]
    seconds = curve[-1][0] if checks and checks[-1]["reached"] else None
    return {"seconds": seconds, "limit": limit, "hardware": launch.hardware(), **first, "curve": curve}


def run_seeds(task: Task, library: str, limit: float, records: Records, again: bool) -> None:
    for work in task.works(library):
        if again or not is_settled(records.find(work), limit):
            print(f"{task}: {library}, seed {work['seed']}: ", end="", file=sys.stderr, flush=True)
            print(f"{time_of(records.add(work, **race(work, limit)))} s", file=sys.stderr)


def run_peers(task: Task, records: Records, again: bool) -> None:
    standing = Standing(task, records)
    if (cut_off := standing.cut_off) is None:
        raise launch.RunFailed("The peers' cut-off comes from our median: run our seeds first.")
    for peer in PEERS if cut_off >= BOTH_PEERS_BELOW else ():
        if again or not records.find(task.trial(peer)):
            trial = records.add(task.trial(peer), **launch.launch(peer_python(), "zoo", task.trial(peer)))
            print(f"{task}: {peer}, trial: {trial['steps_per_second']:,.0f} steps/s", file=sys.stderr)
    for peer in standing.rivals:
        run_seeds(task, peer, cut_off, records, again)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="tasks:\n" + "\n".join(f"  {name:16}{task}" for name, task in TASKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help="a task, or the group tuned or held-out (default: both)")
    add("--results", type=Path, default=FILE, help="the file to add to")
    add("--limit", type=float, help="seconds for a run of ours (default: by the task)")
    add("--again", action="store_true", help="repeat finished runs, as after a change that no setting shows")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--table", action="store_true", help="print the stored results and run nothing")
    add("--only-us", action="store_true", help="run Matinee")
    add("--only-peers", action="store_true", help="run the peers, against the stored runs of Matinee")
    add("--prune", action="store_true", help="drop stale runs from the file and run nothing")
    return parser


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    if unknown := set(args.tasks) - {*TASKS, *GROUPS}:
        parser.error(f"There is no task {min(unknown)!r}. Choose from {', '.join([*TASKS, *GROUPS])}.")
    if args.limit is not None and not args.limit > 0:
        parser.error("--limit must be above 0.")
    launch.unwind_when_stopped()
    names = [name for word in args.tasks or GROUPS for name in GROUPS.get(word, [word])]
    tasks, records, complete = [TASKS[name] for name in dict.fromkeys(names)], Records(args.results), True
    if args.prune:
        seeds = [work for task in TASKS.values() for library in (US, *PEERS) for work in task.works(library)]
        records.keep_only(seeds + [task.trial(peer) for task in TASKS.values() for peer in PEERS])
    for task in () if args.table or args.prune else tasks:
        try:
            if not args.only_peers:
                run_seeds(task, US, args.limit or task.limit, records, args.again)
            if not args.only_us:
                run_peers(task, records, args.again)
        except launch.RunFailed as error:
            print(f"\n{task} is unfinished. {error}", file=sys.stderr)
            complete = False
    print(tables(tasks if args.tasks else TASKS.values(), records))
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
