"""Between Gymnasium's spaces and the arrays that algorithms work on."""

import dataclasses
import functools
import json
from typing import Any

import gymnasium

from matinee.errors import InputError
from matinee.spaces.actions import Actions
from matinee.spaces.description import describe, rebuild
from matinee.spaces.masks import Masks
from matinee.spaces.observations import Observations


@dataclasses.dataclass(frozen=True, eq=False)
class Spaces:
    """What an algorithm knows about its environment."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    masked: bool = False  # the environment says which actions are legal
    frames: int = 1  # every observation is a stack of this many of the latest frames

    @functools.cached_property
    def observations(self) -> Observations:
        return Observations(self.observation_space)

    @functools.cached_property
    def actions(self) -> Actions:
        return Actions(self.action_space)

    @functools.cached_property
    def masks(self) -> Masks:
        return Masks(self.actions)

    def example_mask(self) -> Any:
        return self.masks.options if self.masked else None

    def check_serves(self, other: Spaces, name: str) -> None:
        """Refuse an environment on which an agent for these spaces could not act."""

        def form(observations: Observations) -> list[Any]:
            parts = zip(observations.parts, observations.dtypes, strict=True)
            return [(p.path, p.shape, dtype, None if p.is_box else describe(p.space)) for p, dtype in parts]

        if form(self.observations) != form(other.observations):
            ours, theirs = self.observation_space, other.observation_space
        elif describe(self.action_space) != describe(other.action_space):
            ours, theirs = self.action_space, other.action_space
        else:
            return
        raise InputError(" ".join(f"The agent is made for {ours}, but {name} has {theirs}.".split()))

    def to_json(self) -> dict[str, Any]:
        spaces = {"observation": describe(self.observation_space), "action": describe(self.action_space)}
        return spaces | {"masked": self.masked, "frames": self.frames}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Spaces:
        observation, action = rebuild(data["observation"]), rebuild(data["action"])
        return Spaces(observation, action, bool(data["masked"]), int(data["frames"]))

    @functools.cached_property
    def _identity(self) -> str:
        return json.dumps(self.to_json(), sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spaces) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)
