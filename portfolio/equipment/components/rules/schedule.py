"""Fan operation that does not match occupancy.

The limits allow what good sequences do by design: optimal start, night cycling, night purge and freeze
protection.
"""

from collections.abc import Iterator
from math import ceil

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import CLOSED_THRESHOLD, ECONOMIZING_THRESHOLD, get_valve_command
from portfolio.analysis.interfaces import Duration, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.analysis.running import has_run_signal
from portfolio.core import points
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import LOOKBACK_SECONDS, SECONDS_PER_HOUR, FloatArray, find_true_runs
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.mixing_box import estimate_return_temp
from portfolio.equipment.components.points import FAN_POINTS
from portfolio.equipment.components.rules.freeze_protection import FREEZE_PROTECTION_TEMP_C
from portfolio.equipment.components.rules.occupancy import compute_occupancy

MIN_SAMPLE_COUNT = 2  # a single sample may have been taken at the instant of a punctual stop
MAX_PRE_OCCUPANCY_PURGE_SECONDS = 105 * 60  # codes require an hour of ventilation before occupancy
STATIONARY_DAMPER_TOLERANCE = 0.01
MIN_RECOVERY_CHANGE_K = 0.5  # of return air, at the end of an early start that was necessary
COMFORT_RANGE_C = (18.5, 26.5)  # return air outside this range indicates a building at its setback limit
MIN_PURGE_DELTA_T_K = 2.0  # return minus outdoor air
MIN_MODE_SHARE = 0.75  # of a run's samples, for the run to count as being in one operating mode
MAX_STEADY_OFF_RATIO = 0.1  # off time over running time; above it, the fan cycles with the load
# An optimal start varies with the weather. A start that ventilates, at one time on this many days, is fixed.
MIN_FIXED_START_COUNT, FIXED_START_TOLERANCE_SECONDS = 3, 5 * 60
AMBIGUOUS_CONFIDENCE = 0.5
START_LEAD_SECONDS = "start_lead_seconds"
OCCUPANCY_LOG_CHECK = " If the building was in use, repair the occupancy log or give the unit a schedule."


def _declare_fault(fault: str, title: str, description: str, action: str) -> FaultType:
    plot_points = (points.OCCUPIED, *FAN_POINTS)
    return FaultType("schedule", fault, "control", title, description, action, plot_points=plot_points)


LATE_SETBACK = _declare_fault(
    "late_setback",
    "Night setback starts late",
    "The fan runs on for 45 minutes or more after occupancy ends.",
    "Compare the unit's stop time in the control system with the hours that the building is used, and look "
    "for an override or a controller clock that is wrong.",
)
EARLY_SETBACK = _declare_fault(
    "early_setback",
    "Fan stops before occupancy ends",
    "The fan stops 45 minutes or more before occupancy ends.",
    "Compare the unit's stop time in the control system with the hours that the building is used, and read "
    "its alarm log for a safety trip at that time.",
)
EARLY_START = _declare_fault(
    "early_start",
    "Fan starts too early",
    "The unit enters occupied mode 45 minutes or more before occupancy, and not as an optimal start.",
    "Compare the unit's start time in the control system with the hours that the building is used, and "
    "check the controller's clock.",
)
UNOCCUPIED_RUNNING = _declare_fault(
    "unoccupied_running",
    "Runs while unoccupied",
    "The fan runs while the building is unoccupied, for longer than a night cycle or a warm-up.",
    "Check that the fan's hand-off-auto switch is in auto, release any override, and look for a zone whose "
    "setback limits keep calling for the unit.",
)
SCHEDULE_FAULTS = (LATE_SETBACK, EARLY_SETBACK, EARLY_START, UNOCCUPIED_RUNNING)


class ScheduleParameters(RuleParameters):
    tolerance: Duration = Field(45 * 60, gt=0, description="A start or stop closer to schedule is accepted.")
    max_night_cycle: Duration = Field(
        2 * SECONDS_PER_HOUR, description="The longest accepted night cycle or timed override."
    )
    max_optimal_start: Duration = Field(4 * SECONDS_PER_HOUR, description="The longest accepted warm-up.")


def evaluate_schedule(context: RuleContext, parameters: ScheduleParameters) -> RuleResult:
    if not has_run_signal(context.machine):
        return RuleResult(skip_reason="no point shows when the fan runs")
    occupancy = compute_occupancy(context)
    if np.isnan(occupancy).all():
        return RuleResult(skip_reason="occupancy is unknown")
    findings = [
        *_detect_unoccupied_running(context, parameters, occupancy),
        *_detect_early_stop(context, parameters, occupancy),
    ]
    return context.build_result(findings, SCHEDULE_FAULTS, context.on & ~np.isnan(occupancy))


