"""Stable-Baselines3, sb3-contrib and SBX, which share one interface."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import environments
import gymnasium as gym
import numpy as np
import stable_baselines3
import timing
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv


class Torso(BaseFeaturesExtractor):
    """Puts the hidden layers before the LSTM, as in Matinee. sb3-contrib's own come after it."""

    def __init__(self, space: gym.spaces.Box, hidden: list[int], activation: type[torch.nn.Module]) -> None:
        super().__init__(space, features_dim=hidden[-1])
        self.layers = torch.nn.Sequential(*create_mlp(space.shape[0], 0, hidden, activation))

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.layers(obs)


def make_copies(job: SimpleNamespace) -> VecEnv:
    copies = [partial(environments.make, job.env)] * job.n_envs
    return SubprocVecEnv(copies, "fork") if job.variant.get("subprocesses") else DummyVecEnv(copies)


def choose_sbx(job: SimpleNamespace, activation: str) -> tuple[type, dict[str, Any], list[str]]:
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", job.variant["async_dispatch"])
    import sbx

    return getattr(sbx, job.algorithm), {"activation_fn": getattr(jax.nn, activation)}, ["sbx-rl", "jax"]


def choose_torch(job: SimpleNamespace, activation: str) -> tuple[type, dict[str, Any], list[str]]:
    # Argument checks and the unfused Adam are PyTorch's defaults, and only cost time.
    torch.distributions.Distribution.set_default_validate_args(False)
    policy: dict[str, Any] = {"activation_fn": {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[activation]}
    if job.algorithm != "A2C":
        policy["optimizer_kwargs"] = {"fused": True, "eps": 1e-5 if job.algorithm == "PPO" else 1e-8}
    if "memory" in job.settings or job.env == "MaskedTaxi":
        import sb3_contrib

        algorithm = sb3_contrib.RecurrentPPO if "memory" in job.settings else sb3_contrib.MaskablePPO
        return algorithm, policy, ["sb3-contrib", "torch"]
    return getattr(stable_baselines3, job.algorithm), policy, ["stable-baselines3", "torch"]


def build(job: SimpleNamespace, env: VecEnv) -> tuple[Any, list[str]]:
    settings = dict(job.settings)
    choose = choose_sbx if job.variant.get("sbx") else choose_torch
    algorithm, policy, packages = choose(job, settings.pop("activation"))
    pixels = job.env.startswith("ALE/")
    # A list gives the actor and each critic layers of their own; only the Nature CNN is shared.
    policy["net_arch"] = settings.pop("hidden")
    kind = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    if pixels:
        [width] = policy["net_arch"]
        kind = "CnnPolicy"
        policy |= {"net_arch": [], "features_extractor_kwargs": {"features_dim": width}}
    if "memory" in settings:
        kind = "MlpLstmPolicy"
        policy |= {
            "features_extractor_class": Torso,
            "features_extractor_kwargs": {
                "hidden": policy["net_arch"],
                "activation": policy["activation_fn"],
            },
            "share_features_extractor": False,
            "lstm_hidden_size": settings.pop("memory_size"),
            "net_arch": [],
        }
    if job.algorithm in ("TD3", "DDPG"):
        zeros = np.zeros(env.action_space.shape)
        settings["action_noise"] = NormalActionNoise(zeros, zeros + 0.1)
    foreign = {"normalize_observations", "normalize_rewards", "shared_torso", "memory"} & set(settings)
    timing.require({name: settings.pop(name) for name in foreign}, shared_torso=pixels, memory="lstm")

    model = algorithm(kind, env, policy_kwargs=policy, seed=0, device="cpu", **settings)
    model.set_logger(Logger(folder=None, output_formats=[]))
    if job.variant.get("channels_last"):
        model.policy.to(memory_format=torch.channels_last)
    return model, [*packages, "gymnasium"]


def advance(model: Any, steps: int) -> int:
    before = model.num_timesteps
    return model.learn(steps, reset_num_timesteps=False, log_interval=None).num_timesteps - before


if __name__ == "__main__":
    job = timing.read_job()
    env = make_copies(job)  # forks, so it comes before JAX starts
    torch.set_num_threads(job.variant.get("threads", 1))
    model, packages = build(job, env)
    if job.act_only:
        obs, _ = environments.make(job.env).reset(seed=0)
        timing.time_calls(lambda: model.predict(obs, deterministic=True), packages)
    else:
        timing.time_training(partial(advance, model), job, packages)
    env.close()
