"""Settings that change as training goes on. They are data, so they can be saved."""

import dataclasses
import numbers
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
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1e38:
                raise InputError(f"A schedule's {name} must be a finite number, at least 0, not {value!r}.")
            object.__setattr__(self, name, float(value))

    def __call__(self, steps: Any) -> Any:
        done = jnp.minimum(jnp.float32(steps) / self.steps, 1)
        return (1 - done) * self.start + done * self.end  # in float32, start + (end − start) can miss the end

    def __str__(self) -> str:
        return f"linear:{self.start!r}:{self.end!r}:{self.steps}"

    @staticmethod
    def parse(text: str) -> Linear:
        try:
            start, end, steps = text.removeprefix("linear:").split(":")
            fields: list[Any] = [float(start), float(end), float(steps)]
        except ValueError:
            raise InputError(f"A schedule is written linear:START:END:STEPS, not {text!r}.") from None
        return Linear(*fields)
