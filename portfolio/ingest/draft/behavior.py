"""Tests a series against a point: by its own values, and by how it moves with the machine's other points."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from portfolio.core import points
from portfolio.core.points import PointSpec
from portfolio.core.timeseries import FloatArray
from portfolio.core.units import CELSIUS, FAHRENHEIT, KELVIN, PERCENT, Unit, parse_unit
from portfolio.equipment.vav import points as vav
from portfolio.ingest.draft.inventory import SeriesSummary
from portfolio.ingest.load.plausibility import MAX_FRACTION, MAX_PERCENT, detect_mismatch, guess_unit
from portfolio.ingest.load.state_codes import MAX_STATE_CODES

CONFIRMED, UNDECIDED, CONTRADICTED = -1, 0, 2  # added to a match's penalty
MAX_GRID_LENGTH, MIN_GRID_STEP, MIN_PAIRED_SAMPLES = 20_000, 300, 12
MIN_CORRELATION = 0.5
MAX_TRACKING_ERROR_K, MIN_UNRELATED_ERROR_K = 2.0, 15.0
MAX_TRACKING_RATIO = 0.2
MIN_MIXING_SPREAD_K = 5.0  # between outdoor and return air
MIN_DUCT_PRESSURE_PA = 25  # a series that stays below this is a building's or a filter's
INDOOR_RANGE_C = (4.0, 60.0)  # of the median of a set point, or of air that is not from outdoors
MIN_MEDIAN_HUMIDITY_PERCENT = 5

_HUMIDITIES = (points.OUTDOOR_AIR_HUMIDITY, points.RETURN_AIR_HUMIDITY)
_COLD_POINTS = (points.OUTDOOR_AIR_TEMP, points.WEATHER_TEMP, points.MIXED_AIR_TEMP)
_CONTROLLED_BY_SETPOINT = {
    points.SUPPLY_AIR_TEMP_SETPOINT: points.SUPPLY_AIR_TEMP,
    points.DUCT_STATIC_PRESSURE_SETPOINT: points.DUCT_STATIC_PRESSURE,
    vav.AIR_FLOW_SETPOINT: vav.AIR_FLOW,
    **dict.fromkeys(vav.ZONE_SETPOINTS, vav.ZONE_TEMP),
}
# Points of each group rise and fall together.
_CORRELATED_GROUPS = (
    {points.SUPPLY_FAN_STATUS, points.SUPPLY_FAN_SPEED, points.DUCT_STATIC_PRESSURE, points.SUPPLY_AIR_FLOW},
    {vav.DAMPER_COMMAND, vav.AIR_FLOW},
    {vav.REHEAT_COMMAND, vav.DISCHARGE_AIR_TEMP},
)


def fits_values(point: str, spec: PointSpec, series: SeriesSummary) -> bool:
    """Return whether the values of `series`, whose unit is not stated, can be those of `point`."""
    if not len(values := series.values):
        return True
    low, median, high = np.percentile(values, [2, 50, 98])
    if spec.quantity == "state":
        is_code = values == np.round(values)
        return series.is_two_state or bool(
            is_code.mean() > 0.9 and len(set(values[is_code])) <= MAX_STATE_CODES
        )
    if spec.quantity == "fraction":
        is_humid = median > MIN_MEDIAN_HUMIDITY_PERCENT or 0 < median < high <= 1
        return low > -0.1 * MAX_PERCENT and high <= MAX_PERCENT and (is_humid or point not in _HUMIDITIES)
    if spec.quantity == "other":  # a fan's power, which shows the run state only if it falls to about zero
        return bool(low <= 0.1 * high and high > 0)
    if series.is_two_state and values.any():
        return False
    unit = guess_series_unit(spec, series)
    if spec.quantity == "temperature" and point not in _COLD_POINTS:
        medians = (scale.to_stored(median) for scale in (CELSIUS, FAHRENHEIT, KELVIN))
        if not any(INDOOR_RANGE_C[0] < celsius < INDOOR_RANGE_C[1] for celsius in medians):
            return False
    return not (unit and detect_mismatch(point, unit, values))


def guess_series_unit(spec: PointSpec, series: SeriesSummary) -> Unit | None:
    """Return the stated unit of `series`, or else the most likely one from its values alone."""
    if not series.unit and spec.quantity == "fraction" and series.values.max(initial=0) > MAX_FRACTION:
        return PERCENT  # even if it is seldom open
    name = guess_unit(spec.quantity, series.values)
    return series.unit or (parse_unit(name) if name else None)


def build_time_grid(all_series: Iterable[SeriesSummary]) -> NDArray[np.int64]:
    """Return regular epoch seconds over the period of the series with the most samples."""
    densest = max(all_series, key=lambda series: len(series.times), default=None)
    if densest is None or len(densest.times) < 2:
        return np.empty(0, np.int64)
    step = max(densest.step, MIN_GRID_STEP)
    start = int(densest.times[0]) // step * step
    return np.arange(start, min(int(densest.times[-1]) + 1, start + step * MAX_GRID_LENGTH), step)


def compute_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return Pearson's correlation over the samples that both have, or 0 if too few or constant."""
    is_paired = np.isfinite(first) & np.isfinite(second)
    first, second = first[is_paired], second[is_paired]
    if len(first) < MIN_PAIRED_SAMPLES or not np.ptp(first) or not np.ptp(second):
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])


