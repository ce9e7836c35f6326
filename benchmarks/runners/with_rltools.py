"""RLtools' SAC on a Gymnasium environment. It needs a C++ compiler, and keeps what it has compiled."""

import os
import sys
import tempfile
from types import SimpleNamespace
from typing import Any

import environments
import gymnasium as gym
import timing


def make_env(name: str) -> gym.Env:
    """RLtools acts in [-1, 1]. For symmetric bounds one product is cheaper than `RescaleAction`."""
    env = environments.make(name)
    high = env.action_space.high
    return gym.wrappers.TransformAction(env, lambda action: action * high, gym.spaces.Box(-1, 1, high.shape))


def build(job: SimpleNamespace) -> Any:
    backend = job.variant["backend"]
    tempfile.tempdir = sys.prefix  # RLtools builds in the temporary folder: keep that with its environment
    if backend == "BLAS":  # the system's, such as Debian's libopenblas-dev
        os.environ |= {"RL_TOOLS_DISABLE_MKL": "1", "OPENBLAS_NUM_THREADS": "1"}
    import rltools  # reads both when imported

    settings = dict(job.settings)
    hidden = settings.pop("hidden")
    [width] = set(hidden)
    network = {
        "HIDDEN_DIM": width,
        "NUM_LAYERS": len(hidden) + 1,  # counts the output layer
        "ACTIVATION_FUNCTION": settings.pop("activation").upper(),
        "BATCH_SIZE": settings.pop("batch_size"),
        "POLYAK": 1 - settings.pop("tau"),
    }
    module = rltools.SAC(
        lambda: make_env(job.env),
        interface_name=backend,
        enable_blas=backend != "generic",
        force_blas=backend != "generic",
        enable_evaluation=False,
        STEP_LIMIT=10**9,
        N_ENVIRONMENTS=job.n_envs,
        GAMMA=settings.pop("gamma"),
        OPTIMIZER_ALPHA=settings.pop("learning_rate"),
        REPLAY_BUFFER_CAP=settings.pop("buffer_size"),
        N_WARMUP_STEPS=settings.pop("learning_starts"),
        ACTOR_TRAINING_INTERVAL=settings.pop("policy_delay"),
        CRITIC_TRAINING_INTERVAL=1,
        CRITIC_TARGET_UPDATE_INTERVAL=1,
        **{f"{part}_{name}": value for part in ("ACTOR", "CRITIC") for name, value in network.items()},
    )
    timing.require(settings, train_freq=1, gradient_steps=1)
    return module.State(0)


if __name__ == "__main__":
    job = timing.read_job()
    state = build(job)

    def advance(steps: int) -> int:
        for _ in range(steps // job.n_envs):
            state.step()
        return steps

    timing.time_training(advance, job, ["rltools", "gymnasium"])
