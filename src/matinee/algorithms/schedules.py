"""Settings that change as training goes on. They are data, so they can be saved."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp

from matinee.errors import InputError, whole_number


@dataclasses.dataclass(frozen=True)
class Linear:
    """From `start` to `end` over `steps` environment steps, then level. As text: `linear:3e-4:0:1e6`."""

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", whole_number("A schedule's steps", self.steps, 1))
        for name in ("start", "end"):
            object.__setattr__(self, name, float(getattr(self, name)))
        if not (0 <= self.start < math.inf and 0 <= self.end < math.inf):
            raise InputError(f"A schedule's start and end must be finite and at least 0, unlike {self}.")

    def __call__(self, steps: Any) -> Any:
        return self.start + (self.end - self.start) * jnp.minimum(steps / self.steps, 1)

    def __str__(self) -> str:
        return f"linear:{self.start!r}:{self.end!r}:{self.steps}"

    @staticmethod
    def parse(text: str) -> "Linear":
        try:
            _, start, end, steps = text.split(":")
            numbers: list[Any] = [float(start), float(end), float(steps)]
        except ValueError:
            raise InputError(f"A schedule is written linear:START:END:STEPS, not {text!r}.") from None
        return Linear(*numbers)
