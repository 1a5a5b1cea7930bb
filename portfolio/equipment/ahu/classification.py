"""The classifier's daily diagnosis of an air handler: a damper, a valve, a biased sensor, or no fault."""

from collections.abc import Sequence

import numpy as np

from portfolio.analysis.air_side import CLOSED_THRESHOLD, FULLY_OPEN_THRESHOLD, compute_outdoor_air_fraction
from portfolio.analysis.classifier import Classifier, Diagnosis
from portfolio.analysis.sensors.relations import DEFAULT_ROOM_TEMP_C
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Finding
from portfolio.core.timeseries import BoolArray, FloatArray, Trend
from portfolio.equipment.ahu.classifier_features import (
    COMMANDS,
    SEGMENT_COUNT,
    TEMPERATURES,
    Indexes,
    Observation,
    SegmentMeans,
    compute_segment_means,
    encode_features,
    select_steady_state_samples,
)

ACTUATORS = ("outdoor_damper", "cooling_valve", "heating_valve")  # in the order of COMMANDS
# The network's classes. The first is a healthy day.
CLASSES = (
    ("", "none"),
    *((actuator, fault) for actuator in ACTUATORS for fault in ("stuck", "leaking")),
    *((sensor, "bias") for sensor in TEMPERATURES),
)
MIN_CLASS_PROBABILITY = 0.02  # a less likely class is not stored
MIN_KNOWN_SEGMENT_RATIO = 0.25  # for a point to count as known on a day
MIN_SUSTAINED_HOURS = 1.5
MISSING_LEVEL = -9.0  # ranks below every position and flag

# The limits of detection, which decide whether a day can clear a fault. Positions are from 0 to 1.
MAX_UNNOTICED_MIXING_ERROR_K = 2.0
MIXING_ERROR_STD_COUNT, COIL_ERROR_STD_COUNT = 3, 2
MIN_TEMP_SPREAD_K = 0.1  # avoids a division by zero
LEARNT_DAMPER_CURVE_ERROR, UNKNOWN_DAMPER_CURVE_ERROR = 0.1, 0.25
MEASURED_FRACTION_ERROR = 0.08
MIN_MODULATING_COMMAND = 0.1
MAX_POSITION_SEEN_AT_SATURATION = 0.7  # a valve stuck further open gives nearly its full output
VALVE_POSITION_ERROR, OPPOSED_VALVE_POSITION_ERROR = 0.3, 0.5
ABOVE_ALL_POSITIONS = 2.0


def classify_days(
    classifier: Classifier, machine: Equipment, observations: Sequence[Observation]
) -> list[Diagnosis | None]:
    """Return a diagnosis for each day, or None where there is too little running or too few points."""
    diagnoses: list[Diagnosis | None] = [None] * len(observations)
    if machine.type.classifier is None:
        return diagnoses
    usable_days = [
        (index, samples)
        for index, day in enumerate(observations)
        if len(samples := select_steady_state_samples(machine, day))
    ]
    if not usable_days:
        return diagnoses
    days = compute_segment_means([(machine, observations[index], samples) for index, samples in usable_days])
    class_mask = compute_class_mask(days)
    prediction = classifier.predict(encode_features(days), class_mask)
    ranges = _compute_undetectable_ranges(days)
    for row, (index, samples) in enumerate(usable_days):
        components = {
            component
            for (component, _), is_possible in zip(CLASSES, class_mask[row], strict=True)
            if is_possible
        }
        if components.isdisjoint(ACTUATORS):
            continue
        trend, active_probability = observations[index].trend, prediction.fault_active_probability[row]
        interval = _compute_active_interval(trend, samples, active_probability)
        diagnoses[index] = Diagnosis(
            causes=_build_causes(prediction.probability[row], prediction.magnitude[row], interval),
            healthy_probability=round(float(prediction.probability[row, 0]), 4),
            undetectable_ranges={
                name: bounds[row].tolist() for name, bounds in ranges.items() if name in components
            },
            has_baseline=bool(np.isfinite(days.means["coil"][row]).any()),
        )
    return diagnoses


def is_detectable(diagnosis: Diagnosis, finding: Finding) -> bool:
    """Return whether the actuator fault of an earlier `finding` would show on the day of `diagnosis`."""
    if finding.component not in diagnosis.undetectable_ranges:
        return False
    low, high = diagnosis.undetectable_ranges[finding.component]
    # A valve that gives too little may be shut, whatever position was estimated for it.
    may_be_shut = finding.alternative is not None and finding.alternative.fault == "unavailable"
    position = 0.0 if may_be_shut else finding.magnitude or 0.0
    return position > high or (position < low and finding.fault != "leaking")


def compute_class_mask(days: SegmentMeans) -> BoolArray:
    """Return day × class: False for a part that the unit lacks, or that the day's points cannot assess."""
    is_known = {
        name: np.isfinite(days.means[name]).mean(axis=1) >= MIN_KNOWN_SEGMENT_RATIO
        for name in TEMPERATURES + COMMANDS
    }
    has_coil_temps = is_known[points.SUPPLY_AIR_TEMP] & (
        is_known[points.MIXED_AIR_TEMP] | is_known[points.OUTDOOR_AIR_TEMP] | is_known[points.RETURN_AIR_TEMP]
    )
    # Supply air stands in for mixed air only while the coils idle, or with a baseline for what they do.
    has_mixed_temp = (
        _compute_sustained_level(days, _is_mixed_air_observable(days) | np.isfinite(days.means["coil"])) > 0
    )
    has_damper = is_known[points.OUTDOOR_DAMPER_COMMAND] & ~days.outdoor_air_only
    is_known["outdoor_damper"] = has_damper & is_known[points.OUTDOOR_AIR_TEMP] & has_mixed_temp
    is_known["cooling_valve"] = is_known[points.COOLING_VALVE_COMMAND] & days.has_cooling & has_coil_temps
    is_known["heating_valve"] = is_known[points.HEATING_VALVE_COMMAND] & days.has_heating & has_coil_temps
    is_known[""] = np.ones_like(has_coil_temps)
    return np.column_stack([is_known[component] for component, _ in CLASSES])


