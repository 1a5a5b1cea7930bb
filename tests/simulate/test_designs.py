"""Each design option changes the telemetry as the real design does."""

import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.core.errors import InputError
from portfolio.core.timeseries import find_true_runs
from portfolio.simulate import Unit
from tests.simulate.support import SPRING, SUMMER, WINTER, get_midday, simulate_day

HUMID_CLIMATE = 19


def compute_coil_delta_t(run):
    return get_midday(run.truth, p.SUPPLY_AIR_TEMP) - get_midday(run.truth, p.MIXED_AIR_TEMP)


@pytest.mark.parametrize(
    ("day", "active", "idle"),
    [
        (SUMMER, p.COOLING_VALVE_COMMAND, p.HEATING_VALVE_COMMAND),
        (WINTER, p.HEATING_VALVE_COMMAND, p.COOLING_VALVE_COMMAND),
    ],
)
def test_rooftop_unit_cycles_its_stages_and_holds_the_zone(day, active, idle):
    run = simulate_day(day, 60, kind="rtu", design={"min_stage_time": 600})
    assert set(run.trend[active]) == {0, 0.5, 1}
    assert not run.trend[idle].any()
    assert np.diff(np.flatnonzero(np.diff(run.trend[active])))[:-1].min() >= 10
    assert 20 < get_midday(run.truth, p.RETURN_AIR_TEMP).mean() < 25
    assert p.SUPPLY_AIR_TEMP_SETPOINT not in run.machine.points


def test_untrended_coil_heats_but_is_not_declared():
    run = simulate_day(WINTER, kind="single_zone", untrended_coils=("heating",))
    assert run.machine.coils == ("cooling",)
    assert p.HEATING_VALVE_COMMAND not in run.trend.points
    assert run.energy("heating") > 50


def test_oversized_coil_does_the_same_work_at_a_small_command():
    normal, oversized = simulate_day(SUMMER), simulate_day(SUMMER, oversized_coils=("cooling",))
    assert oversized.energy("cooling") == pytest.approx(normal.energy("cooling"), rel=0.05)
    commands = [get_midday(run.trend, p.COOLING_VALVE_COMMAND).mean() for run in (normal, oversized)]
    assert commands[1] < commands[0] / 3


@pytest.mark.parametrize("options", [{"cooling_season": (10, 6)}, {"cooling_lockout": 40}])
def test_valve_saturates_while_the_chiller_is_off(options):
    run = simulate_day(SUMMER, **options)
    assert (get_midday(run.trend, p.COOLING_VALVE_COMMAND) == 1).all()
    assert (run.energy("cooling"), run.faults) == (0, ())


def test_plants_deliver_within_their_seasons_only():
    assert simulate_day(SUMMER, cooling_season=(7, 7), cooling_lockout=10).energy("cooling") > 100
    assert simulate_day(WINTER, kind="single_zone", heating_season=(11, 1)).energy("heating") > 50
    assert simulate_day(WINTER, kind="single_zone", heating_season=(2, 12)).energy("heating") == 0


@pytest.mark.parametrize(("feature", "has_command"), [("dehumidification", True), ("hot_gas_reheat", False)])
def test_dehumidification_overcools_and_reheats_to_the_set_point(feature, has_command):
    run = simulate_day(SUMMER, features=(feature,), climate=HUMID_CLIMATE, spread=0)
    assert get_midday(run.truth, p.SUPPLY_AIR_TEMP) == pytest.approx(17, abs=0.5)
    assert (get_midday(run.trend, p.COOLING_VALVE_COMMAND) > 0.5).all()
    assert ((get_midday(run.trend, p.HEATING_VALVE_COMMAND) > 0.1) == has_command).all()


def test_changeover_coil_heats_in_winter_and_cools_in_summer():
    winter, summer = (
        simulate_day(day, kind="single_zone", features=("changeover_coil",), outdoor_air_only=True)
        for day in (WINTER, SUMMER)
    )
    for run, use, other_use in ((winter, "heating", "cooling"), (summer, "cooling", "heating")):
        assert p.HEATING_VALVE_COMMAND not in run.trend.points
        assert get_midday(run.trend, p.COOLING_VALVE_COMMAND).min() > 0.1
        assert (run.energy(use) > 100, run.energy(other_use)) == (True, 0)


def test_night_purge_runs_the_fan_on_outdoor_air_without_coils():
    trend = simulate_day(SUMMER, features=("night_purge",), climate=8).trend
    is_purging = (trend[p.SUPPLY_FAN_STATUS] == 1) & (trend[p.OCCUPIED] == 0)
    [(start, end)] = find_true_runs(is_purging)
    assert 2 <= start / 12 < end / 12 - 1 <= 5
    assert (trend[p.OUTDOOR_DAMPER_COMMAND][is_purging] == 1).all()
    assert not (trend[p.COOLING_VALVE_COMMAND] + trend[p.HEATING_VALVE_COMMAND])[is_purging].any()


def test_freeze_protection_heats_the_casing_while_the_fan_is_off():
    normal, protected = simulate_day(WINTER), simulate_day(WINTER, features=("freeze_protection",))
    night = slice(0, 72)
    assert (protected.trend[p.HEATING_VALVE_COMMAND][night] > 0).all()
    assert (protected.trend[p.MIXED_AIR_TEMP] - normal.trend[p.MIXED_AIR_TEMP])[night].min() > 8


def test_averaged_samples_are_the_means_of_their_steps():
    fine, hourly = simulate_day(SUMMER, kind="rtu"), simulate_day(SUMMER, 3600, kind="rtu", averaged=True)
    assert hourly.trend.values == pytest.approx(fine.trend.values.reshape(24, 12, -1).mean(axis=1), abs=1e-4)


def test_variable_fan_heat_follows_the_square_of_speed():
    design = {"fan_heat": 2, "duct_gain": 0}
    run = simulate_day(SPRING, coils=(), variable_fan_heat=True, spread=0, design=design)
    relative_speed = get_midday(run.trend, p.SUPPLY_FAN_SPEED) / 0.9
    assert relative_speed.min() < 0.85
    assert compute_coil_delta_t(run) == pytest.approx(2 * relative_speed**2, abs=0.02)


def test_duct_pressure_follows_its_reset():
    trend = simulate_day(SUMMER, pressure_reset=True).trend
    setpoint = get_midday(trend, p.DUCT_STATIC_PRESSURE_SETPOINT)
    assert np.ptp(trend[p.DUCT_STATIC_PRESSURE_SETPOINT]) > 50
    assert get_midday(trend, p.DUCT_STATIC_PRESSURE) == pytest.approx(setpoint, abs=12)


def test_humidity_adds_latent_load():
    dry, humid = (simulate_day(SUMMER, climate=HUMID_CLIMATE, humidity=flag) for flag in (False, True))
    assert 1.1 < humid.energy("cooling") / dry.energy("cooling") < 2
    assert 0.3 < get_midday(humid.trend, "return_air_humidity").mean() < 0.7
    assert 0.2 < humid.trend["outdoor_air_humidity"].min() < humid.trend["outdoor_air_humidity"].max() <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "ahu"}, "'ahu' is not valid in `kind`"),
        ({"features": ("purge",)}, "'purge' is not valid in `features`"),
        ({"kind": "vav"}, "`fed_by` is required"),
        ({"kind": "rtu", "features": ("changeover_coil",)}, "changeover_coil needs"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Unit("library/ahu1", **options)
