"""95% intervals."""

from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 500


class Interval(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean(samples: np.ndarray) -> Interval:
    """Over the first axis, with a percentile bootstrap. One sample gives no width."""
    value = samples.mean(axis=0)
    if len(samples) < 2:
        return Interval(value, value, value)
    interval = stats.bootstrap(
        (samples,),
        np.mean,
        n_resamples=RESAMPLES,
        batch=50,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Interval(value, interval.low, interval.high)


def share(outcomes: np.ndarray) -> Interval:
    """With Wilson's interval."""
    hits = int(outcomes.sum())
    interval = stats.binomtest(hits, len(outcomes)).proportion_ci(method="wilson")
    return Interval(*map(np.asarray, (hits / len(outcomes), interval.low, interval.high)))
