"""The peers' tuned settings. The figures are from hyperparams/ppo.yml and sac.yml of RL Baselines3 Zoo 2.9.2
(Antonin Raffin and contributors, MIT licence, https://github.com/DLR-RM/rl-baselines3-zoo).

Names are Stable-Baselines3's. `normalize` is `VecNormalize` of observations and rewards, and the settings
in `falling` go linearly to zero over `n_timesteps`. SBX only imitates gSDE, by holding its noise.
"""

from typing import Any, NamedTuple

VERSION = "2.9.2"


class Entry(NamedTuple):
    source: str  # the Zoo's entry. It has none for MuJoCo's v5; `default` is what it uses for an unknown task
    n_envs: int
    settings: dict[str, Any]


def ppo(source: str, n_envs: int, **settings: Any) -> Entry:
    return Entry(source, n_envs, {"n_timesteps": 1_000_000, "activation": "tanh", **settings})


def sac(source: str, **settings: Any) -> Entry:
    usual = {"n_timesteps": 1_000_000, "activation": "relu", "learning_starts": 100}
    return Entry(source, 1, usual | settings)


ZOO = {
    ("PPO", "CartPole-v1"): ppo(
        "CartPole-v1", 8, n_timesteps=100_000, n_steps=32, batch_size=256, n_epochs=20, gamma=0.98,
        gae_lambda=0.8, ent_coef=0.0, learning_rate=1e-3, clip_range=0.2,
        falling=["learning_rate", "clip_range"],
    ),
    ("PPO", "Acrobot-v1"): ppo(
        "Acrobot-v1", 16, normalize=True, n_steps=256, n_epochs=4, gamma=0.99, gae_lambda=0.94, ent_coef=0.0
    ),
    ("PPO", "MountainCar-v0"): ppo(
        "MountainCar-v0", 16, normalize=True, n_steps=16, n_epochs=4, gamma=0.99, gae_lambda=0.98,
        ent_coef=0.0,
    ),
    ("PPO", "LunarLander-v3"): ppo(
        "LunarLander-v3", 16, n_steps=1024, batch_size=64, n_epochs=4, gamma=0.999, gae_lambda=0.98,
        ent_coef=0.01,
    ),
    ("PPO", "Hopper-v5"): ppo(
        "Hopper-v4", 1, normalize=True, n_steps=512, batch_size=32, n_epochs=5, gamma=0.999, gae_lambda=0.99,
        learning_rate=9.80828e-05, ent_coef=0.00229519, clip_range=0.2, max_grad_norm=0.7, vf_coef=0.835671,
        activation="relu",
        policy_kwargs={
            "log_std_init": -2, "ortho_init": False, "net_arch": {"pi": [256, 256], "vf": [256, 256]}
        },
    ),
    ("SAC", "Pendulum-v1"): sac("Pendulum-v1", n_timesteps=20_000, learning_rate=1e-3),
    ("SAC", "HalfCheetah-v5"): sac("HalfCheetah-v4", learning_starts=10_000),
    ("SAC", "Hopper-v5"): sac("Hopper-v4", learning_starts=10_000),
    ("SAC", "Ant-v5"): sac("Ant-v4", learning_starts=10_000),
    ("SAC", "InvertedDoublePendulum-v5"): sac("default"),
    ("SAC", "Reacher-v5"): sac("default"),
    ("SAC", "BipedalWalker-v3"): sac(
        "BipedalWalker-v3", n_timesteps=500_000, learning_rate=7.3e-4, buffer_size=300_000, batch_size=256,
        ent_coef="auto", gamma=0.98, tau=0.02, train_freq=64, gradient_steps=64, learning_starts=10_000,
        use_sde=True, policy_kwargs={"log_std_init": -3, "net_arch": [400, 300], "use_expln": True},
    ),
}  # fmt: skip
