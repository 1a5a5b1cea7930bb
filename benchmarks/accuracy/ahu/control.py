"""Operational faults on simulated units: the cases detected, and the healthy days flagged.

Both stages of the analysis run with default settings and no trained model, as on a unit's first nights.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any

import numpy as np

from portfolio.analysis.tracking.building_update import update_building_faults
from portfolio.analysis.tracking.state import BuildingState
from portfolio.core.equipment import Building
from portfolio.core.findings import FaultRef, Finding
from portfolio.equipment.components.rules.catalog import OPERATION_RULES
from portfolio.simulate import Fault, Run, Unit, simulate
from portfolio_models.sensors.training import assess_with_model

WINTER, SPRING, SUMMER, AUTUMN = date(2026, 1, 12), date(2026, 4, 13), date(2026, 7, 13), date(2026, 10, 12)
SEASONS = (WINTER, SPRING, SUMMER, AUTUMN)  # each starts on a Monday
LATE_WINTER = date(2026, 3, 2)
RESET_DAY_COUNT = 63  # `no_reset` needs 40 running days
UNIT_COUNT = 20
STEPS = (300, 900)
OPERATION_FAULTS = {fault_type.ref for rule in OPERATION_RULES for fault_type in rule.fault_types}
HEALTHY_DESIGNS: tuple[Mapping[str, Any], ...] = (
    {},
    {"kind": "single_zone"},
    {"kind": "rtu", "feedback": True},
    {"stages": 2},
    {"humidity": True, "feedback": True},
    {"features": ("night_purge",)},
    {"features": ("freeze_protection",)},
    {"features": ("dehumidification",)},
    {"outdoor_air_only": True},
    {"without": ("mixed_air_temp", "return_air_temp"), "averaged": True},
)


@dataclass(frozen=True)
class Scenario:
    """A fault that is present throughout, in a season and a range of climates in which it has an effect."""

    fault: Fault
    start: date = SPRING
    climates: tuple[float, float] = (4, 22)  # the annual mean outdoor temperature, °C
    day_count: int = 3
    options: Mapping[str, Any] = field(default_factory=dict)


FEEDBACK = {"feedback": True}
SCENARIOS = (
    Scenario(Fault("schedule", "late_setback", magnitude=1)),
    Scenario(Fault("schedule", "early_setback", magnitude=1)),
    Scenario(Fault("schedule", "early_start", magnitude=2)),
    Scenario(Fault("schedule", "unoccupied_running")),
    Scenario(Fault("heating_valve", "simultaneous_heating_cooling"), SUMMER),
    Scenario(Fault("cooling_valve", "hunting"), SUMMER),
    Scenario(Fault("supply_fan", "short_cycling")),
    Scenario(Fault("compressor", "short_cycling"), SUMMER, (12, 22), options={"kind": "rtu", **FEEDBACK}),
    Scenario(Fault("economizer", "not_economizing"), SPRING, (6, 11), 5),
    Scenario(Fault("economizer", "economizing_when_unfavorable"), SUMMER, (16, 22), 5),
    Scenario(Fault("economizer", "heating_while_economizing"), WINTER, (4, 11), 5),
    Scenario(Fault("outdoor_damper", "excess_outdoor_air"), WINTER, (4, 11), 5),
    Scenario(Fault("outdoor_damper", "insufficient_outdoor_air"), SPRING, (6, 11), 5),
    Scenario(Fault("duct_static_pressure", "setpoint_not_met")),
    Scenario(Fault("supply_fan", "command_mismatch"), options=FEEDBACK),
    Scenario(Fault("heating_valve", "command_mismatch"), SUMMER, options=FEEDBACK),
    Scenario(Fault("schedule", "continuous_running"), day_count=6),
)
RESET_SCENARIOS = (
    Scenario(Fault("supply_air_temp_setpoint", "no_reset"), LATE_WINTER, (6, 14), RESET_DAY_COUNT),
    Scenario(Fault("duct_static_pressure_setpoint", "no_reset"), LATE_WINTER, day_count=RESET_DAY_COUNT),
)


def build_units(seed: int, climates: tuple[float, float] = (4, 22), **options: Any) -> list[Unit]:
    """Build healthy units of varied design. Half have an optimal start, and all cycle at night."""
    rng = np.random.default_rng(seed)
    return [
        Unit(
            f"b{index}/ahu",
            climate=rng.uniform(*climates),
            hours=(rng.integers(12, 17) / 2, rng.integers(33, 40) / 2),
            optimal_start=index % 2 == 0,
            night_cycling=True,
            pressure_reset=True,
            spread=0.8,
            **options,
        )
        for index in range(UNIT_COUNT)
    ]


def iter_daily_findings(run: Run, days: Sequence[date]) -> Iterator[list[Finding]]:
    machine, state = run.machine, BuildingState()
    building = Building(machine.building, machine.timezone, (machine,))
    assessments = assess_with_model(machine, [run.day(day) for day in days], None)
    for day, assessment in zip(days, assessments, strict=True):
        results, state = update_building_faults(building, day, {machine.name: assessment.evidence}, state)
        yield [span.finding for span in results[machine.name].spans]


def list_days(start: date, count: int) -> list[date]:
    return [start + timedelta(offset) for offset in range(count)]


def count_detections(scenario: Scenario, step: int, seed: int) -> tuple[int, int]:
    """Count the units in which the fault is named, and those in which only another fault of that part is."""
    healthy = build_units(seed, scenario.climates, **scenario.options)
    units = [replace(unit, faults=(scenario.fault,)) for unit in healthy]
    expected, days = (
        FaultRef(scenario.fault.component, scenario.fault.fault),
        list_days(scenario.start, scenario.day_count),
    )
    named_count = other_count = 0
    for run in simulate(units, scenario.start, scenario.day_count, step, seed):
        refs = {finding.ref for findings in iter_daily_findings(run, days) for finding in findings}
        named_count += expected in refs
        other_count += expected not in refs and any(ref.component == expected.component for ref in refs)
    return named_count, other_count


def count_false_alarms(
    step: int, seed: int, starts: Sequence[date], days_per_start: int
) -> tuple[int, int, Counter[str]]:
    """Count the healthy days, those with an operational fault, and those with each such fault."""
    day_count = flagged_count = 0
    fault_counts = Counter[str]()
    for index, start in enumerate(starts):
        units = [
            replace(unit, **HEALTHY_DESIGNS[number % len(HEALTHY_DESIGNS)])
            for number, unit in enumerate(build_units(seed + index))
        ]
        for run in simulate(units, start, days_per_start, step, seed):
            undeclared = replace(run, machine=replace(run.machine, features=()))
            for findings in iter_daily_findings(undeclared, list_days(start, days_per_start)):
                refs = {finding.ref for finding in findings} & OPERATION_FAULTS
                day_count, flagged_count = day_count + 1, flagged_count + bool(refs)
                fault_counts.update(map(str, refs))
    return day_count, flagged_count, fault_counts


def print_detections(scenarios: Sequence[Scenario], steps: Sequence[int], seed: int) -> None:
    print(f"{'':<48}", *(f"{step // 60:>4} min" for step in steps))
    for scenario in scenarios:
        counts = [count_detections(scenario, step, seed) for step in steps]
        cells = [f"{named}{f'+{other}' if other else ''}" for named, other in counts]
        name = f"{scenario.fault.component} {scenario.fault.fault}"
        print(f"{name:<48}", *(f"{cell:>8}" for cell in cells))


def main(seed: int = 11) -> None:
    print(f"Units of {UNIT_COUNT} with the fault named (+ another fault of that part). Target: 95%")
    print_detections(SCENARIOS, STEPS, seed)
    print_detections(RESET_SCENARIOS, STEPS[-1:], seed)
    print("\nHealthy days flagged. Target: under 1%")
    # In a long winter, a working reset rests at its limit.
    trials = [*((step, SEASONS, 5) for step in STEPS), (STEPS[-1], (WINTER,), RESET_DAY_COUNT)]
    for step, starts, days_per_start in trials:
        day_count, flagged_count, fault_counts = count_false_alarms(step, seed, starts, days_per_start)
        label = f"{step // 60:>2} min, {len(starts)} × {days_per_start} days"
        print(f"{label}: {flagged_count} of {day_count}", dict(fault_counts) or "")


if __name__ == "__main__":
    main()
