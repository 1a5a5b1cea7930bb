"""A coil that is commanded on and does not change the air, and what is learnt about it from day to day."""

from functools import partial

import numpy as np

from portfolio.analysis.air_side import CLOSED_THRESHOLD, COMMAND_BY_COMPONENT
from portfolio.analysis.interfaces import FaultType, Rule, RuleParameters, RuleResult, Statistics
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.analysis.site_checks import describe_distinguishing_check
from portfolio.core import points
from portfolio.core.equipment import Coil
from portfolio.core.findings import FaultRef, Finding, Record
from portfolio.core.points import format_name
from portfolio.core.timeseries import BoolArray
from portfolio.equipment.components.air_path import (
    DIRECTION_BY_COIL,
    LARGE_DELTA_T_K,
    MIN_RUN_SECONDS,
    SETPOINT_TOLERANCE_K,
    AirPath,
    CoilResponse,
)
from portfolio.equipment.components.coil_descriptions import describe_coil_response
from portfolio.equipment.components.energy_impact import estimate_mechanical_impact
from portfolio.equipment.components.faults import SUPPLY_LOOP_SYMPTOMS
from portfolio.equipment.components.staging import classify_command

# Outdoor temperatures, °C. Cooling is locked out below its limit, and heating above.
ASSUMED_LOCKOUT_TEMP: dict[Coil, float] = {"cooling": 10.0, "heating": 18.0}  # nearly every plant's
MOST_RESTRICTIVE_LOCKOUT_TEMP: dict[Coil, float] = {"cooling": 18.5, "heating": 10.0}
LOCKOUT_HYSTERESIS_K = 1.0
MIN_OUTAGE_SHORTFALL_K = 2.0  # closer to the set point than this, an outage does no harm
OUTLIER_QUANTILE = 0.1  # the samples around a change of state are mixed
UNSHARED_OUTAGE_CONFIDENCE = 0.7  # one unit cannot tell a plant from a valve that is stuck closed
STAGE_CONFIDENCE = 0.9

PLANT_OUTAGES: dict[Coil, FaultType] = {
    coil: FaultType(
        plant,
        "unavailable",
        "mechanical",
        title=f"No {format_name(plant)}",
        description=f"A {coil} valve is fully open to no effect, and no other unit has water then.",
        action=f"Check that the {format_name(plant)} plant and its pump are running, and that the unit is "
        "not valved off.",
        plot_points=(points.SUPPLY_AIR_TEMP, COMMAND_BY_COMPONENT[f"{coil}_valve"]),
        clear_days=2,
        scope="building",
        suppresses=SUPPLY_LOOP_SYMPTOMS,
    )
    for coil, plant in zip(DIRECTION_BY_COIL, ("hot_water", "chilled_water"), strict=True)
}
STAGE_OUTAGES: dict[Coil, FaultType] = {
    coil: FaultType(
        component,
        f"no_{coil}",
        "performance",
        title=f"No {coil} from the {component}",
        description=f"A {coil} stage is on and the air does not change. With a set point, this is evidence "
        "for `setpoint_not_met`.",
        action=f"Check that the {component} starts, and its {parts}.",
        plot_points=(points.SUPPLY_AIR_TEMP, COMMAND_BY_COMPONENT[f"{coil}_valve"]),
        clear_days=2,
    )
    for coil, (component, parts) in zip(
        DIRECTION_BY_COIL,
        (
            ("heater", "fuel or power supply, ignition and limit switch"),
            ("compressor", "safeties and charge"),
        ),
        strict=True,
    )
}


