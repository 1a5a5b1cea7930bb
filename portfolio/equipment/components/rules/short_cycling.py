"""A fan or a compressor that starts too often."""

from itertools import pairwise

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import CLOSED_THRESHOLD, get_valve_command
from portfolio.analysis.interfaces import Duration, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext, merge_results
from portfolio.analysis.running import has_run_signal
from portfolio.core import points
from portfolio.core.findings import FaultRef
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean, merge_nearby_runs
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray, find_true_runs
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.points import FAN_POINTS
from portfolio.equipment.components.rules.occupancy import compute_occupancy
from portfolio.equipment.components.staging import is_staged

MIN_ON_DEMAND_SHARE = 0.8  # of a fan's running time with a stage on, for a fan that runs only on demand
MAX_STOPPED_DEMAND_SHARE = 0.5
MAX_STOPPED_PRESSURE_RATIO = 0.8  # of the running duct pressure; above it, only the status dropped out
MAX_EPISODE_GAP_SECONDS = 2 * SECONDS_PER_HOUR
SYMPTOMS = (
    FaultRef("*", "hunting"),
    FaultRef("*", "setpoint_not_met"),
    FaultRef("schedule", "early_setback"),
)

FAN_SHORT_CYCLING = FaultType(
    "supply_fan",
    "short_cycling",
    "control",
    title="Supply fan short cycling",
    description="The fan stops and restarts within 45 minutes, eight times or more in a day.",
    action="Read the drive's and the controller's alarm logs for a safety that trips and resets, such as low "
    "temperature or high duct pressure. Then check the dead band of whatever starts the unit.",
    plot_points=(points.SUPPLY_AIR_TEMP, *FAN_POINTS),
    suppresses=(*SYMPTOMS, FaultRef("compressor", "short_cycling")),
)
COMPRESSOR_SHORT_CYCLING = FaultType(
    "compressor",
    "short_cycling",
    "control",
    title="Compressor short cycling",
    description="The compressor starts within 12 minutes of its last start, eight times or more in a day.",
    action="Check the minimum on and off timers and the staging dead band. If a pressure switch stops the "
    "compressor, check the refrigerant charge, the filters and the condenser.",
    plot_points=(points.SUPPLY_AIR_TEMP, points.COMPRESSOR_STATUS, points.COOLING_VALVE_COMMAND),
    suppresses=SYMPTOMS[:1],
)


class ShortCyclingParameters(RuleParameters):
    min_cycle_count: int = Field(8, ge=1, description="The fewest short cycles in a day that are reported.")
    # Thermostats cycle about three times an hour, and compressors are rated for six starts.
    min_cycle_time: Duration = Field(
        12 * 60, description="A cycle is short if it takes less, start to start."
    )
    max_fan_stop: Duration = Field(
        45 * 60, description="For a fan that should run steadily, a stop up to this long is a short cycle."
    )


def evaluate_short_cycling(context: RuleContext, parameters: ShortCyclingParameters) -> RuleResult:
    return merge_results([_evaluate_fan(context, parameters), _evaluate_compressor(context, parameters)])


def _evaluate_fan(context: RuleContext, parameters: ShortCyclingParameters) -> RuleResult:
    trend = context.day.trend
    if not has_run_signal(context.machine):
        return RuleResult(skip_reason="no point shows when the fan runs")
    if trend.step > parameters.max_fan_stop:
        return RuleResult(skip_reason="the step is too long to show short cycling")
    pressure, damper = trend[points.DUCT_STATIC_PRESSURE], trend[points.OUTDOOR_DAMPER_COMMAND]
    max_stopped_pressure = MAX_STOPPED_PRESSURE_RATIO * compute_masked_mean(pressure, context.on)
    stops = [
        (start, end)
        for start, end in _list_stops(context, context.on, context.off)
        if not compute_masked_mean(pressure, slice(start, end)) > max_stopped_pressure
    ]
    cycles = _select_rapid_cycles(stops, trend.step, parameters)
    if len(stops) and not _runs_on_demand(context, stops):
        # Night cycling is intended. If occupancy is unknown, a closed damper indicates it.
        occupancy = compute_occupancy(context)
        is_occupied = np.where(np.isnan(occupancy), ~(damper < CLOSED_THRESHOLD / 2), occupancy > 0)
        cycles |= {
            (start, end)
            for start, end in stops
            if is_occupied[start - 1] and context.get_duration_seconds(start, end) <= parameters.max_fan_stop
        }
    return _build_result(context, parameters, FAN_SHORT_CYCLING, cycles, context.on)


