"""Simulated machines, trained and analysed in state."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache

import numpy as np

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.accommodation import reconstruct_series
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.core.equipment import Building
from portfolio.core.timeseries import DayWindow
from portfolio.simulate import Unit, simulate
from portfolio_models.sensors.training import assess_with_model, train_equipment_model

MONDAY, BASELINE_DAYS = date(2026, 3, 30), 14
DIAGNOSED_KINDS = ("sensor", "mechanical", "data", "performance")


def get_date(number):
    return MONDAY + timedelta(number)


@cache
def train_healthy_unit(design="multi_zone", step=300, days=BASELINE_DAYS + 10):
    """Return a simulated run, and a model of its first BASELINE_DAYS."""
    (run,) = simulate([Unit("site/unit", design)], MONDAY, days, step)
    return run, train_equipment_model(run.machine, [get_date(n) for n in range(BASELINE_DAYS)], run.day).model


def get_timestamp(run, number, hour):
    return run.day(get_date(number)).start + int(hour * 3600)


def inject_sensor_error(run, point, change, start, end=np.inf):
    """Return `run` with an error in its log only. `change` maps the true readings to the logged ones."""
    values, times = run.trend.values.copy(), run.trend.times
    rows, column = (times >= start) & (times < end), run.trend.points.index(point)
    values[rows, column] = change(values[rows, column])
    return replace(run, trend=replace(run.trend, values=values))


@dataclass(frozen=True)
class DayResult:
    daily_result: object
    assessment: object

    @property
    def findings(self):
        return [span.finding for span in self.daily_result.spans if span.finding.kind in DIAGNOSED_KINDS]

    @property
    def faults(self):
        return {(finding.component, finding.fault) for finding in self.findings}

    def get_series(self, point):
        return next(series for series in self.assessment.series if series.point == point)

    def get_correction(self, point):
        return reconstruct_series(self.get_series(point), self.assessment.evidence, self.findings)


def run_building(runs, models, numbers):
    """Return the day results by machine name. Evidence and state pass through JSON, as in storage."""
    building = Building("site", runs[0].machine.timezone, tuple(run.machine for run in runs))
    results, state = {run.machine.name: [] for run in runs}, BuildingState()
    for number in numbers:
        assessed = {
            run.machine.name: assess_with_model(
                run.machine, [DayWindow.from_trend(run.trend, get_date(number), building.timezone)], model
            )[0]
            for run, model in zip(runs, models, strict=True)
        }
        evidence = {
            n: Evidence.model_validate_json(a.evidence.model_dump_json()) for n, a in assessed.items()
        }
        daily_results, state = update_building_faults(
            building, get_date(number), evidence, BuildingState.model_validate_json(state.model_dump_json())
        )
        for name, daily_result in daily_results.items():
            results[name].append(DayResult(daily_result, assessed[name]))
    return results


def run_single_equipment(run, model, *numbers):
    return run_building([run], [model], numbers)[run.machine.name]


def get_fault_keys(results):
    return {
        span.key
        for result in results
        for span in result.daily_result.spans
        if span.finding.kind in DIAGNOSED_KINDS
    }
