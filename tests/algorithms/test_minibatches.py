import jax
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from matinee.algorithms.minibatches import minibatches, take
from tests.algorithms.exact import SPACES, walk

KEY = jax.random.key(0)
deal = jax.jit(
    minibatches, static_argnums=(1, 2, 3, 4), compiler_options={"xla_backend_optimization_level": 0}
)


@settings(max_examples=15)  # each compiles anew
@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 200), st.sampled_from([1, 2, 5, 16]))
@example(1, 1, 1, 1)
@example(13, 7, 10, 1)
@example(3, 2, 1000, 16)
def test_each_epoch_holds_every_step_once_in_batches_of_unbroken_sequences(time, envs, batch_size, length):
    batches = np.array(deal(KEY, (time, envs), batch_size, length, 2))
    for epoch in batches.reshape(2, -1):
        assert sorted(epoch[epoch >= 0]) == list(range(time * envs))
    assert batches[0].size <= batch_size
    assert (batches >= 0).any(axis=(1, 2)).all()
    earlier, later = batches[:, :-1], batches[:, 1:]
    assert ((later < 0) | ((earlier >= 0) & (later == earlier + envs))).all()


def test_a_step_is_as_likely_in_any_minibatch_and_keeps_no_distant_company():
    epochs, count = 2000, 4
    batches = np.array(deal(KEY, (16, 1), 4, 1, epochs)).reshape(epochs, 16)
    place = batches.argsort(axis=1) // 4
    np.testing.assert_allclose(np.eye(count)[place].mean(axis=0), 1 / count, atol=0.05)
    np.testing.assert_allclose((place[:, :1] == place[:, count:]).mean(axis=0), 1 / count, atol=0.05)


def test_take_keeps_rows_together_and_marks_padding_invalid():
    rollout = walk(SPACES, 3)
    batch, beside = take(rollout, 10 * rollout.obs, np.array([[2, -1, 0]]))
    assert batch.valid.tolist() == [[True, False, True]]
    assert batch.obs[0, ::2].tolist() == [2, 0] and beside[0, ::2].tolist() == [20, 0]
