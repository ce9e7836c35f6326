import ast
import itertools
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

import matinee

PAGE = Path(__file__).parents[1] / "docs" / "from-stable-baselines3.md"


def value_of(text):
    return matinee.Linear.parse(text) if text.startswith("linear:") else ast.literal_eval(text)


def test_the_table_of_defaults_is_up_to_date():
    table = PAGE.read_text("utf-8").partition("**The defaults differ.**")[2].splitlines()
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table if "|" in line)
    spaces = matinee.Spaces(Box(-np.inf, np.inf, (3,)), Box(-1, 1, (1,)))
    for column, name in enumerate(header[1:], 1):
        algorithm = getattr(matinee, name)().fitted_to(spaces)
        stated = {row[0]: value_of(row[column].partition("→ ")[2]) for row in rows if row[column]}
        assert stated and stated == {setting: getattr(algorithm, setting) for setting in stated}, name


def test_the_table_of_defaults_by_space_is_up_to_date():
    section = (PAGE.parent / "algorithms.md").read_text("utf-8").partition("## Defaults")[2]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    rows = [[cell.strip().replace("`", "") for cell in row] for row in rows if len(row) == 5]
    vector, image = Box(-1, 1, (3,)), Box(0, 255, (84, 84, 1), np.uint8)
    columns = (vector, vector), (vector, Discrete(2)), (image, vector)
    assert rows
    for setting, names, *cells in rows:
        for name, (cell, spaces) in itertools.product(names.split(", "), zip(cells, columns, strict=True)):
            if not cell.startswith("as for"):
                usual = getattr(matinee, name)().usual(matinee.Spaces(*spaces))
                assert usual[setting] == value_of(cell), (setting, name, spaces)
