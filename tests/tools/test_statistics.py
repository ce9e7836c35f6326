import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee.errors import InputError
from matinee.tools.statistics import interquartile_mean

SCORES = st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([7], 7), ([1, 2, 6], 3), ([1e9, 2, 3, 4, -1e9], 3), ([0, 0, 1, 2, 3, 6, 50, 99], 3)],
)
def test_a_quarter_is_dropped_at_each_end(scores, expected):
    assert interquartile_mean(scores)[0] == expected


def test_interval_is_that_of_the_exact_bootstrap():
    scores = [3.0, 1.0, 4.0, 1.5, 9.0, 2.6]
    every = np.sort(list(itertools.product(scores, repeat=6)))[:, 1:-1].mean(axis=1)
    _, low, high = interquartile_mean(scores)
    assert (every < low).mean() < 0.035 and (every <= low + 1e-9).mean() > 0.015
    assert (every > high).mean() < 0.035 and (every >= high - 1e-9).mean() > 0.015


@given(SCORES)
def test_order_does_not_matter_and_the_interval_holds_the_mean(scores):
    mean, low, high = interquartile_mean(scores)
    assert (mean, low, high) == interquartile_mean(scores[::-1])
    assert min(scores) - 1e-6 <= low <= mean + 1e-6 and mean - 1e-6 <= high <= max(scores) + 1e-6


def test_curves_are_summarised_point_by_point():
    curves = np.random.default_rng(0).normal(size=(5, 4))
    curves[1, 2] = np.nan
    summary = np.array(interquartile_mean(curves))
    np.testing.assert_allclose(summary.T, [interquartile_mean(point) for point in curves.T])
    assert np.isnan(summary).tolist() == [[False, False, True, False]] * 3


def test_no_scores_are_refused():
    with pytest.raises(InputError, match="at least one score"):
        interquartile_mean([])
