"""An outdoor damper command that is wrong for the weather and the load."""

from math import ceil

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import (
    CLOSED_THRESHOLD,
    ECONOMIZING_THRESHOLD,
    FULLY_OPEN_THRESHOLD,
    get_valve_command,
)
from portfolio.analysis.interfaces import Duration, FaultType, Rule, RuleParameters, RuleResult, Statistics
from portfolio.analysis.psychrometrics import compute_enthalpy
from portfolio.analysis.rules.context import RuleContext, TrackingContext, merge_results
from portfolio.analysis.rules.recurrence import confirm_recurrent
from portfolio.core import points
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray, FloatArray, Trend
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.mixing_box import (
    estimate_fan_heat,
    estimate_mixed_temp,
    estimate_return_temp,
    get_min_outdoor_air,
)
from portfolio.equipment.components.points import VALVE_POINTS
from portfolio.equipment.components.rules.freeze_protection import compute_protective_heating_mask
from portfolio.equipment.components.rules.minimum_position import (
    MAX_MINIMUM_POSITION,
    MIN_POSITION,
    learn_minimum_position,
    measure_minimum_position,
)
from portfolio.equipment.components.rules.occupancy import compute_occupied_mode_mask

MIN_COIL_COMMAND = 0.1
MIN_OUTDOOR_TEMP_C = -10.0  # below it, even minimum outdoor air can bring a coil near freezing
MIN_POSITION_MARGIN = 0.2  # above the learnt minimum position, the damper is economizing
MIN_MIXED_TEMP_C = 14.0  # mixed air this cold needs no more free cooling
TEMPERATURE_MARGIN_K = 2.0  # for the error of two sensors; doubled if return air is not measured
ENTHALPY_MARGIN_KJ_PER_KG = 5.0  # an error of 5% in the two humidities; doubled if return air is not measured
TYPICAL_RETURN_HUMIDITY = 0.5
MIN_VALID_HUMIDITY = 0.02  # a failed sensor reads zero
ENTHALPY_LIMIT_ALLOWANCE_K = 3.0  # air of known low enthalpy is useful this far above the dry-bulb limit
# Statistics, in °C of outdoor air: the lowest at which the unit economized, and that at which it did not.
LOWEST_ECONOMIZING_TEMP, MISSED_ECONOMIZING_TEMP = "lowest_economizing_temp", "missed_economizing_temp"


def _declare_fault(fault: str, title: str, description: str, action: str) -> FaultType:
    temperatures = (points.OUTDOOR_AIR_TEMP, points.RETURN_AIR_TEMP, points.SUPPLY_AIR_TEMP)
    return FaultType(
        "economizer",
        fault,
        "control",
        title,
        description,
        action,
        plot_points=(*temperatures, points.OUTDOOR_DAMPER_COMMAND, *VALVE_POINTS),
        clear_days=14,  # a wrong limit shows only in part of the weather in which the rule applies
        suppresses=(FaultRef(points.SUPPLY_AIR_TEMP, "setpoint_not_met"),),
    )


NOT_ECONOMIZING = _declare_fault(
    "not_economizing",
    "Free cooling is not used",
    "The unit calls for mechanical cooling in cool weather, with the outdoor damper near its minimum.",
    "Check the economizer's enable, its high and low limits and any override on the damper, then the "
    "outdoor sensor that it reads. If the unit has no economizer, disable this rule for it.",
)
ECONOMIZING_WHEN_UNFAVORABLE = _declare_fault(
    "economizing_when_unfavorable",
    "Economizes in hot or humid weather",
    "The outdoor damper is commanded open for cooling while outdoor air holds more heat than return air.",
    "Check the economizer's high limit and the sensors that it reads, and release any override on the "
    "damper.",
)
HEATING_WHILE_ECONOMIZING = _declare_fault(
    "heating_while_economizing",
    "Heats with the outdoor damper open",
    "The unit heats while the outdoor damper is commanded well beyond its minimum.",
    "Release any override on the damper, and check that the mixed air set point is not below the supply "
    "air set point. If carbon dioxide control opens the damper, check that sensor.",
)


class EconomizerParameters(RuleParameters):
    min_duration: Duration = Field(3 * SECONDS_PER_HOUR, description="The least total time in a day.")
    # At 15 °C even saturated air has less enthalpy than return air at 22 °C and 50%.
    high_limit: float = Field(15.0, description="Free cooling is expected below this outdoor air, °C.")
    low_limit: float = Field(
        2.0, description="Below this, °C, a freeze lockout is accepted unless the unit has economized there."
    )


