"""Distinguishes a drift from a step, using a sensor's daily offset estimates. Offsets are in fault scales."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from portfolio.analysis.sensors.records import NormalEquations
from portfolio.core.timeseries import FloatArray

HISTORY_DAYS, MIN_DRIFT_DAYS = 15, 6
MIN_DAILY_INFORMATION = 1  # a day's estimate is kept if its standard deviation is under 1
MIN_DRIFT_SIZE = 0.5
MIN_RESIDUAL_VARIANCE = 0.05  # relative to a day's nominal variance
MAX_PRIOR_PENALTY = 2.0  # log odds

# For each day: its ordinal, the offset estimated from that day alone, and the inverse of its variance.
DailyEstimates = list[tuple[int, float, float]]
EstimateHistory = Mapping[str, DailyEstimates]  # by hypothesis name


class DriftFit(NamedTuple):
    slope_per_day: float = 0.0
    log_odds: float = 0.0  # against the best step; 0 unless the ramp fits every day and explains the offset


def append_daily_estimates(
    history: EstimateHistory, equations: NormalEquations, day_ordinal: int
) -> dict[str, DailyEstimates]:
    """Return `history` with the day's offset of each sensor hypothesis that the day is informative about."""
    updated = dict(history)
    for i, hypothesis in enumerate(equations.hypotheses):
        if hypothesis.point and (information := equations.information[i][i]) > MIN_DAILY_INFORMATION:
            estimate = day_ordinal, round(equations.score[i] / information, 2), round(information, 1)
            updated[hypothesis.name] = [*history.get(hypothesis.name, []), estimate][-HISTORY_DAYS:]
    return updated


def penalize_priors(equations: NormalEquations, history: EstimateHistory) -> NormalEquations:
    """Lower each drifting hypothesis's prior by its log likelihood deficit to the best one.

    One sensor's drift makes the estimates of the other sensors in its relations drift too.
    """
    gains = {
        name: sum(offset**2 * weight / 2 for _, offset, weight in estimates[-MIN_DRIFT_DAYS:])
        for name, estimates in history.items()
        if fit_drift(estimates).slope_per_day
    }
    if len(gains) < 2:
        return equations
    penalties = {name: min(max(gains.values()) - gain, MAX_PRIOR_PENALTY) for name, gain in gains.items()}
    hypotheses = tuple(
        hypothesis.model_copy(
            update={"prior_log_odds": hypothesis.prior_log_odds - penalties.get(hypothesis.name, 0)}
        )
        for hypothesis in equations.hypotheses
    )
    return equations.model_copy(update={"hypotheses": hypotheses})


def fit_drift(estimates: DailyEstimates) -> DriftFit:
    """Fit a ramp away from zero, starting on any day. The slope is 0 if a step fits as well."""
    count = len(estimates)
    if count < MIN_DRIFT_DAYS or abs(estimates[-1][1]) <= MIN_DRIFT_SIZE:
        return DriftFit()
    days, offsets, weights = np.array(estimates).T
    ramps = np.maximum(days - days[: count - MIN_DRIFT_DAYS + 1, None], 0)
    best_index, slope, ramp_chi_square = _fit_best_shape(ramps, offsets, weights)
    step_chi_square = _fit_best_shape(days >= days[1:, None], offsets, weights)[2]
    rise = slope * ramps[best_index, -1]
    if ramp_chi_square >= step_chi_square or rise * offsets[-1] <= 0 or abs(rise) <= MIN_DRIFT_SIZE:
        return DriftFit()
    if ramp_chi_square > count or abs(rise) < abs(offsets[-1]) / 2:
        return DriftFit(slope)
    # Most of the nominal variance is model error that recurs daily, so the scale comes from the residuals.
    floor = MIN_RESIDUAL_VARIANCE * count
    return DriftFit(
        slope, float((count - 3) / 2 * np.log((step_chi_square + floor) / (ramp_chi_square + floor)))
    )


def _fit_best_shape(shapes: np.ndarray, offsets: FloatArray, weights: FloatArray) -> tuple[int, float, float]:
    """Regress `offsets` on a constant and each row of `shapes`. Return the best row, size and χ²."""
    fractions = weights / weights.sum()
    shapes, offsets = shapes - (shapes @ fractions)[:, None], offsets - offsets @ fractions
    scores = shapes @ (weights * offsets)
    sizes = scores / (shapes**2 @ weights)
    best = int((sizes * scores).argmax())
    return best, float(sizes[best]), float(weights @ offsets**2 - sizes[best] * scores[best])
