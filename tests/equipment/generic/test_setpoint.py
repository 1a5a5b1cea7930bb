import pytest

from portfolio.core.equipment import Equipment, Point
from tests.support.diagnosis_runner import during, get_fault_names, list_findings, track_days, vary
from tests.support.synthetic_trends import TIMEZONE, build_days

POINTS = {
    "flow_temp": Point("sensor", "temperature"),
    "return_temp": Point("sensor", "temperature"),
    "target": Point("setpoint", "temperature"),
}
BOILER = Equipment("library", "boiler", "generic", TIMEZONE, POINTS)


def diagnose_boiler(*flow_temps):
    days = [{"flow_temp": vary(level, 2), "return_temp": vary(40), "target": 70} for level in flow_temps]
    return track_days([BOILER], {"boiler": build_days(days, 900)})["boiler"]


def test_a_boiler_that_stops_firing_misses_its_set_point():
    days = diagnose_boiler(*[70] * 6, *[55] * 8)
    assert [get_fault_names(day) for day in days] == [set()] * 6 + [{"flow_temp setpoint_not_met"}] * 8
    assert list_findings(days[-1])[0].magnitude == pytest.approx(-15, abs=0.5)


def test_a_machine_that_leaves_its_set_point_every_night_is_not_reported():
    assert not list_findings(*diagnose_boiler(*[during(6, 20, 70, 45)] * 10))
