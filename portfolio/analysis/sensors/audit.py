"""The calibration audit: air temperature offsets from physical balances alone, with no baseline.

A baseline learns an offset that is present from the first day as normal. The audit pools many days of
balances whose healthy value is known in advance. All values are in K.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.stats import median_abs_deviation

from portfolio.analysis.air_side import MIN_FAN_SPEED
from portfolio.analysis.preprocessing.block_averages import BlockAverages, concatenate_blocks
from portfolio.analysis.sensors.fan_off import INDOOR_AIR_TEMPERATURES, MIN_NIGHT_COUNT
from portfolio.analysis.sensors.records import Balance
from portfolio.analysis.sensors.relations import IDLE_COMMAND, SATURATED_COMMAND, VALVES
from portfolio.core.equipment import Equipment
from portfolio.core.points import (
    HEATING_VALVE_COMMAND,
    MIXED_AIR_TEMP,
    OUTDOOR_AIR_TEMP,
    OUTDOOR_DAMPER_COMMAND,
    RETURN_AIR_TEMP,
    SUPPLY_AIR_TEMP,
    SUPPLY_FAN_SPEED,
)
from portfolio.core.timeseries import BoolArray, FloatArray

AUDITED_POINTS = (*INDOOR_AIR_TEMPERATURES, OUTDOOR_AIR_TEMP)
MIN_BALANCE_HOURS = 3
INDEPENDENT_HOURS = 3  # the amount of data that counts as one observation
# How far each balance lies from its ideal value on healthy units, however many days are pooled.
FAN_HEAT_K, IDLE_COIL_STD_K = 0.8, 0.5
MIXING_STD_K = 0.6  # stratification and duct gains
FRACTION_MODEL_STD = 0.05  # the outdoor air fraction varies with fan speed and wind
FAN_OFF_STD_K, MAX_FAN_OFF_SCATTER_K = 1.0, 1.0  # each sensor settles at its own surroundings
FAN_OFF_RETURN_STD_K = 2.5  # the return sensor may be inside the building, and the others on the roof
# The prior mean and standard deviation of the outdoor air fraction.
MINIMUM_FRACTION_PRIOR, FULL_FRACTION_PRIOR = (0.25, 0.2), (0.9, 0.15)
DAMPER_TOLERANCE, MAX_MINIMUM_POSITION = 0.03, 0.6
COIL_SETTLING_SECONDS = 1800
MAX_AUDIT_STD_K = 2.0  # a less certain offset is reported as unknown
MIN_OFFSET_K, MIN_Z_SCORE = 2.0, 3.0  # for a corroborated offset
MIN_SUPPORT = 1.0  # the log likelihood ratio at which a balance supports an offset
MIN_LEAD = 1.5  # in log likelihood, over the next best sensor
BALANCE_NAMES: dict[Balance, str] = {
    "idle_coil": "idle coils",
    "mixing": "mixing at minimum damper",
    "full_outdoor_air": "full outdoor air",
    "fan_off": "fan-off hours",
}


@dataclass(frozen=True)
class PooledBalance:
    """residual = Σ coefficient × the sensor's offset ± std"""

    balance: Balance
    coefficients: dict[str, float]
    residual: float
    std: float


@dataclass(frozen=True)
class SensorAudit:
    point: str
    offset: float | None  # measured minus true, if the other sensors are right; None if it is unknown
    std: float | None
    is_corroborated: bool
    note: str  # one sentence: the balances used, or why there are none


