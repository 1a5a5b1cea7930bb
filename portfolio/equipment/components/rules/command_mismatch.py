"""A position feedback or a run status that does not follow its command."""

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import COMMAND_BY_COMPONENT
from portfolio.analysis.interfaces import Duration, FaultType, Rule, RuleParameters, RuleResult, Statistics
from portfolio.analysis.rules.context import RuleContext, TrackingContext, merge_results
from portfolio.analysis.rules.setpoint import select_sustained
from portfolio.core import points
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray, FloatArray
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.points import FAN_POINTS

RESPONSE_SECONDS = 10 * 60  # exceeds an actuator's stroke time and a compressor's restart delay
MIN_EXERCISED_RANGE = 0.25  # a command must move this far in a day to show that the feedback follows it
MAX_IDLE_SPEED = 0.25  # the speed command of a stopped fan can rest at the drive's minimum
MIN_COMPRESSOR_COMMAND = 0.5  # a lower cooling command may be met by the economizer
SPEED_FOLLOWS_STATUS = "speed_follows_status"
FEEDBACK_BY_COMPONENT = {
    "outdoor_damper": points.OUTDOOR_DAMPER_FEEDBACK,
    "cooling_valve": points.COOLING_VALVE_FEEDBACK,
    "heating_valve": points.HEATING_VALVE_FEEDBACK,
}


def _declare_fault(
    component: str, action: str, plot_points: tuple[str, ...], *suppresses: FaultRef
) -> FaultType:
    return FaultType(
        component,
        "command_mismatch",
        "mechanical",
        title="{component} does not follow its command",
        description="Its position feedback or run status disagrees with its command for an hour.",
        action=action,
        plot_points=plot_points,
        suppresses=(FaultRef(points.SUPPLY_AIR_TEMP, "setpoint_not_met"), *suppresses),
    )


_ACTUATOR_ACTION = (
    "Stroke the actuator from the control system and watch it. If it does not move, check its power, manual "
    "override and linkage; if it does, check the feedback's wiring and scaling."
)
_DAMPER_SYMPTOMS = (
    FaultRef("outdoor_damper", "excess_outdoor_air"),
    FaultRef("outdoor_damper", "insufficient_outdoor_air"),
)
COMMAND_MISMATCH = {
    component: _declare_fault(
        component,
        _ACTUATOR_ACTION,
        (feedback, COMMAND_BY_COMPONENT[component], points.SUPPLY_AIR_TEMP),
        FaultRef(component, "hunting"),
        FaultRef("economizer", "*"),
        *(_DAMPER_SYMPTOMS if component == "outdoor_damper" else ()),
    )
    for component, feedback in FEEDBACK_BY_COMPONENT.items()
} | {
    "supply_fan": _declare_fault(
        "supply_fan",
        "Check that the hand-off-auto switch is in auto, then the drive's alarm log, the belt and the status "
        "switch.",
        (points.SUPPLY_FAN_COMMAND, *FAN_POINTS, points.DUCT_STATIC_PRESSURE),
        FaultRef("schedule", "*"),
    ),
    "compressor": _declare_fault(
        "compressor",
        "Read the unit's controller for a lockout, then check the contactor, the pressure switches and the "
        "status switch.",
        (points.COMPRESSOR_STATUS, points.COOLING_VALVE_COMMAND, points.SUPPLY_AIR_TEMP),
    ),
}


class CommandMismatchParameters(RuleParameters):
    # A 2 to 10 V feedback that is scaled from 0 V reads 20% when closed.
    tolerance: float = Field(0.25, gt=0, lt=1, description="The accepted position error, 0 to 1.")
    min_duration: Duration = Field(SECONDS_PER_HOUR, description="The least total time in a day.")


def evaluate_command_mismatch(context: RuleContext, parameters: CommandMismatchParameters) -> RuleResult:
    trend = context.day.trend
    results = [
        _evaluate_actuator(context, parameters, component)
        for component, feedback in FEEDBACK_BY_COMPONENT.items()
        if feedback in trend.points
    ]
    if points.COMPRESSOR_STATUS in trend.points:
        cooling = trend[points.COOLING_VALVE_COMMAND]
        command = np.select([cooling >= MIN_COMPRESSOR_COMMAND, cooling == 0], [1, 0], np.nan)
        command[~context.on] = np.nan
        results.append(
            _evaluate_status(context, parameters, "compressor", command, trend[points.COMPRESSOR_STATUS])
        )

    status, speed = trend[points.SUPPLY_FAN_STATUS], trend[points.SUPPLY_FAN_SPEED]
    statistics: Statistics = {}
    if points.SUPPLY_FAN_COMMAND in trend.points:
        command = trend[points.SUPPLY_FAN_COMMAND]
    else:
        command = np.select([speed > MAX_IDLE_SPEED, speed == 0], [1, 0], np.nan)
        # A status that the airflow contradicts is a fault of the data, which the fan signal rule reports.
        status = np.where(status == context.running, status, np.nan)
        states = ((status == 1) & (speed > MAX_IDLE_SPEED), (status == 0) & (speed <= MAX_IDLE_SPEED))
        if all(context.count_seconds(state) >= SECONDS_PER_HOUR for state in states):
            statistics[SPEED_FOLLOWS_STATUS] = 1.0
    results.append(_evaluate_status(context, parameters, "supply_fan", command, status))
    return merge_results(results, statistics)


