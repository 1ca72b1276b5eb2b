"""Estimates with 95% intervals. Each function leaves out nulls, and gives None if nothing is left.

Sweeps have few seeds, and the bootstrap of three runs never leaves their range. So means get Student's interval.
"""

from dataclasses import dataclass
from math import exp, inf, isnan, nan, sqrt

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

UPPER = 0.975
WIDEST_LOG = 30


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    """NaN, like `high`, for the mean of one run."""
    high: float
    runs: int

    def excludes(self, value: float) -> bool:
        return value < self.low or value > self.high

    def __str__(self) -> str:
        interval = "" if isnan(self.low) else f" ({number(self.low)} to {number(self.high)})"
        return number(self.value) + interval


@dataclass(frozen=True)
class Share(Estimate):
    hits: int

    @property
    def count(self) -> str:
        return f"{self.hits} of {self.runs}"

    @property
    def interval(self) -> str:
        return f"({self.low:.0%} to {self.high:.0%})"

    def __str__(self) -> str:
        return f"{self.count} {self.interval}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value + 0:.3g}"


def half_width(samples: np.ndarray) -> np.ndarray:
    """Of the interval of their mean over the first axis."""
    if (count := len(samples)) < 2:
        return np.full(samples.shape[1:], nan)
    return stdtrit(count - 1, UPPER) * samples.std(axis=0, ddof=1) / sqrt(count)


def mean(values: pd.Series, within: tuple[float, float] = (-inf, inf)) -> Estimate | None:
    if not len(samples := _known(values)):
        return None
    value, half = float(samples.mean()), half_width(samples)
    low, high = np.clip([value - half, value + half], *within).tolist()
    return Estimate(value, low, high, len(samples))


def positive_mean(values: pd.Series) -> Estimate | None:
    """For costs, which are skewed and never negative: the interval is that of the mean's logarithm."""
    samples = _known(values)
    return _scaled(samples.mean(), samples / samples.mean()) if samples.any() else mean(values)


def share(flags: pd.Series) -> Share | None:
    """With Wilson's interval."""
    if not (runs := len(samples := _known(flags))):
        return None
    hits, z = int(samples.sum()), float(ndtri(UPPER))
    middle, half = hits + z * z / 2, z * sqrt(hits * (runs - hits) / runs + z * z / 4)
    low, high = (middle - half) / (runs + z * z), (middle + half) / (runs + z * z)
    return Share(hits / runs, low if hits else 0.0, high if hits < runs else 1.0, runs, hits)


def ratio(ours: pd.Series, theirs: pd.Series) -> Estimate | None:
    """Of two means of costs, over the pairs that share an index. The interval is the delta method's."""
    above, below = pd.concat([ours, theirs], axis=1, join="inner").dropna().to_numpy(float).T
    if not (above.any() and below.any()):
        return None
    return _scaled(above.mean() / below.mean(), above / above.mean() - below / below.mean())


def _scaled(value: float, relative_errors: np.ndarray) -> Estimate:
    factor = exp(np.minimum(half_width(relative_errors), WIDEST_LOG))
    return Estimate(float(value), float(value / factor), float(value * factor), len(relative_errors))


def _known(values: pd.Series) -> np.ndarray:
    return values.dropna().to_numpy(float)