def audit_calibration(machine: Equipment, days: Sequence[BlockAverages]) -> list[SensorAudit]:
    """Estimate each air temperature sensor's offset over `days`. At most one is corroborated."""
    points = [point for point in AUDITED_POINTS if point in machine.sensors]
    days = [day for day in days if len(day)]
    if not (machine.type.select_relations and days):
        return []
    balances = [*_pool_idle_coil(days), *_pool_mixing(days), *_pool_fan_off(days)]
    faulty_point = _select_faulty_sensor(points, balances)
    audits = []
    for point in points:
        # A faulty sensor's balances say nothing about the others.
        usable = [
            one
            for one in balances
            if point in one.coefficients and (point == faulty_point or faulty_point not in one.coefficients)
        ]
        offset, std = _estimate_offset(point, usable)
        if std > MAX_AUDIT_STD_K:
            note = f"No idle-coil, mixing or repeatable fan-off balance tested it in {len(days)} days."
            audits.append(SensorAudit(point, None, None, False, note))
            continue
        names = ", ".join(dict.fromkeys(BALANCE_NAMES[one.balance] for one in usable))
        conclusion = "Corroborated" if point == faulty_point else "Not shown to be at fault"
        note = f"{conclusion} by {len(days)} days of: {names}."
        audits.append(SensorAudit(point, round(offset, 2), round(std, 2), point == faulty_point, note))
    return audits


def _estimate_offset(point: str, balances: Sequence[PooledBalance]) -> tuple[float, float]:
    """Return the weighted least squares offset of `point` alone, and its standard deviation."""
    information = sum((one.coefficients.get(point, 0) / one.std) ** 2 for one in balances) + 1e-6
    score = sum(one.coefficients.get(point, 0) * one.residual / one.std**2 for one in balances)
    return float(score / information), float(information**-0.5)


def _select_faulty_sensor(points: Sequence[str], balances: Sequence[PooledBalance]) -> str | None:
    """Return the one sensor whose offset explains the balances, if no process could."""
    estimates = {point: _estimate_offset(point, balances) for point in points}
    gains = {point: (offset / std) ** 2 / 2 for point, (offset, std) in estimates.items()}
    if len(gains) < 2:
        return None
    *_, second, best = sorted(gains, key=gains.__getitem__)
    offset, std = estimates[best]
    if abs(offset) < max(MIN_OFFSET_K, MIN_Z_SCORE * std) or gains[best] - gains[second] < MIN_LEAD:
        return None
    support = dict.fromkeys(BALANCE_NAMES, 0.0)
    for one in balances:
        effect = one.coefficients.get(best, 0) * offset
        support[one.balance] += effect * (one.residual - effect / 2) / one.std**2
    supporting = {balance for balance, value in support.items() if value >= MIN_SUPPORT}
    # A leaking valve imitates an offset in the idle coil balance, and a warm room one in the fan-off balance.
    # No damper fault moves the intercept of the mixing balance.
    is_corroborated = len(supporting) > 1 or bool(supporting & {"mixing", "full_outdoor_air"})
    return best if is_corroborated and min(support.values()) > -MIN_SUPPORT else None


def _get_column(blocks: BlockAverages, point: str) -> FloatArray:
    return blocks.columns.get(point, np.full(len(blocks), np.nan))


def _get_minimum_damper_mask(blocks: BlockAverages) -> BoolArray:
    """Mark the blocks at the most common position of a partly closed damper."""
    damper = _get_column(blocks, OUTDOOR_DAMPER_COMMAND)
    positions, counts = np.unique_counts(damper[damper <= MAX_MINIMUM_POSITION].round(2))
    return abs(damper - (positions[counts.argmax()] if len(counts) else np.nan)) <= DAMPER_TOLERANCE


