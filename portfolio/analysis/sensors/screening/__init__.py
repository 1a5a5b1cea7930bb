"""Faults that show in a sensor's own readings: impossible, constant, missing or noisy values."""

from dataclasses import dataclass, replace

import numpy as np

from portfolio.analysis.interfaces import FaultType
from portfolio.analysis.preprocessing.point_statistics import StatisticsByPoint, estimate_noise_std
from portfolio.analysis.sensors.fault_types import (
    DROPOUT,
    FROZEN_FEED_ACTION,
    NO_TELEMETRY,
    NOISE,
    OUT_OF_RANGE,
    STUCK,
)
from portfolio.analysis.sensors.screening.dropouts import find_dropouts
from portfolio.analysis.sensors.screening.flatline import (
    detect_frozen_feed,
    find_concurrent_run,
    find_stuck_intervals,
)
from portfolio.analysis.sensors.screening.intervals import HIGH_CONFIDENCE, HOUR, FlaggedInterval
from portfolio.analysis.sensors.screening.noise import find_noisy_intervals, smooth_noise
from portfolio.analysis.sensors.screening.range_checks import detect_invalid_samples, find_invalid_intervals
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Finding
from portfolio.core.formatting import format_duration, format_reading
from portfolio.core.points import format_name
from portfolio.core.timeseries import DayWindow, FloatArray, Trend, find_true_runs

MIN_RELATIVE_NOISE = 0.6  # of the noisiest sensor's level; weaker noise has passed through a control loop

type _Flag = tuple[str, FaultType, FlaggedInterval]  # the first element is the point


@dataclass(frozen=True)
class ScreeningResult:
    trend: Trend  # with the rejected samples set to NaN
    findings: tuple[Finding, ...]


def screen_sensors(
    machine: Equipment, day: DayWindow, running: FloatArray, statistics: StatisticsByPoint
) -> ScreeningResult:
    """Check each sensor over `day.trend`. `running` is 1, 0 or NaN per sample; `statistics` may be empty."""
    raw, sensors = day.trend, machine.sensors
    trend = replace(raw, values=raw.values.copy(order="F"))  # column-major, since it is read point by point
    readings = np.array([raw[point] for point in sensors]).reshape(len(sensors), len(raw))
    is_frozen = detect_frozen_feed(readings, raw.step)
    is_feed_active = np.isfinite(readings).any(axis=0) & ~is_frozen
    trend.values[is_frozen] = np.nan
    flags: list[_Flag] = []
    for point in sensors:
        is_invalid, is_logged = (
            detect_invalid_samples(machine, point, trend[point]),
            np.isfinite(trend[point]),
        )
        trend[point][is_invalid] = np.nan
        intervals = (
            (OUT_OF_RANGE, find_invalid_intervals(is_invalid, is_logged, raw.step)),
            (DROPOUT, find_dropouts(is_logged, is_feed_active, running, raw.step)),
            (
                STUCK,
                find_stuck_intervals(
                    machine, point, trend, running, statistics.get(point), raw.index(day.start)
                ),
            ),
            (NOISE, find_noisy_intervals(point, raw, sensors, statistics)),
        )
        flags += [(point, fault_type, interval) for fault_type, found in intervals for interval in found]
    flags = _add_concurrent_runs(
        flags, trend, [p for p in sensors if machine.points[p].quantity == "temperature"]
    )
    for point, fault_type, (start, stop, confidence) in flags:
        if confidence == HIGH_CONFIDENCE:
            values = trend[point][start:stop]
            values[:] = smooth_noise(values, raw.step, statistics[point]) if fault_type is NOISE else np.nan
    findings = [_build_frozen_feed_finding(raw, start, stop) for start, stop in find_true_runs(is_frozen)]
    findings += _drop_propagated_noise([_build_finding(machine, raw, *flag) for flag in flags], statistics)
    return ScreeningResult(
        trend, tuple(one.replace(start=max(one.start, day.start)) for one in findings if one.end > day.start)
    )


def _add_concurrent_runs(flags: list[_Flag], trend: Trend, sensors: list[str]) -> list[_Flag]:
    """Flag those of `sensors` that froze together with a stuck one, even if their runs are plausible."""
    stuck = {point: one for point, kind, one in flags if kind is STUCK and one.confidence == HIGH_CONFIDENCE}
    added = {
        point: run
        for interval in stuck.values()
        for point in sensors
        if point not in stuck and (run := find_concurrent_run(trend[point], interval))
    }
    kept = [
        (point, kind, interval) for point, kind, interval in flags if not (kind is STUCK and point in added)
    ]
    return kept + [(point, STUCK, run) for point, run in added.items()]


def _drop_propagated_noise(findings: list[Finding], statistics: StatisticsByPoint) -> list[Finding]:
    levels = {
        f: (f.magnitude or 0) / statistics[f.component].fault_scale
        for f in findings
        if f.fault == NOISE.fault
    }
    return [f for f in findings if f not in levels or levels[f] > MIN_RELATIVE_NOISE * max(levels.values())]


def _build_finding(
    machine: Equipment, trend: Trend, point: str, fault_type: FaultType, interval: FlaggedInterval
) -> Finding:
    start, stop, confidence = interval
    values, magnitude = trend[point][start:stop], None
    if fault_type is NOISE:
        magnitude = float(np.median(estimate_noise_std(values, trend.step)))
        behaviour = f"fluctuated by {format_reading(machine.points[point], magnitude, True)} between samples"
    elif fault_type is DROPOUT:
        behaviour = "had no samples, while the machine's other sensors reported,"
    else:
        reading = format_reading(machine.points[point], values[0])
        behaviour = (
            f"read exactly {reading}"
            if fault_type is STUCK
            else f"gave impossible readings, such as {reading},"
        )
    why = f"The {format_name(point)} sensor {behaviour} for {_format_length(trend, start, stop)}."
    return fault_type.build_finding(
        trend.get_time(start),
        trend.get_time(stop),
        why,
        component=point,
        magnitude=magnitude,
        confidence=confidence,
    )


def _build_frozen_feed_finding(trend: Trend, start: int, stop: int) -> Finding:
    why = f"Every sensor repeated its last value for {_format_length(trend, start, stop)}."
    return NO_TELEMETRY.build_finding(
        trend.get_time(start), trend.get_time(stop), why, action=FROZEN_FEED_ACTION
    )


def _format_length(trend: Trend, start: int, stop: int) -> str:
    seconds = (stop - start) * trend.step
    return "the whole day" if seconds > 23.5 * HOUR else format_duration(seconds)