class CoilStatistics(Record):
    """One coil's daily statistics. Counts and flags are floats, as stored statistics are.

    A load temperature is the outdoor temperature, negated for heating, so that it rises with the load.
    """

    working_hours: list[float] = []  # hours of the local day
    starved_hours: list[float] = []  # fully open, and far short of the set point or without effect
    is_saturated: float = 0
    is_controlling: float = 0
    is_passing: float = 0
    max_no_effect_load_temp: float | None = None
    min_working_load_temp: float | None = None
    # From here on, accumulated over days.
    staged_day_count: float = 0
    modulating_day_count: float = 0
    lockout_load_temp: float | None = None
    is_locked_out: float = 0  # whether a lockout explains today's hours without effect
    saturated_day_count: float = 0  # since the valve last controlled
    passing_day_count: float = 0  # likewise
    has_controlled: float = 0
    has_recovered: float = 0  # it has controlled again after a day of saturation

    @property
    def is_staged(self) -> bool:
        return self.staged_day_count > self.modulating_day_count

    def to_statistics(self) -> Statistics:
        return self.model_dump(exclude_defaults=True)


def evaluate_coil(coil: Coil, has_water: bool, context: RuleContext, _: RuleParameters) -> RuleResult:
    """Propose an outage of the stages and, if the coil may have water, one of the plant."""
    air = AirPath(context)
    response, load_temp = CoilResponse(air, coil), -DIRECTION_BY_COIL[coil] * air.outdoor_temp
    no_effect = response.is_saturated & response.has_no_effect
    outage = air.select_lasting(no_effect & ~(response.shortfall < MIN_OUTAGE_SHORTFALL_K))
    working = air.select_lasting(response.is_working, MIN_RUN_SECONDS)
    # A first cooling stage is often the economizer alone, so stages are judged outside any lockout.
    is_mild = load_temp < -DIRECTION_BY_COIL[coil] * MOST_RESTRICTIVE_LOCKOUT_TEMP[coil]
    is_on = response.is_demand_unmet & (response.command > CLOSED_THRESHOLD) & ~is_mild
    stage_outage = air.select_lasting(is_on & response.has_no_effect)
    findings = []
    if stage_outage.any() and not (coil == "cooling" and "hot_gas_reheat" in context.machine.features):
        findings.append(_build_finding(response, STAGE_OUTAGES[coil], stage_outage))
    if outage.any() and has_water:
        findings.append(_build_finding(response, PLANT_OUTAGES[coil], outage))
    starved = air.select_lasting(response.is_saturated & (response.shortfall >= LARGE_DELTA_T_K))
    pattern = classify_command(
        np.where(context.on, context.day.trend[COMMAND_BY_COMPONENT[f"{coil}_valve"]], np.nan)
    )
    statistics = CoilStatistics(
        working_hours=_list_hours(air, working),
        starved_hours=_list_hours(air, outage | (starved & np.isnan(response.delta_t))),
        is_saturated=air.select_lasting(response.is_saturated).any().item(),
        is_passing=air.select_lasting(response.is_passing & response.is_resisted).any().item(),
        is_controlling=air.select_lasting(response.is_controlling & context.today).any().item(),
        max_no_effect_load_temp=_compute_quantile(load_temp[no_effect & context.today], 1 - OUTLIER_QUANTILE),
        min_working_load_temp=_compute_quantile(load_temp[working & context.today], OUTLIER_QUANTILE),
        staged_day_count=pattern == "staged" or not has_water,
        modulating_day_count=pattern == "modulating" and has_water,
    )
    fault_types = [STAGE_OUTAGES[coil], *([PLANT_OUTAGES[coil]] if has_water else [])]
    # An outage has ended once the coil works, or else holds its set point at part load.
    is_available = working | (
        response.is_controlling & np.isfinite(response.shortfall) & ~response.has_no_effect
    )
    # Without an inlet temperature, a set point that is met is the only sign that a unit can give.
    is_available |= air.is_steady & np.isnan(response.delta_t) & (response.shortfall <= SETPOINT_TOLERANCE_K)
    result = context.build_result(findings, fault_types, is_available)
    return result.replace(statistics=statistics.to_statistics())


