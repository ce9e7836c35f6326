"""What is timed, against which peers, and the ways of running each peer that are tried.

Settings have Matinee's names, which are mostly Stable-Baselines3's. Each runner translates them and
refuses one that it cannot honour, so a setting declared here holds on both sides.
"""

from dataclasses import dataclass, field
from typing import Any

Options = dict[str, Any]

SIMULATORS = ("gymnasium[mujoco]==1.4.0", "box2d-py", "pygame-ce", "ale-py==0.12.1", "opencv-python-headless")
REQUIREMENTS = {
    "sb3": (
        "torch==2.16.0",
        "stable-baselines3==2.9.2",
        "sb3-contrib==2.9.2",
        "sbx-rl==0.28.0",  # with the newest JAX that it allows
        "pfrl==0.4.0",
        *SIMULATORS,
    ),
    "rejax": ("rejax==0.1.3", "gymnax==0.0.9"),  # Rejax cannot take the six values of gymnax 1's step
    "rltools": ("rltools[mkl]==2.2.1", "gymnasium==1.4.0"),
}

# Matinee's settings that change its work and that no workload states, because the peers have no choice
# or do the same anyway. With these, the work stays as it is when Matinee's defaults change.
_ANY = {"optimizer": "adam", "clip_rewards": False}
_ON_POLICY = {**_ANY, "memory": None}
_A2C = {
    **_ON_POLICY,
    "estimator": "gae",
    "gae_lambda": 1.0,
    "critic": "td_lambda",
    "q_critic": None,
    "normalize_advantage": False,
    "discount_gradient": False,
    "sum_over_time": False,
}
_PLAIN_REPLAY = {"n_steps": 1, "recent_steps": None, "recent_n_steps": 1}
_OFF_POLICY = {**_ANY, **_PLAIN_REPLAY, "policy_delay": 1, "max_grad_norm": None}
_PLAIN_ACTOR = {"saturation_penalty": 0.0}
PINNED: dict[str, Options] = {
    "PPO": {**_ON_POLICY, "normalize_advantage": True, "sequence_length": 16},
    "A2C": _A2C,
    "A3C": {**_A2C, "optimizer": "rmsprop", "share_statistics": True},
    "SAC": {**_OFF_POLICY, "ent_coef": "auto", "target_entropy_per_action": -1.0},
    "TD3": {**_OFF_POLICY, "noise": "gaussian", "n_critics": 2, "target_policy_noise": 0.2, **_PLAIN_ACTOR},
    "DDPG": {**_OFF_POLICY, "noise": "gaussian", "n_critics": 1, "target_policy_noise": 0.0, **_PLAIN_ACTOR},
}
NATURE_CNN = {"convolutions": [[32, 8, 4], [64, 4, 2], [64, 3, 1]]}


@dataclass(frozen=True)
class Contestant:
    """One row of the table. Of its variants, which all do the same work, the fastest is reported."""

    name: str
    runner: str  # runners/with_<runner>.py
    venv: str | None = None  # a key of REQUIREMENTS; None is the running interpreter
    variants: dict[str, Options] = field(default_factory=lambda: {"": {}})


@dataclass(frozen=True)
class Workload:
    title: str
    algorithm: str
    env: str  # an id, or a name in runners/environments.py
    n_envs: int
    settings: Options
    targets: list[tuple[float | None, list[Contestant]]]  # the wanted ratio to the fastest of each group
    command_line: bool = False
    workers: int = 1
    seeds: int = 1
    act_only: bool = False

    @property
    def contestants(self) -> list[Contestant]:
        ours = [MATINEE, COMMAND_LINE] if self.command_line else [MATINEE]
        return ours + [rival for _, group in self.targets for rival in group]

    @property
    def work(self) -> Options:
        """Everything that decides how much work a step is: what a runner receives."""
        names = ("algorithm", "env", "n_envs", "settings", "workers", "seeds", "act_only")
        return {name: getattr(self, name) for name in names}

    @property
    def our_settings(self) -> Options:
        return PINNED[self.algorithm] | (NATURE_CNN if self.env.startswith("ALE/") else {}) | self.settings


def sb3(name: str = "Stable-Baselines3", variants: dict[str, Options] | None = None) -> Contestant:
    threads = {"1 thread": {"threads": 1}, "2 threads": {"threads": 2}}
    return Contestant(name, "sb3", "sb3", variants or threads)


