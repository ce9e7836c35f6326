"""Where and how our functions are compiled. Nothing here changes JAX for the rest of the process."""

import contextlib
import enum
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from matinee.garbage import uncollected

_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,  # compiles sooner, and runs as fast
    "xla_cpu_prefer_vector_width": 512,  # 5 to 10% where the processor has it
}


@functools.cache
def device() -> Any:
    """The accelerator if there is one, else the CPU."""
    return (jax.default_backend() == "cpu" and synchronous_cpu()) or jax.devices()[0]


def synchronous_cpu() -> Any:
    """A new CPU client's device, which runs calls on the caller's thread. None if this JAX cannot make one.

    JAX's shared CPU client hands each call to another thread, which takes 35 µs where the call takes 8.
    """
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False)
        return jax.device_put(np.zeros(()), client.devices()[0]).device
    except Exception:  # the name is private, so any release may remove or change it
        return None


@functools.cache
def _compiler_options() -> dict[str, Any]:
    """Those of `_CPU_OPTIONS` that this XLA knows. It refuses the others, and promises none."""

    def known(options: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda x: x, compiler_options=options).lower(put(np.float32(0))).compile()
        except Exception:  # the type of the refusal is not public either
            return False
        return True

    if device().platform != "cpu":
        return {}
    if known(_CPU_OPTIONS):
        return _CPU_OPTIONS
    return {name: value for name, value in _CPU_OPTIONS.items() if known({name: value})}


def put[T](tree: T, on: Any = None) -> T:
    """Copy arrays to our device. A compiled function runs there if one of its arguments came from here."""
    return jax.device_put(jax.tree.map(np.array, tree), on or device())


def fetch[T](tree: T) -> T:
    """Copy arrays to NumPy. A mere view would stop their buffers from being updated in place."""
    return jax.tree.map(np.array, tree)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, with the compiler options that suit small networks."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


def placed[T](shapes: T, on: Any = None) -> T:
    """Stand-ins for arrays that `put` will have copied, to give to `start_compiling`."""
    sharding = put(np.zeros(()), on).sharding  # type: ignore[attr-defined]
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)


def start_compiling(function: Any, *args: Any) -> None:
    """Trace a `jit` function now, and compile it on another thread. Its first call waits for that."""
    with uncollected():
        lowered = function.lower(*args)

    def finish() -> None:
        with contextlib.suppress(Exception):  # the first call raises it again
            lowered.compile()

    threading.Thread(target=finish, name="matinee-compiler").start()


class Stream(enum.IntEnum):
    """The uses of randomness. Each has its own stream, so that none can disturb another."""

    WEIGHTS = 0
    TRAINING = 1
    TRAINING_RESETS = 2
    EVALUATION = 3
    EVALUATION_RESETS = 4
    ACTING = 5


def entropy(seed: int, stream: Stream, *place: int) -> UInt32[np.ndarray, "2"]:
    """64 random bits that depend on every argument. Seeds 0 and 1 share nothing, as `seed + i` would."""
    return np.random.SeedSequence(seed, spawn_key=(stream, *place)).generate_state(2)


def as_key(bits: UInt32[Array | np.ndarray, "2"], major: Any = 0, minor: Any = 0) -> PRNGKeyArray:
    """The Philox key that lies at (`major`, `minor`) from `bits`, such as at (iteration, step).

    JAX's default generator runs as a loop on the CPU, and adds 30 µs to every action. And as neighbouring
    Philox keys give independent streams (Salmon et al. 2011), an addition does the work of `fold_in`.
    """
    first, (major, minor) = (
        np.array([True, False]),
        (jnp.asarray(x).astype(jnp.uint32) for x in (major, minor)),
    )
    return jax.random.wrap_key_data(bits + jnp.where(first, major, minor), impl="philox4x32")