def compute_median(values: FloatArray) -> float:
    """Return the median of the finite `values`, or NaN if there are too few."""
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) >= MIN_PAIRED_SAMPLES else np.nan


def score_behavior(point: str, values: FloatArray, others: Mapping[str, FloatArray]) -> int:
    """Return CONFIRMED, UNDECIDED or CONTRADICTED for `values` as `point`, given the machine's `others`.

    All arrays share one time grid and are in stored units. A fault also breaks these relations, so a missing
    relation is UNDECIDED; only values that no faulty unit would show are CONTRADICTED.
    """
    missing = np.full(len(values), np.nan)
    supply, mixed = others.get(points.SUPPLY_AIR_TEMP, missing), others.get(points.MIXED_AIR_TEMP, missing)
    outdoor, returned = (others.get(p, missing) for p in (points.OUTDOOR_AIR_TEMP, points.RETURN_AIR_TEMP))
    spread = np.where(np.abs(outdoor - returned) > MIN_MIXING_SPREAD_K, outdoor - returned, np.nan)
    if controlled := _CONTROLLED_BY_SETPOINT.get(point):
        error = compute_median(np.abs(values - others.get(controlled, missing)))
        if "temp" not in point:
            return CONFIRMED if error < MAX_TRACKING_RATIO * compute_median(values) else UNDECIDED
        return _select_score(error < MAX_TRACKING_ERROR_K, error > MIN_UNRELATED_ERROR_K)
    match point:
        case points.MIXED_AIR_TEMP:
            return _select_score(0 < compute_median((values - returned) / spread) < 1, False)
        case points.OUTDOOR_AIR_TEMP:
            return _compare_variation(values, returned)
        case points.RETURN_AIR_TEMP:
            return _compare_variation(outdoor, values)
        case points.OUTDOOR_DAMPER_COMMAND:  # either sign, since a signal may be reverse acting
            outdoor_air = np.clip((mixed - returned) / spread, 0, 1)
            return _select_score(abs(compute_correlation(values, outdoor_air)) > MIN_CORRELATION, False)
        case points.COOLING_VALVE_COMMAND | points.HEATING_VALVE_COMMAND:
            rise = supply - (mixed if points.MIXED_AIR_TEMP in others else outdoor)
            effect = rise.clip(0) if point == points.HEATING_VALVE_COMMAND else rise.clip(max=0)
            return _select_score(abs(compute_correlation(values, effect)) > MIN_CORRELATION, False)
        case points.DUCT_STATIC_PRESSURE if len(known := values[np.isfinite(values)]):
            if np.percentile(known, 95) < MIN_DUCT_PRESSURE_PA:
                return CONTRADICTED
    peers = {peer for group in _CORRELATED_GROUPS if point in group for peer in group & others.keys()}
    return _select_score(any(compute_correlation(values, others[p]) > MIN_CORRELATION for p in peers), False)


def _compare_variation(outdoor: FloatArray, indoor: FloatArray) -> int:
    """Outdoor air varies at least twice as much as return air."""
    is_paired = np.isfinite(outdoor) & np.isfinite(indoor)
    if is_paired.sum() < MIN_PAIRED_SAMPLES:
        return UNDECIDED
    outer, inner = (np.ptp(np.percentile(values[is_paired], [10, 90])) for values in (outdoor, indoor))
    return _select_score(outer > 2 * inner, inner > max(2 * outer, MIN_MIXING_SPREAD_K))


def _select_score(is_confirmed: bool, is_contradicted: bool) -> int:
    return CONFIRMED if is_confirmed else CONTRADICTED if is_contradicted else UNDECIDED
