"""Rejax's PPO on gymnax: its own iteration in one compiled loop, without its evaluations."""

from types import SimpleNamespace
from typing import Any

import jax
import timing


def build(job: SimpleNamespace) -> Any:
    import rejax  # starts JAX's devices, so it waits until their number is set

    settings = dict(job.settings)
    same_name = ("learning_rate", "gamma", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm")
    algorithm = rejax.PPO.create(
        env=job.env.removeprefix("jax/"),
        agent_kwargs={"hidden_layer_sizes": settings.pop("hidden"), "activation": settings.pop("activation")},
        num_envs=job.n_envs,
        num_steps=settings.pop("n_steps"),
        num_minibatches=job.iteration // settings.pop("batch_size"),
        num_epochs=settings.pop("n_epochs"),
        clip_eps=settings.pop("clip_range"),
        **{name: settings.pop(name) for name in same_name},
    )
    timing.require(settings, shared_torso=False)
    return algorithm


if __name__ == "__main__":
    job = timing.read_job()
    devices = job.variant.get("devices", 1)
    jax.config.update("jax_num_cpu_devices", devices)
    algorithm = build(job)

    def train(state: Any, iterations: int) -> Any:
        return jax.lax.fori_loop(0, iterations, lambda _, state: algorithm.train_iteration(state), state)

    init, keys = algorithm.init_state, jax.random.PRNGKey(0)
    if job.seeds > 1:
        init, train, keys = jax.vmap(init), jax.vmap(train, (0, None)), jax.random.split(keys, job.seeds)
    if devices > 1:
        init, train, keys = jax.pmap(init), jax.pmap(train, in_axes=(0, None)), keys.reshape(devices, -1, 2)
    else:
        init, train = jax.jit(init), jax.jit(train)
    state = init(keys)

    def advance(steps: int) -> int:
        global state
        state = jax.block_until_ready(train(state, steps // job.iteration))
        return steps * job.seeds

    timing.time_training(advance, job, ["rejax", "gymnax", "jax"])
