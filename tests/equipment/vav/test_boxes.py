"""Boxes whose every sample is given."""

from collections import defaultdict
from datetime import timedelta

import numpy as np
import pytest

from portfolio.analysis.assessment import assess_days
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.core.equipment import Building, Equipment, Point, Tariffs
from portfolio.equipment.registry import EQUIPMENT_TYPES
from portfolio.equipment.vav.points import VAV_POINTS
from tests.support.synthetic_trends import TIMEZONE, TUESDAY, build_day


def vary(mean, amplitude=0.2):
    """Return a signal that moves, so that screening does not take it for a frozen sensor."""
    return lambda hour: mean + amplitude * np.sin(hour * 1.3)


def during_office_hours(occupied_value, unoccupied_value):
    return lambda hour: np.where((hour % 24 >= 7) & (hour % 24 < 18), occupied_value(hour), unoccupied_value)


HEALTHY = {
    "zone_temp": vary(22),
    "zone_temp_heating_setpoint": 21,
    "zone_temp_cooling_setpoint": 24,
    "air_flow": vary(0.4, 0.01),
    "air_flow_setpoint": 0.4,
    "damper_command": vary(0.5, 0.05),
    "reheat_command": 0,
    "inlet_air_temp": vary(13),
    "discharge_air_temp": vary(13.5),
}
STARVED = {"air_flow": vary(0.2, 0.01), "damper_command": 1}
NO_FLOW = {"air_flow": 0, "discharge_air_temp": vary(21.5), "inlet_air_temp": vary(21)}
NO_HEAT = {"reheat_command": 1, "zone_temp": vary(17)}
HEATING = {"reheat_command": 0.6, "discharge_air_temp": vary(28)}
NO_INLET = {"inlet_air_temp": None}
AIR_HANDLER = {
    "supply_fan_status": 1,
    "duct_static_pressure": vary(250, 5),
    "duct_static_pressure_setpoint": 250,
}


def run_building(*days, **box_options):
    """Run both stages. A day maps machine names to their departures from HEALTHY; "ahu" is an air handler.

    Return each fault as (its names, its machines), and the last day's results.
    """
    state, faults = BuildingState(), defaultdict(lambda: (set(), set()))
    for index, overrides in enumerate(days):
        machines, evidence, day = [], {}, TUESDAY + timedelta(index)
        for name, changes in overrides.items():
            kind, defaults, options = (
                ("ahu", AIR_HANDLER, {}) if name == "ahu" else ("vav", HEALTHY, box_options)
            )
            columns = {point: value for point, value in (defaults | changes).items() if value is not None}
            specs = EQUIPMENT_TYPES[kind].points
            points = {point: Point(specs[point].role, specs[point].quantity) for point in columns}
            machines.append(Equipment("library", name, kind, TIMEZONE, points, **options))
            evidence[name] = assess_days(machines[-1], [build_day(columns, 900, day)], None, None)[0].evidence
        results, state = update_building_faults(
            Building("library", TIMEZONE, tuple(machines)), day, evidence, state
        )
        for name, result in results.items():
            for span in result.spans:
                if span.finding.fault != "continuous_running":
                    faults[span.key][0].add(str(span.finding.ref))
                    faults[span.key][1].add(name)
    return sorted(
        (" / ".join(sorted(refs)), " ".join(sorted(names))) for refs, names in faults.values()
    ), results


def test_a_healthy_box_is_assessed_by_its_rules_alone():
    faults, results = run_building({"a": {}})
    assert faults == []
    assert (results["a"].coverage.status, results["a"].coverage.assessed_hours) == ("healthy", 24)


def test_a_box_without_set_points_is_not_assessed():
    unmapped = dict.fromkeys(HEALTHY.keys() - {"zone_temp", "damper_command"})
    assert run_building({"a": unmapped})[1]["a"].coverage.status == "not_assessed"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"zone_temp": vary(27)}, "zone_temp setpoint_not_met"),
        ({"zone_temp": vary(18)}, "zone_temp setpoint_not_met"),
        (STARVED | {"zone_temp": vary(27)}, "air_flow setpoint_not_met"),
        ({"air_flow": vary(0.7, 0.01), "damper_command": 0}, "damper stuck"),
        (STARVED | {"damper_command": during_office_hours(vary(1, 0), 0.1)}, "damper stuck"),
        (
            {
                "air_flow": during_office_hours(vary(0.1, 0.01), 0.4),
                "damper_command": during_office_hours(vary(1, 0), 0.3),
            },
            "air_flow setpoint_not_met",
        ),
        ({"air_flow": 0, "occupied": 1}, "air_flow no_signal"),
        (NO_FLOW | {"occupied": 1}, "air_flow setpoint_not_met"),
        (NO_HEAT, "reheat_valve stuck"),
        (NO_HEAT | NO_INLET, "reheat_valve stuck"),
        ({"discharge_air_temp": vary(21)}, "reheat_valve leaking"),
    ],
)
def test_one_cause_gives_one_fault(changes, expected):
    assert run_building({"a": changes}, {"a": changes})[0] == [(expected, "a")]


def test_a_leak_is_priced_by_airflow_and_temperature_rise():
    _, results = run_building({"a": {"discharge_air_temp": vary(23)}}, tariffs=Tariffs(heating=0.1))
    impact = results["a"].spans[0].finding.impact
    assert impact.heating_kwh == pytest.approx(1.207 * 0.4 * 10 * 24, rel=0.01)
    assert impact.cost == pytest.approx(impact.heating_kwh * 0.1, abs=0.01)


