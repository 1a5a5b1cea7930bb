"""Estimated waste against the energy that a simulated unit used beyond its fault-free reference."""

from collections import defaultdict
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from benchmarks.accuracy.ahu.control import SEASONS, build_units, iter_daily_findings
from portfolio.analysis.running import running_state
from portfolio.core.findings import Impact
from portfolio.equipment.components.energy_impact import (
    estimate_mechanical_impact,
    estimate_supply_bias_impact,
)
from portfolio.simulate import Fault, Run, simulate

FAULTS = (
    Fault("heating_valve", "leaking", magnitude=0.2),
    Fault("heating_valve", "stuck", magnitude=0.6),
    Fault("cooling_valve", "leaking", magnitude=0.2),
    Fault("cooling_valve", "stuck", magnitude=0.8),
    Fault("outdoor_damper", "stuck", magnitude=0.0),
    Fault("outdoor_damper", "stuck", magnitude=1.0),
    Fault("supply_air_temp", "bias", magnitude=2.0),
    Fault("supply_air_temp", "bias", magnitude=-2.0),
    Fault("schedule", "late_setback", magnitude=3.0),
    Fault("schedule", "unoccupied_running"),
    Fault("heating_valve", "simultaneous_heating_cooling", magnitude=0.3),
    Fault("economizer", "not_economizing"),
    Fault("economizer", "economizing_when_unfavorable"),
    Fault("economizer", "heating_while_economizing"),
)
ENERGY_USES = ("heating", "cooling", "fan")
MIN_SCORED_KWH = 20  # the relative error of a smaller waste means little


def estimate_impacts(run: Run, day: date) -> list[Impact]:
    """Price the day's true fault, or for a control fault whatever the rules detect of it."""
    (fault,), trend = run.faults, run.day(day).without_lookback
    is_running = running_state(run.machine, trend) == 1
    if fault.kind == "sensor":
        return [estimate_supply_bias_impact(run.machine, trend, is_running, fault.magnitude or 0)]
    if fault.kind == "mechanical":
        return [estimate_mechanical_impact(run.machine, trend, is_running, fault)]
    (findings,) = iter_daily_findings(run, [day])
    return [finding.impact for finding in findings if finding.impact and finding.ref == fault.ref]


def measure_waste(seed: int) -> dict[Fault, np.ndarray]:
    """Return, for each fault and day, the kWh estimated, used at the unit, and used with zone reheat."""
    rows = defaultdict(list)
    variants = [(), *((fault,) for fault in FAULTS)]
    for start in SEASONS:
        day = start + timedelta(1)
        healthy = build_units(seed, humidity=True, variable_fan_heat=True)
        runs = simulate(
            [replace(unit, faults=faults) for unit in healthy for faults in variants], start, 2, seed=seed
        )
        for index in range(0, len(runs), len(variants)):
            reference, *faulty_runs = runs[index : index + len(variants)]
            for fault, run in zip(FAULTS, faulty_runs, strict=True):
                impacts = estimate_impacts(run, day)
                estimate = sum(
                    getattr(impact, f"{use}_kwh") or 0 for impact in impacts for use in ENERGY_USES
                )
                excess = [
                    max(run.energy(use, day) - reference.energy(use, day), 0)
                    for use in (*ENERGY_USES, "reheat")
                ]
                rows[fault].append((estimate, sum(excess[:-1]), sum(excess)))
    return {fault: np.array(values) for fault, values in rows.items()}


def main(seed: int = 7) -> None:
    print("Estimate over true waste; the same with zone reheat; median error of a day; correlation")
    for fault, rows in measure_waste(seed).items():
        estimate, actual, actual_with_reheat = rows.T
        is_scored = actual > MIN_SCORED_KWH
        error = np.median(np.abs(estimate[is_scored] / actual[is_scored] - 1))
        name = f"{fault.component} {fault.fault} {'' if fault.magnitude is None else fault.magnitude}"
        ratios = "".join(f"{estimate.sum() / total.sum():>7.2f}" for total in (actual, actual_with_reheat))
        print(f"{name:<48}{ratios}{error:>7.0%}{np.corrcoef(estimate, actual)[0, 1]:>7.2f}")


if __name__ == "__main__":
    main()
