"""Where Matinee's defaults get to: a million steps of MuJoCo beside published scores, and hours of Pong.

No time is compared, so MuJoCo runs share the machine, one on each core. Pong has every core that it is
allowed, and runs only if it is named. Stop this whenever you like: the same command goes on from the newest
checkpoints.
"""

import argparse
import hashlib
import json
import os
import shutil
import sys
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from statistics import mean

import launch
from records import RESULTS, Record, Records, Work, defaults, markdown, provenance

FILE = RESULTS / "final-scores.jsonl"
ENVS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")
SEEDS = {"PPO": 3, "SAC": 3, "A2C": 1, "A3C": 1, "TD3": 1, "DDPG": 1}
MUST_MATCH_CLEANRL = ("PPO", "SAC")
STEPS = 1_000_000
PONG_MINUTES = 120

# In the order of ENVS.
CLEANRL = {
    "PPO": (1443, 2383, 2288),
    "SAC": (9635, 2310, 3591),
    "TD3": (9583, 3135, 4058),
    "DDPG": (10374, 1577, 1240),
}
TIANSHOU = {
    "PPO": (5784, 2609, 3589),
    "SAC": (12139, 3542, 5007),
    "A2C": (1830, 1253, 1092),
    "TD3": (10201, 3472, 3982),
    "DDPG": (11719, 2197, 1401),
}
NOTES = """\
Training return is the mean over the episodes that ended in the last 50,000 steps, and evaluation is of 20 \
fresh deterministic episodes. The published figures are after 1M steps, and neither library ran v5. CleanRL \
reports training returns at the end. Tianshou reports the best point of a 10-seed mean on the v3 tasks, so \
it reads high."""


def works(algorithm: str, env: str, steps: int = STEPS) -> list[Work]:
    work = defaults(algorithm, env) | {"steps": steps, "workers": 2 if algorithm == "A3C" else None}
    return [work | {"seed": seed} for seed in range(SEEDS[algorithm])]


def pong() -> Work:
    return works("PPO", "ALE/Pong-v5", steps=10**9)[0]  # the minutes end it


def name_of(work: Work) -> str:
    return "{algorithm}-{env}-{seed}".format(**work).replace("/", "-")


def folder_of(work: Work, runs: Path) -> Path:
    """Other settings get another folder."""
    digest = hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()
    return runs / f"{name_of(work)}-{digest[:8]}"


def start(
    work: Work, runs: Path, core: int | None = None, minutes: float = 0
) -> AbstractContextManager[launch.Running]:
    print(f"{name_of(work)}: started", file=sys.stderr)
    job = {
        "folder": str(folder_of(work, runs)),
        "more_seconds": 60 * minutes,
        "most_seconds": 60 * PONG_MINUTES,
    }
    return launch.running(Path(sys.executable), "run_folder", work | job, core)


def store(work: Work, run: launch.Running, records: Records) -> bool:
    """Whether the run, which has ended, had a result."""
    try:
        record = records.add(work, hardware=launch.hardware(), **run.messages()[-1])
    except launch.RunFailed as error:
        print(f"{name_of(work)}: failed. {error}", file=sys.stderr)
        return False
    print(f"{name_of(work)}: {record['training_return']} in {record['minutes']} minutes", file=sys.stderr)
    return True


def run_all(waiting: list[Work], cores: list[int], records: Records, runs: Path) -> bool:
    """Keep every core busy until nothing waits. True if no run failed."""
    busy: dict[int, tuple[Work, launch.Running, ExitStack]] = {}
    complete = True
    with ExitStack() as everything:
        while waiting or busy:
            for core in cores:
                if core not in busy and waiting:
                    work, stack = waiting.pop(0), everything.enter_context(ExitStack())
                    busy[core] = work, stack.enter_context(start(work, runs, core)), stack
            time.sleep(1)
            for core in [core for core, (_, run, _) in busy.items() if run.process.poll() is not None]:
                work, run, stack = busy.pop(core)
                with stack:
                    if store(work, run, records):
                        shutil.rmtree(folder_of(work, runs) / "checkpoints")  # replay is large
                    else:
                        complete = False
    return complete


