"""The test for sustained sensor shifts, on synthetic daily estimates."""

import numpy as np
import pytest

from portfolio.analysis.baseline_selection import SHIFT_WINDOW_DAYS, find_sustained_shifts
from portfolio.analysis.sensors.records import FaultHypothesis, NormalEquations

HYPOTHESIS = FaultHypothesis(name="return_air_temp", point="return_air_temp", prior_log_odds=0)


def find_shifts(offsets, stds):
    """`offsets` and `stds` are fractions of the fault threshold."""
    return find_sustained_shifts(
        [
            NormalEquations(hypotheses=(HYPOTHESIS,), score=[offset / std**2], information=[[std**-2]])
            for offset, std in np.broadcast(offsets, stds)
        ]
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_drift_is_excluded_from_near_its_start_although_no_single_day_is_significant(sign):
    offsets = np.concatenate([np.zeros(20), np.linspace(0, 0.9, 40)])
    is_shifted = find_shifts(sign * offsets, 0.5 - 1e-6)
    assert not is_shifted[:20].any()
    assert is_shifted[offsets > 0.3].all()


def test_noise_and_an_uncertain_new_season_are_no_shift():
    stds = np.repeat([0.2, 3.0], 50)
    assert not find_shifts(np.random.default_rng(0).normal(0, stds), stds).any()


def test_a_shift_outlasts_days_that_cannot_test_it_and_ends_when_the_sensor_is_seen_to_agree():
    is_shifted = find_shifts(np.repeat([0, 2, 0, 0], 20), np.repeat([0.2, 0.2, 3, 0.2], 20))
    assert is_shifted[20 : 60 - SHIFT_WINDOW_DAYS // 2].all()
    assert not is_shifted[: 20 - SHIFT_WINDOW_DAYS].any()
    assert not is_shifted[60 + SHIFT_WINDOW_DAYS :].any()
