"""The time of one `ActorCritic` update with each estimator, relative to `gae`, on equal rollouts.

python benchmarks/estimators.py [--continuous] [--lengths 32 256 2048]
"""

import argparse
import time

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete

from matinee import Action, ActorCritic, Spaces, Transition, compiler
from matinee.algorithms.signals import ESTIMATORS

COPIES, EPISODE, ROUNDS = 8, 100, 15


def random_rollout(spaces: Spaces, length: int) -> Transition:
    """Episodes of equal length, out of step between the copies. Half of the copies end by a time limit."""
    rng, shape, actions = np.random.default_rng(0), (length, COPIES), spaces.actions
    obs = rng.standard_normal((length + 1, COPIES, *spaces.observation_space.shape), np.float32)
    action = Action(
        rng.integers(2, size=(*shape, len(actions.counts)), dtype=np.int32),
        rng.standard_normal((*shape, actions.dim), np.float32),
    )
    t = np.int32(np.arange(length)[:, None] + rng.integers(EPISODE, size=COPIES)) % EPISODE
    done, limited = t == EPISODE - 1, np.arange(COPIES) % 2 == 0
    reward = rng.standard_normal(shape, np.float32)
    return Transition(obs[:-1], action, reward, obs[1:], done & ~limited, done & limited, t, t >= 0)


def update_seconds(spaces: Spaces, length: int) -> dict[str, float]:
    """Each estimator's best time. They take turns, so that a busy spell on the machine hits all alike."""
    rollout, calls = compiler.put(random_rollout(spaces, length)), {}
    for name in ESTIMATORS:
        algorithm = ActorCritic(estimator=name).fitted_to(spaces)
        state = compiler.put(algorithm.init(jax.random.key(0), spaces))
        update = compiler.jit(lambda s, r, bits, a=algorithm: a.update(s, r, compiler.as_key(bits)))
        calls[name] = update, (state, rollout, np.zeros(2, np.uint32))

    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, (update, inputs) in calls.items():
            for _ in range(2):  # the first call warms the processor's caches
                start = time.perf_counter()
                jax.block_until_ready(update(*inputs))
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--continuous", action="store_true", help="six continuous actions, not one of two")
    parser.add_argument("--lengths", type=int, nargs="+", default=[32, 256, 2048], help="steps in each copy")
    options = parser.parse_args()
    spaces = Spaces(Box(-np.inf, np.inf, (8,)), Box(-1, 1, (6,)) if options.continuous else Discrete(2))

    print("| rollout | `gae`, µs a step | " + " | ".join(f"`{name}`" for name in ESTIMATORS) + " |")
    print("|---" * (2 + len(ESTIMATORS)) + "|")
    for length in options.lengths:
        seconds = update_seconds(spaces, length)
        ratios = " | ".join(f"{each / seconds['gae']:.2f}" for each in seconds.values())
        print(
            f"| {COPIES} × {length} | {1e6 * seconds['gae'] / (COPIES * length):.2f} | {ratios} |", flush=True
        )


if __name__ == "__main__":
    main()
