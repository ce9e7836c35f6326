import jax
import numpy as np
import pytest

from matinee.networks.layers import matmul


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 7), (7, 3)])
def test_matmul_has_the_gradient_of_a_matrix_product(inputs, outputs):
    rng = np.random.default_rng(0)
    x, weight, g = (
        rng.normal(size=s).astype(np.float32) for s in [(5, inputs), (inputs, outputs), (5, outputs)]
    )
    x_grad, weight_grad = jax.vjp(matmul, x, weight)[1](g)
    np.testing.assert_allclose(x_grad, g @ weight.T, atol=1e-5)
    np.testing.assert_allclose(weight_grad, x.T @ g, atol=1e-5)
