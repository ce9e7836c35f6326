"""Between Gymnasium's spaces and the arrays that algorithms work on."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax

from matinee.errors import InputError
from matinee.spaces.actions import Actions
from matinee.spaces.description import describe, rebuild
from matinee.spaces.joined import JoinedObservations
from matinee.spaces.masks import Masks
from matinee.spaces.observations import Observations

MASK_KEY = "action_mask"  # in an `info` or an observation


@dataclasses.dataclass(frozen=True, eq=False)
class Spaces:
    """What an algorithm knows about its environment."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    masked: bool = False  # the environment says which actions are legal
    frames: int = 1  # every observation is a stack of this many of the latest frames
    mask_in_obs: bool = False  # the mask is the observation's own "action_mask"

    # How observations are held. An agent keeps these on every environment, as its weights depend on them.
    precise: tuple[int, ...] = ()  # the parts whose digits would not fit one float32
    dim: tuple[int, ...] = ()  # the images of bytes that stay far below their bound, such as boards of codes
    joined: tuple[str, ...] | None = None  # unless None, parts are joined, but not across these keys

    @functools.cached_property
    def observations(self) -> Observations:
        given = Observations(self.observation_space, self.precise)
        return given if self.joined is None else JoinedObservations(given, self.frames, self.joined)

    @functools.cached_property
    def actions(self) -> Actions:
        return Actions(self.action_space)

    @functools.cached_property
    def masks(self) -> Masks:
        return Masks(self.actions)

    def example_mask(self) -> Any:
        return self.masks.options if self.masked else None

    def held_as(self, other: Spaces) -> Spaces:
        """These spaces, for an agent that was made for the `other`."""
        return dataclasses.replace(self, precise=other.precise, dim=other.dim, joined=other.joined)

    def observed_mask(self, obs: Any, batch: int | None = None) -> Any:
        """The mask in an observation, or each one's in a batch. Of stacked frames, the latest's."""

        def pick(masks: Any, index: int) -> Any:
            return jax.tree.map(lambda x: x[index], masks, is_leaf=lambda node: isinstance(node, list))

        if not isinstance(obs, Mapping) or (mask := obs.get(MASK_KEY)) is None:
            return None
        if batch is not None:
            return [self.observed_mask({MASK_KEY: pick(mask, index)}) for index in range(batch)]
        return mask if self.frames == 1 else pick(mask, -1)

    def check_serves(self, other: Spaces, name: str) -> None:
        """Refuse an environment on which an agent for these spaces could not act."""

        def form(observations: Observations) -> list[Any]:
            parts = zip(observations.parts, observations.dtypes, strict=True)
            return [(p.path, p.shape, dtype, None if p.is_box else describe(p.space)) for p, dtype in parts]

        if form(self.observations.given) != form(other.observations.given):
            ours, theirs = self.observation_space, other.observation_space
        elif [(p.path, describe(p.space)) for p in self.actions.parts] != [
            (p.path, describe(p.space)) for p in other.actions.parts
        ]:
            ours, theirs = self.action_space, other.action_space
        else:
            return
        raise InputError(" ".join(f"The agent is made for {ours}, but {name} has {theirs}.".split()))

    def to_json(self) -> dict[str, Any]:
        spaces = {"observation": describe(self.observation_space), "action": describe(self.action_space)}
        return spaces | {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[2:]}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Spaces:
        observation, action = rebuild(data["observation"]), rebuild(data["action"])
        precise, dim = (tuple(map(int, data[name])) for name in ("precise", "dim"))
        joined = None if data["joined"] is None else tuple(map(str, data["joined"]))
        masked, mask_in_obs = bool(data["masked"]), bool(data["mask_in_obs"])
        return Spaces(observation, action, masked, int(data["frames"]), mask_in_obs, precise, dim, joined)

    @functools.cached_property
    def _identity(self) -> str:
        return json.dumps(self.to_json(), sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spaces) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)
