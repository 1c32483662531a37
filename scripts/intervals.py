"""Estimates with 95% confidence intervals: over one policy's episodes, and over seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

TAILS = (0.025, 0.975)
RESAMPLES = 10_000
CURVE_CHUNK = 200  # Points of a curve resampled at once, which bounds the memory.


class Estimate(NamedTuple):
    """One sample gives no interval, and `low` and `high` are then None."""

    value: float
    low: float | None = None
    high: float | None = None


def t_interval(*strata: Sequence[float]) -> Estimate:
    """The mean with Student's interval. Of several strata, the mean of their means (Welch 1947)."""
    mean = float(np.mean([np.mean(stratum) for stratum in strata]))
    counts = np.array([len(stratum) for stratum in strata])
    if counts.min() < 2:
        return Estimate(mean)
    variances = np.array([np.var(stratum, ddof=1) for stratum in strata]) / counts
    if not variances.any():
        return Estimate(mean, mean, mean)
    freedom = 1 / np.sum((variances / variances.sum()) ** 2 / (counts - 1))
    margin = float(special.stdtrit(freedom, TAILS[1]) * np.sqrt(variances.sum()) / len(strata))
    return Estimate(mean, mean - margin, mean + margin)


def share_interval(outcomes: Sequence[float]) -> Estimate:
    """The share of ones, with Clopper and Pearson's interval, which ten of ten leaves open."""
    count, ones = len(outcomes), int(sum(outcomes))
    low = special.betaincinv(ones, count - ones + 1, TAILS[0]) if ones else 0
    high = special.betaincinv(ones + 1, count - ones, TAILS[1]) if ones < count else 1
    return Estimate(ones / count, float(low), float(high))


def bootstrap_mean(scores: Sequence[float]) -> Estimate:
    return _bootstrap(scores, trimmed=0)


def bootstrap_iqm(scores: Sequence[float]) -> Estimate:
    """The interquartile mean (Agarwal et al. 2021, arXiv 2108.13264): ⌊n/4⌋ go from each end."""
    return _bootstrap(scores, trimmed=len(scores) // 4)


def bootstrap_curve(curves: np.ndarray) -> list[Estimate]:
    """The mean at each point of [run, point] values. Whole runs are resampled."""
    runs = len(curves)
    if runs == 1:
        return [Estimate(value) for value in curves[0].tolist()]
    # Sorted as in `_bootstrap`, so that the band ends on the interval of the last values.
    curves = curves[np.argsort(curves[:, -1], kind="stable")]
    weights = np.zeros((RESAMPLES, runs))
    np.add.at(weights, (np.arange(RESAMPLES)[:, None], _resamples(runs)), 1 / runs)
    chunks = np.split(curves, range(CURVE_CHUNK, curves.shape[1], CURVE_CHUNK), axis=1)
    low, high = np.hstack([np.quantile(weights @ chunk, TAILS, axis=0) for chunk in chunks])
    return [Estimate(*point) for point in np.stack([curves.mean(0), low, high], 1).tolist()]


def _bootstrap(scores: Sequence[float], trimmed: int) -> Estimate:
    """A percentile interval, which depends on the scores alone and not on their order."""
    ordered = np.sort(np.asarray(scores, np.float64))
    kept = slice(trimmed, len(ordered) - trimmed)
    value = float(ordered[kept].mean())
    if len(ordered) == 1:
        return Estimate(value)
    resampled = np.sort(ordered[_resamples(len(ordered))])[:, kept].mean(1)
    return Estimate(value, *np.quantile(resampled, TAILS).tolist())


def _stratified(strata: Sequence[Sequence[float]]) -> tuple[Estimate, Estimate]:
    """The mean of the strata's means, and the IQM of all scores. Each is resampled alone."""
    generator, rows = np.random.default_rng(0), []
    for scores in map(np.sort, strata):  # The first row is the scores themselves.
        rows.append(np.vstack([scores, generator.choice(scores, (RESAMPLES, len(scores)))]))
    pooled = np.sort(np.hstack(rows))
    trimmed = pooled.shape[1] // 4
    means = np.mean([row.mean(1) for row in rows], 0)
    iqms = pooled[:, trimmed : pooled.shape[1] - trimmed].mean(1)

    def estimate(values: np.ndarray) -> Estimate:
        tails = np.quantile(values[1:], TAILS).tolist() if min(map(len, strata)) > 1 else []
        return Estimate(float(values[0]), *tails)

    return estimate(means), estimate(iqms)


def _resamples(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