def _detect_unoccupied_running(
    context: RuleContext, parameters: ScheduleParameters, occupancy: FloatArray
) -> Iterator[Finding]:
    trend = context.day.trend
    ran_all_night = False  # if so, running in the evening continues that fault
    for start, end in find_true_runs(context.on & (occupancy == 0)):
        seconds, mask = context.get_duration_seconds(start, end), context.build_day_mask(start, end)
        is_long_enough = context.meets_min_duration(start, end, parameters.tolerance)
        if not is_long_enough or end - start < MIN_SAMPLE_COUNT or not mask.any():
            continue
        follows_occupancy = start > 0 and context.on[start - 1] and occupancy[start - 1] > 0
        precedes_occupancy = end < len(trend) and context.on[end] and occupancy[end] > 0
        has_stopped = end < len(trend) and context.off[end]
        if _is_intended(context, slice(start, end), has_own_start=start > 0 and context.off[start - 1]):
            continue
        max_seconds = parameters.max_night_cycle if has_stopped else parameters.max_optimal_start
        is_too_long = ran_all_night or seconds > max_seconds
        is_late = follows_occupancy and not (precedes_occupancy or ran_all_night)
        ran_all_night |= bool(is_too_long and precedes_occupancy)
        duration, start_time = format_duration(seconds), context.format_local_time(start)
        confidence = 1.0
        if is_late and (has_stopped or seconds < LOOKBACK_SECONDS):
            fault_type = LATE_SETBACK
            why = f"The fan ran on for {duration} after occupancy ended at {start_time}."
        elif is_too_long:
            fault_type, why = UNOCCUPIED_RUNNING, _describe_running(context, int(mask.argmax()), end)
        elif precedes_occupancy and (confidence := _rate_early_start(context, parameters, start, end)):
            fault_type = EARLY_START
            why = f"The fan started at {start_time}, {duration} before occupancy began."
        else:
            continue
        impact = energy_impact.estimate_running_impact(context.machine, trend, mask)
        for finding in context.build_findings(fault_type, mask, why, impact=impact, confidence=confidence):
            if context.machine.schedule or (occupancy > 0).any():
                yield finding
            else:  # an `occupied` point that never turned on is a holiday, or a lost log entry
                alternative = FaultRef(points.OCCUPIED, "dropout")
                yield finding.replace(alternative=alternative, action=finding.action + OCCUPANCY_LOG_CHECK)


def _is_intended(context: RuleContext, run: slice, has_own_start: bool) -> bool:
    """Return whether an unoccupied run holds setback, purges the building or protects against freezing.

    A purge or a freeze protection that the machine's `features` do not declare is recognised only if the fan
    started for it (`has_own_start`): a fan that never stopped can look the same in some weather.
    """
    machine, trend = context.machine, context.day.trend
    outdoor_temp, damper = trend[points.OUTDOOR_AIR_TEMP][run], trend[points.OUTDOOR_DAMPER_COMMAND][run]
    return_temp = estimate_return_temp(trend)[run]
    is_recirculating = ~(damper > CLOSED_THRESHOLD)
    mean_return_temp = compute_masked_mean(return_temp)
    is_at_setback_limit = mean_return_temp < COMFORT_RANGE_C[0] or mean_return_temp > COMFORT_RANGE_C[1]
    if is_at_setback_limit and is_recirculating.mean() >= MIN_MODE_SHARE:
        return True
    modes = {
        "night_purge": (damper >= ECONOMIZING_THRESHOLD)
        & (return_temp - outdoor_temp >= MIN_PURGE_DELTA_T_K)
        & ~(_get_larger_coil_command(context)[run] > CLOSED_THRESHOLD),
        "freeze_protection": is_recirculating & (outdoor_temp < FREEZE_PROTECTION_TEMP_C),
    }
    is_in_mode = np.zeros(len(damper), bool)
    for feature, mask in modes.items():
        is_in_mode |= mask & (has_own_start or feature in machine.features)
    return bool(is_in_mode.mean() >= MIN_MODE_SHARE)


def _get_larger_coil_command(context: RuleContext) -> FloatArray:
    machine, trend = context.machine, context.day.trend
    return np.fmax(get_valve_command(machine, trend, "heating"), get_valve_command(machine, trend, "cooling"))


