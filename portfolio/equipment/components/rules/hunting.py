"""A modulating command that oscillates.

The amplitude is estimated from the mean absolute deviation about a moving average. Unlike peak-to-peak
swings, that statistic is the same at any sampling step, even when the oscillation is aliased.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from pydantic import Field
lazy from scipy.ndimage import uniform_filter1d

from portfolio.analysis.air_side import COIL_BY_COMPONENT, COMMAND_BY_COMPONENT
from portfolio.analysis.interfaces import FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext, TrackingContext, merge_results
from portfolio.analysis.rules.recurrence import confirm_recurrent
from portfolio.analysis.running import compute_uptime
from portfolio.core import points
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import fill_short_gaps
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray, FloatArray, find_true_runs
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.staging import classify_command, is_staged

MAX_STEP_SECONDS = 30 * 60  # at a longer step, changes of load cannot be told from oscillation
WINDOW_SECONDS, MIN_WINDOW_SAMPLE_COUNT = 3 * SECONDS_PER_HOUR, 12
MIN_CROSSING_COUNT = 5  # of the moving average, in one window
CROSSING_DEAD_BAND = 0.04  # of full stroke; excludes sensor noise
# The actuators of one control loop oscillate for one cause.
CONTROL_LOOPS = (("cooling_valve", "heating_valve", "outdoor_damper"), ("supply_fan",))

HUNTING = {
    component: FaultType(
        component,
        "hunting",
        "control",
        title="{component} hunting",
        description="The command oscillates by a quarter of its range, for 6 hours or on two days.",
        action="Hold the command steady by hand. If the oscillation stops, lower the loop's gain or lengthen "
        "its integral time; if it returns once tuned, check the actuator for sticking and backlash.",
        plot_points=(*sensors, COMMAND_BY_COMPONENT[component]),
        clear_days=14,  # a loop is often unstable only at some loads
    )
    for component, sensors in {
        "cooling_valve": (points.SUPPLY_AIR_TEMP,),
        "heating_valve": (points.SUPPLY_AIR_TEMP,),
        "outdoor_damper": (points.MIXED_AIR_TEMP, points.SUPPLY_AIR_TEMP),
        "supply_fan": (points.DUCT_STATIC_PRESSURE, points.SUPPLY_AIR_FLOW),
    }.items()
}


class HuntingParameters(RuleParameters):
    min_amplitude: float = Field(0.25, gt=0, le=1, description="Peak to peak, as a fraction of full stroke.")


@dataclass(frozen=True)
class Oscillation:
    mask: BoolArray
    amplitude: float  # peak to peak


def find_oscillation(command: FloatArray, mask: BoolArray, step: int, min_amplitude: float) -> Oscillation:
    """Find where `command` (0 to 1, sampled every `step` seconds) oscillates within the runs of `mask`."""
    window_size = max(ceil(WINDOW_SECONDS / step), MIN_WINDOW_SAMPLE_COUNT)
    is_oscillating, matched_amplitudes = np.zeros(len(command), bool), []
    for start, end in find_true_runs(mask & ~np.isnan(command)):
        values = command[start:end].astype(float)
        if len(values) < window_size or np.ptp(values) < min_amplitude / 2:
            continue
        residual = values - uniform_filter1d(values, window_size // 2 | 1)
        deviation = np.abs(residual)
        indexes = np.flatnonzero(deviation > CROSSING_DEAD_BAND)
        is_crossing = np.zeros(len(values))
        is_crossing[indexes[1:]] = np.diff(residual[indexes] > 0)
        if is_crossing.sum() < MIN_CROSSING_COUNT:
            continue
        # A sinusoid's peak-to-peak amplitude is π times its mean absolute deviation.
        amplitudes = np.pi * _compute_window_sums(deviation, window_size) / window_size
        # Each third of a window must have half its amplitude, which excludes a single transient.
        third = window_size // 3
        third_amplitudes = np.pi * _compute_window_sums(deviation, third) / third
        weakest = np.min([third_amplitudes[part * third :][: len(amplitudes)] for part in range(3)], axis=0)
        crossing_counts = _compute_window_sums(is_crossing, window_size)
        is_match = (amplitudes >= min_amplitude) & (weakest >= amplitudes / 2)
        for first, last in find_true_runs(is_match & (crossing_counts >= MIN_CROSSING_COUNT)):
            matched_amplitudes += amplitudes[first:last].tolist()
            is_oscillating[start + first : start + last - 1 + window_size] = True
    return Oscillation(is_oscillating, float(np.mean(matched_amplitudes or 0)))


def _compute_window_sums(values: FloatArray, window_size: int) -> FloatArray:
    totals = np.cumulative_sum(values, include_initial=True)
    return totals[window_size:] - totals[:-window_size]


def evaluate_hunting(context: RuleContext, parameters: HuntingParameters) -> RuleResult:
    if context.day.trend.step > MAX_STEP_SECONDS:
        return RuleResult(skip_reason="the step is too long to show hunting")
    return merge_results(_evaluate_loop(context, parameters, loop) for loop in CONTROL_LOOPS)


def _evaluate_loop(context: RuleContext, parameters: HuntingParameters, loop: tuple[str, ...]) -> RuleResult:
    """Report the actuator of `loop` that moves most, with the others as evidence."""
    machine, trend = context.machine, context.day.trend
    min_amplitude = parameters.min_amplitude / machine.sensitivity
    is_settled = context.on & (compute_uptime(context.running, trend.step) >= machine.type.startup_seconds)
    oscillations, applicable_seconds = {}, {}
    for component in loop:
        command = fill_short_gaps(trend[COMMAND_BY_COMPONENT[component]], trend.step)
        if not (seconds := context.count_seconds(context.on & (command > 0))):
            continue
        applicable_seconds[HUNTING[component].ref] = seconds
        oscillation = find_oscillation(command, is_settled, trend.step, min_amplitude)
        if context.count_seconds(oscillation.mask) and not _is_stepped(context, component, oscillation.mask):
            oscillations[component] = oscillation
    if not oscillations:
        return RuleResult(applicable_seconds=applicable_seconds)
    descriptions = {
        component: f"The {points.format_name(component)} command oscillated by {min(item.amplitude, 1):.0%} "
        f"of its range for {format_duration(item.mask.sum() * trend.step)}."
        for component, item in oscillations.items()
    }
    primary = max(oscillations, key=lambda name: oscillations[name].amplitude * oscillations[name].mask.sum())
    why, mask = descriptions.pop(primary), oscillations[primary].mask & context.today
    impact = energy_impact.estimate_comfort_impact(machine, trend, mask)
    evidence = tuple(descriptions.values())
    findings = context.build_day_findings(HUNTING[primary], mask, why, impact, evidence=evidence)
    return RuleResult(findings=findings, applicable_seconds=applicable_seconds)


def _is_stepped(context: RuleContext, component: str, mask: BoolArray) -> bool:
    """Return whether the component switches between fixed levels by design, or follows a stage that does."""
    machine, trend = context.machine, context.day.trend
    if component in COIL_BY_COMPONENT:
        return is_staged(machine, trend, COIL_BY_COMPONENT[component])
    follows_stages = any(
        is_staged(machine, trend, coil) and np.ptp(trend[f"{coil}_valve_command"][mask]) > 0
        for coil in machine.coils
    )
    return follows_stages or classify_command(trend[COMMAND_BY_COMPONENT[component]][mask]) == "staged"


def track_hunting(context: TrackingContext, _: HuntingParameters) -> RuleResult:
    return confirm_recurrent(context, context.result)


HUNTING_RULE = Rule(
    "hunting",
    tuple(HUNTING.values()),
    evaluate_hunting,
    HuntingParameters(),
    required_points=(tuple(COMMAND_BY_COMPONENT.values()),),
    track=track_hunting,
    counts_towards_coverage=False,
)