def sbx(variants: dict[str, Options]) -> Contestant:
    return Contestant("SBX", "sb3", "sb3", {name: {"sbx": True, **rest} for name, rest in variants.items()})


MATINEE = Contestant("Matinee", "matinee")
COMMAND_LINE = Contestant("Matinee, command line", "command_line")
ONE_WORKER = Contestant("Matinee, 1 worker", "matinee", variants={"": {"workers": 1}})

INLINE: dict[str, Options] = {"inline dispatch": {"async_dispatch": False}}
SB3 = sb3()
SB3_CONTRIB = sb3("sb3-contrib")
SB3_VECTOR = sb3(variants={**SB3.variants, "1 thread, subprocesses": {"threads": 1, "subprocesses": True}})
SB3_PIXELS = sb3(
    variants={
        "2 threads": {"threads": 2},
        "2 threads, channels last": {"threads": 2, "channels_last": True},
        "2 threads, channels last, subprocesses": {"threads": 2, "channels_last": True, "subprocesses": True},
    }
)
# Each trial of SBX costs ten seconds. Narrow networks lose by async dispatch, and wide ones by one core.
SBX = sbx({**INLINE, "inline dispatch, 1 core": {"async_dispatch": False, "one_core": True}})
SBX_WIDE = sbx({**INLINE, "async dispatch": {"async_dispatch": True}})
SBX_VECTOR = sbx(
    {**SBX.variants, "inline dispatch, subprocesses": {"async_dispatch": False, "subprocesses": True}}
)
CORES: dict[str, Options] = {"all cores": {}, "1 core": {"one_core": True}}
REJAX = Contestant("Rejax", "rejax", "rejax", CORES)
REJAX_VMAP = Contestant("Rejax, vmap", "rejax", "rejax", CORES)
REJAX_PMAP = Contestant("Rejax, pmap of vmap", "rejax", "rejax", {"2 devices": {"devices": 2}})
RLTOOLS = Contestant(
    "RLtools", "rltools", "rltools", {name: {"backend": name} for name in ("MKL", "BLAS", "generic")}
)
PFRL = Contestant("PFRL", "pfrl", "sb3")

COMMON = {"gamma": 0.99, "normalize_observations": False, "normalize_rewards": False}
ON_POLICY = {
    **COMMON,
    "hidden": [64, 64],
    "activation": "tanh",
    "shared_torso": False,
    "ent_coef": 0.01,
    "vf_coef": 0.5,
    "max_grad_norm": 0.5,
}
A2C = {**ON_POLICY, "n_steps": 5, "learning_rate": 7e-4}


def ppo(n_steps: int, batch_size: int, n_epochs: int, **changes: Any) -> Options:
    shape = {"n_steps": n_steps, "batch_size": batch_size, "n_epochs": n_epochs}
    return {**ON_POLICY, **shape, "learning_rate": 3e-4, "gae_lambda": 0.95, "clip_range": 0.2, **changes}


def off_policy(width: int, batch_size: int, **changes: Any) -> Options:
    return {
        **COMMON,
        "hidden": [width, width],
        "activation": "relu",
        "batch_size": batch_size,
        "learning_rate": 3e-4,
        "tau": 0.005,
        "buffer_size": 1_000_000,
        "learning_starts": 900,  # so that the command line's first metrics follow its first update closely
        "train_freq": 1,
        "gradient_steps": 1,
        **changes,
    }


