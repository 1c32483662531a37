import numpy as np
import pytest
from scipy import stats

from refrl.scripts.intervals import (
    Estimate,
    bootstrap_curve,
    bootstrap_iqm,
    bootstrap_mean,
    share_interval,
    t_interval,
)
from refrl.scripts.tables import estimate_cells

SCORES = np.random.default_rng(5).gamma(2, 100, 14)


def test_the_iqm_drops_a_quarter_from_each_end():
    assert bootstrap_iqm([100, 1, 2, 3, 4, 5, 6, -50]).value == 3.5
    assert bootstrap_iqm([1, 2, 9]).value == 4


@pytest.mark.parametrize(("ours", "trim"), [(bootstrap_mean, 0), (bootstrap_iqm, 0.25)])
def test_bootstrap_intervals_match_scipys_whatever_the_order(ours, trim):
    def statistic(x, axis=0):
        return stats.trim_mean(x, trim, axis)

    theirs = stats.bootstrap([SCORES], statistic, method="percentile", random_state=1)
    assert ours(SCORES) == pytest.approx([statistic(SCORES), *theirs.confidence_interval], rel=0.02)
    assert ours(SCORES) == ours(SCORES[::-1])


def test_a_band_ends_on_the_interval_of_the_scores():
    # A resample of two runs is one of them twice a quarter of the time.
    assert bootstrap_curve(np.array([[0, 10], [4, 2]])) == [(2, 0, 4), (6, 2, 10)]
    curves = SCORES[:, None] * np.linspace(0, 1, 201)
    assert bootstrap_curve(curves)[-1] == pytest.approx(bootstrap_mean(SCORES))


def test_episode_intervals():
    # The standard error is 1/√3, and t with 2 degrees of freedom is 4.303.
    assert t_interval([1, 2, 3]) == pytest.approx((2, 2 - 2.484, 2 + 2.484), abs=1e-3)
    assert t_interval([5, 5]) == (5, 5, 5)
    assert share_interval([1, 0, 0, 1, 1]) == pytest.approx(
        (0.6, *stats.binomtest(3, 5).proportion_ci())
    )
    assert share_interval([0, 0]) == pytest.approx((0, 0, 1 - 0.025**0.5))


@pytest.mark.parametrize(
    ("estimate", "cells"),
    [
        ((12345.6, 11000.2, 13000.9), ("12346", "11000 to 13001")),
        ((999.991, 999.982, 999.998), ("999.991", "999.982 to 999.998")),
        ((0.00012346,), ("0.0001235", "-")),
        ((0, 0, 0), ("0", "0 to 0")),
    ],
)
def test_rounding_hides_neither_a_small_value_nor_a_narrow_interval(estimate, cells):
    assert estimate_cells(Estimate(*estimate)) == cells