def _rate_early_start(context: RuleContext, parameters: ScheduleParameters, start: int, end: int) -> float:
    """Return the confidence that a run leading into occupancy is no warm-up, cool-down or purge."""
    trend, run = context.day.trend, slice(start, end)
    damper, return_temp = trend[points.OUTDOOR_DAMPER_COMMAND][run], trend[points.RETURN_AIR_TEMP]
    if compute_masked_mean(damper) <= CLOSED_THRESHOLD:
        return 0.0
    earlier_temp = return_temp[max(end - ceil(parameters.tolerance / trend.step), start)]
    is_recovering = abs(return_temp[end] - earlier_temp) > MIN_RECOVERY_CHANGE_K
    if not is_recovering and compute_masked_mean(trend[points.OCCUPIED], run) >= MIN_MODE_SHARE:
        return 1.0
    if context.get_duration_seconds(start, end) <= MAX_PRE_OCCUPANCY_PURGE_SECONDS:
        return 0.0
    is_ventilating = damper > CLOSED_THRESHOLD
    # A damper that is stationary and partly open while a coil works is at its ventilation minimum.
    is_at_minimum = (
        is_ventilating
        & (np.abs(damper - damper[len(damper) // 2]) < STATIONARY_DAMPER_TOLERANCE)
        & (damper < ECONOMIZING_THRESHOLD)
        & (_get_larger_coil_command(context)[run] > CLOSED_THRESHOLD)
    )
    if not is_recovering and is_at_minimum.mean() >= MIN_MODE_SHARE:
        return 1.0
    # In freezing weather, an optimal start is at its longest, and so at the same time, on every day.
    is_freezing = compute_masked_mean(trend[points.OUTDOOR_AIR_TEMP], run) < FREEZE_PROTECTION_TEMP_C
    is_heating = compute_masked_mean(trend[points.HEATING_VALVE_COMMAND], run) > CLOSED_THRESHOLD
    may_be_intended = (is_freezing and is_heating) or "night_purge" in context.machine.features
    return AMBIGUOUS_CONFIDENCE if is_ventilating.mean() >= MIN_MODE_SHARE and not may_be_intended else 0.0


def _describe_running(context: RuleContext, start: int, end: int) -> str:
    return_temp = compute_masked_mean(context.day.trend[points.RETURN_AIR_TEMP], slice(start, end))
    detail = "" if np.isnan(return_temp) else f" and return air at {return_temp:.1f} °C"
    duration, start_time = (
        format_duration(context.get_duration_seconds(start, end)),
        context.format_local_time(start),
    )
    return f"The fan ran for {duration} from {start_time}, with the building unoccupied{detail}."


def _detect_early_stop(
    context: RuleContext, parameters: ScheduleParameters, occupancy: FloatArray
) -> Iterator[Finding]:
    step = context.day.trend.step
    for start, end in find_true_runs(occupancy > 0):
        # An `occupied` point that never turns off may have lost that log entry.
        has_known_end = context.machine.schedule is not None or (end < len(occupancy) and occupancy[end] == 0)
        running_indexes = np.flatnonzero(context.on[start:end]) + start
        is_holiday = len(running_indexes) * step < max(parameters.max_night_cycle, step)
        if not has_known_end or is_holiday:
            continue
        stop = int(running_indexes[-1]) + 1
        early_seconds = float(occupancy[stop:end].sum()) * step
        off_ratio = np.count_nonzero(context.off[running_indexes[0] : stop]) / len(running_indexes)
        mask = context.build_day_mask(stop, end)
        if (
            early_seconds * context.machine.sensitivity >= parameters.tolerance
            and off_ratio < MAX_STEADY_OFF_RATIO
            and context.off[stop:end].all()
        ):
            stop_time, duration = context.format_local_time(stop), format_duration(early_seconds)
            why = f"The fan stopped at {stop_time}, {duration} before occupancy ended."
            impact = energy_impact.estimate_early_stop_impact(float(occupancy[mask].sum()) * step)
            yield from context.build_findings(EARLY_SETBACK, mask, why, impact=impact)


def track_schedule(context: TrackingContext, _: ScheduleParameters) -> RuleResult:
    """Confirm an ambiguous early start once it has occurred at one time on successive running days."""
    leads = context.get_previous_list(START_LEAD_SECONDS)
    if context.result.applicable_seconds:
        early_starts = (finding for finding in context.result.findings if finding.ref == EARLY_START.ref)
        lead = float(sum(finding.end - finding.start for finding in early_starts))
        leads = [*leads, lead][-MIN_FIXED_START_COUNT:] if lead else []
    is_fixed = (
        len(leads) == MIN_FIXED_START_COUNT and max(leads) - min(leads) <= FIXED_START_TOLERANCE_SECONDS
    )
    result = context.confirm_findings(
        lambda finding: finding.is_probable or is_fixed, {START_LEAD_SECONDS: leads}
    )
    return result.replace(findings=tuple(finding.replace(confidence=1.0) for finding in result.findings))


SCHEDULE_RULE = Rule(
    "schedule",
    SCHEDULE_FAULTS,
    evaluate_schedule,
    ScheduleParameters(),
    track=track_schedule,
    counts_towards_coverage=False,
)