def _evaluate_compressor(context: RuleContext, parameters: ShortCyclingParameters) -> RuleResult:
    machine, trend = context.machine, context.day.trend
    if 2 * trend.step >= parameters.min_cycle_time:
        return RuleResult()
    state = trend[points.COMPRESSOR_STATUS]
    if points.COMPRESSOR_STATUS not in trend.points and is_staged(machine, trend, "cooling"):
        state = trend[points.COOLING_VALVE_COMMAND]
    cycles = _select_rapid_cycles(_list_stops(context, state > 0, state == 0), trend.step, parameters)
    return _build_result(context, parameters, COMPRESSOR_SHORT_CYCLING, cycles, state > 0)


def _list_stops(context: RuleContext, is_on: BoolArray, is_off: BoolArray) -> list[tuple[int, int]]:
    """List the index ranges of the stops that end today, and that have a running sample on each side."""
    return [
        (start, end)
        for start, end in find_true_runs(is_off)
        if start > 0 and end < len(is_on) and is_on[start - 1] and is_on[end] and context.today[end]
    ]


def _select_rapid_cycles(
    stops: list[tuple[int, int]], step: int, parameters: ShortCyclingParameters
) -> set[tuple[int, int]]:
    return {
        stop
        for previous, stop in pairwise(stops)
        if (stop[1] - previous[1]) * step < parameters.min_cycle_time
    }


def _runs_on_demand(context: RuleContext, stops: list[tuple[int, int]]) -> bool:
    """Return whether the fan runs only with a heating or cooling stage, as with a thermostat in auto."""
    machine, trend = context.machine, context.day.trend
    is_stage_on = np.zeros(len(trend), bool)
    for coil in machine.coils:
        is_stage_on |= is_staged(machine, trend, coil) & (get_valve_command(machine, trend, coil) > 0)
    # A fan that trips also needs a stage whenever it runs, but the demand continues through its stops.
    stopped_demand_share = np.concatenate([is_stage_on[start:end] for start, end in stops]).mean()
    return bool(
        is_stage_on[context.on].mean() >= MIN_ON_DEMAND_SHARE
        and stopped_demand_share < MAX_STOPPED_DEMAND_SHARE
    )


def _build_result(
    context: RuleContext,
    parameters: ShortCyclingParameters,
    fault_type: FaultType,
    cycles: set[tuple[int, int]],
    is_on: BoolArray,
) -> RuleResult:
    if len(cycles) * context.machine.sensitivity < parameters.min_cycle_count:
        return context.build_result((), [fault_type], is_on)
    trend = context.day.trend
    mask = np.zeros(len(trend), bool)
    for start, end in cycles:
        mask[start : end + 1] = True
    mask = merge_nearby_runs(mask, trend.step, MAX_EPISODE_GAP_SECONDS) & context.today
    mean_stop_seconds = np.mean([context.get_duration_seconds(*cycle) for cycle in cycles])
    why = (
        f"The {points.format_name(fault_type.component)} restarted {len(cycles)} times in "
        f"{format_duration(context.count_seconds(mask))}, after stops of about "
        f"{format_duration(float(mean_stop_seconds))}."
    )
    impact = energy_impact.estimate_comfort_impact(context.machine, trend, mask)
    return context.build_result(
        context.build_day_findings(fault_type, mask, why, impact), [fault_type], is_on
    )


SHORT_CYCLING_RULE = Rule(
    "short_cycling",
    (FAN_SHORT_CYCLING, COMPRESSOR_SHORT_CYCLING),
    evaluate_short_cycling,
    ShortCyclingParameters(),
    counts_towards_coverage=False,
)
