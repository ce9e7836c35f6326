from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from matinee import PPO, SAC, cli, plot
from matinee.errors import FileError, InputError
from matinee.runs.history import History
from matinee.runs.metrics import MetricsFile


def reports(returns, episodes=None, every=1000):
    return [
        {"steps": every * (i + 1), "seconds": (i + 1) / 2, "episodes": n, "episode_return": x, "entropy": -i}
        for i, (x, n) in enumerate(zip(returns, episodes or [1] * len(returns), strict=True))
    ]


def folder(path, rows):
    file = MetricsFile(path / "metrics.csv", ["steps", "seconds", "episodes", "episode_return"], 0)
    for row in rows:
        file.append(row)
    return path


def agent(rows, algorithm=None):
    history = History()
    for row in rows:
        history.append(row)
    return SimpleNamespace(history=history, algorithm=algorithm or PPO())


def lines(figure):
    return [line.get_xydata().T.tolist() for line in figure.axes[0].lines]


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_folders_and_agents_give_their_measured_points(tmp_path):
    rows = reports([1, np.nan, 3], [1, 0, 1])
    figure = plot(folder(tmp_path, rows), agent(rows))
    assert lines(figure) == [[[1000, 3000], [1, 3]]] * 2
    assert legend(figure) == [str(tmp_path), "PPO"]
    assert lines(plot(tmp_path, metric="entropy", x="seconds")) == [[[0.5, 1, 1.5], [0, -1, -2]]]


def test_smoothing_counts_every_episode_once():
    ((_, y),) = lines(plot(agent(reports([0, 10, 20, 60], [9, 1, 1, 3])), points=2))
    assert y == [1, 50]


def test_seeds_give_their_interquartile_mean_inside_an_interval(tmp_path):
    for seed, score in enumerate([-1000, 1, 2, 3, 1000]):
        folder(tmp_path / f"seed-{seed}", reports([score, score + 1]))
    figure = plot(tmp_path, labels=["PPO"])
    assert lines(figure) == [[[1000, 2000], [2, 3]]]
    assert legend(figure) == ["PPO (5 seeds)"]
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert -1000 <= band.min() < 2 and 3 < band.max() <= 1001


def test_the_mean_ends_with_the_shortest_seed_and_the_others_go_on_alone():
    mean, longer = lines(plot([agent(reports([0, 0])), agent(reports([2, 2, 4, 4, 6]))]))
    assert (mean[0][-1], set(mean[1])) == (2000, {1})
    assert longer == [[2000, 3000, 4000, 5000], [2, 4, 4, 6]]


def test_seeds_that_never_overlap_are_drawn_apart():
    assert lines(plot([agent(reports([1])), agent(reports([2], every=5000))]))[1:] == [
        [[1000], [1]],
        [[5000], [2]],
    ]


def test_labels_stay_as_typed_and_matplotlib_as_it_was(tmp_path):
    labels = [r"$\nonsense{$ 50%", "_<b>&"]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        before = matplotlib.rcParams.copy()
        figure = plot(*[agent(reports([1, 2]))] * 2, labels=labels, title="$a_$", out=tmp_path / "plot.svg")
        assert dict.__eq__(matplotlib.rcParams, before) and figure.canvas.manager is None
    text = (tmp_path / "plot.svg").read_text()
    assert labels[0] in text and "_&lt;b&gt;&amp;" in text and "$a_$" in text


def test_it_draws_on_the_users_axes():
    left, right = Figure().subplots(1, 2)
    assert plot(agent(reports([1, 2])), ax=right) is right.figure
    assert (len(left.lines), len(right.lines)) == (0, 1)


def test_a_spreadsheets_copy_is_drawn_with_the_users_own_columns(tmp_path):
    (tmp_path / "metrics.csv").write_text(
        "My run\n\nNote;Steps;Seconds;Episodes;Episode return;Mine\ngood;2.000;;1;3,5;8\n;1.000;0,5;1;1,5;9"
    )
    assert lines(plot(tmp_path)) == [[[1000, 2000], [1.5, 3.5]]]
    assert lines(plot(tmp_path, metric="mine", x="seconds")) == [[[0.5], [9]]]


def test_a_row_that_is_being_written_is_left_out(tmp_path):
    with (folder(tmp_path, reports([1])) / "metrics.csv").open("a") as file:
        file.write("2000,1.0,1,4")
    assert lines(plot(tmp_path)) == [[[1000], [1]]]


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", "steps,seconds,episodes\n1,2\n", "steps\nmany\n"])
def test_a_foreign_table_is_refused(text, tmp_path):
    (tmp_path / "metrics.csv").write_text(text)
    with pytest.raises(FileError, match=r"metrics\.csv"):
        plot(tmp_path)


def test_bad_input_is_named(tmp_path):
    one = agent(reports([1, 2]))
    for runs, options, message in [
        ([one], {"metric": "entrpy"}, "did you mean 'entropy'"),
        ([one], {"x": "time"}, "steps, seconds"),
        ([one], {"labels": ["a", "b"]}, "one label for each"),
        ([one], {"out": tmp_path / "plot.gif2"}, r"\.png"),
        ([agent([])], {}, "not measured"),
        ([[one, agent(reports([1]), SAC())]], {}, "settings differ"),
        ([tmp_path], {}, "not a run folder"),
        ([3], {}, "A run is"),
        ([], {}, "nothing to plot"),
    ]:
        with pytest.raises((InputError, FileError), match=message):
            plot(*runs, **options)


def test_the_command_writes_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder(tmp_path / "1", reports([1, 2]))
    folder(tmp_path / "a,b", reports([2, 3]))
    cli.main(["plot", "1", "a,b", "--x", "seconds", "--labels", "0.1", "none, really"])
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
