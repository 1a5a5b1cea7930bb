"""Reports a command that is reversed, offset or in another unit, in place of the faults that it mimics."""

from dataclasses import replace

import numpy as np

from portfolio.analysis.interfaces import WILDCARD, FaultType, Rule, RuleParameters, RuleResult, Statistics
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.core import points
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.timeseries import get_day_bounds
from portfolio.equipment.components.signal_range import (
    COMMANDS,
    COOLING,
    DAMPER,
    FAN,
    HEATING,
    MAX_NARROW_VALUE,
    SignalRange,
    SignalSummary,
    is_percentage,
    select_signal_ranges,
    summarize_signals,
)

# Once a command has been shown to be a percentage, a contradiction within this time is a real fault.
CONFIRMATION_DAYS = 180

_SENSOR_FAULTS = tuple(
    FaultRef(sensor, fault)
    for sensor in (
        points.SUPPLY_AIR_TEMP,
        points.MIXED_AIR_TEMP,
        points.RETURN_AIR_TEMP,
        points.OUTDOOR_AIR_TEMP,
    )
    for fault in ("bias", "drift", "unexplained_change")
)
_SHARED_FAULTS = (
    *_SENSOR_FAULTS,
    FaultRef("economizer", WILDCARD),
    FaultRef(WILDCARD, "simultaneous_heating_cooling"),
)
_COMPONENTS = {
    DAMPER: ("outdoor_damper",),
    COOLING: ("cooling_valve", "chilled_water", "compressor"),
    HEATING: ("heating_valve", "hot_water", "heater"),
}
# With a wrong run state, every rule that needs a running machine is misled.
_RUN_STATE_FAULTS = (
    *(
        FaultRef(name, WILDCARD)
        for names in (*_COMPONENTS.values(), ("schedule", "supply_fan"))
        for name in names
    ),
    FaultRef(WILDCARD, "setpoint_not_met"),
    FaultRef(FAN, "contradicted"),
)

SIGNAL_RANGE_FAULTS = {
    name: FaultType(
        name,
        "signal_range",
        "data",
        title="{component} looks reversed, offset or in another unit",
        description="The air shows that the command's values at 0% and 100% are not the configured ones.",
        action="Confirm the signal's range in the control system, set `signal_range`, and ingest again.",
        plot_points=(points.MIXED_AIR_TEMP if name == DAMPER else points.SUPPLY_AIR_TEMP, name),
        clear_days=1,
        suppresses=_SHARED_FAULTS
        + (
            _RUN_STATE_FAULTS
            if name == FAN
            else tuple(FaultRef(part, WILDCARD) for part in _COMPONENTS[name])
        ),
    )
    for name in COMMANDS
}


def summarize_day(context: RuleContext, _: RuleParameters) -> RuleResult:
    trend = context.day.trend
    scales = np.array([100 if name in COMMANDS else 1 for name in trend.points], np.float32)
    today = slice(trend.index(context.day.start), None)
    trend = replace(context.day.without_lookback, values=trend.values[today] * scales)
    summaries = summarize_signals(trend, context.steady_state[today], context.off[today])
    return RuleResult(
        statistics={name: [float(value) for value in summary] for name, summary in summaries.items()}
    )


def track_signal_ranges(context: TrackingContext, _: RuleParameters) -> RuleResult:
    """Pool each command's summaries since it was last shown to be a percentage, and test the pool."""
    machine, today = context.machine, context.date.toordinal()
    statistics: Statistics = {}
    pools, earlier = {}, {}
    for name in (name for name in COMMANDS if name in machine.points):
        configured = list(_get_configured_range(machine, name))
        previous = context.previous_statistics
        previous = previous if previous.get(f"{name}.range") == configured else {}
        pool, confirmed_day = (
            _load_summary(previous, name),
            float(np.sum(previous.get(f"{name}.confirmed", 0))),
        )
        if summary := _load_summary(context.result.statistics, name):
            pool = pool.merge(summary) if pool else summary
            if is_percentage(name, summary) or is_percentage(name, pool):
                pool, confirmed_day = None, float(today)
        statistics |= {f"{name}.range": configured, f"{name}.confirmed": confirmed_day}
        if pool and today - confirmed_day > CONFIRMATION_DAYS:
            pools[name] = pool
            # A range stands on days without evidence, for as long as the values stay within it.
            found = previous.get(f"{name}.found")
            if isinstance(found, list) and SignalRange(*found).contains(pool):
                earlier[name] = SignalRange(*found)
        statistics |= {name: list(pool)} if pool else {}
    ranges = earlier | select_signal_ranges(pools)
    statistics |= {f"{name}.found": list(found) for name, found in ranges.items()}
    start, end = get_day_bounds(context.date, machine.timezone)
    return RuleResult(
        findings=tuple(_build_finding(machine, name, found, start, end) for name, found in ranges.items()),
        applicable_seconds={SIGNAL_RANGE_FAULTS[n].ref: end - start for n in COMMANDS if n in machine.points},
        statistics=statistics,
    )


SIGNAL_RANGE_RULE = Rule(
    "signal_range",
    tuple(SIGNAL_RANGE_FAULTS.values()),
    summarize_day,
    RuleParameters(),
    required_points=(points.SUPPLY_AIR_TEMP, COMMANDS),
    track=track_signal_ranges,
    requires_running=False,
    counts_towards_coverage=False,
)


def _load_summary(statistics: Statistics, name: str) -> SignalSummary | None:
    values = statistics.get(name)
    return SignalSummary(*values) if isinstance(values, list) else None


def _get_configured_range(machine: Equipment, name: str) -> tuple[float, float]:
    """Return the exported values that are now stored as 0% and as 100%."""
    point = machine.points[name]
    return point.signal_range or ((0.0, 1.0) if point.units == "fraction" else (0.0, 100.0))


def _build_finding(machine: Equipment, name: str, found: SignalRange, start: int, end: int) -> Finding:
    zero, full = _get_configured_range(machine, name)
    closed, opened = (round(zero + (full - zero) * percent / 100, 3) for percent in found)
    if max(found) < MAX_NARROW_VALUE:
        observation = (
            f"stays within {min(closed, opened):g} to {max(closed, opened):g}, so it is no percentage"
        )
    elif found.closed > found.opened:
        observation = "has its highest value when its actuator is closed, so it looks reversed"
    else:
        state = "the fan has stopped" if name == FAN else "its actuator is closed"
        observation = f"rests at {closed:g} while the other points show that {state}"
    setting = f"signal_range = [{closed:g}, {opened:g}]"
    why = f"The {points.format_name(name)} {observation}: add {setting} to {name}."
    action = (
        f"If the control system confirms it, set {setting} for {name} in portfolio.toml, and ingest again."
    )
    if machine.points[name].signal_range:
        action += " If you have just changed the setting, only ingest this period again."
    return SIGNAL_RANGE_FAULTS[name].build_finding(start, end, why, action=action)
