from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from portfolio.core import points as p
from portfolio.core.timeseries import get_day_bounds
from portfolio.simulate import Unit, simulate
from tests.simulate.support import SPRING, SUMMER, UNIT, WINTER, get_midday, simulate_day
from tests.support.workspaces import read_code_examples


@pytest.mark.parametrize("step", [60, 300, 900, 3600])
@pytest.mark.parametrize("day", [SUMMER, WINTER])
def test_healthy_unit_holds_its_set_point_at_any_step(step, day):
    trend = simulate_day(day, step).trend
    assert (trend.start, trend.end, trend.step) == (*get_day_bounds(day, UNIT.timezone), step)
    error = get_midday(trend, p.SUPPLY_AIR_TEMP) - get_midday(trend, p.SUPPLY_AIR_TEMP_SETPOINT)
    assert np.abs(error).mean() < 0.4
    assert not (trend[p.HEATING_VALVE_COMMAND] * trend[p.COOLING_VALVE_COMMAND]).any()


def test_circuit_holds_its_case_temperature_and_stops_to_defrost():
    run = simulate_day(SUMMER, 60, kind="refrigeration")
    assert (run.machine.kind, len(run.machine.sensors)) == ("generic", 7)
    assert -1 < np.median(run.trend["case_air_temp"]) < 5
    assert ((run.trend["compressor_speed"] == 0) == (run.trend["defrost"] == 1)).all()
    assert run.trend["defrost"].sum() == pytest.approx(96, abs=4)


def test_weather_depends_on_the_building():
    run, same_building, other_building = simulate([UNIT, Unit("library/ahu2"), Unit("depot/ahu1")], SUMMER, 2)
    outdoor_temp = run.truth[p.OUTDOOR_AIR_TEMP]
    assert outdoor_temp == pytest.approx(same_building.truth[p.OUTDOOR_AIR_TEMP], abs=1e-4)
    assert np.abs(outdoor_temp - other_building.truth[p.OUTDOOR_AIR_TEMP]).mean() > 0.5


@pytest.mark.parametrize("day", [SUMMER, SPRING, WINTER])
def test_unit_is_independent_of_the_other_units_in_its_batch(day):
    features = ("dehumidification", "hot_gas_reheat", "changeover_coil", "night_purge", "freeze_protection")
    others = [Unit(f"depot/{name}", features=(name,), humidity=True) for name in features]
    run, *_ = simulate([UNIT, Unit("depot/rtu", "rtu"), *others], day, 1)
    assert run.trend.values == pytest.approx(simulate_day(day).trend.values, abs=0.11)


def test_23_hour_day_keeps_local_hours():
    [run] = simulate([replace(UNIT, weekends=True)], date(2026, 3, 8), 1, 3600)
    assert len(run.trend) == 23
    assert np.flatnonzero(run.trend[p.OCCUPIED])[0] == 6


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    day=st.dates(date(2026, 1, 1), date(2026, 12, 31)),
    options=st.fixed_dictionaries(
        {
            "kind": st.sampled_from(["multi_zone", "single_zone", "rtu"]),
            "coils": st.sampled_from([(), ("cooling",), ("heating",), ("cooling", "heating")]),
            "features": st.tuples(
                st.sampled_from(["dehumidification", "hot_gas_reheat"]),
                st.sampled_from(["night_purge", "freeze_protection"]),
            ),
        }
        | dict.fromkeys(("outdoor_air_only", "humidity", "feedback", "pressure_reset"), st.booleans())
    ),
)
def test_any_design_stays_in_the_physical_range(seed, day, options):
    units = [Unit(f"b{index}/ahu", night_cycling=True, spread=1, **options) for index in range(20)]
    for run in simulate(units, day, 1, seed=seed):
        assert np.isfinite(run.trend.values).all()
        assert -30 < run.truth[p.SUPPLY_AIR_TEMP].min() <= run.truth[p.SUPPLY_AIR_TEMP].max() < 60
        assert (run.power.values >= 0).all()


def test_manual_example_runs():
    [code] = read_code_examples("simulator.md", "python")
    variables = {}
    exec(code, variables)
    assert len(variables["logged"]) == len(variables["true"]) == 14 * 288
    assert [(finding.component, finding.fault) for finding in variables["injected"]] == [
        ("heating_valve", "leaking")
    ]
    assert variables["wasted_kwh"] > 100


def test_fan_off_temperatures_vary_as_much_as_in_the_field():
    """On field units, supply minus return air after hours off changes by 0.1 to 1.3 K between nights."""
    kinds = ["multi_zone"] * 7 + ["rtu"] * 3
    runs = simulate([Unit(f"b{index}/ahu", kind) for index, kind in enumerate(kinds)], SPRING, 11, 3600)
    at_04_00 = [(run.trend[p.SUPPLY_AIR_TEMP] - run.trend[p.RETURN_AIR_TEMP])[4::24] for run in runs]
    changes = np.median(np.abs(np.diff(at_04_00)), axis=1)
    assert changes.min() > 0.1
    assert np.median(changes) < 0.7
    assert changes.max() < 1.5
