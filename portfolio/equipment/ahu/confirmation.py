"""Measured proof for a valve or damper fault. The classifier proposes a cause, and this confirms it."""

from dataclasses import dataclass

import numpy as np

from portfolio.analysis.air_side import (
    ECONOMIZING_THRESHOLD,
    FAN_HEAT_K,
    compute_outdoor_air_fraction,
    format_position,
)
from portfolio.analysis.running import compute_uptime
from portfolio.core import points
from portfolio.core.equipment import Coil
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.equipment.ahu.faults import ProofType
from portfolio.equipment.components.air_path import (
    DIRECTION_BY_COIL,
    LARGE_DELTA_T_K,
    OPPOSITE_COIL,
    SENSOR_TOLERANCE_K,
    AirPath,
    CoilResponse,
)
from portfolio.equipment.components.coil_descriptions import describe_coil_response

CONCLUSIVE_DELTA_T_K = 6.0  # across a closed coil: more than any plausible sensor bias
# A valve that holds its set point from this opening has water, so its coil should change the air.
MIN_CANCELLED_COMMAND = 0.3
# Outdoor temperatures, °C, at which a healthy coil is far from its capacity.
LIGHT_LOAD_TEMP: dict[Coil, float] = {"cooling": 20.0, "heating": 5.0}
# A stopped unit's casing this much warmer than all the air around it has a heat source inside.
MIN_HEAT_SOAK_K = 8.0
MIN_HEAT_SOAK_OUTDOOR_TEMP = 10.0  # °C; in colder weather, freeze protection may open the valve
MIN_HEAT_SOAK_SECONDS = 3600
COOL_DOWN_SECONDS = 4 * 3600  # after heating that was commanded
SUNLIT_HOURS = (6, 19)  # local; the sun also heats a casing
NORMAL_LEAKAGE = 0.15  # the outdoor air fraction that a healthy damper may pass when nearly shut
MIN_FRACTION_EXCESS = 0.15  # of outdoor air, over the damper command
MAX_MINIMUM_POSITION = 0.5  # a larger command says little about the fraction: damper curves differ
MAX_STUCK_FRACTION = 0.45  # of outdoor air, with the damper commanded open
# Without a mixed air sensor, supply air with idle coils stands in, and the limits are wider by this much.
SUPPLY_AIR_FRACTION_MARGIN = 0.2


@dataclass(frozen=True)
class Proof:
    type: ProofType
    mask: BoolArray
    description: str
    is_large: bool = False  # more than most leaks give
    is_conclusive: bool = False  # it needs no support from the classifier
    position: float | None = None  # measured, from 0 to 1


def find_valve_proof(air: AirPath, coil: Coil, has_baseline: bool) -> Proof | None:
    """Return the strongest measured evidence that the valve of `coil` does not follow its command."""
    response = CoilResponse(air, coil)
    is_resisted = response.is_resisted
    # With a baseline, the classifier knows what is normal for the unit, so a measured change is enough.
    is_abnormal = has_baseline & np.isfinite(air.trend[points.MIXED_AIR_TEMP])
    if (mask := air.select_lasting(response.is_passing & (is_resisted | is_abnormal))).any():
        delta_t = air.compute_min_delta_t(coil)
        is_conclusive = air.select_lasting(mask & is_resisted & (delta_t >= CONCLUSIVE_DELTA_T_K)).any()
        is_large = compute_masked_mean(delta_t, mask) >= LARGE_DELTA_T_K
        description = describe_coil_response(response, mask)
        return Proof(ProofType.EXCESS_FLOW, mask, description, is_large, bool(is_conclusive))
    opposing = CoilResponse(air, OPPOSITE_COIL[coil])
    is_cancelled = opposing.is_controlling & (opposing.command >= MIN_CANCELLED_COMMAND)
    is_cancelled &= (
        (opposing.delta_t <= SENSOR_TOLERANCE_K) & response.is_closed & ~response.has_untrended_heat
    )
    if (mask := air.select_lasting(is_cancelled & is_abnormal & np.isfinite(opposing.shortfall))).any():
        position = format_position(compute_masked_mean(opposing.command, mask))
        duration = format_duration(mask.sum() * air.trend.step)
        description = (
            f"The {opposing.coil} valve had to be {position} for {duration} to "
            f" hold the set point, yet its coil had no net effect on the air: the {coil} coil cancelled "
            "it, with its valve commanded shut."
        )
        return Proof(ProofType.EXCESS_FLOW, mask, description, is_large=True)
    if coil == "heating" and (proof := _find_heat_soak(response)):
        return proof
    if (mask := air.select_lasting(response.is_saturated & (response.delta_t > SENSOR_TOLERANCE_K))).any():
        load = DIRECTION_BY_COIL[coil] * (LIGHT_LOAD_TEMP[coil] - compute_masked_mean(air.outdoor_temp, mask))
        is_below_capacity = load <= 0 or compute_masked_mean(response.delta_t, mask) < CONCLUSIVE_DELTA_T_K
        proof_type = ProofType.DEFICIT if is_below_capacity else ProofType.DEFICIT_AT_HIGH_LOAD
        return Proof(proof_type, mask, describe_coil_response(response, mask), is_large=True)
    return None