WORKLOADS = {
    "a2c-cartpole": Workload(
        "A2C, CartPole-v1, 8 × 5",
        "A2C", "CartPole-v1", 8, {**A2C, "gae_lambda": 1.0},
        targets=[(5, [SB3])], command_line=True,
    ),
    "ppo-cartpole-1": Workload(
        "PPO, CartPole-v1, 1 × 2048, batch 64, 10 epochs",
        "PPO", "CartPole-v1", 1, ppo(2048, 64, 10),
        targets=[(8, [SB3, SBX])], command_line=True,
    ),
    "ppo-cartpole-16": Workload(
        "PPO, CartPole-v1, 16 × 128, batch 512, 4 epochs",
        "PPO", "CartPole-v1", 16, ppo(128, 512, 4),
        targets=[(3, [SB3, SBX])], command_line=True,
    ),
    "ppo-halfcheetah": Workload(
        "PPO, HalfCheetah-v5, 1 × 2048, batch 64, 10 epochs",
        "PPO", "HalfCheetah-v5", 1, ppo(2048, 64, 10),
        targets=[(6, [SB3, SBX])], command_line=True,
    ),
    "ppo-compiled": Workload(
        "PPO, jax/CartPole-v1, 16 × 128, batch 512, 4 epochs",
        "PPO", "jax/CartPole-v1", 16, ppo(128, 512, 4),
        targets=[(2, [REJAX])], command_line=True,
    ),
    "sac-pendulum": Workload(
        "SAC, Pendulum-v1, batch 100",
        "SAC", "Pendulum-v1", 1, off_policy(64, 100, policy_delay=1),
        targets=[(4, [SBX]), (1.3, [RLTOOLS])], command_line=True,
    ),
    "sac-halfcheetah": Workload(
        "SAC, HalfCheetah-v5, 256×256, batch 256",
        "SAC", "HalfCheetah-v5", 1, off_policy(256, 256, policy_delay=1),
        targets=[(1.9, [SBX_WIDE])], command_line=True,
    ),
    "td3-halfcheetah": Workload(
        "TD3, HalfCheetah-v5, 256×256, batch 256",
        "TD3", "HalfCheetah-v5", 1, off_policy(256, 256, policy_delay=2),
        targets=[(1.9, [SB3, SBX_WIDE])], command_line=True,
    ),
    "ddpg-halfcheetah": Workload(
        "DDPG, HalfCheetah-v5, 256×256, batch 256",
        "DDPG", "HalfCheetah-v5", 1, off_policy(256, 256),
        targets=[(1.9, [SB3, SBX_WIDE])], command_line=True,
    ),
    "a3c-lunarlander": Workload(
        "A3C, LunarLander-v3, n = 5, 2 workers",
        "A3C", "LunarLander-v3", 1, A2C,  # n_envs is for each worker: one copy, as in PFRL
        targets=[(1.8, [ONE_WORKER]), (4, [PFRL])], workers=2,
    ),
    "workers-busy": Workload(
        "PPO, 1 ms of compute a step, 8 × 128, batch 256, 4 epochs, 2 workers",
        "PPO", "BusyCartPole", 8, ppo(128, 256, 4),
        targets=[(1.7, [ONE_WORKER])], workers=2,
    ),
    "workers-hopper": Workload(
        "PPO, Hopper-v5, 8 × 128, batch 256, 4 epochs, 2 workers",
        "PPO", "Hopper-v5", 8, ppo(128, 256, 4),
        targets=[(2.5, [SB3_VECTOR, SBX_VECTOR])], workers=2,
    ),
    "seeds-compiled": Workload(
        "8 seeds of PPO, jax/CartPole-v1, 16 × 128, batch 512, 4 epochs",
        "PPO", "jax/CartPole-v1", 16, ppo(128, 512, 4),
        targets=[(2.5, [REJAX_VMAP]), (None, [REJAX_PMAP])], seeds=8,
    ),
    "ppo-pong": Workload(
        "PPO, ALE/Pong-v5, Nature CNN, 8 × 128, batch 256, 4 epochs",
        "PPO", "ALE/Pong-v5", 8, ppo(128, 256, 4, hidden=[512], activation="relu", shared_torso=True),
        targets=[(1.5, [SB3_PIXELS])],
    ),
    "ppo-masks": Workload(
        "PPO with masks, Taxi-v4, 8 × 128, batch 256, 4 epochs",
        "PPO", "MaskedTaxi", 8, ppo(128, 256, 4),
        targets=[(3, [SB3_CONTRIB])],
    ),
    "ppo-lstm": Workload(
        "PPO with an LSTM of 64, CartPole-v1, 8 × 128, batch 256, 4 epochs",
        "PPO", "CartPole-v1", 8, ppo(128, 256, 4, memory="lstm", memory_size=64),
        targets=[(3, [SB3_CONTRIB])],
    ),
    "ppo-dict": Workload(
        "PPO, a Dict of ten keys, 8 × 128, batch 256, 4 epochs",
        "PPO", "TenKeyCartPole", 8, ppo(128, 256, 4),
        targets=[(3, [SB3])],
    ),
    "act": Workload(
        "`act` against `predict`, one CartPole-v1 observation a step",
        "PPO", "CartPole-v1", 1, ppo(2048, 64, 10),
        targets=[(1, [SB3])], act_only=True,
    ),
}  # fmt: skip
