"""Runs both stages on synthetic days, without a baseline model."""

from dataclasses import replace

import numpy as np

from portfolio.analysis.assessment import assess_days
from portfolio.analysis.evidence import Evidence
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.core import points as p
from portfolio.core.equipment import Building
from portfolio_models.classifier.network import load_classifier
from tests.support.synthetic_trends import TIMEZONE, between, build_ahu, build_days

OCCUPIED_HOURS = between(6, 18)


def vary(level, amplitude=0.2):
    """Return a column that moves about `level`, so that screening does not take it for a frozen one."""
    return lambda hour: (level(hour) if callable(level) else level) + amplitude * np.sin(0.9 * hour)


def during(start_hour, end_hour, inside, outside):
    return lambda hour: np.where(between(start_hour, end_hour)(hour), inside, outside)


def build_columns(
    supply=13, mixed=24, outdoor=28, returned=23, cooling=None, heating=0, damper=0.2, setpoint=13, without=()
):
    """Return a day's columns. The defaults are a healthy unit that cools; None is a modulating valve."""
    columns = {
        p.SUPPLY_AIR_TEMP: vary(supply),
        p.MIXED_AIR_TEMP: vary(mixed),
        p.OUTDOOR_AIR_TEMP: vary(outdoor),
        p.RETURN_AIR_TEMP: vary(returned),
        p.SUPPLY_AIR_TEMP_SETPOINT: setpoint,
        p.COOLING_VALVE_COMMAND: vary(0.5, 0.05) if cooling is None else cooling,
        p.HEATING_VALVE_COMMAND: heating,
        p.OUTDOOR_DAMPER_COMMAND: damper,
        p.SUPPLY_FAN_STATUS: OCCUPIED_HOURS,
    }
    return {name: column for name, column in columns.items() if name not in without}


def track_days(machines, days_by_name):
    """Return each machine's daily results. Evidence and state pass through JSON, as when they are stored."""
    building, state = Building("library", TIMEZONE, tuple(machines)), BuildingState()
    assessments = {
        one.name: assess_days(one, days_by_name[one.name], None, load_classifier()) for one in machines
    }
    results = {name: [] for name in assessments}
    for index, day in enumerate(days_by_name[machines[0].name]):
        evidence = {
            name: Evidence.model_validate_json(days[index].evidence.model_dump_json())
            for name, days in assessments.items()
        }
        daily, state = update_building_faults(building, day.date, evidence, state)
        state = BuildingState.model_validate_json(state.model_dump_json())
        for name, result in daily.items():
            results[name].append(result)
    return results


def diagnose_building(columns_by_name, step=900, **changes):
    """Diagnose machines that are given as lists of daily columns. `changes` replace Equipment fields."""
    machines = [replace(build_ahu(days[0]), name=name, **changes) for name, days in columns_by_name.items()]
    return track_days(machines, {name: build_days(days, step) for name, days in columns_by_name.items()})


def diagnose_unit(*daily_columns, step=900, **changes):
    return diagnose_building({"ahu1": daily_columns}, step, **changes)["ahu1"]


def list_findings(*results):
    return [span.finding for result in results for span in result.spans if span.finding.kind != "opportunity"]


def get_fault_names(*results):
    return {str(finding.ref) for finding in list_findings(*results)}


def get_keys(*results):
    return {span.key for result in results for span in result.spans if span.finding.kind != "opportunity"}
