"""Files of earlier format versions, brought to the present one. What they lack keeps the old behaviour."""

import contextlib
import re
from typing import Any

import numpy as np

from matinee.envs import atari
from matinee.envs.names import registered
from matinee.errors import MissingExtraError
from matinee.runs.tensor_file import Arrays
from matinee.training.normalizer import OCCASIONS


def upgrade(header: dict[str, Any], arrays: Arrays) -> None:
    """An agent or a checkpoint, in place."""
    if header["version"] == 1:
        header["spaces"] |= {"mask_in_obs": False, "precise": [], "dim": [], "joined": None}
        header["random_until"] = 0 if header["steps"] else header["settings"].get("learning_starts", 0)
        keep_raw_frames(header["env"])
        if header["kind"] == "checkpoint":
            header["journal"] |= {"seeded": None, "returns": None}
            arrays["state.updates_owed"] = np.zeros((), np.int32)
        _upgrade_normalizer(
            arrays, "state.weights.normalizer" if header["kind"] == "checkpoint" else "normalizer"
        )


def keep_raw_frames(env: dict[str, Any]) -> None:
    """In version 1, only the Atari ids that begin with `ALE/` were prepared."""
    name = env["name"].rpartition(":")[2]
    with contextlib.suppress(MissingExtraError):  # without the game, the agent can still act
        if not name.startswith("ALE/") and re.search(r"-v[04]$", name) and atari.is_game(registered(name)):
            env["kwargs"] = {"prepare": False} | env["kwargs"]


def _upgrade_normalizer(arrays: Arrays, prefix: str) -> None:
    """Version 1 had a mean and a variance for each entry, and the mean square of the return."""
    count = arrays[f"{prefix}.count"]
    for name in [name for name in arrays if name.startswith(prefix) and name.endswith(".mean")]:
        part = name.removesuffix(".mean")
        mean, variance = arrays.pop(name), arrays.pop(f"{part}.variance")
        zeros, deviation = np.zeros_like(mean), np.maximum(np.sqrt(variance), 1e-5 * abs(mean))
        for moments, seen in ("total", zeros + count), ("recent", zeros):
            fields = {"count": seen, "mean": mean, "residue": zeros, "deviation": deviation}
            arrays |= {f"{part}.{moments}.{field}": array for field, array in fields.items()}
        arrays |= {f"{part}.far": zeros, f"{part}.review_at": 2 * count + 256}
    if (square := arrays.pop(f"{prefix}.return_square", None)) is not None:
        # Until rewards are seen again, the return's size stands for theirs.
        fields = {"count": count, "size": np.sqrt(square), "records": np.full(OCCASIONS, np.sqrt(square))}
        arrays |= {f"{prefix}.rewards.{field}": array for field, array in fields.items()}
