import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from matinee.packing import Layout, as_columns, as_state

leaves = st.tuples(
    array_shapes(min_dims=0, min_side=0, max_side=40, max_dims=2), st.sampled_from(["f4", "i4", "u1", "?"])
)


@pytest.mark.parametrize("carrier", [as_columns, as_state])
@given(forms=st.lists(leaves, min_size=1, max_size=6), batch=array_shapes(min_dims=0, max_dims=2))
def test_unpacking_gives_back_what_was_packed(carrier, forms, batch):
    rng = np.random.default_rng(0)
    layout = Layout.of([np.zeros(shape, dtype) for shape, dtype in forms], carrier)
    tree = [np.asarray(rng.integers(0, 200, batch + shape), dtype) for shape, dtype in forms]
    buffers = layout.pack(tree)
    assert [(b.shape, b.dtype) for b in buffers] == [(s.shape, s.dtype) for s in layout.shapes(*batch)]
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), layout.unpack(buffers), tree)
