"""Summaries of scores over seeds (Agarwal et al. 2021)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from matinee.errors import InputError

_RESAMPLES = 2000


def interquartile_mean(scores: ArrayLike) -> tuple[Any, Any, Any]:
    """The mean of the middle half of `scores`, and the ends of its 95% percentile bootstrap interval.

    Seeds lie along axis 0, so `[seed]` gives three numbers and `[seed, point]` three curves. A quarter of the
    seeds, rounded down, is dropped at each end. The result is NaN wherever some seed has a NaN.
    """
    scores = np.asarray(scores, float)
    if not scores.ndim or not len(scores):
        raise InputError("An interquartile mean needs a list of at least one score.")
    seeds, cut = len(scores), len(scores) // 4
    ranked = np.sort(scores.reshape(seeds, -1), axis=0)
    # Sorting the drawn ranks sorts the scores at every point, so a resample is one weight for each rank.
    drawn = np.sort(np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, seeds)))[:, cut : seeds - cut]
    weights = np.stack([np.bincount(ranks, minlength=seeds) for ranks in drawn]) / drawn.shape[1]
    middle = np.where(np.isnan(ranked[-1]), np.nan, ranked[cut : seeds - cut].mean(axis=0))
    low, high = middle + np.quantile(weights @ (ranked - middle), [0.025, 0.975], axis=0)
    mean, low, high = (x.reshape(scores.shape[1:])[()] for x in (middle, low, high))
    return mean, low, high
