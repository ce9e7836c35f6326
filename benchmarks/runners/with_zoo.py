"""Stable-Baselines3 or SBX on the settings of zoo.py, until it reaches a score, or for a speed trial."""

import sys
from functools import partial
from types import SimpleNamespace
from typing import Any

import environments
import gymnasium as gym
import timing
import torch
from rule import Judge
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize
from with_sb3 import advance, choose_sbx, choose_torch, make_copies

TRIAL_SECONDS = 6.0
ENDLESS = 10**10  # steps. A peer may go on past the Zoo's budget, though its schedules end there


class Checks(BaseCallback):
    def __init__(self, judge: Judge) -> None:
        super().__init__()
        self._judge = judge

    def _on_rollout_start(self) -> None:  # which follows the updates, unlike a rollout's end
        if self._judge.reached(self.model.num_timesteps):
            sys.exit()

    def _on_step(self) -> bool:
        return True


def build(job: SimpleNamespace) -> tuple[Any, list[str]]:
    torch.set_num_threads(job.variant.get("threads", 1))
    settings, env = dict(job.settings), make_copies(job)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings["gamma"])
    budget = settings.pop("n_timesteps")
    for name in settings.pop("falling", ()):
        settings[name] = LinearSchedule(settings[name], 0.0, end_fraction=budget / ENDLESS)
    choose = choose_sbx if job.variant.get("sbx") else choose_torch
    algorithm, policy, packages = choose(job, settings.pop("activation"))
    policy |= settings.pop("policy_kwargs", {})
    model = algorithm("MlpPolicy", env, policy_kwargs=policy, seed=job.seed, device="cpu", **settings)
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model, [*packages, "gymnasium"]


def play(model: Any, env: gym.Env, episodes: int, seed: int) -> float:
    normalizer, total = model.get_vec_normalize_env(), 0.0
    for episode in range(episodes):
        (obs, _), over = env.reset(seed=None if episode else seed), False
        while not over:
            action, _ = model.predict(
                normalizer.normalize_obs(obs) if normalizer else obs, deterministic=True
            )
            obs, reward, terminated, truncated, _ = env.step(action[()])  # a scalar, if it has no axes
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def main(job: SimpleNamespace) -> None:
    model, packages = build(job)
    if job.trial:
        timing.time_training(partial(advance, model), job, packages, TRIAL_SECONDS)
    else:
        timing.say(versions=timing.versions(packages))
        judge = Judge(partial(play, model, environments.make(job.env)), job.score, job.every, job.seed)
        model.learn(ENDLESS, Checks(judge), log_interval=None)


if __name__ == "__main__":
    main(timing.read_job())
