"""Stored results as a Markdown table."""

from statistics import median
from typing import Any

from workloads import COMMAND_LINE, MATINEE, Workload

FIGURES = ("steps_per_second", "startup_seconds", "peak_megabytes")
HEADER = """\
| workload | library | steps/s | start-up (s) | peak memory (MB) | our ratio | command line | target |
|---|---|--:|--:|--:|--:|--:|---|"""


def comparisons(workload: Workload, rates: dict[str, float]) -> dict[str, list[str]]:
    """The last three cells, for the fastest rival of each group. An incomplete group gets no verdict."""
    cells = {}
    for target, group in workload.targets:
        names = [rival.name for rival in group]
        if all(name in rates for name in [MATINEE.name, *names]):
            fastest = max(names, key=rates.__getitem__)
            ratios = [rates.get(ours.name, 0) / rates[fastest] for ours in (MATINEE, COMMAND_LINE)]
            met = [ratio >= (target or 0) for ratio in ratios if ratio]
            verdict = "met" if all(met) else "partly met" if any(met) else "missed"
            cells[fastest] = [f"{ratio:.2f}x" if ratio else "" for ratio in ratios]
            cells[fastest].append(f"{target}x, {verdict}" if target else "none")
    return cells


def rows(workload: Workload, entries: dict[str, Any]) -> list[str]:
    ratios = comparisons(workload, {name: median(e["steps_per_second"]) for name, e in entries.items()})
    lines: list[str] = []
    for name in (contestant.name for contestant in workload.contestants):
        label, figures = name, ["not measured", "", ""]
        if entry := entries.get(name):
            rate, startup, memory = (median(entry[figure]) for figure in FIGURES)
            figures = [f"{rate:,.0f}", f"{startup:.1f}", f"{memory:,.0f}"]
            label += f" ({entry['variant']})" if entry["variant"] else ""
        cells = ["" if lines else workload.title, label, *figures, *ratios.get(name, ["", "", ""])]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def table(workloads: dict[str, Workload], results: dict[str, Any]) -> str:
    lines, versions = [HEADER], set()
    for name, workload in workloads.items():
        entries = results["workloads"].get(name, {}).get("entries", {})
        lines += rows(workload, entries)
        versions |= {" ".join(pair) for entry in entries.values() for pair in entry["versions"].items()}
    machine = "{processor}, {cores} cores, {memory_gigabytes} GB".format(**results["hardware"])
    return "\n".join([*lines, "", f"Medians on {machine}. Versions: {', '.join(sorted(versions))}."])
