"""The manual's Python examples run, and its links lead somewhere."""

import re
import sys
import types
from pathlib import Path

import jax
import pytest

from tests.extras import require

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    if any(".export(" in code for code in EXAMPLE.findall(page.read_text("utf-8"))):
        require("onnx")
    monkeypatch.chdir(tmp_path)
    text, script = page.read_text("utf-8"), types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    with jax.numpy_rank_promotion("allow"):  # as it is for users
        for example in EXAMPLE.finditer(text):
            line = text.count("\n", 0, example.start(1))
            exec(compile("\n" * line + example[1], str(page), "exec"), vars(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_that_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", EXAMPLE.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
