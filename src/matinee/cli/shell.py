"""Commands for the user to paste into this platform's shell."""

import os
import re
import shlex
import sys
from collections.abc import Iterable

_BARE = r"\w./\\:=+%-"  # neither cmd.exe nor PowerShell acts on one of these alone
_POWERSHELL_ACTS = r"[`“”„]|\$(?=[\w({$?^:])"  # even between double quotes


def join(words: Iterable[str]) -> str:
    """A command in which each word reaches the program as it is."""
    return " ".join(map(_for_windows, words)) if sys.platform == "win32" else shlex.join(words)


def _for_windows(word: str) -> str:
    """Double quotes serve both shells, except that cmd.exe still expands %NAME% and PowerShell $name."""
    if not re.search(f"%.+%|{_POWERSHELL_ACTS}", word):
        # PowerShell splits a bare -a.b in two, and takes --% for an instruction of its own.
        is_plain = re.fullmatch(rf"(?!-[^-].*[.:]|--%)[{_BARE}]+", word)
        return word if is_plain else _quoted(word)
    # A quotation mark after the sign breaks the name, as in a"$"name and %""NAME%.
    pieces = re.sub(
        rf"((?:\\*[^{_BARE}])+)|%(?=\w)", lambda found: _quoted(found[1]) if found[1] else '%""', word
    )
    # PowerShell joins the pieces only if the first is bare. Failing that, no spelling serves both shells, and
    # PROMPT, which only cmd.exe sets, tells which one the user has.
    if (not pieces.startswith('"') and not re.search(_POWERSHELL_ACTS, pieces)) or "PROMPT" in os.environ:
        return pieces
    return '"' + re.sub(r'[`$"“”„]', r"`\g<0>", word) + '"'


def _quoted(text: str) -> str:
    """A doubled quotation mark, unlike one after a backslash, leaves both shells inside the quotes."""
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""') + '"'
