import pytest

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.tracking.coverage import compute_coverage
from portfolio.analysis.tracking.fault_lifecycle import RECURRENCE_DAYS
from portfolio.core.findings import Finding
from tests.support.diagnosis_runner import (
    build_columns,
    diagnose_unit,
    get_fault_names,
    get_keys,
    list_findings,
)

HEALTHY = build_columns()
NO_COOLING = build_columns(supply=25, cooling=1)
FREE_COOLING = build_columns(mixed=12, outdoor=5, cooling=0, damper=0.6)


@pytest.mark.parametrize(("healthy_day_count", "fault_count"), [(5, 1), (RECURRENCE_DAYS + 5, 2)])
def test_a_closed_fault_keeps_its_id_if_it_returns_within_weeks(healthy_day_count, fault_count):
    days = diagnose_unit(NO_COOLING, *[HEALTHY] * healthy_day_count, NO_COOLING, step=3600)
    assert days[0].spans[0].key not in days[-2].open_keys
    assert len(get_keys(*days)) == fault_count


def test_a_fault_stays_open_through_weather_that_hides_it():
    days = diagnose_unit(NO_COOLING, *[FREE_COOLING] * 10, step=3600)
    assert days[0].spans[0].key in days[-1].open_keys
    assert not list_findings(*days[1:])


@pytest.mark.parametrize(("days_between", "fault_count"), [(0, 1), (5, 2)])
def test_a_cause_takes_over_the_id_of_a_recent_symptom(days_between, fault_count):
    symptom, *_, cause = diagnose_unit(
        build_columns(supply=18, mixed=27, outdoor=38, cooling=1),
        *[HEALTHY] * days_between,
        build_columns(supply=24, mixed=6, outdoor=5, cooling=1, damper=1),
    )
    assert get_fault_names(symptom) == {"supply_air_temp setpoint_not_met"}
    assert get_fault_names(cause) == {"heating_valve stuck"}
    assert len(get_keys(symptom, cause)) == fault_count


def test_a_valve_keeps_its_name_as_the_size_of_its_effect_changes():
    large, small = (
        build_columns(supply=supply, mixed=6, outdoor=5, cooling=0.5, damper=1, setpoint=setpoint)
        for supply, setpoint in ((24, 13), (10, 10))
    )
    days = diagnose_unit(large, small, large)
    assert [get_fault_names(day) for day in days] == [{"heating_valve stuck"}] * 3


@pytest.mark.parametrize(
    ("kind", "fault", "expected"),
    [
        ("performance", "setpoint_not_met", "faulty"),
        ("performance", "unexplained_change", "healthy"),
        ("opportunity", "no_reset", "healthy"),
        ("data", "signal_range", "not_assessed"),
    ],
)
def test_only_a_symptom_or_a_cause_makes_a_day_faulty(kind, fault, expected):
    evidence = Evidence(data_interval=(0, 86400), running_hours=12, assessed_hours=11)
    finding = Finding(kind=kind, component="supply_air_temp", fault=fault, start=0, end=3600)
    assert compute_coverage(evidence, [finding]).status == expected
