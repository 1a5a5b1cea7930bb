"""Each injected fault has its documented effect."""

from datetime import datetime

import numpy as np
import pytest

from portfolio.analysis.interfaces import list_patterns
from portfolio.core import points as p
from portfolio.core.errors import InputError
from portfolio.core.findings import FaultRef
from portfolio.core.timeseries import find_true_runs
from portfolio.equipment.registry import EQUIPMENT_TYPES, find_fault_type
from portfolio.simulate import Fault, Unit
from portfolio.simulate.fault_catalog import list_injectable_faults
from tests.simulate.support import SPRING, SUMMER, WINTER, get_midday, simulate_pair


def test_biased_supply_sensor_reads_its_set_point_while_the_air_is_off():
    healthy, biased = simulate_pair(Fault(p.SUPPLY_AIR_TEMP, "bias", magnitude=2))
    expected = get_midday(healthy.trend, p.SUPPLY_AIR_TEMP)
    assert get_midday(biased.trend, p.SUPPLY_AIR_TEMP) == pytest.approx(expected, abs=0.3)
    expected = get_midday(healthy.truth, p.SUPPLY_AIR_TEMP) - 2
    assert get_midday(biased.truth, p.SUPPLY_AIR_TEMP) == pytest.approx(expected, abs=0.3)


def test_each_sensor_fault_has_its_shape_and_interval():
    start, end = datetime(2026, 7, 14, 10), datetime(2026, 7, 14, 16)

    def simulate_fault(fault):
        """Return the added error and the readings during the fault."""
        healthy, faulty = simulate_pair(Fault(p.RETURN_AIR_TEMP, fault, start, end))
        assert [(f.kind, f.end - f.start) for f in faulty.faults] == [("sensor", 6 * 3600)]
        error = faulty.trend[p.RETURN_AIR_TEMP] - healthy.trend[p.RETURN_AIR_TEMP]
        assert np.abs(np.r_[error[:120], error[192:]]).max() < 0.05
        return error[120:192], get_midday(faulty.trend, p.RETURN_AIR_TEMP)

    assert simulate_fault("bias")[0] == pytest.approx(2, abs=0.05)
    assert simulate_fault("drift")[0] == pytest.approx(np.linspace(0, 3, 72), abs=0.1)
    assert simulate_fault("noise")[0].std() == pytest.approx(1, abs=0.25)
    assert np.ptp(simulate_fault("stuck")[1]) == 0
    assert np.isnan(simulate_fault("dropout")[1]).all()


def test_heating_leak_in_summer_adds_equal_heating_and_cooling_energy():
    healthy, leaking = simulate_pair(Fault("heating_valve", "leaking", magnitude=0.15))
    assert healthy.energy("heating") == 0
    assert not leaking.trend[p.HEATING_VALVE_COMMAND].any()
    extra_cooling = leaking.energy("cooling") - healthy.energy("cooling")
    assert extra_cooling == pytest.approx(leaking.energy("heating", SUMMER), rel=0.15)
    assert extra_cooling > 50


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault("chilled_water", "unavailable"), "multi_zone"),
        (Fault("cooling_valve", "stuck", magnitude=0), "multi_zone"),
        (Fault("compressor", "no_cooling"), "rtu"),
    ],
)
def test_coil_without_output_saturates_its_command(fault, kind):
    _, run = simulate_pair(fault, kind=kind)
    assert (get_midday(run.trend, p.COOLING_VALVE_COMMAND) == 1).all()
    assert run.energy("cooling") == 0


@pytest.mark.parametrize(
    ("fault", "hours"),
    [("late_setback", 13), ("early_setback", 9), ("early_start", 15), ("unoccupied_running", 24)],
)
def test_schedule_faults_change_run_hours_but_not_occupancy(fault, hours):
    healthy, faulty = simulate_pair(Fault("schedule", fault))
    assert [run.trend[p.SUPPLY_FAN_STATUS].sum() / 12 for run in (healthy, faulty)] == [11, hours]
    assert (healthy.trend[p.OCCUPIED] == faulty.trend[p.OCCUPIED]).all()


def test_continuous_running_has_no_schedule():
    _, run = simulate_pair(Fault("schedule", "continuous_running"))
    assert run.machine.schedule is None
    assert run.trend[p.SUPPLY_FAN_STATUS].all()


@pytest.mark.parametrize(
    ("fault", "day", "climate", "damper", "use"),
    [
        ("not_economizing", SPRING, 12, 0.2, "cooling"),
        ("economizing_when_unfavorable", SUMMER, 17, 1, "cooling"),
        ("heating_while_economizing", WINTER, 12, 0.8, "heating"),
    ],
)
def test_economizer_faults_move_the_damper_command_and_waste_energy(fault, day, climate, damper, use):
    healthy, faulty = simulate_pair(Fault("economizer", fault), day=day, climate=climate, spread=0)
    assert get_midday(faulty.trend, p.OUTDOOR_DAMPER_COMMAND) == pytest.approx(damper)
    assert faulty.energy(use) > healthy.energy(use) + 30


