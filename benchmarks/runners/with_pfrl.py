"""PFRL's A3C. Its workers run without pause, and the clock watches their step counter."""

import multiprocessing
import tempfile
import threading
import time
from itertools import pairwise
from types import SimpleNamespace

import environments
import gymnasium as gym
import numpy as np
import pfrl
import timing
import torch


class OldInterface(gym.Wrapper):
    """The four-value `step` that PFRL expects."""

    def reset(self) -> np.ndarray:
        return self.env.reset()[0]

    def step(self, action: int) -> tuple:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return obs, reward, terminated, {"needs_reset": truncated}


def layers(*widths: int) -> list[torch.nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (torch.nn.Linear(*pair), torch.nn.Tanh())][:-1]


def build(job: SimpleNamespace) -> pfrl.agents.A3C:
    settings = dict(job.settings)
    env = environments.make(job.env)
    torso = [env.observation_space.shape[0], *settings.pop("hidden")]
    model = pfrl.nn.Branched(
        torch.nn.Sequential(*layers(*torso, env.action_space.n), pfrl.policies.SoftmaxCategoricalHead()),
        torch.nn.Sequential(*layers(*torso, 1)),
    )
    optimizer = pfrl.optimizers.SharedRMSpropEpsInsideSqrt(
        model.parameters(), lr=settings.pop("learning_rate"), eps=0.1, alpha=0.99
    )
    agent = pfrl.agents.A3C(
        model,
        optimizer,
        t_max=settings.pop("n_steps"),
        gamma=settings.pop("gamma"),
        beta=settings.pop("ent_coef"),
        v_loss_coef=settings.pop("vf_coef"),
        max_grad_norm=settings.pop("max_grad_norm"),
    )
    timing.require(settings, activation="tanh", shared_torso=False)
    return agent


if __name__ == "__main__":
    job = timing.read_job()
    multiprocessing.set_start_method("fork")  # PFRL hands its workers a closure
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    counter, stop = multiprocessing.RawValue("q"), multiprocessing.Event()

    def count(env: gym.Env, agent: pfrl.agents.A3C, steps: int) -> None:
        counter.value = steps

    def advance(steps: int) -> int:
        before = counter.value
        while counter.value < before + steps:
            if not training.is_alive():
                raise RuntimeError("PFRL's workers ended early.")
            time.sleep(0.02)
        return counter.value - before

    with tempfile.TemporaryDirectory() as folder:
        training = threading.Thread(
            target=pfrl.experiments.train_agent_async,
            args=(folder, job.workers, lambda index, test: OldInterface(environments.make(job.env))),
            kwargs={
                "agent": build(job),
                "eval_interval": None,
                "global_step_hooks": [count],
                "stop_event": stop,
                "random_seeds": list(range(job.workers)),  # random.seed refuses its default, NumPy integers
            },
        )
        training.start()
        timing.time_training(advance, job, ["pfrl", "torch", "gymnasium"])
        stop.set()
        training.join()
