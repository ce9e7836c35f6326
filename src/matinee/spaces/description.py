"""Spaces as JSON data, so that a file can hold them without holding code."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from matinee.spaces.parts import LARGEST


def describe(space: Any) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[key, describe(inner)] for key, inner in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [describe(inner) for inner in space.spaces]}
    common = {"shape": [int(n) for n in space.shape], "dtype": space.dtype.name}
    if isinstance(space, Box):
        low = _bound(space.low, space.bounded_below)
        return {"type": "Box", **common, "low": low, "high": _bound(space.high, space.bounded_above)}
    if isinstance(space, Discrete):
        return {"type": "Discrete", **common, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", **common, "n": space.nvec.tolist(), "start": space.start.tolist()}
    return {"type": "MultiBinary", **common}


def rebuild(data: dict[str, Any]) -> gymnasium.Space:
    """The inverse of `describe`. Raises ValueError, TypeError, KeyError or AssertionError on other data."""
    if data["type"] == "Dict":
        return Dict([(key, rebuild(inner)) for key, inner in data["spaces"]])
    if data["type"] == "Tuple":
        return Tuple([rebuild(inner) for inner in data["spaces"]])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"]).type
    if math.prod(shape) > LARGEST:
        raise ValueError(f"a space of shape {shape} is too large")
    match data["type"]:
        case "Box":
            widest = Box(-np.inf, np.inf, (), dtype) if np.dtype(dtype).kind in "fi" else Box(0, 1, (), dtype)
            low, below = _unbound(data["low"], shape, widest.low)
            high, above = _unbound(data["high"], shape, widest.high)
            box = Box(low, high, shape, dtype)
            box.bounded_below, box.bounded_above = below, above
            return box
        case "Discrete":
            discrete: Discrete = Discrete(data["n"], start=data["start"])
            return discrete if dtype is np.int64 else Discrete(data["n"], start=data["start"], dtype=dtype)
        case "MultiDiscrete":
            return MultiDiscrete(data["n"], dtype=dtype, start=data["start"])
        case "MultiBinary":
            return MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise ValueError(f"there is no space called {data['type']!r}")


def _bound(bound: np.ndarray, bounded: np.ndarray) -> list[Any]:
    """A flat list, with null for no bound, and of one entry if all are alike."""
    values = np.where(bounded, bound.astype(object), np.array(None)).ravel().tolist()
    return values[:1] if len(set(values)) == 1 else values


def _unbound(values: list[Any], shape: tuple[int, ...], widest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def shaped(array: np.ndarray) -> np.ndarray:
        return np.full(shape, array[0]) if len(values) == 1 else array.reshape(shape)

    bound = np.array([widest if value is None else value for value in values], widest.dtype)
    return shaped(bound), shaped(np.array([value is not None for value in values]))
