from datetime import datetime
from zoneinfo import ZoneInfo

import pint
import pytest

from portfolio.config.loader import load_config, parse_config
from portfolio.core import units
from portfolio.core.equipment import Point, Tariffs
from portfolio.core.errors import InputError
from portfolio.core.schedule import parse_schedule

SITE = """
[templates.vav.points]
supply_air_temp = { column = "SAT", units = "degF" }
cooling_valve_command = { column = "Clg Vlv", units = "percent" }
supply_fan_status = { column = "SF Sts" }

[buildings.library]
timezone = "America/Chicago"
tariffs = { electricity = 0.14 }

[buildings.library.equipment.ahu1]
kind = "ahu"
template = "vav"
files = "AHU1*"
step = "5min"
design_air_flow = "12,000 cfm"
min_outdoor_air = "20%"
baseline = [["2026-03-01", 2026-04-15], ["2026-05-01 08:00", "2026-05-01T17:00"]]

[buildings.library.equipment.ahu1.points]
mixed_air_temp = { file = "AHU1_MA-T*.csv", column = "Value (°F)", units = "°F" }
coil_drop = { column = "DP", units = "torr" }
"""


def test_a_site_is_read_into_stored_units():
    machine = parse_config(SITE).get_machine("Library/AHU1")
    assert list(machine.points)[2:] == ["supply_fan_status", "mixed_air_temp", "coil_drop"]
    assert machine.points["mixed_air_temp"] == Point("sensor", "temperature", "degF")
    assert machine.points["coil_drop"] == Point("sensor", "pressure", "torr")
    assert (machine.step, machine.coils, machine.tariffs) == (300, ("cooling",), Tariffs(0.14))
    assert (machine.design_air_flow, machine.min_outdoor_air) == pytest.approx((5.6634, 0.2), abs=1e-4)
    ends = [end.replace(tzinfo=None) for _, end in machine.baseline]
    assert ends == [datetime(2026, 4, 16), datetime(2026, 5, 1, 17, 0, 1)]
    assert machine.baseline[0][0] == datetime(2026, 3, 1, tzinfo=ZoneInfo("America/Chicago"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_gives_the_same_site(tmp_path, encoding):
    text = SITE.replace('kind = "ahu"', 'Kind = "AHU"').replace("America/Chicago", "america/chicago")
    (tmp_path / "portfolio.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_config(tmp_path) == parse_config(SITE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("timezone", "timezon", r"buildings.library: unknown key 'timezon'; did you mean 'timezone'"),
        ("Chicago", "Chicgo", r"library.timezone: unknown time zone .* did you mean 'America/Chicago'"),
        ('"degF"', '"degG"', r"templates.vav.points.supply_air_temp.units: unknown unit 'degG'"),
        ('"degF"', '"9**9**9**9"', "unknown unit"),
        ('"degF"', '"percent"', r"ahu1.points.supply_air_temp: this point is a temperature"),
        ('"ahu"', '"ahus"', r"ahu1.kind: unknown kind 'ahus'; did you mean 'ahu'"),
        ('kind = "ahu"', "", r"ahu1.kind: this key is missing"),
        ('template = "vav"', 'template = "vva"', r"ahu1.template: no template 'vva'"),
        ('"5min"', '"7min"', r"ahu1.step: '7min' is not a step"),
        ('"12,000 cfm"', "12000", r"design_air_flow: 12000 is not an air flow"),
        ('"20%"', "20", r"min_outdoor_air: 20 is not a fraction"),
        ("0.14", "-1", r"tariffs.electricity: -1 should be greater"),
        ("2026-03-01", "2026-06-01", r"ahu1.baseline: 2026-06-01 is after 2026-04-15"),
        ("2026-03-01", "3/1/2026", r"baseline: '3/1/2026' is not a date"),
        ('{ column = "SF Sts" }', "{}", r"supply_fan_status: say where the point is"),
        ("equipment.ahu1", 'equipment."a/b"', "no '/'"),
        ('step = "5min"', "step = 5min", r"not valid TOML: .*line 15.*step = 5min"),
        ("[buildings.library]", "[building.library]", "did you mean 'buildings'"),
    ],
)
def test_a_mistake_gets_one_line_with_its_place_and_mend(old, new, message):
    with pytest.raises(InputError, match=f"^portfolio.toml.*{message}") as error:
        parse_config(SITE.replace(old, new))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "name",
    [
        *("suply_air_temp", "return_air_temperature", "Return_Air_Temp", "return_temp", "retrun_air_temp"),
        *("outside_air_temp", "heating_valve", "heating_valve_cmd", "supply_air_temp_set_point", "ocupied"),
    ],
)
def test_a_near_miss_of_a_point_is_refused(name):
    with pytest.raises(InputError, match=f"{name}: did you mean"):
        parse_config(SITE.replace("coil_drop", name))


@pytest.mark.parametrize(
    "name",
    [
        "return_fan_status",
        "return_air_flow",
        "exhaust_air_temp",
        "supply_air_temp_2",
        "cooling_valve_position",
    ],
)
def test_another_point_with_a_like_name_is_a_sensor(name):
    assert name in parse_config(SITE.replace("coil_drop", name)).machines[0].sensors


def test_an_unknown_machine_or_workspace_says_what_was_meant(tmp_path):
    with pytest.raises(InputError, match="library/ahu1"):
        parse_config(SITE).get_machine("ahu1")
    with pytest.raises(InputError, match="portfolio init"):
        load_config(tmp_path)


def test_schedules():
    week = parse_schedule("Mon-Wed, Friday 7:00-12:00, 13:00–18:30; Sun 22:00 - 02:00")
    day = ((420, 720), (780, 1110))
    assert week == (((0, 120), *day), day, day, (), day, (), ((1320, 1440),))
    assert parse_schedule("daily 00:00-24:00") == (((0, 1440),),) * 7
    for text in ("", "Mon 7-18", "Mon 07:00-25:00", "Mon 07:00-18:00 except holidays"):
        with pytest.raises(ValueError, match="24"):
            parse_schedule(text)


def test_the_units_of_building_systems_agree_with_pint():
    registry = pint.UnitRegistry()
    spellings = {
        "º F": "degF",
        "deg K": "K",
        "in. w.c.": "inH2O",
        "inH₂O": "inH2O",
        "mm WC": "mmH2O",
        "PSIG": "psi",
    }
    spellings |= {
        "mbar": "hPa",
        "kPa": "kPa",
        "bar": "bar",
        "CFM": "ft**3/min",
        "m³/h": "m**3/h",
        "l/s": "L/s",
    }
    for spelling, name in (spellings | {"gpm": "gallon/min", "degR": "degR"}).items():
        unit = units.parse_unit(spelling)
        stored = units.STORED_UNITS[unit.quantity].replace("m3", "m**3")
        assert unit.to_stored(70) == pytest.approx(registry.Quantity(70, name).m_as(stored))
        assert unit.from_stored(unit.to_stored(70)) == pytest.approx(70)
