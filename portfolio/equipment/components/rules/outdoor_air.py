"""A measured outdoor air fraction that is wrong for the damper's command or for the configured minimum."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import CLOSED_THRESHOLD, ECONOMIZING_THRESHOLD, get_valve_command
from portfolio.analysis.guideline36 import compute_min_outdoor_fraction
from portfolio.analysis.interfaces import Duration, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext, TrackingContext, merge_results
from portfolio.analysis.rules.recurrence import confirm_recurrent
from portfolio.analysis.running import compute_uptime
from portfolio.core import points
from portfolio.core.findings import FaultRef
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray, FloatArray, Trend
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.mixing_box import (
    estimate_fan_heat,
    estimate_return_temp,
    get_commanded_fraction,
    get_min_outdoor_air,
)
from portfolio.equipment.components.rules.minimum_position import (
    MAX_MINIMUM_POSITION,
    MIN_POSITION,
    learn_minimum_position,
    measure_minimum_position,
)
from portfolio.equipment.components.rules.occupancy import compute_occupied_mode_mask

# The errors of healthy measurements, in K. Supply air also carries the error of the estimated fan heat.
MIXED_ERROR_K, SUPPLY_ERROR_K, OUTDOOR_ERROR_K = 1.0, 1.5, 1.5
RETURN_ERROR_K, TYPICAL_RETURN_ERROR_K = 0.5, 2.0
MIN_DELTA_T_K = 10 / 1.8  # between outdoor and return air, as in Guideline 36
SETTLING_SECONDS = 30 * 60  # a coil exchanges heat for this long after its valve closes
MAX_DAMPER_MOVEMENT = 0.1  # between samples; temperatures lag a faster damper
# The least fraction of a healthy damper is its command to this power, times its fraction when fully open.
DAMPER_CURVE_EXPONENT = 4
MIN_VENTILATION_RATIO = 1 / 3  # of `min_outdoor_air`


def _declare_fault(fault: str, title: str, description: str, action: str) -> FaultType:
    sensors = (points.MIXED_AIR_TEMP, points.OUTDOOR_AIR_TEMP, points.RETURN_AIR_TEMP)
    return FaultType(
        "outdoor_damper",
        fault,
        "performance",
        title,
        description,
        action,
        plot_points=(sensors[0], points.SUPPLY_AIR_TEMP, *sensors[1:], points.OUTDOOR_DAMPER_COMMAND),
        suppresses=(FaultRef(points.SUPPLY_AIR_TEMP, "setpoint_not_met"),),
        confounding_sensors=sensors,
    )


EXCESS_OUTDOOR_AIR = _declare_fault(
    "excess_outdoor_air",
    "Too much outdoor air",
    "The outdoor air fraction is 30 points above what the damper's command or the minimum requires.",
    "Command the outdoor damper closed and watch it: check its linkage and seals, and that the return damper "
    "opens. If both move fully, compare the air temperature sensors with a thermometer.",
)
INSUFFICIENT_OUTDOOR_AIR = _declare_fault(
    "insufficient_outdoor_air",
    "Too little outdoor air",
    "The outdoor air fraction is far below the damper's command, or under a third of the minimum.",
    "Command the outdoor damper open and watch it: check its linkage and the intake screen, and that the "
    "return damper closes. If both move fully, compare the air temperature sensors with a thermometer.",
)


class OutdoorAirParameters(RuleParameters):
    min_duration: Duration = Field(3 * SECONDS_PER_HOUR, description="The least total time in a day.")
    excess_tolerance: float = Field(
        0.3, gt=0, description="The accepted fraction above the command or the minimum (Guideline 36's)."
    )
    min_open_fraction: float = Field(
        0.6, gt=0, le=1, description="The least accepted outdoor air fraction with the damper fully open."
    )


@dataclass(frozen=True)
class OutdoorAirFraction:
    """The measured fraction at each sample, and bounds that allow for sensor error. NaN if unmeasurable."""

    value: FloatArray
    lower: FloatArray
    upper: FloatArray


def measure_outdoor_air_fraction(context: RuleContext) -> OutdoorAirFraction:
    """Measure the fraction from mixed air, and from supply air while the coils are idle.

    Where both are available, the bounds include both, so one faulty sensor cannot raise a fault.
    """
    machine, trend = context.machine, context.day.trend
    is_idle = np.ones(len(trend), bool)
    for coil in ("heating", "cooling"):
        # An oversized coil gives several K at a few percent, so the command must be near zero.
        is_idle &= get_valve_command(machine, trend, coil) <= CLOSED_THRESHOLD / 5
    is_idle &= compute_uptime(is_idle.astype(float), trend.step) >= SETTLING_SECONDS
    idle_temp = np.where(is_idle, trend[points.SUPPLY_AIR_TEMP] - estimate_fan_heat(trend), np.nan)
    mixed, mixed_error = _compute_fraction(trend, trend[points.MIXED_AIR_TEMP], MIXED_ERROR_K)
    supply, supply_error = _compute_fraction(trend, idle_temp, SUPPLY_ERROR_K)
    has_mixed = ~np.isnan(mixed)
    value, error = np.where(has_mixed, mixed, supply), np.where(has_mixed, mixed_error, supply_error)
    return OutdoorAirFraction(value, np.fmin(value - error, supply), np.fmax(value + error, supply))


def _compute_fraction(trend: Trend, temperature: FloatArray, error_k: float) -> tuple[FloatArray, FloatArray]:
    """Return the outdoor air fraction that gives `temperature` (°C), and its error."""
    return_temp = estimate_return_temp(trend)
    return_error = RETURN_ERROR_K if points.RETURN_AIR_TEMP in trend.points else TYPICAL_RETURN_ERROR_K
    delta_t = trend[points.OUTDOOR_AIR_TEMP] - return_temp
    delta_t = np.where(np.abs(delta_t) >= MIN_DELTA_T_K, delta_t, np.nan)
    fraction = (temperature - return_temp) / delta_t
    error = np.sqrt(error_k**2 + (fraction * OUTDOOR_ERROR_K) ** 2 + ((1 - fraction) * return_error) ** 2)
    error /= np.abs(delta_t)
    # No damper position gives a fraction outside 0 to 1: a sensor or a coil is then at fault.
    return np.where((fraction > -error) & (fraction < 1 + error), fraction, np.nan), error


def evaluate_outdoor_air(context: RuleContext, parameters: OutdoorAirParameters) -> RuleResult:
    machine, trend = context.machine, context.day.trend
    fraction, command = measure_outdoor_air_fraction(context), get_commanded_fraction(machine, trend)
    is_occupied = compute_occupied_mode_mask(context)
    is_stationary = np.abs(np.diff(command, prepend=np.nan)) <= MAX_DAMPER_MOVEMENT
    is_measured = context.steady_state & context.today & is_stationary & ~np.isnan(fraction.value)
    correct_fraction = _compute_correct_fraction(context, command)
    upper_limit = correct_fraction + parameters.excess_tolerance
    lower_limit = np.maximum(
        parameters.min_open_fraction * command**DAMPER_CURVE_EXPONENT,
        MIN_VENTILATION_RATIO * (machine.min_outdoor_air or 0) * is_occupied,
    )
    # Each fault is detectable only where its limit leaves room for the error of the measurement.
    can_show_excess = upper_limit < ECONOMIZING_THRESHOLD
    can_show_lack = lower_limit > fraction.upper - fraction.value

    def evaluate(
        fault_type: FaultType, applicable: BoolArray, is_wrong: BoolArray, is_correct: BoolArray
    ) -> RuleResult:
        applicable = applicable & is_measured
        mask = applicable & is_wrong
        if (
            not context.meets_min_total(mask, parameters.min_duration)
            or mask.sum() < (applicable & is_correct).sum()
        ):
            if context.meets_min_total(applicable & is_correct, parameters.min_duration):
                return context.build_result((), [fault_type], applicable & is_correct)
            return RuleResult(skip_reason="the outdoor air fraction could not be measured accurately")
        measured = min(max(compute_masked_mean(fraction.value, mask), 0), 1)
        why = _describe_fraction(context, mask, measured)
        impact = energy_impact.estimate_outdoor_air_impact(machine, trend, mask, measured, correct_fraction)
        findings = context.build_day_findings(fault_type, mask, why, impact, magnitude=measured)
        return context.build_result(findings, [fault_type], applicable)

    results = (
        evaluate(
            EXCESS_OUTDOOR_AIR, can_show_excess, fraction.lower > upper_limit, fraction.value < upper_limit
        ),
        evaluate(
            INSUFFICIENT_OUTDOOR_AIR,
            can_show_lack,
            fraction.upper < lower_limit,
            fraction.value > lower_limit,
        ),
    )
    return merge_results(results, measure_minimum_position(context, is_occupied))


def _compute_correct_fraction(context: RuleContext, command: FloatArray) -> FloatArray:
    """Return the fraction that the damper's `command` asks for, and at least the minimum.

    While the unit heats, or cools air that is warmer outdoors, a configured minimum applies whatever the
    command. That is Guideline 36's condition 6, which shows a minimum position that is set too high.
    """
    machine, trend = context.machine, context.day.trend
    is_heating = get_valve_command(machine, trend, "heating") > CLOSED_THRESHOLD
    is_cooling = get_valve_command(machine, trend, "cooling") > CLOSED_THRESHOLD
    is_hot = trend[points.OUTDOOR_AIR_TEMP] > estimate_return_temp(trend)
    # With the damper further open, the economizer rule applies.
    is_at_minimum = (is_heating | (is_cooling & is_hot)) & (command < MAX_MINIMUM_POSITION)
    required = np.where(is_at_minimum, compute_min_outdoor_fraction(machine, trend), np.nan)
    return np.maximum(np.fmin(command, required), get_min_outdoor_air(machine))


def _describe_fraction(context: RuleContext, mask: BoolArray, fraction: float) -> str:
    machine, trend = context.machine, context.day.trend
    means = {point: compute_masked_mean(trend[point], mask) for point in trend.points}
    duration = format_duration(context.count_seconds(mask))
    command = means.get(points.OUTDOOR_DAMPER_COMMAND)
    references = [] if command is None else [f"a damper command of {command:.0%}"]
    references += [f"a minimum of {machine.min_outdoor_air:.0%}"] if machine.min_outdoor_air else []
    if np.isnan(means.get(points.MIXED_AIR_TEMP, np.nan)):
        measurement = f"supply air was {means[points.SUPPLY_AIR_TEMP]:.1f} °C with the coils idle"
    else:
        measurement = f"mixed air was {means[points.MIXED_AIR_TEMP]:.1f} °C"
    return (
        f"For {duration}, the unit took about {fraction:.0%} outdoor air, "
        f"against {' and '.join(references)}: {measurement}, and outdoor air "
        f"{means[points.OUTDOOR_AIR_TEMP]:.1f} °C."
    )


def track_outdoor_air(context: TrackingContext, _: OutdoorAirParameters) -> RuleResult:
    """Confirm findings only for a unit that recirculates. Heat recovery resembles a lack of outdoor air."""
    min_position = learn_minimum_position(context)
    result = context.confirm_findings(
        lambda _: min_position < ECONOMIZING_THRESHOLD, {MIN_POSITION: min_position}
    )
    return confirm_recurrent(context, result)


OUTDOOR_AIR_RULE = Rule(
    "outdoor_air",
    (EXCESS_OUTDOOR_AIR, INSUFFICIENT_OUTDOOR_AIR),
    evaluate_outdoor_air,
    OutdoorAirParameters(),
    required_points=(points.OUTDOOR_AIR_TEMP, (points.MIXED_AIR_TEMP, points.SUPPLY_AIR_TEMP)),
    track=track_outdoor_air,
    counts_towards_coverage=False,
)
