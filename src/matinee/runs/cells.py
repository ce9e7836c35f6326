"""Numbers as spreadsheets spell them, with a decimal point or a decimal comma."""

import math
import re

_SIGNS = str.maketrans("−－．，", "--.,")
_SPECIAL = dict.fromkeys(["", "-", "nan", "na", "n/a", "#n/a"], math.nan)
_SPECIAL |= {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{thousands}\s'’]\d{{3}})+)(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, thousands in (".,", ",.")
}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number: "1,024" has two, and text has none."""
    text = cell.strip().lower().translate(_SIGNS)
    if text in _SPECIAL:
        return dict.fromkeys(_NUMBER, _SPECIAL[text])
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):
        text = f"-{negative[1] or negative[2]}"
    text, scale = (text[:-1].rstrip(), 100) if text.endswith("%") else (text, 1)
    return {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, ".")) / scale
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def decimal_mark(cell: str) -> str | None:
    """The mark that this cell proves, as "0,5" does and "1,024" does not."""
    marks = list(readings(cell))
    return marks[0] if len(marks) == 1 and marks[0] in cell else None


def number(cell: str, marks: set[str], whole: bool) -> float:
    """`marks` are the decimal marks of the cells around. A `ValueError` says what is wrong and what to do."""
    found = {mark: x for mark, x in readings(cell).items() if not whole or x.is_integer() or math.isnan(x)}
    if not found:
        raise ValueError(f"is not a {'whole ' * whole}number: correct it, or empty the cell")
    values = {x for mark, x in found.items() if mark in marks or not marks}
    if len(values) == 1:
        return values.pop()
    if values:
        raise ValueError(f"may be {min(values):g} or {max(values):g}: save it without thousands separators")
    ((mark, value),) = found.items()
    if whole or mark in cell:
        return value
    raise ValueError(
        "has lost its decimal mark, as when a spreadsheet takes it for a thousands separator: correct it, "
        "or empty the cell"
    )
