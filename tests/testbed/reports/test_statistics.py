"""The intervals agree with SciPy's, and cover as often as they say."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from testbed.reports import statistics


def test_means_and_shares_agree_with_scipy():
    values = [1.0, 4.0, 2.5]
    ours, theirs = (
        statistics.mean(pd.Series([*values, None])),
        stats.ttest_1samp(values, 0).confidence_interval(),
    )
    assert (ours.value, ours.low, ours.high, ours.runs) == pytest.approx((2.5, *theirs, 3))
    for hits in range(5):
        ours = statistics.share(pd.Series([True] * hits + [False] * (4 - hits) + [None]))
        assert (ours.low, ours.high) == pytest.approx(stats.binomtest(hits, 4).proportion_ci(method="wilson"))


def test_one_run_has_no_interval_and_excludes_nothing():
    one = statistics.positive_mean(pd.Series([1234.0]))
    assert (str(one), one.excludes(0), statistics.mean(pd.Series([None]))) == ("1,234", False, None)


def test_three_skewed_costs_give_intervals_that_cover():
    rng, repeats = np.random.default_rng(0), 400
    instances = rng.lognormal(sigma=0.5, size=(repeats, 3))
    cheap, dear = (scale * instances * rng.lognormal(sigma=0.1, size=(repeats, 3)) for scale in (1, 1.7))
    means = [statistics.positive_mean(pd.Series(each)) for each in instances]
    ratios = [statistics.ratio(pd.Series(a), pd.Series(b)) for a, b in zip(dear, cheap, strict=True)]
    assert np.mean([each.excludes(np.exp(0.5**2 / 2)) for each in means]) < 0.11
    assert np.mean([each.excludes(1.7) for each in ratios]) < 0.11
    assert np.mean([each.excludes(1) for each in ratios]) > 0.8
