"""Reconstructs a faulty sensor's true values."""

from collections.abc import Sequence

import numpy as np

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.preprocessing.point_statistics import StatisticsByPoint
from portfolio.analysis.sensors.records import GapForecast
from portfolio.analysis.sensors.screening import ScreeningResult
from portfolio.analysis.sensors.step_detection import FORECAST_HISTORY_LENGTH, Forecaster
from portfolio.core.findings import Correction, Finding, Method, SensorSeries
from portfolio.core.timeseries import FloatArray

OFFSET_FAULTS = ("bias", "drift")
MAX_FORECAST_SECONDS, MAX_FORECAST_STEPS = 1800, 30  # a longer recursive forecast diverges
MIN_FORECAST_STD = 0.05  # fault scales
Z95 = 1.96


def forecast_gap_starts(
    forecaster: Forecaster, statistics: StatisticsByPoint, screening: ScreeningResult
) -> tuple[GapForecast, ...]:
    """Forecast the first samples of each interval that screening rejected, from the readings before it."""
    trend, forecasts = screening.trend, []
    step_count = min(max(MAX_FORECAST_SECONDS // trend.step, 1), MAX_FORECAST_STEPS)
    for finding in screening.findings:
        point = finding.component
        if finding.kind != "sensor" or point not in statistics or not finding.is_probable:
            continue
        scale = statistics[point].fault_scale
        preceding = trend[point][: trend.index(finding.start)] / scale
        history = preceding[-FORECAST_HISTORY_LENGTH:]
        if np.isfinite(history).sum() < FORECAST_HISTORY_LENGTH:
            continue
        # The error of a persistence forecast over recent samples bounds the forecaster's error.
        recent = preceding[np.isfinite(preceding)][-4 * (step_count + FORECAST_HISTORY_LENGTH) :]
        lags = np.minimum(np.arange(1, step_count + 1), len(recent) - 1)
        errors = np.array([np.sqrt(np.mean((recent[lag:] - recent[:-lag]) ** 2)) for lag in lags])
        values = forecaster(history[None], step_count)[0] * scale
        band = Z95 * np.maximum.accumulate(np.hypot(errors, MIN_FORECAST_STD)) * scale
        forecasts.append(
            GapForecast(point=point, start=finding.start, values=values.tolist(), band=band.tolist())
        )
    return tuple(forecasts)


def reconstruct_series(
    series: SensorSeries, evidence: Evidence, findings: Sequence[Finding]
) -> Correction | None:
    """Correct one sensor's day for the sensor faults among `findings`. Return None if it has none."""
    findings = [f for f in findings if f.kind == "sensor" and f.component == series.point]
    if not findings:
        return None
    times = series.start + series.step * np.arange(len(series.measured))
    corrected, band = series.measured.astype(np.float32), np.zeros(len(times), np.float32)
    method = np.full(len(times), Method.MEASURED, np.int8)
    # Offsets come first, so that a failed signal's interval overwrites them.
    for finding in sorted(findings, key=lambda f: f.fault not in OFFSET_FAULTS):
        mask = (times >= finding.start) & (times < finding.end)
        if finding.fault in OFFSET_FAULTS:
            shifted = corrected[mask] - _interpolate_offset(finding, findings, evidence, times[mask])
            corrected[mask] = _limit_correction(shifted, series.measured[mask], series.expected[mask])
            # The band still covers the value that the offset alone gives.
            band[mask] = Z95 * (finding.uncertainty or 0) + abs(corrected[mask] - shifted)
            method[mask] = Method.OFFSET
            continue
        corrected[mask], band[mask], method[mask] = (
            series.expected[mask],
            series.band[mask],
            Method.SOFT_SENSOR,
        )
        for forecast in evidence.gap_forecasts:
            if (forecast.point, forecast.start) == (series.point, finding.start):
                indexes = np.flatnonzero(mask)[: len(forecast.values)]
                values, widths = np.array([forecast.values, forecast.band])[:, : len(indexes)]
                is_narrower = ~(band[indexes] < widths)
                indexes = indexes[is_narrower]
                corrected[indexes], band[indexes] = values[is_narrower], widths[is_narrower]
                method[indexes] = Method.FORECAST
    is_corrected = method != Method.MEASURED
    corrected[is_corrected] = corrected[is_corrected].clip(
        *evidence.physical_ranges.get(series.point, (None, None))
    )
    is_unknown = np.isnan(corrected) & is_corrected
    band[is_unknown], method[is_unknown] = np.nan, Method.UNKNOWN
    return Correction(series.point, corrected, band, method)


def _limit_correction(corrected: FloatArray, measured: FloatArray, expected: FloatArray) -> FloatArray:
    """Keep each `corrected` value at most as far from `expected`, where that is known, as `measured` is."""
    distance = abs(measured - expected)
    return np.where(
        np.isnan(distance), corrected, np.clip(corrected, expected - distance, expected + distance)
    )


def _interpolate_offset(
    finding: Finding, findings: Sequence[Finding], evidence: Evidence, times: np.ndarray
) -> FloatArray:
    """Return the finding's offset at `times`. If it began as a ramp, it rises from the preceding offset."""
    equations, offset = evidence.normal_equations, finding.magnitude or 0.0
    preceding = (f for f in findings if f.fault in OFFSET_FAULTS and f.end == finding.start)
    initial_offset = next((f.magnitude or 0.0 for f in preceding), 0.0)
    for change in equations.change_points:
        point = equations.hypotheses[change.hypothesis_index].point
        if point == finding.component and change.onset == finding.start < change.ramp_end:
            return np.interp(times, [change.onset, change.ramp_end], [initial_offset, offset])
    return np.full(len(times), offset)
