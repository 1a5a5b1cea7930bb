"""The temperature rise across the reheat coil, against its command."""

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import CLOSED_THRESHOLD, FULLY_OPEN_THRESHOLD
from portfolio.analysis.costing import AIR_HEAT_CAPACITY_KJ_PER_M3_K
from portfolio.analysis.interfaces import Duration, Rule, RuleParameters, RuleResult, Statistics
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.rules.setpoint import select_sustained
from portfolio.core.findings import FaultRef, Finding, Impact
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.equipment.vav import points
from portfolio.equipment.vav.faults import NO_HOT_WATER, REHEAT_LEAKING, REHEAT_STUCK
from portfolio.equipment.vav.run_state import compute_flowing_mask, fill_between


class ReheatParameters(RuleParameters):
    min_rise: float = Field(2.0, gt=0, description="The least rise, in K, of a coil that is fully on.")
    max_closed_rise: float = Field(4.0, gt=0, description="The most rise, in K, of a coil that is off.")
    min_duration: Duration = Field(
        2 * 3600, description="How long either condition must last without a break."
    )


def evaluate_reheat(context: RuleContext, parameters: ReheatParameters) -> RuleResult:
    """Without an inlet sensor, the zone bounds the inlet: supply air that is not reheated is colder."""
    trend, min_seconds = context.day.trend, parameters.min_duration / context.machine.sensitivity
    command, discharge = trend[points.REHEAT_COMMAND], trend[points.DISCHARGE_AIR_TEMP]
    rise, zone_excess = discharge - trend[points.INLET_AIR_TEMP], discharge - trend[points.ZONE_TEMP]
    has_inlet, flowing = np.isfinite(rise), compute_flowing_mask(context)

    def sustain(mask: BoolArray) -> BoolArray:
        return select_sustained(flowing & mask, trend.step, min_seconds) & context.today

    is_open, is_closed = command >= FULLY_OPEN_THRESHOLD, command <= CLOSED_THRESHOLD
    is_cold = np.where(has_inlet, rise < parameters.min_rise, zone_excess < 0)
    is_warm = np.where(has_inlet, rise, zone_excess) > parameters.max_closed_rise
    findings: list[Finding] = []
    if (mask := sustain(is_open & is_cold)).any():
        why = f"With reheat fully on for {format_duration(context.count_seconds(mask))}, "
        why += _describe_discharge(discharge, rise, zone_excess, mask)
        findings += context.build_findings(
            REHEAT_STUCK, fill_between(mask), why, magnitude=0.0, alternative=NO_HOT_WATER.ref
        )
    if (mask := sustain(is_closed & has_inlet & is_warm)).any():
        why = f"With reheat off for {format_duration(context.count_seconds(mask))}, "
        why += _describe_discharge(discharge, rise, zone_excess, mask)
        alternative = FaultRef(points.DISCHARGE_AIR_TEMP, "bias")
        impact = estimate_reheat_impact(context, mask, trend[points.AIR_FLOW] * rise)
        findings += context.build_findings(
            REHEAT_LEAKING, fill_between(mask), why, impact=impact, alternative=alternative
        )
    heating_seconds = context.count_seconds(flowing & ~is_closed & is_warm)
    # Heat at any command shows that the valve opens.
    testable_seconds = max(
        heating_seconds, context.count_seconds(sustain(is_open & (has_inlet | np.isfinite(zone_excess))))
    )
    applicable_seconds = {
        REHEAT_STUCK.ref: testable_seconds,
        NO_HOT_WATER.ref: testable_seconds,
        REHEAT_LEAKING.ref: context.count_seconds(sustain(is_closed & has_inlet)),
    }
    statistics: Statistics = {"heating_seconds": heating_seconds}
    if (mask := sustain(is_closed & ~has_inlet & np.isfinite(discharge))).any():
        # Stage 2 compares this with the other boxes of the air handler.
        indexes = np.flatnonzero(mask)
        statistics |= {
            "unheated_discharge_temp": round(compute_masked_mean(discharge, mask), 2),
            "unheated_start": trend.get_time(indexes[0]),
            "unheated_end": trend.get_time(indexes[-1] + 1),
        }
    return RuleResult(
        findings=tuple(findings),
        applicable_seconds={ref: seconds for ref, seconds in applicable_seconds.items() if seconds},
        statistics=statistics,
    )


def estimate_reheat_impact(context: RuleContext, mask: BoolArray, heat_flow: FloatArray) -> Impact:
    """Price `heat_flow` (m³/s × K) over the samples in `mask`. Cooling of the same heat is not counted."""
    hours, tariff = context.count_seconds(mask) / 3600, context.machine.tariffs.heating
    heating_kwh = AIR_HEAT_CAPACITY_KJ_PER_M3_K * compute_masked_mean(heat_flow, mask) * hours
    if np.isnan(heating_kwh):
        return Impact()
    return Impact(
        heating_kwh=round(heating_kwh, 2), cost=None if tariff is None else round(heating_kwh * tariff, 2)
    )


def _describe_discharge(
    discharge: FloatArray, rise: FloatArray, zone_excess: FloatArray, mask: BoolArray
) -> str:
    difference, reference = compute_masked_mean(rise, mask), "the inlet air"
    if np.isnan(difference):
        difference, reference = compute_masked_mean(zone_excess, mask), "the zone"
    comparison = f"{abs(difference):.1f} K {'warmer' if difference > 0 else 'colder'} than {reference}"
    return f"discharge air averaged {compute_masked_mean(discharge, mask):.1f} °C, {comparison}."


REHEAT_RULE = Rule(
    "reheat",
    (REHEAT_STUCK, REHEAT_LEAKING, NO_HOT_WATER),
    evaluate_reheat,
    ReheatParameters(),
    required_points=(
        points.REHEAT_COMMAND,
        points.DISCHARGE_AIR_TEMP,
        (points.INLET_AIR_TEMP, points.ZONE_TEMP),
    ),
)
