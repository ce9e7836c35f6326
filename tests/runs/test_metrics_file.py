import contextlib
import csv
import errno
import io
import time
from pathlib import Path

import numpy as np
import pytest

import matinee
from matinee.errors import FileError
from matinee.runs import metrics, tensor_file
from matinee.runs.metrics import MetricsFile
from tests.drift import SMALL_PPO, Drift, rows_of

NAMES = ["steps", "seconds", "episodes", "episode_return"]
HEADER = "steps,seconds,episodes,episode_return\n"
CLEAN = HEADER + "1000,0.5,3.0,-1234.5\n2000,1.125,4.0,0.25\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": HEADER + '1000,"0,5",3,"-1234,5"\n2000,"1,125",4,"0,25"\n',
    "thousands points": SEMICOLONS.replace("000;", ".000;").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("000;", "\xa0000;").replace("1234", "1\u202f234"),
    "thousands commas": HEADER + '"1,000",0.5,3,"(1,234.5)"\n"2,000",1.125,4,25%\n',
    "exponents": CLEAN.replace("1000", "1.00E+03").replace("-", "\N{MINUS SIGN}"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "header in words": CLEAN.replace(HEADER, "STEPS , Seconds,Episodes,Episode Return\n"),
    "title": 'My "best run\nsteps,2000\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n \n"),
    "no final newline": CLEAN.rstrip(),
    "units and totals": CLEAN.replace(HEADER, HEADER + "count,s,count,\n") + "mean,0.8,3.5,1\n,,7,\n",
    "notes": f'note,{HEADER}"good, ""so far""\n1000",1000,0.5,3,-1234.5\n,2000,1.125,4,0.25\n',
    "sorted": HEADER + "2000,1.125,4.0,0.25\n1000,0.5,3.0,-1234.5\n",
}


def row(steps, **more):
    return {"steps": steps, "seconds": 2.125, "episodes": 1.0, "episode_return": 7.5} | more


def columns(path):
    table = metrics.read(path)
    return [table[name].tolist() for name in NAMES]


def steps_in(folder):
    return [int(one["steps"]) for one in rows_of(folder)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "metrics.csv"


@pytest.fixture
def excel(monkeypatch):
    """Inside its block, metrics.csv can be read but neither written nor replaced, as on Windows."""
    plain_open, plain_replace = Path.open, Path.replace

    def refuse(path):
        if Path(path).name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Permission denied")

    @contextlib.contextmanager
    def holding():
        with monkeypatch.context() as patch:
            patch.setattr(
                Path,
                "open",
                lambda p, mode="r", *a, **k: ("r" not in mode and refuse(p)) or plain_open(p, mode, *a, **k),
            )
            patch.setattr(Path, "replace", lambda p, target: refuse(target) or plain_replace(p, target))
            yield

    return holding


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_a_table_that_was_saved_again_reads_and_resumes_as_the_clean_one(text, path):
    path.write_bytes(text.encode())
    assert columns(path) == [[1000, 2000], [0.5, 1.125], [3, 4], [-1234.5, 0.25]]
    MetricsFile(path, NAMES, 2000)
    assert path.read_bytes().decode().rstrip("\r\n") == text.rstrip("\r\n")
    MetricsFile(path, NAMES, 1000).append(row(1500, late=0.5))
    assert columns(path) == [[1000, 1500], [0.5, 2.125], [3, 1], [-1234.5, 7.5]]
    np.testing.assert_array_equal(metrics.read(path)["late"], [np.nan, 0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps;seconds;episodes;episode_return\n5;1;1;1,234\n", r"line 2 .*'1,234'.*1\.234 or 1234"),
        (CLEAN.replace("0.25", "#DIV/0!"), r"line 3 .*'#DIV/0!' under 'episode_return' is not a number"),
        (CLEAN.replace("1.125", "1.125.750.464"), r"line 3 .*'1\.125\.750\.464'.*lost its decimal mark"),
    ],
)
def test_an_unclear_number_is_named_when_it_is_read_and_kept_by_a_resume(text, message, path):
    path.write_text(text)
    with pytest.raises(FileError, match=message):
        columns(path)
    MetricsFile(path, NAMES, 2000)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((CLEAN + "café\n").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.removeprefix(HEADER).encode(), "no row names a column 'steps'"),
        (CLEAN.replace(".", ",").encode(), "line 2 .*7 cells and the header has 4"),
        (CLEAN.replace("0.5", '"0.5').encode(), "line 2 .*never closed"),
        (CLEAN.replace("2000", "about 2000").encode(), "line 3 .*'about 2000'"),
        (CLEAN.replace("2000", "#REF!").encode(), "line 3 .*'#REF!'"),
        (CLEAN.replace("episode_return", "steps").encode(), "2 columns are named 'steps'"),
    ],
)
def test_a_table_that_cannot_be_understood_is_never_written_to(data, message, path):
    running = MetricsFile(path, NAMES, 0)
    path.write_bytes(data)
    with pytest.raises(FileError, match=message):
        MetricsFile(path, NAMES, 1000)
    with pytest.warns(UserWarning, match=f"{message}.*metrics-after-0.csv"):
        running.append(row(3000))
    assert path.read_bytes() == data
    path.write_text(CLEAN)
    running.sync()
    assert steps_in(path.parent) == [1000, 2000, 3000]


