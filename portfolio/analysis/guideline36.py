"""Fault conditions 1 to 15 of ASHRAE Guideline 36-2021, section 5.16.14, for multiple-zone air handlers."""

from dataclasses import dataclass
from math import ceil, hypot

import numpy as np

from portfolio.analysis.air_side import (
    CLOSED_THRESHOLD,
    ECONOMIZING_THRESHOLD,
    FAN_HEAT_K,
    compute_outdoor_air_fraction,
    get_fan_speed,
    get_supply_air_setpoints,
    get_valve_command,
    has_component,
)
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Record
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.points import (
    DUCT_STATIC_PRESSURE,
    MIXED_AIR_TEMP,
    OUTDOOR_AIR_TEMP,
    RETURN_AIR_TEMP,
    SUPPLY_AIR_TEMP,
)
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray, Trend, find_true_runs

# The guideline's default tolerances and delays, converted from °F and inches of water.
SUPPLY_AIR_TOLERANCE_K = RETURN_AIR_TOLERANCE_K = 2 / 1.8
MIXED_AIR_TOLERANCE_K = OUTDOOR_AIR_TOLERANCE_K = 5 / 1.8
OUTDOOR_FRACTION_TOLERANCE = 0.30
FAN_SPEED_TOLERANCE = 0.05
DUCT_PRESSURE_TOLERANCE_PA = 24.9
FULL_COMMAND = 0.99
MAX_STATE_CHANGES_PER_HOUR = 7
AVERAGING_SECONDS, MODE_DELAY_SECONDS, ALARM_DELAY_SECONDS = 5 * 60, 30 * 60, 30 * 60

CHUNK_SAMPLE_COUNT = 20_000  # a chunk of this size fits the CPU cache
CHUNK_OVERLAP_SECONDS = 2 * 3600  # exceeds the distance over which one sample affects another's result

AVERAGED_POINTS = (SUPPLY_AIR_TEMP, MIXED_AIR_TEMP, RETURN_AIR_TEMP, OUTDOOR_AIR_TEMP, DUCT_STATIC_PRESSURE)
OUTDOOR_DAMPER, COOLING_VALVE, HEATING_VALVE = "outdoor_damper", "cooling_valve", "heating_valve"
MIXING_SENSORS = (MIXED_AIR_TEMP, RETURN_AIR_TEMP, OUTDOOR_AIR_TEMP)
COIL_SENSORS = (SUPPLY_AIR_TEMP, MIXED_AIR_TEMP)
VALVES = (COOLING_VALVE, HEATING_VALVE)
MIXING_TEMPLATE = "mixed air averaged {mixed_temp:.1f} °C, with outdoor air at {outdoor_temp:.1f} °C"
SUPPLY_TEMPLATE = "supply air averaged {supply_temp:.1f} °C"
COIL_TEMPLATE = SUPPLY_TEMPLATE + ", against mixed air at {mixed_temp:.1f} °C"
# For each condition: a description template over the fields of `_Measurements`, and its possible causes.
CONDITIONS: dict[int, tuple[str, tuple[str, ...]]] = {
    1: (
        "duct pressure averaged {pressure:.0f} Pa, against a set point of {pressure_setpoint:.0f} Pa, "
        "with the fan at full speed",
        ("supply_fan", DUCT_STATIC_PRESSURE),
    ),
    2: (MIXING_TEMPLATE + " and return air at {return_temp:.1f} °C: colder than both", MIXING_SENSORS),
    3: (MIXING_TEMPLATE + " and return air at {return_temp:.1f} °C: warmer than both", MIXING_SENSORS),
    4: ("the unit changed operating state {state_changes:.0f} times an hour", (*VALVES, OUTDOOR_DAMPER)),
    5: (COIL_TEMPLATE + ", while heating", (*COIL_SENSORS, *VALVES, "hot_water")),
    6: (
        "mixed air was {outdoor_fraction:.0%} outdoor air, against a minimum of {min_outdoor_fraction:.0%}",
        (OUTDOOR_DAMPER, *MIXING_SENSORS),
    ),
    7: (
        SUPPLY_TEMPLATE + ", against a set point of {heating_setpoint:.1f} °C, in full heating",
        (SUPPLY_AIR_TEMP, *VALVES, "hot_water"),
    ),
    8: (COIL_TEMPLATE + ", with no valve open", (*COIL_SENSORS, *VALVES)),
    9: (
        "outdoor air at {outdoor_temp:.1f} °C was too warm to hold {cooling_setpoint:.1f} °C, "
        "yet no valve opened",
        (SUPPLY_AIR_TEMP, OUTDOOR_AIR_TEMP, COOLING_VALVE),
    ),
    10: (MIXING_TEMPLATE + " and the damper open", (OUTDOOR_DAMPER, MIXED_AIR_TEMP, OUTDOOR_AIR_TEMP)),
    11: (
        "outdoor air at {outdoor_temp:.1f} °C was cold enough to hold {cooling_setpoint:.1f} °C, "
        "yet cooling was on",
        (SUPPLY_AIR_TEMP, OUTDOOR_AIR_TEMP, HEATING_VALVE, OUTDOOR_DAMPER),
    ),
    12: (COIL_TEMPLATE + ", while cooling", (*COIL_SENSORS, *VALVES, "chilled_water")),
    13: (
        SUPPLY_TEMPLATE + ", against a set point of {cooling_setpoint:.1f} °C, in full cooling",
        (SUPPLY_AIR_TEMP, *VALVES, "chilled_water"),
    ),
    14: (COIL_TEMPLATE + ", with the cooling valve closed", (*COIL_SENSORS, COOLING_VALVE)),
    15: (COIL_TEMPLATE + ", with the heating valve closed", (*COIL_SENSORS, HEATING_VALVE)),
}


