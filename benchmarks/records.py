"""Finished runs, one line of JSON each. A run is found by its work, so that stale ones are never used."""

import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"

Work = dict[str, Any]
Record = dict[str, Any]


class Records:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._all = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def find(self, work: Work) -> Record | None:
        """The latest run of this very work."""
        return next((record for record in reversed(self._all) if record["work"] == work), None)

    def add(self, work: Work, **figures: Any) -> Record:
        self._all.append(record := {"work": work, **figures})
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(_line(record))
        return record

    def keep_only(self, works: Iterable[Work]) -> None:
        """Drop the runs that are stale, or that later ones have replaced."""
        self._all = [record for work in works if (record := self.find(work))]
        (partial := self._path.with_suffix(".partial")).write_text("".join(map(_line, self._all)))
        partial.replace(self._path)


def _line(record: Record) -> str:
    return json.dumps(record, separators=(",", ":")) + "\n"


@functools.cache
def defaults(algorithm: str, env: str) -> dict[str, Any]:
    """The work of Matinee's default settings, as they are resolved for this environment."""
    import matinee
    from matinee.algorithms.settings import to_data

    with matinee.Agent(getattr(matinee, algorithm)(), env) as agent:
        settings = to_data(agent.algorithm)
    return {"algorithm": algorithm, "env": env, "n_envs": settings["n_envs"], "settings": settings}


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def provenance(records: Iterable[Record]) -> str:
    """The machines and versions that these runs had."""
    machines, versions = set(), set()
    for record in records:
        machines.add("{processor}, {cores} cores, {memory_gigabytes} GB".format(**record["hardware"]))
        versions |= {" ".join(pair) for pair in record["versions"].items()}
    return f"On {'; '.join(sorted(machines))}. Versions: {', '.join(sorted(versions))}." if machines else ""
