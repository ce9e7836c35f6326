"""Draw the stored runs of time_to_score.py and final_scores.py, as time-to-score.png and final-scores.png."""

import argparse
import io
import math
from pathlib import Path
from typing import Any

import final_scores
import time_to_score
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter
from PIL import Image
from records import Record, Records
from standings import Standing
from tasks import PEERS, TASKS, US

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"]
LIBRARIES = dict(zip([US, *PEERS], COLOURS, strict=False))
ALGORITHMS = dict(zip(final_scores.SEEDS, COLOURS, strict=True))
COLUMNS, PANEL_INCHES = 3, (3.4, 2.4)
TARGET: dict[str, Any] = {"color": "0.2", "linestyle": "--", "linewidth": 0.8}
REACHED: dict[str, Any] = {
    "marker": "o",
    "markersize": 5,
    "markeredgecolor": "white",
    "linestyle": "",
    "zorder": 4,
}
CUT_OFF: dict[str, Any] = {"marker": "x", "markersize": 5, "linestyle": "", "zorder": 4}


def rows_for(panels: int, columns: int = COLUMNS) -> int:
    return math.ceil(panels / columns)


def new_figure(rows: int, columns: int) -> Figure:
    width, height = PANEL_INCHES
    return Figure(figsize=(columns * width, rows * height + 0.5), dpi=110, layout="constrained")


def panels(figure: Any, count: int, columns: int = COLUMNS) -> list[Any]:
    axes = [figure.add_subplot(rows_for(count, columns), columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return axes


def draw_race(ax: Any, standing: Standing) -> None:
    """Time is logarithmic, so that a ratio is a distance."""
    task = standing.task
    for library, colour in LIBRARIES.items():
        for run in filter(None, standing.runs(library)):
            seconds, scores = ([point[i] for point in run["curve"]] for i in (0, 2))
            ax.plot(seconds, scores, color=colour, linewidth=0.9, alpha=0.7, zorder=2 + (library == US))
            if run["seconds"] is not None:
                ax.plot(run["seconds"], scores[-1], color=colour, **REACHED)
            elif scores:
                ax.plot(run["limit"], scores[-1], color=colour, **CUT_OFF)
    ax.axhline(task.score, **TARGET)
    ax.set(xscale="log", xlabel="seconds")
    ax.set_title(f"{task.env}, {task.algorithm}", fontsize="medium")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def time_to_score_figure(records: Records) -> Figure | None:
    standings = [one for task in TASKS.values() if any((one := Standing(task, records)).runs(US))]
    titles = {False: "Tasks that the defaults were tuned on", True: "Held-out tasks"}
    groups = {
        title: [one for one in standings if one.task.held_out == held_out]
        for held_out, title in titles.items()
    }
    if not (groups := {title: group for title, group in groups.items() if group}):
        return None
    rows = [rows_for(len(group)) for group in groups.values()]
    figure = new_figure(sum(rows), COLUMNS)
    parts = figure.subfigures(len(rows), height_ratios=rows, squeeze=False).flat
    for part, (title, group) in zip(parts, groups.items(), strict=True):
        part.suptitle(title, fontweight="bold")
        part.supylabel("mean return of two episodes", fontsize="medium")
        for ax, standing in zip(panels(part, len(group)), group, strict=True):
            draw_race(ax, standing)
    marks = {"score": TARGET, "confirmed": REACHED, "cut off": CUT_OFF}
    add_legend(figure, LIBRARIES, marks)
    return figure


def draw_training(ax: Any, title: str, runs: list[tuple[str, Record]]) -> None:
    for algorithm, run in runs:
        steps, returns = ([point[i] for point in run["curve"]] for i in (0, 2))
        ax.plot(steps, returns, color=ALGORITHMS[algorithm], linewidth=1)
    ax.set_title(title, fontsize="medium")
    ax.set(xlabel="environment steps", ylabel="training return")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


def final_scores_figure(records: Records) -> Figure | None:
    tasks = {
        env: [
            (a, run) for a in ALGORITHMS for work in final_scores.works(a, env) if (run := records.find(work))
        ]
        for env in final_scores.ENVS
    }
    if game := records.find(final_scores.pong()):
        tasks[f"ALE/Pong-v5, in {game['minutes']:.0f} minutes"] = [("PPO", game)]
    if not (tasks := {title: runs for title, runs in tasks.items() if runs}):
        return None
    columns = 2 if len(tasks) == 4 else COLUMNS
    figure = new_figure(rows_for(len(tasks), columns), COLUMNS)
    for ax, (title, runs) in zip(panels(figure, len(tasks), columns), tasks.items(), strict=True):
        draw_training(ax, title, runs)
    add_legend(figure, {a: ALGORITHMS[a] for runs in tasks.values() for a, _ in runs}, {})
    return figure


def add_legend(figure: Figure, colours: dict[str, str], marks: dict[str, dict[str, Any]]) -> None:
    styles = {name: {"color": colour} for name, colour in colours.items()} | marks
    handles = [Line2D([], [], label=name, **{"color": "0.2"} | style) for name, style in styles.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def save(figure: Figure, path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    figure.savefig(picture := io.BytesIO(), format="png")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(picture).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=time_to_score.FILE.parent, help="the folder of the stored runs")
    add(
        "--out",
        type=Path,
        default=Path(__file__).parents[1] / "docs" / "images",
        help="the folder to write to",
    )
    args = parser.parse_args()
    for file, draw in (time_to_score.FILE, time_to_score_figure), (final_scores.FILE, final_scores_figure):
        if figure := draw(Records(args.results / file.name)):
            save(figure, path := args.out / f"{file.stem}.png")
            print(f"Wrote {path}.")
        else:
            print(f"No run in {file.name} matches the present defaults.")


if __name__ == "__main__":
    main()