def find_damper_proof(air: AirPath, has_baseline: bool) -> Proof | None:
    """Return the measured evidence that the outdoor air fraction does not follow the damper command."""
    trend, command = air.trend, air.trend[points.OUTDOOR_DAMPER_COMMAND]
    mixed, margin = trend[points.MIXED_AIR_TEMP], 0.0
    if points.MIXED_AIR_TEMP not in trend.points:
        is_idle = CoilResponse(air, "cooling").is_closed & CoilResponse(air, "heating").is_closed
        mixed, margin = np.where(is_idle, air.supply_temp - FAN_HEAT_K, np.nan), SUPPLY_AIR_FRACTION_MARGIN
    fraction = compute_outdoor_air_fraction(mixed, air.outdoor_temp, trend[points.RETURN_AIR_TEMP])
    # With a baseline, the classifier also reacts to small changes at commands that the baseline never saw.
    leakage = NORMAL_LEAKAGE if has_baseline else 0
    expected = np.maximum(command, max(air.context.machine.min_outdoor_air or 0, leakage))
    conditions = {
        ProofType.DEFICIT: (command >= ECONOMIZING_THRESHOLD - MIN_FRACTION_EXCESS)
        & (fraction <= command * MAX_STUCK_FRACTION - margin),
        ProofType.EXCESS_FLOW: (command <= MAX_MINIMUM_POSITION - margin)
        & (fraction >= expected + MIN_FRACTION_EXCESS + margin),
    }
    for proof_type, condition in conditions.items():
        if (mask := air.select_lasting(condition & air.is_steady)).any():
            position = float(np.clip(compute_masked_mean(fraction, mask), 0, 1))
            is_large = proof_type is ProofType.DEFICIT or position > MAX_MINIMUM_POSITION
            return Proof(
                proof_type, mask, _describe_mixing(air, mixed, mask, position), is_large, position=position
            )
    return None


def _find_heat_soak(response: CoilResponse) -> Proof | None:
    """A leak that the cooling coil hides while the fan runs heats the casing once the fan stops."""
    air, trend = response.air, response.air.trend
    casing_temp = np.fmax(air.supply_temp, trend[points.MIXED_AIR_TEMP])
    excess = casing_temp - np.maximum(air.outdoor_temp, trend[points.RETURN_AIR_TEMP])
    hour = air.hour_of_day % 24
    is_dark = (hour < SUNLIT_HOURS[0]) | (hour >= SUNLIT_HOURS[1])
    # A casing that has been hot all along has another source of heat.
    has_stopped = np.maximum.accumulate(air.is_steady & (excess < SENSOR_TOLERANCE_K)) & air.is_stopped
    is_unheated = compute_uptime(response.is_closed.astype(float), trend.step) >= COOL_DOWN_SECONDS
    is_mild = air.outdoor_temp >= MIN_HEAT_SOAK_OUTDOOR_TEMP
    is_soaking = has_stopped & is_dark & is_mild & is_unheated & (excess >= MIN_HEAT_SOAK_K)
    mask = air.select_lasting(is_soaking, MIN_HEAT_SOAK_SECONDS)
    if not mask.any():
        return None
    description = (
        f"With the fan off, the air in the unit rose to {compute_masked_mean(casing_temp, mask):.1f} °C, "
        f"{compute_masked_mean(excess, mask):.1f} K above outdoor and return air, for "
        f"{format_duration(mask.sum() * trend.step)} with the heating valve commanded closed."
    )
    return Proof(ProofType.EXCESS_FLOW, mask, description, is_conclusive=True)


def _describe_mixing(air: AirPath, mixed: FloatArray, mask: BoolArray, fraction: float) -> str:
    trend = air.trend
    subject = (
        "Mixed air" if points.MIXED_AIR_TEMP in trend.points else "With idle coils, the air before the fan"
    )
    return (
        f"{subject} was {compute_masked_mean(mixed, mask):.1f} °C, with outdoor air at "
        f"{compute_masked_mean(air.outdoor_temp, mask):.1f} °C and return air at "
        f"{compute_masked_mean(trend[points.RETURN_AIR_TEMP], mask):.1f} °C, so about {fraction:.0%} of it "
        f"was outdoor air, for {format_duration(mask.sum() * trend.step)} with the damper commanded "
        f"{format_position(compute_masked_mean(trend[points.OUTDOOR_DAMPER_COMMAND], mask))}."
    )