def track_coil(coil: Coil, context: TrackingContext, _: RuleParameters) -> RuleResult:
    """Update what is known of the coil, and keep the outage that suits its design."""
    today = CoilStatistics.model_validate(context.result.statistics)
    previous = CoilStatistics.model_validate(context.previous_statistics)
    lockout = _update_lockout(coil, previous.lockout_load_temp, today)
    limit = -DIRECTION_BY_COIL[coil] * ASSUMED_LOCKOUT_TEMP[coil]
    limit = limit if lockout is None else max(limit, lockout + LOCKOUT_HYSTERESIS_K)
    statistics = today.replace(
        staged_day_count=previous.staged_day_count + today.staged_day_count,
        modulating_day_count=previous.modulating_day_count + today.modulating_day_count,
        lockout_load_temp=lockout,
        is_locked_out=float(
            today.max_no_effect_load_temp is not None and today.max_no_effect_load_temp <= limit
        ),
        saturated_day_count=0.0
        if today.is_controlling
        else previous.saturated_day_count + today.is_saturated,
        passing_day_count=0.0 if today.is_controlling else previous.passing_day_count + today.is_passing,
        has_controlled=max(previous.has_controlled, today.is_controlling),
        has_recovered=max(previous.has_recovered, min(previous.saturated_day_count, today.is_controlling)),
    )
    fault_type = (STAGE_OUTAGES if statistics.is_staged else PLANT_OUTAGES)[coil]
    findings = tuple(finding for finding in context.result.findings if finding.ref == fault_type.ref)
    return context.result.replace(findings=findings, statistics=statistics.to_statistics())


def build_coil_rules(has_water: bool) -> list[Rule[RuleParameters]]:
    """Declare a rule for each coil. Without `has_water`, the coils are known to be staged."""
    return [
        Rule(
            get_coil_rule_name(coil),
            (STAGE_OUTAGES[coil], *([PLANT_OUTAGES[coil]] if has_water else [])),
            partial(evaluate_coil, coil, has_water),
            RuleParameters(),
            required_points=(COMMAND_BY_COMPONENT[f"{coil}_valve"],),
            track=partial(track_coil, coil),
        )
        for coil in DIRECTION_BY_COIL
    ]


def get_coil_rule_name(coil: Coil) -> str:
    return f"{coil}_coil"


def _update_lockout(coil: Coil, lockout: float | None, today: CoilStatistics) -> float | None:
    """Learn a lockout from a day on which the coil worked only above some load. Work below it refutes it."""
    working, no_effect = today.min_working_load_temp, today.max_no_effect_load_temp
    if working is None:
        return lockout
    is_plausible = working <= -DIRECTION_BY_COIL[coil] * MOST_RESTRICTIVE_LOCKOUT_TEMP[coil]
    if no_effect is not None and is_plausible and no_effect <= working + LOCKOUT_HYSTERESIS_K:
        return working if lockout is None else min(lockout, working)
    if lockout is not None and working < lockout - 2 * LOCKOUT_HYSTERESIS_K:
        return None
    return lockout


def _build_finding(response: CoilResponse, fault_type: FaultType, mask: BoolArray) -> Finding:
    air, is_plant = response.air, fault_type.scope == "building"
    why = describe_coil_response(response, mask, has_valves=is_plant)
    finding = fault_type.build_finding(*air.get_interval(mask), why, confidence=STAGE_CONFIDENCE)
    if is_plant:
        valve = FaultRef(f"{response.coil}_valve", "stuck")
        action = f"{finding.action} {describe_distinguishing_check(*finding.ref, valve)}"
        finding = finding.replace(alternative=valve, action=action, confidence=UNSHARED_OUTAGE_CONFIDENCE)
    impact = estimate_mechanical_impact(air.context.machine, air.trend, mask & air.context.today, finding)
    return finding.replace(impact=impact)


def _list_hours(air: AirPath, mask: BoolArray) -> list[float]:
    return np.unique(np.floor(air.hour_of_day[mask & air.context.today])).tolist()


def _compute_quantile(values: np.ndarray, quantile: float) -> float | None:
    values = values[np.isfinite(values)]
    return round(float(np.quantile(values, quantile)), 1) if len(values) else None