class FaultCondition(Record):
    """A fault condition that held on one day."""

    number: int
    description: str
    possible_causes: tuple[str, ...]  # components and sensors


@dataclass(frozen=True)
class _OperatingStates:
    """Masks of operating states 1 to 4. `known` also includes state 5, which is any other combination."""

    heating: BoolArray
    free_cooling: BoolArray
    economizer_and_cooling: BoolArray
    mechanical_cooling: BoolArray
    known: BoolArray


@dataclass(frozen=True)
class _Measurements:
    """The operands of the equations, in °C, Pa and fractions. Sensor values are five-minute means."""

    supply_temp: FloatArray
    mixed_temp: FloatArray
    return_temp: FloatArray
    outdoor_temp: FloatArray
    pressure: FloatArray
    pressure_setpoint: FloatArray
    heating_setpoint: FloatArray
    cooling_setpoint: FloatArray
    outdoor_fraction: FloatArray
    min_outdoor_fraction: FloatArray
    state_changes: FloatArray  # in the preceding hour


def fault_conditions(machine: Equipment, trend: Trend, running: FloatArray) -> dict[int, BoolArray]:
    """Evaluate every fault condition.

    Args:
        machine: The air handler.
        trend: Its samples, in stored units.
        running: The run state of each sample: 1, 0, or NaN if unknown. Shape `(len(trend),)`.

    Returns:
        For each condition number, a mask of shape `(len(trend),)` that marks the intervals in which the
        condition held for at least the alarm delay. Condition 4 needs eight samples an hour, so it never
        holds at a step of 10 minutes or more.
    """
    masks = {number: np.zeros(len(trend), bool) for number in CONDITIONS}
    overlap = ceil(CHUNK_OVERLAP_SECONDS / trend.step)
    for first in range(0, len(trend), CHUNK_SAMPLE_COUNT):
        start, end = max(first - overlap, 0), first + CHUNK_SAMPLE_COUNT + overlap
        chunk = trend.between(trend.get_time(start), trend.get_time(end))
        for number, mask in _evaluate_conditions(machine, chunk, running[start:end] == 1)[0].items():
            masks[number][first : first + CHUNK_SAMPLE_COUNT] = mask[first - start :][:CHUNK_SAMPLE_COUNT]
    return masks


def describe_fault_conditions(
    machine: Equipment, day: DayWindow, running: FloatArray
) -> tuple[FaultCondition, ...]:
    """Describe the conditions that held on `day`. `running` covers all of `day.trend`."""
    masks, measurements = _evaluate_conditions(machine, day.trend, running == 1)
    first = day.trend.index(day.start)
    conditions = []
    for number, mask in masks.items():
        if sample_count := int(np.count_nonzero(mask[first:])):
            template, causes = CONDITIONS[number]
            means = {
                name: compute_masked_mean(values[first:], mask[first:])
                for name, values in vars(measurements).items()
                if f"{{{name}:" in template
            }
            duration = format_duration(sample_count * day.trend.step)
            description = f"Guideline 36 condition {number} held for {duration}: {template.format(**means)}."
            causes = tuple(cause for cause in causes if has_component(machine, cause))
            conditions.append(FaultCondition(number=number, description=description, possible_causes=causes))
    return tuple(conditions)


def _evaluate_conditions(
    machine: Equipment, trend: Trend, is_running: BoolArray
) -> tuple[dict[int, BoolArray], _Measurements]:
    states = _classify_operating_states(machine, trend, is_running)
    measurements = _collect_measurements(machine, trend, is_running, states)
    is_evaluated = states.known & _compute_mode_delay_mask(trend, is_running)
    min_sample_count = ceil(ALARM_DELAY_SECONDS / trend.step)
    masks = {
        number: drop_short_runs(mask & is_evaluated, min_sample_count)
        for number, mask in _evaluate_equations(machine, trend, measurements, states).items()
    }
    return masks, measurements