def evaluate_economizer(context: RuleContext, parameters: EconomizerParameters) -> RuleResult:
    machine, trend = context.machine, context.day.trend
    damper, outdoor_temp = trend[points.OUTDOOR_DAMPER_COMMAND], trend[points.OUTDOOR_AIR_TEMP]
    heating, cooling = (get_valve_command(machine, trend, coil) for coil in ("heating", "cooling"))
    is_occupied = compute_occupied_mode_mask(context) & ~np.isnan(damper + outdoor_temp)
    is_favorable, is_unfavorable = _classify_weather(trend, parameters)
    is_cooling = (cooling > MIN_COIL_COMMAND) & ~(heating > CLOSED_THRESHOLD)
    is_cooling &= ~_compute_changeover_heating_mask(context)
    is_heating = (heating > MIN_COIL_COMMAND) & (outdoor_temp < estimate_return_temp(trend))
    is_heating &= ~compute_protective_heating_mask(trend)
    is_open = damper >= MAX_MINIMUM_POSITION
    needs_cooler_mix = is_cooling & ~(trend[points.MIXED_AIR_TEMP] < MIN_MIXED_TEMP_C)
    min_fraction = get_min_outdoor_air(machine)

    def evaluate(
        fault_type: FaultType, applicable: BoolArray, is_wrong: BoolArray, correct_fraction: float
    ) -> RuleResult:
        if not context.meets_min_total(applicable := applicable & is_occupied, parameters.min_duration):
            return RuleResult(skip_reason="neither the weather nor the load tested the economizer")
        findings: tuple[Finding, ...] = ()
        if context.meets_min_total(mask := applicable & is_wrong, parameters.min_duration):
            coil = "heating" if fault_type is HEATING_WHILE_ECONOMIZING else "cooling"
            position = compute_masked_mean(damper, mask)
            why = (
                f"For {format_duration(context.count_seconds(mask))}, {coil} was commanded to "
                f"{compute_masked_mean(heating if coil == 'heating' else cooling, mask):.0%} and the outdoor "
                f"damper to {position:.0%}, with {_describe_air(trend, mask)}."
            )
            impact = energy_impact.estimate_outdoor_air_impact(machine, trend, mask, damper, correct_fraction)
            findings = context.build_day_findings(fault_type, mask, why, impact, magnitude=position)
        return context.build_result(findings, [fault_type], applicable)

    results = (
        evaluate(NOT_ECONOMIZING, is_favorable & (needs_cooler_mix | is_open), ~is_open, 1.0),
        evaluate(
            ECONOMIZING_WHEN_UNFAVORABLE,
            is_unfavorable & is_cooling,
            damper >= ECONOMIZING_THRESHOLD,
            min_fraction,
        ),
        evaluate(HEATING_WHILE_ECONOMIZING, is_heating, is_open, min_fraction),
    )
    statistics = measure_minimum_position(context, is_occupied)
    # Each temperature is the one that was reached or passed for `min_duration`.
    rank = max(ceil(parameters.min_duration / machine.sensitivity / trend.step), 1)
    if len(temperatures := np.sort(outdoor_temp[is_occupied & is_open & ~is_heating])) >= rank:
        statistics[LOWEST_ECONOMIZING_TEMP] = float(temperatures[rank - 1])
    if (
        len(temperatures := np.sort(outdoor_temp[is_occupied & is_favorable & needs_cooler_mix & ~is_open]))
        >= rank
    ):
        statistics[MISSED_ECONOMIZING_TEMP] = float(temperatures[-rank])
    return merge_results(results, statistics)


