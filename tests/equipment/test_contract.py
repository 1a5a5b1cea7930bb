"""What every equipment type in the registry must do."""

from dataclasses import replace
from datetime import date, timedelta
from functools import cache

import pytest

from benchmarks.accuracy.vav import analyse_building
from portfolio.analysis.interfaces import WILDCARD
from portfolio.equipment.catalog import format_catalog
from portfolio.equipment.registry import EQUIPMENT_TYPES, find_fault_type
from portfolio.reporting.titles import format_title
from portfolio.simulate import Fault, Unit, simulate
from portfolio.simulate.fault_catalog import list_injectable_faults
from portfolio_models.sensors.training import train_equipment_model
from tests.support.web_workspace import Browser, extract_figures, extract_text
from tests.support.workspaces import create_workspace, get_day, read_manual_page, simulate_runs

# Enough outdoor air, in a cold enough climate, that both coils have work to do.
OPTIONS = {"feedback": True, "pressure_reset": True, "climate": 10.0, "design": {"min_damper": 0.25}}
# A simulated unit of each kind, and one of its sensors.
UNITS = {
    "ahu": (Unit("site/unit", **OPTIONS), "return_air_temp"),
    "rtu": (Unit("site/unit", "rtu", **OPTIONS), "return_air_temp"),
    "vav": (Unit("site/unit", "vav", fed_by="supplier"), "discharge_air_temp"),
    "generic": (Unit("site/unit", "refrigeration"), "coil_outlet_temp"),
}
SUPPLIER = Unit("site/supplier", pressure_reset=True)
SEASONS = (date(2026, 4, 6), date(2026, 1, 5), date(2026, 7, 6))
MAGNITUDES = {("outdoor_damper", "leaking"): 0.5, ("outdoor_damper", "excess_outdoor_air"): 0.85}
STEP = 300  # short enough to show short cycling
DAY_COUNT = {"no_reset": 60, "continuous_running": 26, "high_minimum": 12}  # the default is five
each_type = pytest.mark.parametrize("equipment_type", EQUIPMENT_TYPES.values(), ids=list(EQUIPMENT_TYPES))


def list_injectable_fault_types(kind):
    """List the faults of the rules and the classifier of a type that the simulator can inject."""
    equipment_type, injectable = EQUIPMENT_TYPES[kind], list_injectable_faults(UNITS[kind][0])
    return [
        fault_type
        for fault_type in equipment_type.fault_types.values()
        if fault_type not in equipment_type.sensor_fault_types
        and fault_type.fault in injectable.get(fault_type.component, ())
    ]


@cache
def simulate_faults(kind, first_day, day_count):
    """Simulate one unit for each fault type, all in one call, which costs little more than one unit."""
    fault_types = [
        item for item in list_injectable_fault_types(kind) if DAY_COUNT.get(item.fault, 5) == day_count
    ]
    units = [
        replace(UNITS[kind][0], faults=(Fault(*item.ref, magnitude=MAGNITUDES.get(item.ref)),))
        for item in fault_types
    ]
    runs = simulate([*units, *([SUPPLIER] if kind == "vav" else [])], first_day, day_count, step=STEP)
    return dict(zip(fault_types, runs, strict=False))


@cache
def train_baseline_model(kind, first_day):
    """Train on the same unit's healthy days before `first_day`. A leak is named only against a baseline."""
    if not EQUIPMENT_TYPES[kind].has_sensor_model:
        return None
    days = [first_day - timedelta(index) for index in range(10, 0, -1)]
    (run,) = simulate([UNITS[kind][0]], days[0], len(days), step=STEP)
    return train_equipment_model(run.machine, days, run.day).model


@each_type
def test_declarations_are_complete_and_consistent(equipment_type):
    known_points = {name for item in EQUIPMENT_TYPES.values() for name in item.points}
    rule_names = [rule.name for rule in equipment_type.rules]
    assert len(set(rule_names)) == len(rule_names)
    for fault_type in equipment_type.fault_types.values():
        assert fault_type.description.endswith(".") and fault_type.action.endswith("."), fault_type.ref
        assert "{" not in format_title(fault_type, fault_type.ref, 0.5, "2 K"), fault_type.ref
        assert known_points >= {*fault_type.plot_points, *fault_type.confounding_sensors}, fault_type.ref
        assert all(WILDCARD in ref or find_fault_type(ref) for ref in fault_type.suppresses), fault_type.ref
        # Stored faults are looked up without their machine, so all types must agree on the kind.
        assert find_fault_type(fault_type.ref).kind == fault_type.kind
    for rule in equipment_type.rules:
        groups = ([points] if isinstance(points, str) else points for points in rule.required_points)
        assert all(name in known_points for group in groups for name in group), rule.name
        assert all(field.description for field in type(rule.parameters).model_fields.values()), rule.name


def test_the_catalogue_in_the_manual_is_current():
    assert read_manual_page("catalog.md") == format_catalog(list(EQUIPMENT_TYPES.values()))


@pytest.mark.slow
@each_type
def test_a_type_is_healthy_until_a_sensor_fails_and_its_pages_render(equipment_type, tmp_path, dask_client):
    unit, sensor = UNITS[equipment_type.name]
    unit = replace(unit, faults=(Fault(sensor, "dropout", get_day(10)),))
    runs = simulate_runs(unit, *([SUPPLIER] if unit.fed_by else []), days=11)
    assert runs[0].machine.kind == equipment_type.name
    portfolio = create_workspace(tmp_path, runs, (get_day(0), get_day(7)), client=dask_client)
    assert portfolio.train().failures == portfolio.backfill().failures == {}

    statuses = portfolio.coverage(equipment=unit.id).status.tolist()
    assert set(statuses[:10]) - {"off"} == {"healthy"} and statuses[10] == "faulty"
    (fault,) = portfolio.faults().itertuples()
    assert (fault.component, fault.fault) == (sensor, "dropout")
    browser = Browser(portfolio)
    assert equipment_type.label.lower() in extract_text(browser.get("/machines/site/unit").text).lower()
    assert extract_figures(browser.get(f"/faults/{fault.fault_id}").text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "fault_type"),
    [
        pytest.param(kind, fault_type, id=f"{kind} {fault_type.ref}")
        for kind in EQUIPMENT_TYPES
        for fault_type in list_injectable_fault_types(kind)
        # By design: while stages cycle, the hunting rule assumes that the damper follows them.
        if (kind, *fault_type.ref) != ("rtu", "outdoor_damper", "hunting")
    ],
)
def test_an_injected_fault_is_named_in_some_season(kind, fault_type):
    """It may be the reported fault, its alternative, or a symptom that the reported fault explains."""
    day_count, reported = DAY_COUNT.get(fault_type.fault, 5), set()
    for first_day in SEASONS:
        run = simulate_faults(kind, first_day, day_count)[fault_type]
        days = [first_day + timedelta(index) for index in range(day_count)]
        results = analyse_building([run], days, train_baseline_model(kind, first_day))
        findings = [span.finding for result in results[run.machine.name] for span in result.spans]
        reported |= {ref for finding in findings for ref in (finding.ref, finding.alternative)}
        reported |= {
            ref
            for finding in findings
            for ref in run.machine.find_fault_type(finding.ref).suppresses
            if ref.component == finding.component
        }
        if fault_type.ref in reported:
            break
    assert fault_type.ref in reported