def _evaluate_equations(
    machine: Equipment, trend: Trend, values: _Measurements, states: _OperatingStates
) -> dict[int, BoolArray]:
    """Evaluate each equation, using mixed and supply air as each coil's entering and leaving air."""
    is_full_heating = get_valve_command(machine, trend, "heating") >= FULL_COMMAND
    is_full_cooling = get_valve_command(machine, trend, "cooling") >= FULL_COMMAND
    is_full_speed = trend[points.SUPPLY_FAN_SPEED] >= FULL_COMMAND - FAN_SPEED_TOLERANCE
    uses_cooling_coil = states.economizer_and_cooling | states.mechanical_cooling
    is_cooling = states.free_cooling | uses_cooling_coil

    supply, mixed, outdoor = values.supply_temp, values.mixed_temp, values.outdoor_temp
    min_mixed = np.minimum(values.return_temp - RETURN_AIR_TOLERANCE_K, outdoor - OUTDOOR_AIR_TOLERANCE_K)
    max_mixed = np.maximum(values.return_temp + RETURN_AIR_TOLERANCE_K, outdoor + OUTDOOR_AIR_TOLERANCE_K)
    coil_rise = supply - FAN_HEAT_K - mixed
    outdoor_excess = outdoor - (values.cooling_setpoint - FAN_HEAT_K)
    fraction_error = np.abs(values.outdoor_fraction - values.min_outdoor_fraction)

    coil_rss_tolerance = hypot(SUPPLY_AIR_TOLERANCE_K, MIXED_AIR_TOLERANCE_K)
    coil_sum_tolerance = SUPPLY_AIR_TOLERANCE_K + MIXED_AIR_TOLERANCE_K
    mixing_rss_tolerance = hypot(MIXED_AIR_TOLERANCE_K, OUTDOOR_AIR_TOLERANCE_K)
    outdoor_sum_tolerance = OUTDOOR_AIR_TOLERANCE_K + SUPPLY_AIR_TOLERANCE_K
    return {
        1: is_full_speed & (values.pressure < values.pressure_setpoint - DUCT_PRESSURE_TOLERANCE_PA),
        2: mixed + MIXED_AIR_TOLERANCE_K < min_mixed,
        3: mixed - MIXED_AIR_TOLERANCE_K > max_mixed,
        4: values.state_changes > MAX_STATE_CHANGES_PER_HOUR,
        5: states.heating & (coil_rise <= -coil_sum_tolerance),
        6: (states.heating | states.mechanical_cooling) & (fraction_error > OUTDOOR_FRACTION_TOLERANCE),
        7: states.heating & is_full_heating & (supply < values.heating_setpoint - SUPPLY_AIR_TOLERANCE_K),
        8: states.free_cooling & (np.abs(coil_rise) > coil_rss_tolerance),
        9: states.free_cooling & (outdoor_excess > outdoor_sum_tolerance),
        10: states.economizer_and_cooling & (np.abs(mixed - outdoor) > mixing_rss_tolerance),
        11: states.economizer_and_cooling & (outdoor_excess < -outdoor_sum_tolerance),
        12: is_cooling & (coil_rise >= coil_sum_tolerance),
        13: uses_cooling_coil & is_full_cooling & (supply > values.cooling_setpoint + SUPPLY_AIR_TOLERANCE_K),
        14: ("cooling" in machine.coils)
        & (states.heating | states.free_cooling)
        & (mixed - supply >= coil_rss_tolerance + FAN_HEAT_K),
        15: ("heating" in machine.coils) & is_cooling & (coil_rise >= coil_rss_tolerance),
    }


def _classify_operating_states(machine: Equipment, trend: Trend, is_running: BoolArray) -> _OperatingStates:
    heating_command = get_valve_command(machine, trend, "heating")
    cooling_command = get_valve_command(machine, trend, "cooling")
    is_heating, is_cooling = heating_command > CLOSED_THRESHOLD, cooling_command > CLOSED_THRESHOLD
    known = is_running & ~np.isnan(heating_command + cooling_command)
    heating, cooling = known & is_heating & ~is_cooling, known & is_cooling & ~is_heating
    idle = known & ~is_heating & ~is_cooling
    if points.OUTDOOR_DAMPER_COMMAND not in trend.points:
        return _OperatingStates(heating, idle, np.zeros_like(known), cooling, known)
    damper = trend[points.OUTDOOR_DAMPER_COMMAND]
    min_position = estimate_minimum_damper_position(machine, damper, heating | cooling)
    is_above_minimum = damper > min_position + CLOSED_THRESHOLD
    is_economizing = damper >= ECONOMIZING_THRESHOLD
    known &= ~np.isnan(damper)
    return _OperatingStates(
        heating=known & heating & ~is_above_minimum,
        free_cooling=idle & is_above_minimum,
        economizer_and_cooling=cooling & is_economizing,
        mechanical_cooling=known & cooling & ~is_economizing,
        known=known,
    )


