import jax
import numpy as np
import pytest

from matinee.networks.layers import initial_weight, matmul


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 7), (7, 3)])
def test_matmul_has_the_gradient_of_a_matrix_product(inputs, outputs):
    rng = np.random.default_rng(0)
    x, weight, g = (
        rng.normal(size=s).astype(np.float32) for s in [(5, inputs), (inputs, outputs), (5, outputs)]
    )
    x_grad, weight_grad = jax.vjp(matmul, x, weight)[1](g)
    np.testing.assert_allclose(x_grad, g @ weight.T, atol=1e-5)
    np.testing.assert_allclose(weight_grad, x.T @ g, atol=1e-5)


def test_first_weights_are_uniform_and_independent():
    one, other = (np.asarray(initial_weight(jax.random.key(seed), 300, 300, 10.0)) for seed in (0, 1))
    np.testing.assert_allclose(np.quantile(one, np.linspace(0, 1, 11)), np.linspace(-1, 1, 11), atol=0.015)
    assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.015
    # The largest singular value of an n × n matrix of independent entries is 2σ√n, and more if they are not.
    assert np.linalg.norm(one, 2) < 1.03 * 2 * one.std() * 300**0.5
