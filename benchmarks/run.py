"""Time Matinee beside its peers on equal settings, and print a Markdown table.

Every run is a fresh process. Steps a second are measured after warm-up and compilation; start-up runs
from the start of the process to its first update; memory covers the whole process tree. Each variant of
a peer is tried once, and the fastest trial counts as its first repeat. The command line and RLtools keep
their compilation caches, so their later repeats start warm. Run this on an otherwise idle machine.
"""

import argparse
import json
import os
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from launch import PEERS, RunFailed, hardware, install, launch, unwind_when_stopped
from table import FIGURES, table
from workloads import COMMAND_LINE, MATINEE, REQUIREMENTS, WORKLOADS, Contestant, Workload

HERE = Path(__file__).parent


def run_variants(python: Path, contestant: Contestant, job: dict, variants: list[str]) -> dict[str, dict]:
    """One run of each variant. Those that fail are reported and left out."""
    runs = {}
    for variant in variants:
        print(f"  {contestant.name} {variant}".ljust(60), end="", file=sys.stderr, flush=True)
        try:
            run = runs[variant] = launch(
                python, contestant.runner, {**job, "variant": contestant.variants[variant]}
            )
            print("{:12,.0f} steps/s {:6.1f} s {:6} MB".format(*map(run.get, FIGURES)), file=sys.stderr)
        except RunFailed as error:
            print(f"failed. {error}", file=sys.stderr)
    return runs


def measure(workload: Workload, pythons: list[tuple[Contestant, Path]], repeats: int) -> dict[str, Any]:
    """An entry for each contestant that ran. They take turns, so a drifting machine touches all alike."""
    entries: dict[str, Any] = {}
    for repeat in range(repeats):
        for contestant, python in pythons:
            name, job = contestant.name, workload.work
            if contestant.venv is None:
                job["settings"] = workload.our_settings
            if repeat and name not in entries:
                continue
            if contestant is COMMAND_LINE:  # it is told its number of steps beforehand
                if MATINEE.name not in entries:
                    continue
                job["expected_rate"] = entries[MATINEE.name]["steps_per_second"][0]
            variants = [entries[name]["variant"]] if repeat else list(contestant.variants)
            runs = run_variants(python, contestant, job, variants)
            if not runs:
                entries.pop(name, None)
                continue
            trials = {variant: run["steps_per_second"] for variant, run in runs.items()}
            best = max(trials, key=trials.__getitem__)
            entry = entries.setdefault(name, {"variant": best, "versions": runs[best]["versions"]})
            if len(variants) > 1:
                entry["trials"] = {variant: trials.get(variant) for variant in variants}
            for figure in FIGURES:
                entry.setdefault(figure, []).append(runs[best][figure])
    return entries


def load(path: Path) -> dict[str, Any]:
    """Stored results, without those of workloads that have changed since."""
    results = json.loads(path.read_text()) if path.exists() else {"hardware": hardware(), "workloads": {}}
    results["workloads"] = {
        name: stored
        for name, stored in results["workloads"].items()
        if name in WORKLOADS and stored["work"] == WORKLOADS[name].work
    }
    return results


def save(path: Path, results: dict[str, Any]) -> None:
    """One line a workload keeps the file small and its changes readable."""
    lines = [f"{json.dumps(name)}: {json.dumps(stored)}" for name, stored in results["workloads"].items()]
    body = ",\n".join(lines)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"hardware": {json.dumps(results["hardware"])}, "workloads": {{\n{body}\n}}}}\n')


def run_all(workloads: dict[str, Workload], results: dict[str, Any], args: argparse.Namespace) -> bool:
    """Merge new timings into `results`, saving after each workload. True if every contestant ran."""

    def python_for(venv: str | None) -> Path:
        if venv is None:
            return Path(sys.executable)
        return install(args.peers.absolute() / venv, REQUIREMENTS[venv])

    complete = True
    for name, workload in workloads.items():
        chosen = [c for c in workload.contestants if not (args.only_us if c.venv else args.only_peers)]
        pythons = [(contestant, python_for(contestant.venv)) for contestant in chosen]
        print(name, file=sys.stderr)
        entries = measure(workload, pythons, args.repeats)
        complete &= len(entries) == len(chosen)
        stored = results["workloads"].setdefault(name, {"work": workload.work, "entries": {}})
        for contestant in chosen:  # an old figure must not stand in for a run that failed
            stored["entries"].pop(contestant.name, None)
        stored["entries"] |= entries
        save(args.results, results)
    return complete


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="workloads:\n" + "\n".join(f"  {name:18}{w.title}" for name, w in WORKLOADS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="part of a workload's name, or a glob (default: all)")
    add("--repeats", type=int, default=3, help="runs of each library on each workload (default: 3)")
    add("--results", type=Path, default=HERE / "results" / "throughput.json", help="the file to merge into")
    add("--peers", type=Path, default=PEERS, help="the folder of the peers' virtual environments")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--table", action="store_true", help="print the stored results and run nothing")
    add("--only-us", action="store_true", help="time Matinee, and keep the stored figures of the peers")
    add("--only-peers", action="store_true", help="time the peers, and keep the stored figures of Matinee")
    return parser


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    unwind_when_stopped()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1.")
    workloads = {}
    for pattern in args.patterns or ["*"]:
        matches = {name: workload for name, workload in WORKLOADS.items() if fnmatch(name, f"*{pattern}*")}
        if not matches:
            parser.error(f"No workload matches {pattern!r}. Choose from {', '.join(WORKLOADS)}.")
        workloads |= matches
    if args.table and not args.results.exists():
        parser.error(f"There are no results in {args.results}. Run without --table first.")

    results, complete = load(args.results), True
    if not args.table:
        if results["hardware"] != hardware():
            if args.only_us or args.only_peers:
                parser.error("The stored results come from other hardware. Time both sides on this machine.")
            print("The stored results come from other hardware, and will be replaced.", file=sys.stderr)
            results = {"hardware": hardware(), "workloads": {}}
        with tempfile.TemporaryDirectory() as cache:
            os.environ["MATINEE_CACHE_DIR"] = cache
            complete = run_all(workloads, results, args)
    print(table(workloads, results))
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