@pytest.mark.parametrize(
    ("fault", "expected"), [("excess_outdoor_air", 0.65), ("insufficient_outdoor_air", 0.05)]
)
def test_outdoor_air_faults_set_the_true_fraction(fault, expected):
    _, run = simulate_pair(Fault("outdoor_damper", fault), day=WINTER, spread=0)
    mixed, outdoor, returned = (
        get_midday(run.truth, name) for name in (p.MIXED_AIR_TEMP, p.OUTDOOR_AIR_TEMP, p.RETURN_AIR_TEMP)
    )
    assert (mixed - returned) / (outdoor - returned) == pytest.approx(expected, abs=0.03)


def test_setpoint_faults_saturate_the_command():
    _, run = simulate_pair(Fault(p.DUCT_STATIC_PRESSURE, "setpoint_not_met"), spread=0)
    assert get_midday(run.truth, p.DUCT_STATIC_PRESSURE) == pytest.approx(0.6 * 350)
    assert (get_midday(run.trend, p.SUPPLY_FAN_SPEED) == 1).all()
    _, run = simulate_pair(Fault(p.SUPPLY_AIR_TEMP, "setpoint_not_met"), spread=0)
    assert get_midday(run.truth, p.SUPPLY_AIR_TEMP).min() > 13 + 3
    assert (get_midday(run.trend, p.COOLING_VALVE_COMMAND) == 1).all()


@pytest.mark.parametrize("step", [60, 300])
@pytest.mark.parametrize(
    ("component", "point", "start_count"),
    [("supply_fan", p.SUPPLY_FAN_STATUS, 12), ("compressor", "compressor_status", 36)],
)
def test_short_cycling_has_its_period(step, component, point, start_count):
    _, run = simulate_pair(Fault(component, "short_cycling"), step=step, kind="rtu", feedback=True)
    assert len(find_true_runs(get_midday(run.trend, point) == 1)) == start_count


def test_feedback_follows_the_command_unless_faulty():
    faults = Fault("cooling_valve", "stuck", magnitude=0.25), Fault("outdoor_damper", "command_mismatch")
    healthy, faulty = simulate_pair(*faults, feedback=True)
    assert (healthy.trend["cooling_valve_feedback"] == healthy.trend[p.COOLING_VALVE_COMMAND]).all()
    assert (faulty.trend["cooling_valve_feedback"] == 0.25).all()
    assert (faulty.trend["outdoor_damper_feedback"] == 0.5).all()
    _, stopped = simulate_pair(Fault("supply_fan", "command_mismatch"), feedback=True)
    assert get_midday(stopped.trend, "supply_fan_command").all()
    assert not stopped.trend[p.SUPPLY_FAN_STATUS].any()


@pytest.mark.parametrize("setpoint", [p.SUPPLY_AIR_TEMP_SETPOINT, p.DUCT_STATIC_PRESSURE_SETPOINT])
def test_no_reset_holds_the_set_point_constant(setpoint):
    healthy, faulty = simulate_pair(Fault(setpoint, "no_reset"), day=SPRING, pressure_reset=True)
    assert np.ptp(healthy.trend[setpoint]) > 0.5
    assert np.ptp(faulty.trend[setpoint]) == 0


def test_failed_heater_runs_every_stage_without_heat():
    _, run = simulate_pair(Fault("heater", "no_heating"), day=WINTER, kind="rtu")
    assert run.trend[p.HEATING_VALVE_COMMAND].max() == 1
    assert run.energy("heating") == 0


def test_heating_stage_that_stays_on_runs_against_the_compressor():
    _, run = simulate_pair(Fault("compressor", "simultaneous_heating_cooling"), kind="rtu")
    for command in (p.HEATING_VALVE_COMMAND, p.COOLING_VALVE_COMMAND):
        assert get_midday(run.trend, command).min() >= 0.5


def test_injectable_faults_match_the_registry():
    options = {"feedback": True, "pressure_reset": True}
    units = [Unit("a/b", **options), Unit("a/b", "rtu", **options), Unit("a/b", "vav", fed_by="c")]
    injectable = {
        FaultRef(component, fault)
        for unit in (*units, Unit("a/b", "refrigeration"))
        for component, faults in list_injectable_faults(unit).items()
        for fault in faults
    }
    assert [ref for ref in injectable if not find_fault_type(ref)] == []
    patterns = {pattern for ref in injectable for pattern in list_patterns(ref)}
    not_injectable = {
        str(ref)
        for equipment_type in EQUIPMENT_TYPES.values()
        for ref, fault_type in equipment_type.fault_types.items()
        if ref not in patterns and fault_type.kind != "data" and ref.fault != "unexplained_change"
    }
    # The first two result from faults of other equipment.
    assert not_injectable <= {"supply_air shortage", "damper drives_reset", "supply_fan hunting"}


def test_fault_of_an_absent_component_is_refused():
    with pytest.raises(InputError, match="cannot have heating_valve stuck"):
        simulate_pair(Fault("heating_valve", "stuck"), coils=("cooling",))