def _build_causes(
    probability: FloatArray, magnitude: FloatArray, interval: tuple[int, int]
) -> tuple[Finding, ...]:
    causes = []
    for index in np.argsort(-probability[1:]) + 1:
        if probability[index] < MIN_CLASS_PROBABILITY:
            break
        (component, fault), size = CLASSES[index], float(magnitude[index])
        is_actuator = component in ACTUATORS
        causes.append(
            Finding(
                kind="mechanical" if is_actuator else "sensor",
                component=component,
                fault=fault,
                start=interval[0],
                end=interval[1],
                magnitude=round(min(max(size, 0), 1) if is_actuator else size, 2),
                confidence=round(float(probability[index]), 4),
            )
        )
    return tuple(causes)


def _compute_active_interval(trend: Trend, samples: Indexes, probability: FloatArray) -> tuple[int, int]:
    """Return the interval of the segments whose `probability` is at least half of the day's highest."""
    first, last = np.flatnonzero(probability >= probability.max() / 2)[[0, -1]]
    start, end = first * len(samples) // SEGMENT_COUNT, -(-(last + 1) * len(samples) // SEGMENT_COUNT)
    return trend.get_time(samples[start]), trend.get_time(samples[end - 1] + 1)


def _compute_sustained_level(days: SegmentMeans, values: FloatArray | BoolArray) -> FloatArray:
    """Return, for each day, the highest level that `values` reach for MIN_SUSTAINED_HOURS in total."""
    rank = np.minimum(np.ceil(MIN_SUSTAINED_HOURS * SEGMENT_COUNT / days.hours), SEGMENT_COUNT).astype(int)
    return np.sort(np.where(np.isnan(values), MISSING_LEVEL, values), axis=1)[np.arange(len(values)), -rank]


def _is_closed(days: SegmentMeans, command: str) -> BoolArray:
    return ~(days.means[command] > CLOSED_THRESHOLD)


def _is_mixed_air_observable(days: SegmentMeans) -> BoolArray:
    is_idle = _is_closed(days, points.COOLING_VALVE_COMMAND) & _is_closed(days, points.HEATING_VALVE_COMMAND)
    return np.isfinite(days.means[points.MIXED_AIR_TEMP]) | is_idle


def _compute_undetectable_ranges(days: SegmentMeans) -> dict[str, FloatArray]:
    """Return, by actuator, the positions at which it could have stayed unnoticed, as day × (low, high)."""
    bounds = {
        "outdoor_damper": _compute_damper_bounds(days),
        "cooling_valve": _compute_valve_bounds(
            days, points.COOLING_VALVE_COMMAND, points.HEATING_VALVE_COMMAND
        ),
        "heating_valve": _compute_valve_bounds(
            days, points.HEATING_VALVE_COMMAND, points.COOLING_VALVE_COMMAND
        ),
    }
    return {
        name: np.column_stack([_compute_sustained_level(days, low), -_compute_sustained_level(days, -high)])
        .astype(float)
        .round(2)
        for name, (low, high) in bounds.items()
    }


def _compute_damper_bounds(days: SegmentMeans) -> tuple[FloatArray, FloatArray]:
    """Bound the damper by the measured outdoor air fraction, or else by its command."""
    means = days.means
    outdoor_temp, return_temp = means[points.OUTDOOR_AIR_TEMP], means[points.RETURN_AIR_TEMP]
    spread = np.abs(outdoor_temp - np.where(np.isnan(return_temp), DEFAULT_ROOM_TEMP_C, return_temp))
    unnoticed_error = np.where(
        _is_mixed_air_observable(days),
        np.fmin(MIXING_ERROR_STD_COUNT * means["mixing_sd"], MAX_UNNOTICED_MIXING_ERROR_K),
        COIL_ERROR_STD_COUNT * means["coil_sd"],
    )
    is_unlearnt = np.isnan(means["mixing"]) & np.isnan(means["coil"])
    error = np.where(is_unlearnt, UNKNOWN_DAMPER_CURVE_ERROR, LEARNT_DAMPER_CURVE_ERROR)
    error = error + unnoticed_error / np.maximum(spread, MIN_TEMP_SPREAD_K)
    fraction = compute_outdoor_air_fraction(means[points.MIXED_AIR_TEMP], outdoor_temp, return_temp)
    position = np.where(np.isnan(fraction), means[points.OUTDOOR_DAMPER_COMMAND], fraction)
    error = np.where(np.isnan(fraction), error, MEASURED_FRACTION_ERROR)
    return position - error, position + error


def _compute_valve_bounds(days: SegmentMeans, name: str, opposing_name: str) -> tuple[FloatArray, FloatArray]:
    """A stuck valve drives its loop to one end, so one that modulates is tested at every position."""
    command = days.means[name]
    low = np.where(command > MIN_MODULATING_COMMAND, ABOVE_ALL_POSITIONS, np.nan)
    is_unopposed = _is_closed(days, opposing_name) | np.isfinite(days.means["coil"])
    high = np.where(
        is_unopposed,
        np.where(command <= CLOSED_THRESHOLD, 0, command + VALVE_POSITION_ERROR),
        command + OPPOSED_VALVE_POSITION_ERROR,
    )
    return np.where(command >= FULLY_OPEN_THRESHOLD, MAX_POSITION_SEEN_AT_SATURATION, low), high
