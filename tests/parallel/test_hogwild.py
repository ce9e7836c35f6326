import dataclasses

import jax
import numpy as np
import pytest

from matinee import A2C, A3C, Agent, Linear
from matinee.parallel.hogwild import Board, HogwildTrainer, _Hog
from matinee.parallel.memory import SharedMemory
from tests.parallel.lab import Lab, leaves

SHARED = A3C(n_envs=2, n_steps=5)
ROLLOUT = 10


def first_state(algorithm):
    program = Agent(algorithm, Lab, workers=1).trainee.program
    return program, program.first_state(program.fresh_weights(0), 0, 0, 0)


def two_hogs(algorithm):
    """Both in this process, so that the test decides who goes when."""
    (program, state), memory = first_state(algorithm), SharedMemory.new()
    board = Board(program, 2, memory)
    board.write(state)
    board.budget[0] = 10**9
    return board, *(_Hog(program.algorithm, program.spaces, state, i, Lab, 0, 2, memory) for i in range(2))


def squares(weights):
    return jax.tree.leaves(weights.learner.optimizer)[0]


def test_one_worker_makes_the_updates_of_a2c():
    a3c = dataclasses.replace(SHARED, learning_rate=Linear(1e-3, 1e-4, 300))
    a2c = A2C(**{field.name: getattr(a3c, field.name) for field in dataclasses.fields(A2C)})
    expected = leaves(Agent(a2c, Lab).learn(300))
    for a, b in zip(leaves(Agent(a3c, Lab, workers=1).learn(300)), expected, strict=True):
        np.testing.assert_array_equal(a, b)
    trainer = HogwildTrainer(*first_state(a3c), Lab, seed=0, workers=1)
    trainer.advance(300, 600)
    trainer.close()
    assert trainer.steps == 300 and trainer.report()["staleness"] == 0
    for a, b in zip(jax.tree.leaves(trainer.weights), expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("share", [True, False])
def test_statistics_are_shared_unless_told_otherwise(share):
    board, one, other = two_hogs(dataclasses.replace(SHARED, share_statistics=share))
    for _ in range(20):
        one.work(ROLLOUT)
    before = squares(board.read())
    other.work(ROLLOUT)
    # RMSProp keeps 0.99 of the mean squares that it starts from.
    assert before.any()
    assert (squares(board.read()) >= 0.9899 * before).all() == share


def test_workers_build_one_normaliser():
    board, one, other = two_hogs(SHARED)
    seen = []
    for hog in one, other, other, one:
        hog.work(ROLLOUT)
        seen.append(hog.copies.rows.obs[0][:-1].reshape(-1, 4).copy())
    (moments,), seen = board.read().normalizer.obs, np.concatenate(seen)
    np.testing.assert_allclose(moments.total.mean, seen.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(moments.total.deviation, seen.std(axis=0), rtol=1e-4)


def test_stale_gradient_is_that_of_the_policy_that_acted_and_is_added_to_the_latest():
    def step_of_first(interrupted):
        board, one, other = two_hogs(A3C(n_envs=2, n_steps=5, optimizer="sgd", **plain))
        collect, before = one.collector.collect, []

        def collect_while_other_works(acting):
            for _ in range(interrupted):
                other.work(ROLLOUT)
            before.append(board.policy[0].copy())
            return collect(acting)

        one.collector.collect = collect_while_other_works
        assert one.work(ROLLOUT).lag == interrupted
        return board.policy[0] - before[0]

    plain = {"normalize_observations": False, "normalize_rewards": False, "learning_rate": 0.5}
    alone = step_of_first(0)
    assert abs(alone).max() > 1e-3
    np.testing.assert_allclose(step_of_first(3), alone, atol=2e-7)