def test_zero_flow_every_night_is_a_schedule():
    scheduled = {
        point: during_office_hours(HEALTHY[point], 0 if point == "air_flow" else vary(21)(0))
        for point in NO_FLOW
    }
    assert run_building(*[dict.fromkeys("abc", scheduled)] * 10)[0] == []


def test_zero_flow_in_boxes_that_never_stopped_is_one_shortage():
    days = [{name: {} for name in "abc"}] * 7 + [dict.fromkeys("abc", NO_FLOW)] * 3
    assert run_building(*days)[0] == [("supply_air shortage", "a b c")]


def test_a_shortage_includes_the_air_handler_and_spares_the_other_boxes():
    day = {"ahu": {}, "a": STARVED, "b": STARVED, "c": NO_FLOW, "d": {}}
    assert run_building(day, day, fed_by="ahu")[0] == [("supply_air shortage", "a ahu b c")]


def test_two_starved_boxes_among_many_are_their_own_faults():
    faults, _ = run_building({"a": STARVED, "b": STARVED} | {name: {} for name in "cdef"})
    assert faults == [("air_flow setpoint_not_met", "a"), ("air_flow setpoint_not_met", "b")]


def test_cold_reheat_is_the_plant_only_if_no_box_has_heat():
    assert run_building(dict.fromkeys("abc", NO_HEAT))[0] == [("hot_water unavailable", "a b c")]
    faults, _ = run_building(dict.fromkeys("abc", NO_HEAT) | {"d": HEATING})
    assert faults == [("reheat_valve stuck", name) for name in "abc"]


def test_a_leak_shows_against_other_boxes_without_inlet_sensors():
    day = {"ahu": {}, "a": NO_INLET | {"discharge_air_temp": vary(22)}} | dict.fromkeys("bcd", NO_INLET)
    assert run_building(day, fed_by="ahu")[0] == [("reheat_valve leaking", "a")]
    warm_supply = {"ahu": {}} | dict.fromkeys("abcd", NO_INLET | {"discharge_air_temp": vary(30)})
    assert run_building(warm_supply, fed_by="ahu")[0] == []


def test_a_dead_coil_keeps_its_fault_through_days_without_reheat():
    days = [{"a": NO_HEAT}] + [{"a": {}}] * 10 + [{"a": NO_HEAT}]
    assert run_building(*days)[0] == [("reheat_valve stuck", "a")]
    _, results = run_building({"a": NO_HEAT}, {"a": HEATING}, {"a": HEATING})
    assert results["a"].open_keys == ()


@pytest.mark.parametrize(("design_air_flow", "is_reported"), [(0.5, True), (1.5, False), (None, False)])
def test_a_high_minimum_needs_a_known_maximum_and_five_days(design_air_flow, is_reported):
    assert run_building(*[{"a": HEATING}] * 4, design_air_flow=design_air_flow)[0] == []
    faults, results = run_building(*[{"a": HEATING}] * 5, design_air_flow=design_air_flow)
    assert faults == [("air_flow_setpoint high_minimum", "a")] * is_reported
    if is_reported:  # 0.25 m³/s above 30% of the maximum, warmed by 9 K
        assert results["a"].spans[0].finding.impact.heating_kwh == pytest.approx(
            1.207 * 0.25 * 9 * 24, rel=0.01
        )


def test_one_open_damper_among_many_drives_the_reset():
    day = {"ahu": {}, "a": {"damper_command": 1}} | {name: {} for name in "bcde"}
    assert run_building(*[day] * 7, fed_by="ahu")[0] == [("damper drives_reset", "a")]
    all_open = {"ahu": {}} | {name: {"damper_command": 1} for name in "abcde"}
    assert run_building(*[all_open] * 7, fed_by="ahu")[0] == []


def test_inlet_air_is_the_discharge_air_once_the_coil_has_cooled():
    columns = HEALTHY | {
        "reheat_command": lambda hour: hour < 10,
        "discharge_air_temp": lambda hour: 15 + hour / 100,
    }
    del columns["inlet_air_temp"]
    points = {name: Point(VAV_POINTS[name].role, VAV_POINTS[name].quantity) for name in columns}
    box = Equipment("library", "a", "vav", TIMEZONE, points, fed_by="ahu")
    evidence = assess_days(box, [build_day(columns, 900)], None, None)[0].evidence
    hourly_temps = evidence.rule_results["inlet_air"].statistics["hourly_temp"]
    assert np.isnan(hourly_temps[:10]).all()
    assert hourly_temps[10:12] == pytest.approx([15.106, 15.114], abs=0.001)


def test_sensor_noise_on_a_closed_box_is_not_running():
    closed = {"air_flow": vary(0.002, 0.002), "air_flow_setpoint": 0, "occupied": 0}
    assert run_building({"a": closed})[1]["a"].coverage.status == "off"


def test_a_smaller_error_continues_a_fault_but_does_not_open_one():
    marginal = {"a": {"air_flow": vary(0.32, 0.01), "damper_command": 1}}
    assert run_building(marginal)[0] == []
    assert run_building({"a": STARVED}, marginal)[1]["a"].coverage.status == "faulty"
