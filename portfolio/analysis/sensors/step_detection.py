"""Detects readings that step between two samples, faster than the thermal mass of air and metal allows."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from portfolio.analysis.air_side import FULLY_OPEN_THRESHOLD
from portfolio.analysis.preprocessing.block_averages import BLOCK_SECONDS
from portfolio.analysis.sensors.records import NormalEquations
from portfolio.analysis.sensors.soft_sensors import SoftSensors
from portfolio.core.equipment import Equipment
from portfolio.core.points import COOLING_VALVE_COMMAND, HEATING_VALVE_COMMAND, SUPPLY_AIR_TEMP
from portfolio.core.timeseries import BoolArray, FloatArray, Trend

FORECAST_HISTORY_LENGTH = 12  # samples per forecaster input
LEVEL_SAMPLE_COUNT = 5  # samples required on each side of a step
NEIGHBORHOOD = np.r_[-3 * LEVEL_SAMPLE_COUNT : 0, 1 : 3 * LEVEL_SAMPLE_COUNT]  # index offsets
MIN_STEP_SIZE = 0.3  # fault scales
MIN_STEP_RATIO = 5.0  # to the 80th percentile of the changes in NEIGHBORHOOD
MIN_ADJACENT_RATIO = 2.5  # to the two adjacent changes; a thermal response is spread over several
MIN_RETAINED_FRACTION = 0.6  # of the step, one sample later; less is a spike
MAX_GAP_SAMPLES = 3  # across which a change still counts as a step
MAX_STEPS_PER_DAY = 6  # a sensor with more is coarse, or its equipment cycles
MAX_ISOLATED_STEP_SECONDS = 300  # over a longer sampling interval, air temperature can really step
MAX_UNACCOMPANIED_STEP_SECONDS = 900  # over a longer one, the order of events is unknown
REFRESH_SECONDS = 1500  # a reading that was constant for this long may be refreshed only periodically
MIN_ONSET_RATIO = 2.0  # of a step at a known onset, to any other temperature change around it
MAX_COMMAND_CHANGE = 0.1  # of the stroke, between two samples
MIN_ONSET_FRACTION = 0.7  # of a change point's size, between two samples


class Forecaster(Protocol):
    """The univariate BiLSTM."""

    def __call__(self, history: FloatArray, step_count: int) -> FloatArray:
        """Map series × FORECAST_HISTORY_LENGTH readings to series × `step_count`, in fault scales."""


@dataclass(frozen=True)
class StepChange:
    point: str
    time: int  # epoch seconds of the first sample at the new level
    size: float  # fault scales
    std: float
    is_unaccompanied: bool  # no command or other sensor changed with it, and no untrended one could have
    is_isolated: bool  # it is unaccompanied, and too fast for a true temperature
    saturated_valve: str | None  # a fully open valve, whose water supply may have started or stopped


def find_step_changes(
    model: SoftSensors, forecaster: Forecaster, trend: Trend, steady_state_mask: BoolArray
) -> list[StepChange]:
    """Find each sensor's steps among the samples of `trend` that `steady_state_mask` selects."""
    names = list(model.profiles)
    scaled = np.array([trend[name] / model.profiles[name].fault_scale for name in names])
    steps = []
    for name in model.sensors:
        row = names.index(name)
        indexes = np.flatnonzero(np.isfinite(scaled[row]))
        values = scaled[row, indexes]
        positions = _find_step_positions(values, steady_state_mask[indexes])
        positions = [i for i in positions if indexes[i] - indexes[i - 1] <= MAX_GAP_SAMPLES]
        if not 0 < len(positions) <= MAX_STEPS_PER_DAY:
            continue
        # The forecast error at the step is its size, and the preceding errors give its uncertainty.
        targets = np.array(positions)[:, None] - np.arange(LEVEL_SAMPLE_COUNT + 1)
        history = values[np.maximum(targets[..., None] - np.arange(FORECAST_HISTORY_LENGTH, 0, -1), 0)]
        forecasts = forecaster(history.reshape(-1, FORECAST_HISTORY_LENGTH), 1).reshape(targets.shape)
        for i, (size, *errors) in zip(positions, (values[targets] - forecasts).tolist(), strict=True):
            noise = max(
                np.sqrt(np.mean(np.square(errors))), np.diff(values[i : i + LEVEL_SAMPLE_COUNT]).std()
            )
            std = float(np.hypot(1.5 * noise, 0.02))  # inflated and floored, since it rests on five samples
            time = trend.get_time(indexes[i])
            preceding = trend.between(time - max(REFRESH_SECONDS, 3 * trend.step), time)
            valve = _find_saturated_valve(preceding) if name == SUPPLY_AIR_TEMP else None
            has_concurrent_change = np.delete(_detect_concurrent_change(scaled, indexes[i]), row).any()
            is_unaccompanied = not (has_concurrent_change or valve or _can_step_unobserved(name, preceding))
            is_isolated = is_unaccompanied and trend.step <= MAX_ISOLATED_STEP_SECONDS
            steps.append(StepChange(name, time, size, std, is_unaccompanied, is_isolated, valve))
    return steps


