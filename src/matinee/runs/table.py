"""A table of metrics in CSV, as a run wrote it or as a spreadsheet saved it again."""

import collections
import csv
import functools
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from matinee.errors import FileError
from matinee.runs import cells

ALWAYS = ("steps", "seconds", "episodes")  # every report measures these

type Row = Mapping[str, float]

_DELIMITERS = ",;\t|"
_BOM = "\ufeff"
_SAMPLE = 200  # lines that are searched for the header, and reports that are searched for the decimal mark


class Record(NamedTuple):
    """One row of the file. It keeps its text, so that the user's cells are written back as they were."""

    line: int
    text: str
    cells: list[str]

    def cell(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""


class Layout(NamedTuple):
    """How to write rows that fit a file. A column that is not the run's has None for its name."""

    names: list[str | None]
    delimiter: str
    decimal: str
    newline: str

    def lines(self, rows: Iterable[Row]) -> str:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator=self.newline)
        for row in rows:
            values = (math.nan if name is None else row.get(name, math.nan) for name in self.names)
            writer.writerow("" if math.isnan(x) else str(x).replace(".", self.decimal) for x in values)
        return text.getvalue()


class Table(Mapping[str, np.ndarray]):
    """Each column's numbers, in order of steps. Only a column that is asked for has to hold numbers.

    A row with no number of steps, such as a note or a total, is the user's own and not a report.
    """

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        lines = list(io.StringIO(text.removeprefix(_BOM), newline=""))
        self._delimiter, top = self._find_header(lines)
        self._above = _BOM * text.startswith(_BOM) + "".join(lines[:top])
        self._header, *self._body = self._records(lines, top)
        self._names = [cell.removeprefix("'") for cell in self._header.cells]
        self._places = collections.defaultdict(list)
        for place, name in enumerate(self._names):
            self._places[_key(name)].append(place)
        self._reports = self._find_reports()

    @staticmethod
    def read(path: Path) -> Table:
        try:
            return Table(path, path.read_bytes().decode())
        except UnicodeDecodeError:
            raise FileError(f'{str(path)!r} is not UTF-8 text: save it again as "CSV UTF-8".') from None

    def __getitem__(self, name: str) -> np.ndarray:
        return self._numbers(name)[np.argsort(self._steps, kind="stable")]

    def __contains__(self, name: object) -> bool:
        return self._place(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        return filter(None, self._names)

    def __len__(self) -> int:
        return len(list(iter(self)))

    @property
    def last_step(self) -> float:
        return self._steps.max(initial=-1)

    def has_text_after(self, steps: float) -> bool:
        later = itertools.compress(self._reports, self._steps > steps)
        return not all(cells.readings(cell) for report in later for cell in report.cells)

    def fitted(self, names: Iterable[str], upto: float) -> tuple[str, Layout]:
        """The text with a column for each name and no report after step `upto`, and how to add to it."""
        columns: list[str | None] = [None] * len(self._names)
        # Exact names choose first, as the run's own "info/x" and "info/X" are two columns.
        exact = set(self._names)
        places = {name: self._place(name) for name in names}
        for name, place in sorted(places.items(), key=lambda item: item[0] not in exact):
            if place is None or columns[place] is not None:
                columns.append(name)
            else:
                columns[place] = name
        delimiter, header = self._delimiter, self._header.text.rstrip("\r\n")
        newline = self._header.text.removeprefix(header) or "\n"
        added = [_heading(name) for name in columns[len(self._names) :] if name is not None]
        lines = [self._above + delimiter.join([header, *added])]
        dropped = {report.line for report in itertools.compress(self._reports, self._steps > upto)}
        for record in self._body:
            if record.line not in dropped:
                missing = len(columns) - len(record.cells) if added and record.cells else 0
                lines.append(record.text.rstrip("\r\n") + delimiter * missing)
        decimal = max(".,", key=lambda mark: self._marks[mark])
        return newline.join([*lines, ""]), Layout(columns, delimiter, decimal, newline)

    def _find_header(self, lines: list[str]) -> tuple[str, int]:
        """The delimiter and the line with which the most of our names appear, `steps` among them."""
        best, most = None, 0
        for top, delimiter in itertools.product(range(min(len(lines), _SAMPLE)), _DELIMITERS):
            keys = {_key(cell) for cell in lines[top].split(delimiter)}
            if "steps" in keys and (count := len(keys.intersection(ALWAYS))) > most:
                best, most = (delimiter, top), count
        if best is None:
            raise FileError(
                f"{str(self.path)!r} is not a Matinee run's table, as no row names a column 'steps': "
                "put the header back, or move the file away."
            )
        return best

    def _records(self, lines: list[str], start: int) -> Iterator[Record]:
        # A quotation that is never closed swallows the extra line at the end, which gives it away.
        reader = csv.reader([*lines[start:], "\n"], delimiter=self._delimiter, skipinitialspace=True)
        top = start
        try:
            for row in reader:
                if (end := top + reader.line_num) <= len(lines):
                    yield Record(start + 1, "".join(lines[start:end]), row)
                elif row:
                    raise csv.Error
                start = end
        except csv.Error:
            raise self._fault(start + 1, 'a quotation mark (") is never closed: close or remove it') from None

    def _find_reports(self) -> list[Record]:
        steps, width = self._place("steps"), len(self._names)
        if steps is None:
            raise self._fault(self._header.line, "'steps' is not a cell of its own: remove the quotes around")
        reports = [record for record in self._body if _is_report(record, steps)]
        # A last row that has no line end and is the shortest was cut off while a run wrote it.
        unended = reports and not reports[-1].text.endswith(("\r", "\n"))
        if unended and len(reports[-1].cells) < min((len(r.cells) for r in reports[:-1]), default=width):
            self._body.remove(reports.pop())
        least = 1 + max(self._place(name) or 0 for name in ALWAYS)
        for report in reports:
            if len(report.cells) < least or "".join(report.cells[width:]).strip():
                raise self._fault(
                    report.line,
                    f"{report.text.strip()[:60]!r} has {len(report.cells)} cells and the header has {width}: "
                    "give each column one name and one cell",
                )
        return reports

    def _place(self, name: str) -> int | None:
        """The column of this name, or failing that, of one that differs only in letter case or spacing."""
        alike = self._places.get(_key(name), [])
        places = [place for place in alike if self._names[place] == name] or alike
        if len(places) > 1 and len({self._names[place] for place in places}) == 1:
            raise self._fault(self._header.line, f"{len(places)} columns are named {name!r}: rename yours")
        return places[0] if len(places) == 1 else None

    @functools.cached_property
    def _steps(self) -> np.ndarray:
        return self._numbers("steps")

    @functools.cached_property
    def _marks(self) -> collections.Counter[str | None]:
        """How many cells prove each decimal mark."""
        sample = (cell for report in self._reports[:_SAMPLE] for cell in report.cells)
        return collections.Counter(filter(None, map(cells.decimal_mark, sample)))

    def _numbers(self, name: str) -> np.ndarray:
        if (place := self._place(name)) is None:
            raise KeyError(name)
        own = [cells.decimal_mark(report.cell(place)) for report in self._reports[:_SAMPLE]]
        usual = ["."] if self._delimiter == "," else []
        marks = set(filter(None, own)) or set(filter(None, self._marks or usual))
        numbers = []
        for report in self._reports:
            try:
                numbers.append(cells.number(report.cell(place), marks, whole=name in ("steps", "episodes")))
            except ValueError as error:
                raise self._fault(report.line, f"{report.cell(place)!r} under {name!r} {error}") from None
        return np.array(numbers, float)

    def _fault(self, line: int, what: str) -> FileError:
        return FileError(f"In line {line} of {str(self.path)!r}, {what}.")


def _is_report(record: Record, steps: int) -> bool:
    cell = record.cell(steps).strip()
    if sum(map(bool, record.cells)) == 1 and not cells.readings(cell):
        return False
    return bool(re.search(r"\d|^#(#+|[A-Z]+[!?])$", cell))  # the second is a spreadsheet's error, to be named


def _key(name: str) -> str:
    """What is left of a name whatever its letter case, spacing and quotes."""
    return re.sub(r"""[\s_"'-]""", "", _encodable(name)).casefold()


def _encodable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _heading(name: str) -> str:
    """A name as a cell. An apostrophe keeps a spreadsheet from taking it for a formula or a number."""
    text = _encodable(name if name[:1].isalpha() or name.startswith("_") else f"'{name}")
    return '"' + text.replace('"', '""') + '"' if re.search(f'[{_DELIMITERS}"\r\n]', text) else text