def cells(algorithm: str, env: str, runs: list[Record | None]) -> list[str]:
    def by_seed(figure: str) -> str:
        return ", ".join(
            "not run" if not r else "–" if r[figure] is None else f"{r[figure]:.0f}" for r in runs
        )

    cleanrl, tianshou = (
        source[algorithm][ENVS.index(env)] if algorithm in source else "" for source in (CLEANRL, TIANSHOU)
    )
    returns, average, verdict = [run and run["training_return"] for run in runs], "", ""
    if None not in returns:
        average = f"{mean(returns):.0f}"
        if algorithm in MUST_MATCH_CLEANRL:
            verdict = "met" if mean(returns) >= cleanrl else "missed"
    ours = [by_seed("training_return"), average, by_seed("eval_return")]
    return [algorithm, env, *ours, str(cleanrl), str(tianshou), verdict]


def table(records: Records, steps: int) -> str:
    header = ["algorithm", "task", "training return, by seed", "mean", "evaluation, by seed"]
    header += ["CleanRL", "Tianshou", "target: CleanRL's"]
    found = {(a, env): [records.find(work) for work in works(a, env, steps)] for a in SEEDS for env in ENVS}
    rows = [cells(*key, runs) for key, runs in found.items() if any(runs)]
    parts = [f"After {steps:,} steps:", markdown(header, rows), NOTES] if rows else []
    if game := records.find(pong()):
        parts.append(
            "PPO on ALE/Pong-v5, one seed, after {minutes:.0f} minutes and {steps:,} steps: a training "
            "return of {training_return} and an evaluation of {eval_return} ± {eval_std}. "
            "RL Baselines3 Zoo's tuned PPO has 21 after 10M steps.".format(**game)
        )
    if not parts:
        return "No stored run matches the present defaults."
    return "\n\n".join([*parts, provenance(filter(None, [game, *(r for rs in found.values() for r in rs)]))])


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", type=str.upper, metavar="NAME", help="an algorithm (default: all), or pong")
    add("--envs", nargs="+", choices=ENVS, default=ENVS, help="the MuJoCo tasks (default: all)")
    add("--jobs", type=int, help="runs at a time (default: one for each core)")
    add("--minutes", type=float, help=f"of Pong to add, up to {PONG_MINUTES} in all")
    add("--steps", type=int, default=STEPS, help="of each MuJoCo run")
    add("--results", type=Path, default=FILE, help="the file to add to")
    add("--runs", type=Path, default=Path(__file__).parent / ".runs", help="where the run folders go")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--table", action="store_true", help="print the stored results and run nothing")
    add("--prune", action="store_true", help="drop stale runs from the file and run nothing")
    return parser


def main() -> int:
    parser, cores = make_parser(), sorted(os.sched_getaffinity(0))
    args = parser.parse_args()
    names, runs_nothing = dict.fromkeys(args.names or SEEDS), args.table or args.prune
    if unknown := names.keys() - {*SEEDS, "PONG"}:
        parser.error(f"There is no {min(unknown)!r}. Choose from {', '.join(SEEDS).lower()}, pong.")
    if args.jobs is not None and not 1 <= args.jobs <= len(cores):
        parser.error(f"--jobs must be from 1 to {len(cores)}, the number of cores.")
    if "PONG" in names and not runs_nothing and not 0 < (args.minutes or 0) <= PONG_MINUTES:
        parser.error(f"pong needs --minutes, above 0 and at most {PONG_MINUTES}.")
    launch.unwind_when_stopped()
    records, complete = Records(args.results), True
    if args.prune:
        records.keep_only([*(w for a in SEEDS for env in ENVS for w in works(a, env, args.steps)), pong()])
    if not runs_nothing:
        wanted = [w for a in names if a in SEEDS for env in args.envs for w in works(a, env, args.steps)]
        complete = run_all([w for w in wanted if not records.find(w)], cores[: args.jobs], records, args.runs)
        if "PONG" in names:
            with start(pong(), args.runs, minutes=args.minutes) as run:
                run.process.wait()
                complete &= store(pong(), run, records)
    print(table(records, args.steps))
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
