"""The fan-off balance: after hours without air flow, a unit's air temperatures settle at fixed differences.

A sensor's offset persists in this state, whereas the effect of a coil, a damper or a load does not. How
repeatable the differences are depends on the unit's location, so it is learnt from the baseline. All in K.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from portfolio.analysis.sensors.records import BalanceCheck, FaultHypothesis, NormalEquations
from portfolio.core.findings import Record
from portfolio.core.points import MIXED_AIR_TEMP, OUTDOOR_AIR_TEMP, RETURN_AIR_TEMP, SUPPLY_AIR_TEMP
from portfolio.core.timeseries import FloatArray

INDOOR_AIR_TEMPERATURES = (SUPPLY_AIR_TEMP, MIXED_AIR_TEMP, RETURN_AIR_TEMP)
MIN_NIGHT_COUNT = 4
PRIOR_STD_K, PRIOR_NIGHT_COUNT = 0.6, 3  # the night-to-night scatter assumed before any night is seen
MIN_STD_K = 0.35  # no baseline covers a year's conditions
MAX_STD_K = 2.0  # a difference that scatters more is not used
SLOPE_PRIOR_STD = 0.15  # K per K of outdoor temperature: how much closer to outdoors one sensor may be
SLOPE_MODEL_STD = 0.03  # the same, for the part that a straight line misses
PROCESS_CHANGE_PRIOR = -1.0  # log odds that one sensor's air was different on one night
MIN_PROCESS_CHANGE_SCALE_K = 0.5
MAX_DISAGREEMENT_Z_SCORE = 3


class FanOffBalance(Record):
    """The first point minus the second with the fan off, as a linear function of outdoor temperature."""

    points: tuple[str, str]
    difference: float  # at `outdoor_temp`
    outdoor_temp: float  # °C
    slope: float
    slope_std: float
    std: float

    def compute_residual(self, means: Mapping[str, float]) -> tuple[float, float]:
        """Return the residual of one night's `means` (NaN if a point is missing), and its uncertainty."""
        first, second = (means.get(point, np.nan) for point in self.points)
        outdoor_delta = float(np.nan_to_num(means.get(OUTDOOR_AIR_TEMP, np.nan) - self.outdoor_temp))
        residual = first - second - self.difference - self.slope * outdoor_delta
        return residual, float(np.hypot(self.std, self.slope_std * outdoor_delta))


def fit_fan_off_balances(nights: Sequence[Mapping[str, float]]) -> tuple[FanOffBalance, ...]:
    """Fit each pair of indoor air temperatures to the fan-off means of the baseline's `nights`."""
    balances = []
    for pair in combinations(INDOOR_AIR_TEMPERATURES, 2):
        rows = [[night.get(point, np.nan) for point in (*pair, OUTDOOR_AIR_TEMP)] for night in nights]
        first, second, outdoor = (
            np.array([row for row in rows if np.isfinite(row[:2]).all()]).reshape(-1, 3).T
        )
        if (count := len(first)) < MIN_NIGHT_COUNT:
            continue
        outdoor_mean = float(np.nanmean(outdoor)) if np.isfinite(outdoor).any() else 0.0
        x, y = np.nan_to_num(outdoor - outdoor_mean), first - second - np.mean(first - second)
        variance = max(y.var(), MIN_STD_K**2)
        slope_variance = 1 / (x @ x / variance + SLOPE_PRIOR_STD**-2)
        slope = slope_variance * (x @ y) / variance
        square_sum = ((y - slope * x) ** 2).sum() + PRIOR_NIGHT_COUNT * PRIOR_STD_K**2
        std = max(np.sqrt(square_sum / (count - 2 + PRIOR_NIGHT_COUNT) * (1 + 1 / count)), MIN_STD_K)
        if std <= MAX_STD_K:
            balances.append(
                FanOffBalance(
                    points=pair,
                    difference=np.mean(first - second),
                    outdoor_temp=outdoor_mean,
                    slope=slope,
                    slope_std=np.sqrt(slope_variance + SLOPE_MODEL_STD**2),
                    std=std,
                )
            )
    return tuple(balances)


def add_fan_off_measurements(
    equations: NormalEquations, balances: Sequence[FanOffBalance], means: Mapping[str, float], time: int
) -> NormalEquations:
    """Add the night's `means`, which precede `time`, as measurements of the offsets at the start of the day.

    Each sensor also gets a process-change hypothesis: its air was different on this night only.
    """
    measurements = [(balance.points, *balance.compute_residual(means)) for balance in balances]
    measurements = [measurement for measurement in measurements if np.isfinite(measurement[1])]
    if not measurements:
        return equations
    pairs, residuals, stds = zip(*measurements, strict=True)
    points = [point for point in INDOOR_AIR_TEMPERATURES if any(point in pair for pair in pairs)]
    signs = np.array([[(point == first) - (point == second) for point in points] for first, second in pairs])
    # Three differences of three sensors hold only two independent measurements.
    weights = np.power(stds, -2.0) * min((len(points) - 1) / len(pairs), 1)
    point_score, point_information = signs.T @ (weights * residuals), signs.T * weights @ signs
    point_stds = np.diag(point_information) ** -0.5
    count, added_count = len(equations.hypotheses), len(points)
    regressors = np.zeros((len(equations.score) + added_count, added_count))
    regressors[:count] = [
        [hypothesis.point == point for point in points] for hypothesis in equations.hypotheses
    ]
    regressors[count : count + added_count] = np.diag(np.maximum(point_stds, MIN_PROCESS_CHANGE_SCALE_K))
    score, information = regressors @ point_score, regressors @ point_information @ regressors.T
    existing = np.r_[:count, count + added_count : len(score)]
    score[existing] += equations.score
    information[np.ix_(existing, existing)] += equations.information
    hypotheses = [
        FaultHypothesis(name=f"fan_off {point}", point=None, prior_log_odds=PROCESS_CHANGE_PRIOR)
        for point in points
    ]
    checks = [
        _build_check(point, time, (column * residuals)[column != 0], weights[column != 0])
        for point, column in zip(points, signs.T, strict=True)
    ]
    return equations.replace(
        hypotheses=(*equations.hypotheses, *hypotheses),
        score=score.tolist(),
        information=information.tolist(),
        checks=(*equations.checks, *checks),
    )


def _build_check(point: str, time: int, offsets: FloatArray, weights: FloatArray) -> BalanceCheck:
    """Combine the `offsets` of `point` from each of the other sensors."""
    offset, std = np.average(offsets, weights=weights), weights.sum() ** -0.5
    if np.ptp(offsets) > MAX_DISAGREEMENT_Z_SCORE * np.sqrt((1 / weights).sum()):
        offset = np.median([0, *offsets])  # another sensor is off too, so only the common part counts
    return BalanceCheck(point=point, balance="fan_off", time=time, offset=round(offset, 2), std=round(std, 2))
