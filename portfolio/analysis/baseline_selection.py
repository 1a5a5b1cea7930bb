"""Selects the days on which an equipment model is trained.

The first model fitted to a baseline is its *reference model*. Retraining adds later days, and always tests
them against the reference model, never against a retrained one. Otherwise each model would accept a little
more of a slow drift than the one before.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import batched, islice

import numpy as np
from scipy import ndimage

from portfolio.analysis.assessment import BaselineModel, assess_days
from portfolio.analysis.classifier import DETECTION_THRESHOLD, Classifier
from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.records import NormalEquations
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray, get_day_bounds

DayReader = Callable[[date], DayWindow]
ModelFitter = Callable[[Sequence[DayWindow]], BaselineModel | None]

MAX_BASELINE_DAYS = 120
SEED_DAY_COUNT = 7  # an automatic baseline accepts its first days, and tests later days against them
MAX_INITIAL_DAYS = 28  # later days are analysed before a model is trained on them
ASSESSMENT_BATCH_DAYS = 30
MIN_DAYS_FOR_DAILY_SPLIT = 4  # with fewer days, the validation set is part of a day
MAX_VALIDATION_DAYS = 8
MAX_BAD_SIGNAL_FRACTION = 0.1  # of a day's steady-state interval; screening removes those samples

# Offsets are fractions of the sensor's fault threshold. Half a threshold is no fault yet, but a model that
# learnt it would report a drift late.
SHIFT_OFFSET = 0.5
RECOVERY_OFFSET = 0.25
SHIFT_Z_SCORE = 2.0  # for one day's estimate
SUSTAINED_SHIFT_Z_SCORE = 1.5  # for a window's mean, against the standard deviation of one day's estimate
SHIFT_WINDOW_DAYS = 7
SHIFT_MARGIN_DAYS = 28  # also rejected before a shift, since a drift begins before it can be measured
MIN_INFORMATION = 1e-9


@dataclass(frozen=True)
class DayHistory:
    """What is known about the days of one machine before training."""

    analysed: frozenset[date] = frozenset()
    faulty: frozenset[date] = frozenset()  # a fault was open; these are never selected automatically
    labelled_faulty: frozenset[date] = frozenset()  # also removed from a configured baseline
    confirmed_healthy: frozenset[date] = frozenset()  # false alarms that a user added to the baseline


@dataclass(frozen=True)
class ExtendedBaseline:
    days: list[DayWindow]
    rejected_dates: frozenset[date]  # faulty, or within a sustained shift: no model may keep these


def select_initial_baseline(
    machine: Equipment,
    dates: Sequence[date],
    read_day: DayReader,
    history: DayHistory,
    classifier: Classifier,
    fit_model: ModelFitter,
) -> list[DayWindow]:
    """Return the training days of a reference model, in order. `dates` are the days with data, in order."""
    usable_dates = [day for day in dates if day not in history.labelled_faulty]
    if machine.baseline is not None:
        days = _load_configured_baseline(machine, usable_dates, read_day)
    else:
        candidates = [day for day in usable_dates if day not in history.faulty]
        days = _select_automatic_baseline(machine, candidates, read_day, classifier, fit_model)
    return _add_confirmed_days(days, dates, read_day, history)


def extend_baseline(
    machine: Equipment,
    dates: Sequence[date],
    read_day: DayReader,
    history: DayHistory,
    classifier: Classifier,
    reference: BaselineModel,
    reference_dates: Sequence[date],
) -> ExtendedBaseline:
    """Return `reference_dates`, plus the later analysed days that `reference` finds healthy."""
    can_extend = machine.baseline != ()
    later_dates = [day for day in dates if can_extend and day > max(reference_dates)]
    # Faulty days are assessed too: they show where a shift that began earlier leads.
    tested = map(read_day, subsample_evenly(history.analysed.intersection(later_dates)))
    assessed = [
        (day, assessment.evidence)
        for batch in batched(tested, ASSESSMENT_BATCH_DAYS, strict=False)
        for day, assessment in zip(batch, assess_days(machine, batch, reference, classifier), strict=True)
        if assessment.evidence.steady_state_interval
    ]
    rejected = {*history.faulty, *history.labelled_faulty}
    if assessed:
        is_shifted = find_sustained_shifts([evidence.normal_equations for _, evidence in assessed])
        ordinals = [day.date.toordinal() for day, _ in assessed]
        shifted_dates = [day for day in later_dates if np.interp(day.toordinal(), ordinals, is_shifted) > 0]
        rejected |= {day - timedelta(offset) for day in shifted_dates for offset in range(SHIFT_MARGIN_DAYS)}
    days = {
        day.date: day
        for day, evidence in assessed
        if day.date not in rejected and _is_fault_free(evidence) and _has_stable_sensors(evidence)
    }
    usable_dates = [day for day in dates if day not in history.labelled_faulty]
    days |= {day.date: day for day in _load_configured_baseline(machine, usable_dates, read_day)}
    initial_dates = set(reference_dates).intersection(usable_dates) if machine.baseline is None else set()
    selected = [days.get(day) or read_day(day) for day in subsample_evenly(initial_dates | days.keys())]
    return ExtendedBaseline(
        _add_confirmed_days(selected, dates, read_day, history),
        frozenset(rejected - initial_dates - days.keys() - history.confirmed_healthy),
    )


def find_sustained_shifts(equations: Sequence[NormalEquations]) -> BoolArray:
    """Return whether each day lies within a sustained offset of some sensor.

    A slow drift is within the noise of any single day, so daily estimates are pooled over a window. The
    test has hysteresis: a shift is detected at `SHIFT_OFFSET`, and extends in both directions until the
    offset is known to be under `RECOVERY_OFFSET`. Days on which the sensor cannot be tested do not end it.

    Args:
        equations: The normal equations of each day under the reference model, in day order.

    Returns:
        A mask of shape (day,).
    """
    estimates = [_estimate_offsets(day) for day in equations]
    is_shifted = np.zeros(len(estimates), bool)
    for name in {name for day in estimates for name in day}:
        offset, std = np.array([day.get(name, (0.0, MIN_INFORMATION**-0.5)) for day in estimates]).T
        weight = _sum_over_window(std**-2)
        mean_offset = abs(_sum_over_window(offset * std**-2) / weight)
        # Most of a day's error is the model's and recurs daily, so pooling does not reduce it.
        daily_std = np.sqrt(SHIFT_WINDOW_DAYS / weight)
        is_detected = mean_offset > np.maximum(SHIFT_OFFSET, SUSTAINED_SHIFT_Z_SCORE * daily_std)
        is_recovered = (mean_offset < RECOVERY_OFFSET) & (daily_std < SHIFT_OFFSET)
        is_shifted |= ndimage.binary_propagation(is_detected, mask=~is_recovered)
    return is_shifted


def split_train_validation(days: Sequence[DayWindow]) -> tuple[list[DayWindow], list[DayWindow]]:
    """Hold out every fourth day; with under `MIN_DAYS_FOR_DAILY_SPLIT`, the last quarter of the samples."""
    if len(days) >= MIN_DAYS_FOR_DAILY_SPLIT:
        held_out = subsample_evenly([day.date for day in days[2::4]], MAX_VALIDATION_DAYS)
        return [d for d in days if d.date not in held_out], [d for d in days if d.date in held_out]
    trends = [day.without_lookback for day in days]
    times = np.concatenate([[], *(trend.times[np.isfinite(trend.values).any(axis=1)] for trend in trends)])
    split_time = int(np.quantile(times, 0.75)) if len(times) else 0
    return (
        [replace(d, trend=d.trend.between(d.trend.start, split_time)) for d in days if d.start < split_time],
        [replace(d, start=max(d.start, split_time)) for d in days if d.end > split_time],
    )


def subsample_evenly(dates: Collection[date], max_count: int = MAX_BASELINE_DAYS) -> list[date]:
    """Return at most `max_count` of `dates`, in order and evenly spaced, so that every season is kept."""
    ordered = sorted(dates)
    indexes = np.linspace(0, len(ordered) - 1, min(max_count, len(ordered))).round().astype(int)
    return [ordered[index] for index in np.unique(indexes)]


def _load_configured_baseline(
    machine: Equipment, dates: Sequence[date], read_day: DayReader
) -> list[DayWindow]:
    """Return the days that overlap `machine.baseline`, with the samples outside it set to NaN."""
    spans = [(start.timestamp(), end.timestamp()) for start, end in machine.baseline or ()]

    def overlaps_baseline(day: date) -> bool:
        day_start, day_end = get_day_bounds(day, machine.timezone)
        return any(start < day_end and day_start < end for start, end in spans)

    days = []
    for day in map(read_day, subsample_evenly(list(filter(overlaps_baseline, dates)))):
        times = day.trend.times
        keep = np.any([(times >= start) & (times < end) for start, end in spans], axis=0) | (
            times < day.start
        )
        values = np.where(keep[:, None], day.trend.values, np.nan)
        days.append(replace(day, trend=replace(day.trend, values=values)))
    return days


def _select_automatic_baseline(
    machine: Equipment,
    dates: Sequence[date],
    read_day: DayReader,
    classifier: Classifier,
    fit_model: ModelFitter,
) -> list[DayWindow]:
    seed = list(islice(_iterate_healthy_days(machine, dates, read_day, None, classifier), SEED_DAY_COUNT))
    if len(seed) < SEED_DAY_COUNT or not (seed_model := fit_model(seed)):
        return seed
    later_dates = [day for day in dates if day > seed[-1].date][:MAX_BASELINE_DAYS]
    later_days = _iterate_healthy_days(machine, later_dates, read_day, seed_model, classifier)
    return [*seed, *islice(later_days, MAX_INITIAL_DAYS - len(seed))]


def _iterate_healthy_days(
    machine: Equipment,
    dates: Sequence[date],
    read_day: DayReader,
    model: BaselineModel | None,
    classifier: Classifier,
) -> Iterator[DayWindow]:
    """Yield the days that pass screening and the classifier, and have no sensor offset under `model`."""
    for batch in batched(map(read_day, dates), ASSESSMENT_BATCH_DAYS, strict=False):
        without_model = assess_days(machine, batch, None, classifier)
        with_model = assess_days(machine, batch, model, None) if model else without_model
        for day, classified, modelled in zip(batch, without_model, with_model, strict=True):
            if _is_fault_free(classified.evidence) and _has_stable_sensors(modelled.evidence):
                yield day


def _add_confirmed_days(
    days: Sequence[DayWindow], dates: Sequence[date], read_day: DayReader, history: DayHistory
) -> list[DayWindow]:
    confirmed_days = map(read_day, subsample_evenly(history.confirmed_healthy.intersection(dates)))
    by_date = {day.date: day for day in (*days, *confirmed_days)}
    return [by_date[day] for day in sorted(by_date)]


def _estimate_offsets(equations: NormalEquations) -> dict[str, tuple[float, float]]:
    """Return each sensor hypothesis's offset and its standard deviation, as fractions of its threshold."""
    estimates = {}
    for index, hypothesis in enumerate(equations.hypotheses):
        if hypothesis.point:
            information = max(equations.information[index][index], 0) + MIN_INFORMATION
            offset = equations.score[index] / information
            threshold = hypothesis.upper_threshold if offset > 0 else -hypothesis.lower_threshold
            estimates[hypothesis.name] = offset / threshold, information**-0.5 / threshold
    return estimates


def _sum_over_window(values: FloatArray) -> FloatArray:
    return ndimage.convolve1d(values, np.ones(SHIFT_WINDOW_DAYS), mode="reflect")


def _has_stable_sensors(evidence: Evidence) -> bool:
    """Return whether no sensor has a step or a significant offset. A sensor that cannot be tested passes."""
    equations = evidence.normal_equations
    return not any(change.is_isolated for change in equations.change_points) and not any(
        abs(offset) > max(SHIFT_OFFSET, SHIFT_Z_SCORE * std)
        for offset, std in _estimate_offsets(equations).values()
    )


def _is_fault_free(evidence: Evidence) -> bool:
    if evidence.steady_state_interval is None:
        return False
    start, end = evidence.steady_state_interval
    has_bad_signal = any(
        min(finding.end, end) - max(finding.start, start) > MAX_BAD_SIGNAL_FRACTION * (end - start)
        for finding in evidence.screened
        if finding.is_probable and finding.fault != "dropout"
    )
    has_mechanical_fault = any(finding.confidence >= DETECTION_THRESHOLD for finding in evidence.mechanical)
    return not (has_bad_signal or has_mechanical_fault or evidence.has_supply_air_fault)