def test_a_save_during_a_run_keeps_the_users_cells_and_the_rows_since_it_was_opened(path):
    file = MetricsFile(path, NAMES, 0)
    file.append(row(1000))
    file.append(row(2000))
    path.write_bytes(b"Note;Steps;seconds;episodes;episode_return\r\n007;1.000;2,125;1;7,5")
    file.append(row(3000, late=0.5))
    assert path.read_bytes() == (
        b"Note;Steps;seconds;episodes;episode_return;late\r\n007;1.000;2,125;1;7,5;\r\n"
        b";2000;2,125;1,0;7,5;\r\n;3000;2,125;1,0;7,5;0,5\r\n"
    )


def test_a_row_of_sums_does_not_stop_a_runs_rows(path):
    path.write_text(CLEAN)
    file = MetricsFile(path, NAMES, 2000)
    path.write_text(CLEAN + "3000,1.625,7,\n")
    file.append(row(2500))
    assert steps_in(path.parent) == [1000, 2000, 3000, 2500]


def test_notes_in_rows_that_are_reported_again_are_kept_in_a_copy(path):
    path.write_text(text := HEADER.replace("\n", ",note\n") + "1000,1,1,1\n1300,2,1,1,stopped here\n")
    with pytest.warns(UserWarning, match="metrics-before-resume-1.csv"):
        MetricsFile(path, NAMES, 1000)
    assert steps_in(path.parent) == [1000]
    assert path.with_stem("metrics-before-resume-1").read_text() == text


def test_any_name_survives_and_is_no_formula(path):
    names = ["info/a\rb", "info/a\nb", "info/a;b", "info/x", "info/X", "info/x ", "=1+1", "-x", "'q", " ", ""]
    names += ["1e3", "info/\udc80", "info/\0", "info/\u2028é"]
    values = {name: float(number) for number, name in enumerate(names)}
    MetricsFile(path, NAMES, 0).append(row(1) | values)
    MetricsFile(path, NAMES, 1).append(row(2) | values)
    table = metrics.read(path)
    assert {name: table[name].tolist() for name in names} == {name: [x, x] for name, x in values.items()}
    header = next(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))
    assert len(header) == len(NAMES + names) and all(cell[0].isalpha() or cell[0] == "'" for cell in header)


def test_rows_wait_while_the_file_is_locked_and_are_drawn_meanwhile(path, excel):
    file = MetricsFile(path, NAMES, 0)
    file.append(row(1000))
    with excel(), pytest.warns(UserWarning, match="open in another program") as said:
        file.append(row(2000))
        file.append(row(3000, late=1.0))
        file.sync()
        assert columns(path)[0] == [1000, 2000, 3000]
    file.append(row(4000))
    assert len(said) == 1 and list(path.parent.iterdir()) == [path]
    assert steps_in(path.parent) == [1000, 2000, 3000, 4000]


def test_a_resume_under_a_lock_still_replaces_the_rows_after_its_checkpoint(path, excel):
    path.write_text(CLEAN)
    with excel(), pytest.warns(UserWarning, match="metrics-after-1000.csv"):
        MetricsFile(path, NAMES, 1000).append(row(3000))
        MetricsFile(path, NAMES, 3000).append(row(4000))
    MetricsFile(path, NAMES, 4000).sync()
    assert steps_in(path.parent) == [1000, 3000, 4000] and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("times", [2, 100])
def test_a_file_that_a_scanner_holds_is_tried_again_briefly(times, path, monkeypatch):
    def held(action):
        refusals = [PermissionError(errno.EACCES, "Access is denied")] * times

        def attempt(*args, **kwargs):
            if refusals and path in args:
                raise refusals.pop()
            return action(*args, **kwargs)

        return attempt

    path.write_text("old")
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(Path, "replace", held(Path.replace))
    monkeypatch.setattr(Path, "unlink", held(Path.unlink))
    with pytest.raises(FileError, match="Access is denied") if times == 100 else contextlib.nullcontext():
        tensor_file.write_atomically(path, b"new")
    assert path.read_text() == ("old" if times == 100 else "new")
    tensor_file.remove(path)
    assert list(path.parent.iterdir()) == [path] * (times == 100)


@pytest.mark.parametrize("keep_overflow", [True, False])
def test_a_run_that_ends_under_a_lock_has_its_checkpoint_and_loses_no_row(keep_overflow, tmp_path, excel):
    whole = matinee.Agent(SMALL_PPO, Drift, out=tmp_path / "whole")
    whole.learn(1000, eval_every=0).learn(2000, eval_every=0).learn(1000, eval_every=0)
    agent = matinee.Agent(SMALL_PPO, Drift, out=tmp_path / "run").learn(1000, eval_every=0)
    with excel(), pytest.warns(UserWarning, match="Training goes on"):
        agent.learn(2000, eval_every=0)
    if not keep_overflow:
        next((tmp_path / "run").glob("metrics-after-*")).unlink()
    resumed = matinee.resume(tmp_path / "run", Drift)
    assert resumed.steps == agent.steps
    resumed.learn(1000, eval_every=0)
    assert rows_of(tmp_path / "run") == rows_of(tmp_path / "whole")