def _pool_idle_coil(days: Sequence[BlockAverages]) -> Iterator[PooledBalance]:
    blocks = concatenate_blocks(days)
    if not (valves := [blocks[valve] for valve in VALVES if valve in blocks.columns]):
        return
    is_active = ~(np.max(valves, axis=0) <= IDLE_COMMAND)
    if HEATING_VALVE_COMMAND not in blocks.columns:  # an untrended heating coil may work at minimum damper
        is_active |= _get_minimum_damper_mask(blocks)
    is_settled = blocks.first - np.maximum.accumulate(blocks.last * is_active) >= COIL_SETTLING_SECONDS
    rise = _get_column(blocks, SUPPLY_AIR_TEMP) - _get_column(blocks, MIXED_AIR_TEMP)
    mask = is_settled & np.isfinite(rise)
    if (blocks.last - blocks.first)[mask].sum() >= MIN_BALANCE_HOURS * 3600:
        median, scatter = _summarize(rise[mask])
        coefficients = {SUPPLY_AIR_TEMP: 1.0, MIXED_AIR_TEMP: -1.0}
        yield PooledBalance(
            "idle_coil", coefficients, median - FAN_HEAT_K, np.hypot(IDLE_COIL_STD_K, scatter)
        )


def _pool_mixing(days: Sequence[BlockAverages]) -> Iterator[PooledBalance]:
    """Regress mixed − return on outdoor − return at a fixed damper position. A healthy intercept is zero."""
    blocks = concatenate_blocks(days)
    return_temp = _get_column(blocks, RETURN_AIR_TEMP)
    x, y = (_get_column(blocks, point) - return_temp for point in (OUTDOOR_AIR_TEMP, MIXED_AIR_TEMP))
    positions: list[tuple[Balance, BoolArray, tuple[float, float]]] = [
        ("mixing", _get_minimum_damper_mask(blocks), MINIMUM_FRACTION_PRIOR),
        (
            "full_outdoor_air",
            _get_column(blocks, OUTDOOR_DAMPER_COMMAND) > SATURATED_COMMAND,
            FULL_FRACTION_PRIOR,
        ),
    ]
    for balance, is_selected, (prior_fraction, prior_std) in positions:
        mask = is_selected & np.isfinite(x + y) & ~(_get_column(blocks, SUPPLY_FAN_SPEED) < MIN_FAN_SPEED)
        if (hours := (blocks.last - blocks.first)[mask].sum() / 3600) < MIN_BALANCE_HOURS:
            continue
        features, target = np.column_stack([np.ones(mask.sum()), x[mask]]), y[mask] - prior_fraction * x[mask]
        residuals = target - features @ np.linalg.lstsq(features, target)[0]
        weight = hours / INDEPENDENT_HOURS / len(target) / (residuals.var() + (MIXING_STD_K / 3) ** 2)
        covariance = np.linalg.inv(weight * features.T @ features + np.diag([0, prior_std**-2]))
        intercept, slope = covariance @ (weight * features.T @ target)
        fraction = float(np.clip(prior_fraction + slope, 0, 1))
        variance = (
            covariance[0, 0] + residuals.var() + MIXING_STD_K**2 + (FRACTION_MODEL_STD * x[mask].mean()) ** 2
        )
        coefficients = {MIXED_AIR_TEMP: 1.0, OUTDOOR_AIR_TEMP: -fraction, RETURN_AIR_TEMP: fraction - 1}
        yield PooledBalance(balance, coefficients, intercept, np.sqrt(variance))


def _pool_fan_off(days: Sequence[BlockAverages]) -> Iterator[PooledBalance]:
    for first, second in combinations(INDOOR_AIR_TEMPERATURES, 2):
        differences = np.array(
            [day.fan_off_means.get(first, np.nan) - day.fan_off_means.get(second, np.nan) for day in days]
        )
        if np.isfinite(differences).sum() >= MIN_NIGHT_COUNT:
            median, scatter = _summarize(differences[np.isfinite(differences)])
            if scatter <= MAX_FAN_OFF_SCATTER_K:
                std = FAN_OFF_RETURN_STD_K if second == RETURN_AIR_TEMP else FAN_OFF_STD_K
                yield PooledBalance("fan_off", {first: 1.0, second: -1.0}, median, np.hypot(std, scatter))


def _summarize(values: FloatArray) -> tuple[float, float]:
    """Return the median, and the standard deviation estimated from the median absolute deviation."""
    return float(np.median(values)), float(median_abs_deviation(values, scale="normal"))
