"""What every algorithm is: frozen settings, and four pure functions that know of no environment or file."""

import abc
import copy
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from matinee.algorithms import settings
from matinee.algorithms.schedules import Linear
from matinee.algorithms.settings import Count, Fraction, Positive, ScheduledOrUsual
from matinee.errors import InputError, unknown
from matinee.networks.convolution import NATURE_SIDE
from matinee.networks.distributions import Distribution
from matinee.networks.encoders import Architecture
from matinee.spaces import Spaces
from matinee.transition import Action, Carry, Mask, Metrics, Obs, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(abc.ABC):
    """Subclass `OnPolicy` or `OffPolicy`. The state may be any pytree of arrays that has a `policy`."""

    learning_rate: ScheduledOrUsual = None
    """The step size: a number, or a schedule such as linear:3e-4:0:1e6. None goes by the space."""
    gamma: Fraction = 0.99
    """The discount: what a reward is worth if it comes one step later."""
    n_envs: Count = 8
    """Copies of the environment that step side by side. For A3C and IMPALA, in each worker."""
    hidden: tuple[Count, ...] | None = None
    """The hidden layers' widths. None chooses by the space; no widths give a linear or tabular model."""
    activation: Literal["tanh", "relu", "leaky_relu", "elu", "silu"] | None = None
    """The function after each hidden layer; the leak is 0.1. None chooses by the space."""
    convolutions: tuple[tuple[Count, Count, Count], ...] | None = None
    """Channels, kernel size and stride of each layer that images pass through. None chooses by their size."""
    network: Callable[..., Any] | None = None
    """Your own encoder: a function of (observation space, key) that returns an Equinox module."""
    critic_keys: tuple[str, ...] = ()
    """Keys of a Dict observation that only the critic sees."""
    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"
    """How gradients become steps. RMSProp decays by 0.99 and has its ε inside the root."""
    optimizer_eps: Positive = 1e-8
    """The ε that keeps Adam and RMSProp from dividing by zero."""
    max_grad_norm: Positive | None = None
    """Longer gradients are scaled down to this length. None leaves them."""
    normalize_observations: bool = True
    """Standardise observations by their running mean and deviation."""
    normalize_rewards: bool = True
    """Divide rewards by the running size of the discounted return. Reports keep the true units."""
    clip_rewards: bool = False
    """Learn from the sign of each reward, as the Atari papers do. Reported returns are the true ones."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    squashed: ClassVar[bool] = False  # whether continuous actions stay within ±1
    deterministic_policy: ClassVar[bool] = False  # whether its samples are only noise for exploring

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, spaces: Spaces) -> Any:
        """A fresh state."""

    @abc.abstractmethod
    def act(
        self, policy: Any, carry: Carry, obs: Obs, mask: Mask, key: PRNGKeyArray, deterministic: bool
    ) -> tuple[Action, Carry, Any]:
        """For a batch of observations: the actions, the next carries, and any extras that `update` needs."""

    @abc.abstractmethod
    def update(self, state: Any, batch: Transition, key: PRNGKeyArray) -> tuple[Any, Metrics]:
        """The next state, and scalars to report. A NaN among those means "not measured this time"."""

    def distribution(self, policy: Any, carry: Carry, obs: Obs, mask: Mask) -> Distribution:
        raise InputError(f"{type(self).__name__} does not say what its policy's distribution is.")

    def value(
        self, state: Any, carry: Carry, obs: Obs, mask: Mask, action: Action | None, key: PRNGKeyArray
    ) -> Float[Array, "batch"]:
        """V(s), or Q(s, a) if there is an action, in the units of the rewards that `update` is given."""
        raise InputError(f"{type(self).__name__} has no critic, so it has no values.")

    def carry_size(self, spaces: Spaces) -> int:
        """How many numbers acting carries from step to step. They are zero when an episode begins."""
        return 0

    def rows_learned(self, collected: int) -> int:
        """How many rows an iteration's updates go through, if it collects so many steps."""
        return collected

    @property
    def has_memory(self) -> bool:
        """Whether the policy depends on earlier observations."""
        return False

    def __post_init__(self) -> None:
        settings.check(self)

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """Named settings, such as `SAC.preset("paper")`, with any changes on top."""
        if not cls.presets:
            raise InputError(f"{cls.__name__} has no presets.")
        if name not in cls.presets:
            raise unknown(f"{cls.__name__} preset", name, cls.presets)
        return cls.from_settings(cls.presets[name] | changes)

    @classmethod
    def from_settings(cls, values: dict[str, Any]) -> Self:
        settings.check_names(cls, values)
        return cls(**values)

    def usual(self, spaces: Spaces) -> dict[str, Any]:
        """What each setting that is None becomes on these spaces."""
        if spaces.observations.has_images:
            rate = 3e-4 if has_large_images(spaces) else 1e-3
            return {"learning_rate": rate, "hidden": (512,), "activation": "relu"}
        return {"learning_rate": 1e-3, "hidden": (64, 64), "activation": "tanh"}

    def fitted_to(self, spaces: Spaces) -> Self:
        """These settings with the choices made that depend on the spaces. Refuses spaces that do not suit."""
        keys: Any = getattr(spaces.observation_space, "keys", tuple)()
        for key in self.critic_keys:
            if key not in keys:
                raise unknown("observation key in critic_keys", key, keys)
        if self.critic_keys and set(keys) == set(self.critic_keys):
            raise InputError("critic_keys hides the whole observation from the actor: leave it a key.")
        if self.squashed and spaces.actions.unbounded:
            raise InputError(
                f"{type(self).__name__} needs a bound on every action, but {spaces.action_space} has none: "
                "give the Box bounds, or use PPO."
            )
        open_choices = {name: x for name, x in self.usual(spaces).items() if getattr(self, name) is None}
        return dataclasses.replace(self, **open_choices)

    def at(self, steps: Any) -> Self:
        """These settings with every schedule replaced by its value after `steps` environment steps."""
        now = copy.copy(self)
        vars(now).update(
            {name: value(steps) for name, value in vars(self).items() if isinstance(value, Linear)}
        )
        return now

    @property
    def architecture(self) -> Architecture:
        assert self.hidden is not None and self.activation, "these settings need fitted_to(spaces) first"
        return Architecture(self.hidden, self.activation, self.convolutions, self.network, self.critic_keys)

    def init_optimizer(self, weights: Any) -> optax.OptState:
        return self._direction().init(weights)

    def step[Weights](
        self, grads: Weights, optimizer: optax.OptState, rate: Any = None
    ) -> tuple[Weights, optax.OptState]:
        """What to add to the weights to go down `grads`, and the optimiser's next state."""
        rate = self.learning_rate if rate is None else rate
        scale: Any = 1.0
        if self.max_grad_norm is not None:
            scale = jnp.minimum(1, self.max_grad_norm / (optax.tree.norm(grads) + 1e-6))
        direction, optimizer = self._direction().update(optax.tree.scale(scale, grads), optimizer)
        return optax.tree.scale(-rate, direction), optimizer

    def descend[Weights](
        self, weights: Weights, grads: Weights, optimizer: optax.OptState, rate: Any = None
    ) -> tuple[Weights, optax.OptState]:
        """The weights after one `step`, and the optimiser's next state."""
        change, optimizer = self.step(grads, optimizer, rate)
        return optax.tree.add(weights, change), optimizer

    def _direction(self) -> optax.GradientTransformation:
        if self.optimizer == "adam":
            return optax.scale_by_adam(eps=self.optimizer_eps)
        return (
            optax.scale_by_rms(0.99, self.optimizer_eps) if self.optimizer == "rmsprop" else optax.identity()
        )


def has_large_images(spaces: Spaces) -> bool:
    """Whether they get the network, and so the settings, of Atari."""
    return spaces.observations.image_side >= NATURE_SIDE
