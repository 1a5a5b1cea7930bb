from dataclasses import replace

import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.core.errors import InputError
from portfolio.simulate import Fault, Unit, simulate
from tests.simulate.support import SPRING, SUMMER, UNIT, WINTER, get_midday

BOX = Unit("library/vav1", "vav", fed_by="ahu1", spread=0)
BOXES = [Unit(f"library/vav{index}", "vav", fed_by="ahu1") for index in range(12)]


def simulate_box(component, fault, day=SUMMER, **options):
    """Return one day of a box without the fault, and with it."""
    return simulate([UNIT, BOX, replace(BOX, faults=(Fault(component, fault, **options),))], day, 1)[1:]


def compute_flow_ratio(run):
    return get_midday(run.trend, "air_flow") / get_midday(run.trend, "air_flow_setpoint")


def compute_reheat_rise(run):
    return get_midday(run.truth, "discharge_air_temp") - get_midday(run.truth, "inlet_air_temp")


@pytest.mark.parametrize("step", [60, 900])
@pytest.mark.parametrize("day", [SUMMER, SPRING, WINTER])
def test_healthy_boxes_hold_their_set_points_on_their_air_handlers_air(day, step):
    *boxes, air_handler = simulate([*BOXES, UNIT], day, 1, step)
    for run in boxes:
        assert (run.machine.kind, run.machine.fed_by) == ("vav", "ahu1")
        zone_temp = get_midday(run.trend, "zone_temp")
        assert (zone_temp > get_midday(run.trend, "zone_temp_heating_setpoint") - 0.5).all()
        assert (zone_temp < get_midday(run.trend, "zone_temp_cooling_setpoint") + 1).all()
        assert compute_flow_ratio(run) == pytest.approx(1, abs=0.15)
        supply_temp = get_midday(air_handler.truth, p.SUPPLY_AIR_TEMP)
        assert get_midday(run.truth, "inlet_air_temp") == pytest.approx(supply_temp, abs=0.8)
        assert not run.truth["air_flow"][air_handler.trend[p.SUPPLY_FAN_STATUS] == 0].any()


def test_low_duct_pressure_starves_every_box():
    air_handler = replace(UNIT, faults=(Fault(p.DUCT_STATIC_PRESSURE, "setpoint_not_met"),))
    for run in simulate([air_handler, *BOXES], SUMMER, 1)[1:]:
        assert (get_midday(run.trend, "damper_command") == 1).all()
        assert compute_flow_ratio(run).max() < 0.7


def test_stuck_damper_holds_the_flow_while_its_command_saturates():
    _, run = simulate_box("damper", "stuck", SPRING)
    assert get_midday(run.truth, "air_flow").std() < 0.01
    assert compute_flow_ratio(run).min() > 1.5
    assert not get_midday(run.trend, "damper_command").any()


def test_restriction_opens_the_damper_without_reaching_the_set_point():
    _, run = simulate_box("air_flow", "setpoint_not_met", WINTER)
    assert compute_flow_ratio(run).max() < 0.7
    assert (get_midday(run.trend, "damper_command") == 1).all()


def test_leaking_reheat_valve_heats_without_a_command():
    healthy, run = simulate_box("reheat_valve", "leaking")
    assert not get_midday(run.trend, "reheat_command").any()
    assert compute_reheat_rise(run).min() > 3
    assert run.energy("heating") > healthy.energy("heating") + 10


def test_closed_reheat_valve_gives_no_heat_at_full_command():
    healthy, run = simulate_box("reheat_valve", "stuck", WINTER)
    assert (run.trend["reheat_command"] == 1).sum() > 24
    assert run.energy("heating") == 0 < healthy.energy("heating")


@pytest.mark.parametrize(("day", "load", "setpoint"), [(SUMMER, 12, "cooling"), (WINTER, -12, "heating")])
def test_excess_load_moves_the_zone_off_its_set_point(day, load, setpoint):
    _, run = simulate_box("zone_temp", "setpoint_not_met", day, magnitude=load)
    error = get_midday(run.trend, "zone_temp") - get_midday(run.trend, f"zone_temp_{setpoint}_setpoint")
    assert (np.sign(load) * error).mean() > 2


def test_flow_sensor_without_signal_opens_the_damper():
    _, run = simulate_box("air_flow", "no_signal")
    assert not run.trend["air_flow"].any()
    assert get_midday(run.truth, "air_flow").min() > run.machine.design_air_flow


def test_high_minimum_flow_forces_reheat():
    healthy, run = simulate_box("air_flow_setpoint", "high_minimum", SPRING)
    assert not get_midday(healthy.trend, "reheat_command").any()
    assert get_midday(run.trend, "reheat_command").mean() > 0.05


@pytest.mark.parametrize("others", [[], [UNIT, UNIT], [replace(UNIT, kind="rtu")]])
def test_box_needs_exactly_one_multi_zone_air_handler(others):
    with pytest.raises(InputError, match="exactly one multi_zone unit with the id library/ahu1"):
        simulate([*others, BOX], SUMMER, 1)