def _evaluate_actuator(
    context: RuleContext, parameters: CommandMismatchParameters, component: str
) -> RuleResult:
    trend, fault_type = context.day.trend, COMMAND_MISMATCH[component]
    command, feedback = trend[COMMAND_BY_COMPONENT[component]], trend[FEEDBACK_BY_COMPONENT[component]]
    # Many actuators lose power, and spring to their safe position, while the fan is off.
    is_measured = context.on & context.today & ~np.isnan(command + feedback)
    error = feedback - command
    for sign in (1, -1):
        mask = _select_persistent(context, is_measured & (sign * error > parameters.tolerance))
        if context.meets_min_total(mask, parameters.min_duration):
            position, mean_command = compute_masked_mean(feedback, mask), compute_masked_mean(command, mask)
            why = (
                f"For {format_duration(context.count_seconds(mask))}, the {points.format_name(component)} "
                f"was {position:.0%} open against a command of {mean_command:.0%}."
            )
            # Priced as an actuator that is stuck at the position that it reports.
            stuck = fault_type.build_finding(
                context.day.start, context.day.end, why, fault="stuck", magnitude=position
            )
            impact = energy_impact.estimate_mechanical_impact(context.machine, trend, mask, stuck)
            findings = context.build_day_findings(fault_type, mask, why, impact, magnitude=position)
            return context.build_result(findings, [fault_type], is_measured)
    is_exercised = is_measured.any() and np.ptp(command[is_measured]) >= MIN_EXERCISED_RANGE
    return context.build_result((), [fault_type], is_measured & is_exercised)


def _evaluate_status(
    context: RuleContext,
    parameters: CommandMismatchParameters,
    component: str,
    command: FloatArray,
    status: FloatArray,
) -> RuleResult:
    fault_type = COMMAND_MISMATCH[component]
    findings: list[Finding] = []
    for commanded, words in ((1, ("on", "off")), (0, ("off", "on"))):
        mask = _select_persistent(context, (command == commanded) & (status == 1 - commanded) & context.today)
        if context.meets_min_total(mask, parameters.min_duration):
            why = (
                f"For {format_duration(context.count_seconds(mask))}, the {points.format_name(component)} "
                f"was commanded {words[0]} and its status was {words[1]}."
            )
            machine, trend = context.machine, context.day.trend
            if component == "supply_fan" and commanded:
                impact = energy_impact.estimate_early_stop_impact(context.count_seconds(mask))
            elif component == "supply_fan":
                impact = energy_impact.estimate_running_impact(machine, trend, mask)
            else:
                impact = energy_impact.estimate_comfort_impact(machine, trend, mask)
            findings += context.build_day_findings(fault_type, mask, why, impact)
    applicable = (command == 1) & ~np.isnan(status)
    return context.build_result(findings, [fault_type], applicable)


def _select_persistent(context: RuleContext, mask: BoolArray) -> BoolArray:
    return select_sustained(mask, context.day.trend.step, RESPONSE_SECONDS)


def track_command_mismatch(context: TrackingContext, _: CommandMismatchParameters) -> RuleResult:
    """Use fan speed as the start command only once it has been seen to fall when the fan stops."""
    follows = max(
        context.get_previous(SPEED_FOLLOWS_STATUS, 0.0), context.get_today(SPEED_FOLLOWS_STATUS, 0.0)
    )
    has_fan_command = bool(follows) or points.SUPPLY_FAN_COMMAND in context.machine.points
    return context.confirm_findings(
        lambda finding: finding.component != "supply_fan" or has_fan_command, {SPEED_FOLLOWS_STATUS: follows}
    )


COMMAND_MISMATCH_RULE = Rule(
    "command_mismatch",
    tuple(COMMAND_MISMATCH.values()),
    evaluate_command_mismatch,
    CommandMismatchParameters(),
    required_points=((*FEEDBACK_BY_COMPONENT.values(), points.COMPRESSOR_STATUS, points.SUPPLY_FAN_STATUS),),
    track=track_command_mismatch,
    requires_running=False,
    counts_towards_coverage=False,
)