def refine_onsets(equations: NormalEquations, trend: Trend) -> NormalEquations:
    """Move each abrupt change point from its block boundary to the sample at which the reading stepped."""
    change_points = list(equations.change_points)
    for number, change in enumerate(change_points):
        hypothesis, effect = equations.hypotheses[change.hypothesis_index], len(equations.hypotheses) + number
        if change.is_step or change.onset < change.ramp_end or not hypothesis.point:
            continue
        size = equations.score[effect] / equations.information[effect][effect] * hypothesis.fault_scale
        window = trend.between(change.onset - BLOCK_SECONDS - trend.step, change.onset + BLOCK_SECONDS)
        fractions = np.nan_to_num(np.diff(window[hypothesis.point]) / size)
        if fractions.max(initial=0) > MIN_ONSET_FRACTION:
            onset = window.get_time(fractions.argmax() + 1)
            change_points[number] = change.model_copy(
                update={"onset": onset, "ramp_end": onset, "is_step": True}
            )
    return equations.model_copy(update={"change_points": tuple(change_points)})


def measure_onset_step(
    machine: Equipment, trend: Trend, point: str, onset: int
) -> tuple[float, float] | None:
    """Return the size and standard deviation, in K, of a temperature's own step at a known `onset`.

    With the onset known from the relations, a step can be measured on a sensor that is too noisy for
    `find_step_changes`. Returns None if it is no step, or if any other point changed comparably.
    """
    index = trend.index(onset)
    # Block means show a step on equipment that oscillates from sample to sample.
    for width in sorted({1, max(BLOCK_SECONDS // trend.step, 1)}):
        if not 3 * width <= index <= len(trend) - 3 * width:
            break
        means = trend.values[index - 3 * width : index + 3 * width].reshape(6, width, -1).mean(axis=1)
        history = trend.between(onset - max(REFRESH_SECONDS, 3 * trend.step), onset)
        if _can_step_unobserved(point, replace(history, step=width * trend.step)):
            break
        changes = dict(zip(trend.points, np.diff(means, axis=0).T, strict=True))
        size, adjacent = changes[point][2], np.delete(changes.pop(point), 2)
        max_temp_change = abs(float(size)) / MIN_ONSET_RATIO
        limits = {"temperature": max_temp_change, "fraction": MAX_COMMAND_CHANGE, "state": 0.05}
        is_accompanied = any(
            (abs(values) > limits.get(machine.points[name].quantity, np.inf)).any()
            for name, values in changes.items()
        )
        if not is_accompanied and (abs(adjacent) < max_temp_change).all():
            return float(size), float(adjacent.std())
    return None


def _find_step_positions(values: FloatArray, mask: BoolArray) -> list[int]:
    """Return the positions in `values`, which has no NaN, of the first samples at a new level."""
    change = np.diff(values, prepend=values[:1])
    size = abs(change)
    interior = slice(LEVEL_SAMPLE_COUNT + 1, max(len(values) - LEVEL_SAMPLE_COUNT + 1, 0))
    found = ((size[interior] >= MIN_STEP_SIZE) & mask[interior]).nonzero()[0] + interior.start
    found = found[size[found] > MIN_ADJACENT_RATIO * np.maximum(size[found - 1], size[found + 1])]
    found = found[(values[found + 1] - values[found - 2]) / change[found] > MIN_RETAINED_FRACTION]
    if not len(found):
        return []
    typical_size = np.sort(size.take(found[:, None] + NEIGHBORHOOD, mode="clip"))[:, -len(NEIGHBORHOOD) // 5]
    return found[size[found] > MIN_STEP_RATIO * typical_size].tolist()


def _can_step_unobserved(name: str, preceding: Trend) -> bool:
    """Whether the true value could step without any other logged point changing.

    That is so for a value that is logged slowly or refreshed periodically, like a weather feed, and for
    supply air behind coils whose commands are not trended.
    """
    values, max_step = preceding[name], MAX_UNACCOMPANIED_STEP_SECONDS
    if name == SUPPLY_AIR_TEMP:  # a coil can lose its water or its compressor within minutes
        has_valve = COOLING_VALVE_COMMAND in preceding.points or HEATING_VALVE_COMMAND in preceding.points
        max_step = MAX_ISOLATED_STEP_SECONDS if has_valve else 0
    is_constant = not np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf)
    return preceding.step > max_step or is_constant


def _find_saturated_valve(preceding: Trend) -> str | None:
    """Return a fully open valve: the supply air behind it steps when the plant starts or stops."""
    commands = {"cooling_valve": COOLING_VALVE_COMMAND, "heating_valve": HEATING_VALVE_COMMAND}
    return next(
        (valve for valve, name in commands.items() if (preceding[name][-1:] >= FULLY_OPEN_THRESHOLD).any()),
        None,
    )


def _detect_concurrent_change(values: FloatArray, index: np.intp) -> BoolArray:
    """For each row of point × time `values`, whether it changed unusually fast within 3 samples of `index`.

    The reference is the 80th percentile of the preceding 26 changes.
    """
    change = np.fmax(abs(np.diff(values[:, max(index - 30, 0) : index + 3])), 0)
    reference = np.sort(change[:, :-6])
    return change[:, -6:].max(axis=1) > np.maximum(
        MIN_STEP_SIZE, 3 * reference[:, reference.shape[1] * 4 // 5]
    )