def estimate_minimum_damper_position(machine: Equipment, damper: FloatArray, uses_coil: BoolArray) -> float:
    """Return the median `damper` command (0 to 1) while one coil is in use without the economizer.

    `uses_coil` has the shape of `damper`. Without such samples, return `machine.min_outdoor_air`, or 0.
    """
    positions = damper[uses_coil & (damper < ECONOMIZING_THRESHOLD)]
    if not len(positions):
        return machine.min_outdoor_air or 0.0
    middle = len(positions) // 2
    return float(np.partition(positions, middle)[middle])


def compute_min_outdoor_fraction(machine: Equipment, trend: Trend) -> FloatArray:
    """Return the outdoor air fraction (0 to 1) that supplies the minimum outdoor airflow at each sample.

    `machine.min_outdoor_air` is the fraction at design airflow, so the result rises as airflow falls. Airflow
    is measured, or else proportional to fan speed. The result is NaN if no minimum is configured.
    """
    if machine.min_outdoor_air is None:
        return np.full(len(trend), np.nan)
    if machine.design_air_flow and points.SUPPLY_AIR_FLOW in trend.points:
        flow_ratio = trend[points.SUPPLY_AIR_FLOW] / machine.design_air_flow
    else:
        flow_ratio = get_fan_speed(trend)
    return np.minimum(machine.min_outdoor_air / np.where(flow_ratio > 0, flow_ratio, np.nan), 1)


def _collect_measurements(
    machine: Equipment, trend: Trend, is_running: BoolArray, states: _OperatingStates
) -> _Measurements:
    supply_temp, mixed_temp, return_temp, outdoor_temp, pressure = _compute_rolling_means(trend, is_running)
    return _Measurements(
        supply_temp,
        mixed_temp,
        return_temp,
        outdoor_temp,
        pressure,
        trend[points.DUCT_STATIC_PRESSURE_SETPOINT],
        *get_supply_air_setpoints(trend),
        outdoor_fraction=compute_outdoor_air_fraction(mixed_temp, outdoor_temp, return_temp),
        min_outdoor_fraction=compute_min_outdoor_fraction(machine, trend),
        state_changes=_count_state_changes_per_hour(states, trend.step),
    )


def _compute_rolling_means(trend: Trend, is_running: BoolArray) -> FloatArray:
    """Return trailing means of `AVERAGED_POINTS` over running samples. Shape `(point, time)`."""
    values = np.array([trend[name] for name in AVERAGED_POINTS])
    window_size = ceil(AVERAGING_SECONDS / trend.step)
    if window_size == 1:
        return values
    is_valid = ~np.isnan(values) & is_running
    np.copyto(values, 0, where=~is_valid)
    total, count = values.copy(), is_valid.astype(np.uint16)
    for lag in range(1, window_size):
        total[:, lag:] += values[:, :-lag]
        count[:, lag:] += is_valid[:, :-lag]
    with np.errstate(invalid="ignore"):
        return np.divide(total, count, out=total)


def _count_state_changes_per_hour(states: _OperatingStates, step: int) -> FloatArray:
    is_change = np.zeros_like(states.known)
    for state in (
        states.heating,
        states.free_cooling,
        states.economizer_and_cooling,
        states.mechanical_cooling,
    ):
        is_change[1:] |= state[1:] != state[:-1]
    is_change[1:] &= states.known[1:] & states.known[:-1]
    counts = np.cumsum(is_change, dtype=np.float32)
    window_size = ceil(3600 / step)
    counts[window_size:] -= counts[:-window_size].copy()
    return counts


def _compute_mode_delay_mask(trend: Trend, is_running: BoolArray) -> BoolArray:
    """Mark the running samples past the mode delay, which follows a fan start or a change of occupancy."""
    occupied = trend[points.OCCUPIED]
    is_mode_change = (is_running[1:] & ~is_running[:-1]) | (np.abs(np.diff(occupied)) >= 0.5)
    mask, delay_sample_count = is_running.copy(), ceil(MODE_DELAY_SECONDS / trend.step)
    for first in (np.flatnonzero(is_mode_change) + 1).tolist():
        mask[first : first + delay_sample_count] = False
    return mask


def drop_short_runs(mask: BoolArray, min_length: int) -> BoolArray:
    """Return `mask` without its runs of fewer than `min_length` consecutive True values."""
    result = np.zeros(len(mask), bool)
    if np.count_nonzero(mask) >= min_length:
        for first, last in find_true_runs(mask):
            if last - first >= min_length:
                result[first:last] = True
    return result
