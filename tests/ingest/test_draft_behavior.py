"""Drafts of generated exports, in which the values must decide what the names leave open."""

import numpy as np
import pandas as pd
import pytest

from portfolio.config.loader import parse_config
from portfolio.ingest.draft import draft_config

TIMES = pd.date_range("2026-04-06", periods=4 * 96, freq="15min", name="Time")
HOURS = np.arange(len(TIMES)) / 4


def simulate_air_handler(seed=0, phase_hours=0):
    """Return a healthy unit in °F, percent and inH₂O."""
    rng = np.random.default_rng(seed)
    running = (HOURS % 24 >= 6) & (HOURS % 24 < 20)
    outdoor = 60 + 20 * np.sin((HOURS - 9 + phase_hours) * np.pi / 12)
    returned = 72 + rng.normal(0, 0.3, len(TIMES))
    damper = running * np.where(outdoor < 65, 60, 20)
    mixed = returned + damper / 100 * (outdoor - returned)
    setpoint = np.repeat(rng.uniform(52, 60, len(TIMES) // 8), 8)
    cooling = running * np.clip((mixed - setpoint) * 4, 0, 100)
    speed = running * rng.uniform(50, 90, len(TIMES))
    columns = {"SAT": mixed - cooling / 4, "MAT": mixed, "RAT": returned, "OAT": outdoor, "SAT SP": setpoint}
    columns |= {"OA Damper": damper, "Clg Vlv": cooling, "SF Speed": speed, "Duct Static": speed / 60}
    return pd.DataFrame(columns | {"SF Status": running * 1}, TIMES).round(2)


def draft_frames(directory, **frames):
    for name, frame in frames.items():
        frame.to_csv(directory / f"{name}.csv")
    return {machine.name: machine for machine in draft_config([directory], "UTC").machines}


def list_marked_points(machine):
    return [point for point, entry in machine.points.items() if entry.doubts]


@pytest.mark.parametrize("seed", range(3))
def test_plain_names_need_no_marks_in_either_temperature_scale(tmp_path, seed):
    fahrenheit = simulate_air_handler(seed)
    celsius = fahrenheit.assign(**{"Duct Static": fahrenheit["Duct Static"] * 249})
    for column in ("SAT", "MAT", "RAT", "OAT", "SAT SP"):
        celsius[column] = (celsius[column] - 32) / 1.8
    machines = draft_frames(tmp_path, AHU1=fahrenheit, AHU2=celsius)
    for name, scale, pressure_unit in (("ahu1", "degF", "inH2O"), ("ahu2", "degC", "Pa")):
        machine = machines[name]
        assert (machine.kind, len(machine.points), list_marked_points(machine)) == ("ahu", 10, [])
        assert machine.points["outdoor_air_temp"].value["units"] == scale
        assert machine.points["duct_static_pressure"].value["units"] == pressure_unit


@pytest.mark.parametrize(
    ("column", "name", "point"),
    [
        ("SF Status", "SF Cmd", "supply_fan_status"),
        ("SF Speed", "SF Cmd", "supply_fan_speed"),
        ("Duct Static", "SA SP", "duct_static_pressure"),
        ("SAT SP", "SA SP", "supply_air_temp_setpoint"),
        ("OA Damper", "Dmpr", "outdoor_damper_command"),
        ("OAT", "Outside", "outdoor_air_temp"),
    ],
)
def test_values_resolve_an_ambiguous_name(tmp_path, column, name, point):
    machine = draft_frames(tmp_path, AHU1=simulate_air_handler().rename(columns={column: name}))["ahu1"]
    assert (machine.points[point].value["column"], list_marked_points(machine)) == (name, [])


def test_swapped_outdoor_and_return_columns_are_marked(tmp_path):
    frame = simulate_air_handler().rename(columns={"OAT": "RAT", "RAT": "OAT"})
    assert list_marked_points(draft_frames(tmp_path, AHU1=frame)["ahu1"]) == [
        "return_air_temp",
        "outdoor_air_temp",
    ]


def test_a_second_candidate_is_marked_only_if_its_values_differ(tmp_path):
    frame = simulate_air_handler()
    machines = draft_frames(
        tmp_path, AHU1=frame.assign(RAT2=frame.RAT), AHU2=frame.assign(RAT2=frame.RAT + 4)
    )
    assert [list_marked_points(machine) for machine in machines.values()] == [[], ["return_air_temp"]]


@pytest.mark.parametrize(("off_code", "on_code"), [(1, 2), (2, 1), (3, 7)])
def test_state_codes_follow_the_fan_speed(tmp_path, off_code, on_code):
    frame = simulate_air_handler()
    frame["SF Status"] = np.where(frame["SF Status"], on_code, off_code)
    entry = draft_frames(tmp_path, AHU1=frame)["ahu1"].points["supply_fan_status"]
    assert (entry.value["states"], entry.doubts) == ({str(off_code): 0, str(on_code): 1}, [])


def test_a_seldom_open_valve_is_a_percentage(tmp_path):
    frame = simulate_air_handler().assign(**{"Htg Cmd": np.where(np.arange(len(TIMES)) < 4, 100, 0)})
    assert (
        draft_frames(tmp_path, AHU1=frame)["ahu1"].points["heating_valve_command"].value["units"] == "percent"
    )


def test_staged_cooling_makes_a_rooftop_unit_and_a_valve_does_not(tmp_path):
    modulating = simulate_air_handler()
    staged = modulating.drop(columns="Clg Vlv").assign(Clg_Cmd=(modulating["Clg Vlv"] / 50).round() * 50)
    machines = draft_frames(tmp_path, AHU1=staged, RTU2=modulating)
    assert (machines["ahu1"].kind, machines["rtu2"].kind) == ("rtu", "ahu")


def test_a_box_is_fed_by_the_air_handler_whose_air_it_receives(tmp_path):
    first, second = simulate_air_handler(1), simulate_air_handler(2)
    first["SAT"], second["SAT"] = first["SAT SP"], second["SAT SP"]
    box = pd.DataFrame({"ZN-T": first.RAT, "SA-F": 400, "DPR-O": 50, "HTG-O": 0, "DA-T": second.SAT + 2})
    machine = draft_frames(tmp_path, AHU1=first, AHU2=second, Room101=box)["room101"]
    assert (machine.kind, machine.keys["fed_by"].value, machine.keys["fed_by"].doubts) == ("vav", "ahu2", [])
    assert list(machine.points) == [
        "zone_temp",
        "air_flow",
        "damper_command",
        "reheat_command",
        "discharge_air_temp",
    ]


def test_boxes_of_one_name_under_two_air_handlers_stay_separate(tmp_path):
    frame = simulate_air_handler()
    columns = {f"AHU{n}.{name}": frame[name] for n in (1, 2) for name in ("SAT", "RAT")}
    columns |= {f"AHU{n}.VAV1.ZoneTemp": frame.RAT + n for n in (1, 2)}
    pd.DataFrame(columns).to_csv(tmp_path / "trend.csv")
    machines = parse_config(draft_config([tmp_path], "UTC").text).machines
    assert {m.name: m.fed_by for m in machines if m.kind == "vav"} == {
        "ahu1-vav1": "ahu1",
        "ahu2-vav1": "ahu2",
    }


def test_machines_under_different_weather_are_in_different_buildings(tmp_path):
    frames = {f"AHU{n}": simulate_air_handler(n, phase_hours) for n, phase_hours in enumerate((0, 0, 8))}
    first, second, third = (machine.building for machine in draft_frames(tmp_path, **frames).values())
    assert first == second != third