def _classify_weather(trend: Trend, parameters: EconomizerParameters) -> tuple[BoolArray, BoolArray]:
    """Mark where outdoor air is clearly better than return air for cooling, and where clearly worse."""
    outdoor_temp, return_temp = trend[points.OUTDOOR_AIR_TEMP], estimate_return_temp(trend)
    temperature_margin = TEMPERATURE_MARGIN_K * (1 if points.RETURN_AIR_TEMP in trend.points else 2)
    is_cool = (outdoor_temp > MIN_OUTDOOR_TEMP_C) & (outdoor_temp < return_temp - temperature_margin)
    is_hot = outdoor_temp > return_temp + temperature_margin
    if points.OUTDOOR_AIR_HUMIDITY not in trend.points:
        return is_cool & (outdoor_temp < parameters.high_limit), is_hot
    return_humidity = _get_valid_humidity(trend, points.RETURN_AIR_HUMIDITY)
    margin = ENTHALPY_MARGIN_KJ_PER_KG * np.where(np.isnan(return_humidity), 2, 1)
    return_humidity = np.nan_to_num(return_humidity, nan=TYPICAL_RETURN_HUMIDITY)
    outdoor_enthalpy = compute_enthalpy(outdoor_temp, _get_valid_humidity(trend, points.OUTDOOR_AIR_HUMIDITY))
    excess_enthalpy = outdoor_enthalpy - compute_enthalpy(return_temp, return_humidity)
    high_limit = parameters.high_limit + ENTHALPY_LIMIT_ALLOWANCE_K * (excess_enthalpy < -margin)
    is_favorable = is_cool & (outdoor_temp < high_limit) & ~(excess_enthalpy > 0)
    is_unfavorable = np.where(np.isnan(excess_enthalpy), is_hot, excess_enthalpy > margin)
    return is_favorable, is_unfavorable


def _get_valid_humidity(trend: Trend, point: str) -> FloatArray:
    return np.where((trend[point] >= MIN_VALID_HUMIDITY) & (trend[point] <= 1), trend[point], np.nan)


def _compute_changeover_heating_mask(context: RuleContext) -> BoolArray:
    """Mark where the coil that is mapped for cooling heats the air, as a two-pipe coil does in winter."""
    trend = context.day.trend
    outlet_temp = trend[points.SUPPLY_AIR_TEMP] - estimate_fan_heat(trend)
    rise = outlet_temp - estimate_mixed_temp(trend, trend[points.OUTDOOR_DAMPER_COMMAND])
    if "changeover_coil" in context.machine.features:
        return ~(rise < 0)
    # Without a mixed air sensor, a saturated valve with no chilled water also shows an apparent rise.
    is_rise_reliable = (
        (points.MIXED_AIR_TEMP in trend.points)
        | (trend[points.COOLING_VALVE_COMMAND] < FULLY_OPEN_THRESHOLD)
        | (outlet_temp > estimate_return_temp(trend) + TEMPERATURE_MARGIN_K)
    )
    return is_rise_reliable & (rise > TEMPERATURE_MARGIN_K)


def _describe_air(trend: Trend, mask: BoolArray) -> str:
    parts = []
    for name, temperature_point, humidity_point in (
        ("outdoor", points.OUTDOOR_AIR_TEMP, points.OUTDOOR_AIR_HUMIDITY),
        ("return", points.RETURN_AIR_TEMP, points.RETURN_AIR_HUMIDITY),
    ):
        temperature = compute_masked_mean(trend[temperature_point], mask)
        humidity = compute_masked_mean(_get_valid_humidity(trend, humidity_point), mask)
        if not np.isnan(temperature):
            detail = "" if np.isnan(humidity) else f" ({humidity:.0%} relative humidity)"
            parts.append(f"{name} air at {temperature:.1f} °C{detail}")
    return " and ".join(parts)


def track_economizer(context: TrackingContext, parameters: EconomizerParameters) -> RuleResult:
    """Confirm findings against what the unit has shown of its low limit and its minimum position."""
    min_position = learn_minimum_position(context)
    low_limit = min(
        context.get_previous(LOWEST_ECONOMIZING_TEMP, parameters.low_limit),
        context.get_today(LOWEST_ECONOMIZING_TEMP, np.inf) + TEMPERATURE_MARGIN_K,
    )

    def is_confirmed(finding: Finding) -> bool:
        if finding.ref == NOT_ECONOMIZING.ref:
            return context.get_today(MISSED_ECONOMIZING_TEMP) > low_limit
        return (finding.magnitude or 0) >= min_position + MIN_POSITION_MARGIN

    statistics: Statistics = {MIN_POSITION: min_position, LOWEST_ECONOMIZING_TEMP: low_limit}
    return confirm_recurrent(context, context.confirm_findings(is_confirmed, statistics))


ECONOMIZER_RULE = Rule(
    "economizer",
    (NOT_ECONOMIZING, ECONOMIZING_WHEN_UNFAVORABLE, HEATING_WHILE_ECONOMIZING),
    evaluate_economizer,
    EconomizerParameters(),
    required_points=(points.OUTDOOR_DAMPER_COMMAND, points.OUTDOOR_AIR_TEMP, VALVE_POINTS),
    track=track_economizer,
    counts_towards_coverage=False,
)
