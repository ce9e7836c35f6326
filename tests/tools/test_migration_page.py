import ast
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

import matinee

PAGE = Path(__file__).parents[2] / "docs" / "from-stable-baselines3.md"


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
