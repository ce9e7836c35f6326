"""A worker's environment copies."""

from typing import Any

from matinee.envs.copies import Copies, Episode, Member
from matinee.training.tally import info_numbers


class Share:
    """The base of the objects in workers that step environments."""

    copies: Copies

    def call_env(self, name: Member, args: Any, kwargs: Any) -> list[Any]:
        return self.copies.call(name, *args, **kwargs)

    def set_env_attr(self, name: str, value: Any) -> None:
        self.copies.set_attr(name, value)

    def finished(self) -> list[Episode]:
        """With only the numbers of each `info`: nothing else is reported, and it might not pickle."""
        return [episode._replace(info=info_numbers(episode)) for episode in self.copies.finished()]

    def close(self) -> None:
        self.copies.close()
