"""Numbers, state words, placeholders and quality codes."""

import pytest

from portfolio.core.errors import InputError
from tests.support.export_samples import HOURS, READINGS, TIMES, format_export, format_hourly_lines


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"1,200"', '"1,234.5"'], [1200, 1234.5]),
        (['"1.200"', '"1.234,5"'], [1200, 1234.5]),
        (["1 200", "−3"], [1200, -3]),
    ],
)
def test_thousands_separators(harness, cells, expected):
    harness.map_points('power = { column = "P" }', kind="generic")
    harness.ingest_content(["time,P", *(f"{t},{cell}" for t, cell in zip(TIMES, cells, strict=False))])
    assert harness.read_frame().power.tolist() == expected


@pytest.mark.parametrize("cell", ["(7.5)", "7.5-"])
def test_accounting_negatives(harness, cell):
    harness.ingest_content([*format_hourly_lines("{t},{s}", "Time,SAT"), f"2025-01-14 15:00,{cell}"])
    assert harness.read_values() == READINGS | {"15:00": -7.5}


def test_state_words_apply_to_a_valve_but_not_a_sensor(harness):
    harness.map_points("sat", "valve")
    harness.ingest_content(["time,SAT,Valve", f"{TIMES[0]},Off,Open", f"{TIMES[1]},13,Closed"])
    assert harness.read_frame().fillna(-1).to_numpy().tolist() == [[-1, 1], [13, 0]]


def test_states_option_maps_codes_and_words(harness):
    rows = ["time,Fan", *(f"{t},{cell}" for t, cell in zip(TIMES, ["1", "2", "Hand", "1"], strict=True))]
    harness.map_points("fan")
    with pytest.raises(InputError, match="list of modes"):
        harness.ingest_content(rows)
    harness.map_points('supply_fan_status = { column = "Fan", states = { 1 = 0, 2 = 1, hand = 1 } }')
    harness.ingest_content(rows)
    assert harness.read_frame().fan.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(("on", "off"), [("On (1)", "Off (0)"), ("1 - Run", "2 - Stop"), ("WAHR", "FALSCH")])
def test_state_words_with_codes(harness, on, off):
    harness.map_points("sat", "fan")
    harness.ingest_content(["Time,SAT,Fan", f"{HOURS[0]},13,{on}", f"{HOURS[1]},13,{off}"])
    assert harness.read_values("fan") == {"11:00": 1, "12:00": 0}


@pytest.mark.parametrize(
    "cell", ["No Data", "-", "-9999", "{down}", "#VALUE!", "inf", "13 {fault}", "NaN", "1e99"]
)
def test_placeholders_are_missing_and_counted(harness, cell):
    a, b, c = harness.make_times(3)
    report = harness.ingest_content(["time,SAT", f"{a},12", f"{b},{cell}", f"{c},14"])
    assert harness.read_values() == {"00:00": 12, "00:10": 14}
    assert "1 unusable cell in 'SAT'" in report


@pytest.mark.parametrize("cell", ["0 Err", "0.0 N/A"])
def test_number_with_error_suffix_is_missing(harness, cell):
    harness.ingest_content([*format_hourly_lines("{t},{s}", "Time,SAT"), f"2025-01-14 15:00,{cell}"])
    assert harness.read_values() == READINGS


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("Time,Tag,Value,Quality", "SAT,{s},192", "SAT,0,24"),
        ("Time,SAT,Status", "{s},-N-", "0,*F*"),
        ("Time,SAT,Status,RAT,Status", "{s},OK,0,Fault", "0,Fault,22,OK"),
        ("Time,RAT,Status,SAT,Status.1", "0,Fault,{s},OK", "22,OK,0,Fault"),
    ],
)
def test_flagged_readings_are_missing(harness, header, good, bad):
    report = harness.ingest_content([*format_hourly_lines("{t}," + good, header), f"2025-01-14 15:00,{bad}"])
    assert harness.read_values() == READINGS
    assert "flagged" in report


def test_quality_zero_is_good_without_opc_codes(harness):
    harness.ingest_content(format_hourly_lines("{t},SAT,{s},0", "Time,Tag,Value,Quality"))
    assert harness.read_values() == READINGS


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("Value_OK", "Value_Fault"),
        ("Value_OK", "DataLost"),
        ("Good", "#COM"),
        ("Good_Provisional", "Bad_Stale"),
        ("Good", "Uncertain_LastKnownValue"),
        ("Good", "Error_Configuration"),
        ("192", "516"),
        ("192", "0"),
        ('"[1, 0, 1, 0]"', '"[0, 1, 0, 0]"'),
        ("0000", "0001"),
        ('"{F,F,F,F}"', '"{F,T,F,F}"'),
        ("no-fault-detected", "open-loop"),
        ("Normal", "Out of service"),
    ],
)
def test_vendor_quality_codes(harness, good, bad):
    rows = format_export(harness.make_times(4), [12, 0, 13, 14], [good, bad, good, good])[1:]
    assert "flagged" in harness.ingest_content(["Time,Value,Status", *rows], "SAT.csv")
    assert harness.read_frame().sat.tolist() == [12, 13, 14]


@pytest.mark.parametrize(("header", "code"), [("Quality", "Sostituito"), ("Status", "Q7"), ("Status", "4")])
def test_an_unknown_quality_code_is_reported_until_it_is_declared_good(harness, header, code):
    rows = format_export(harness.make_times(3), ["SAT"] * 3, [12, 13, 14], [code, code, "OK"])[1:]
    content = [f"Time,Point,Value,{header}", *rows]
    assert f"unknown quality code '{code}'" in harness.ingest_content(content)
    assert harness.read_frame().sat.tolist() == [14]
    harness.map_points("sat", keys=f'exports.good_quality = "{code}"')
    harness.ingest_content(content)
    assert harness.read_frame().sat.tolist() == [12, 13, 14]


@pytest.mark.parametrize("units", ["", ', units = "Pa"', ', units = "kPa"'])
@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("P", ["954 Pa", "1.01 kPa", "-9999"], [954, 1010]),
        ("P", ["1.01 kPa", "954 Pa"], [1010, 954]),
        ("P", ["1.01 kPa"], [1010]),
        ("P,Unit", ["954,Pa", "1.01,kPa"], [954, 1010]),
    ],
)
def test_each_cell_is_converted_from_its_own_unit(harness, units, header, cells, expected):
    harness.map_points(f'duct_static_pressure = {{ column = "P"{units} }}')
    harness.ingest_content(format_export(harness.make_times(3), cells, header=f"time,{header}"))
    assert harness.read_frame().duct_static_pressure.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "header", "cells"),
    [
        ("signal_range = [2, 10]", "Valve (V)", [0, 4, 10.2]),
        ('signal_range = [15, 3], units = "psi"', "Valve", [20, 12, 3]),
        ('signal_range = [100, 0], units = "percent"', "Valve (%)", [100, 75, 0]),
        ('units = "percent"', "Valve (% closed)", [100, 75, 0]),
        ("check = true", "Valve_PctClosed", [100, 75, 0]),
    ],
)
def test_signals_are_scaled_to_fractions(harness, keys, header, cells):
    harness.map_points(f'cooling_valve_command = {{ column = "Valve", {keys} }}')
    harness.ingest_content(format_export(harness.make_times(4), [*cells, "No Data"], header=f"time,{header}"))
    assert harness.read_frame().valve.tolist() == pytest.approx([0, 0.25, 1])


@pytest.mark.parametrize(("header", "good", "bad"), [("Status", "0000", "0100"), ("Quality", "Good", "Bad")])
def test_a_rows_quality_applies_to_every_column_of_a_wide_file(harness, header, good, bad):
    harness.map_points("sat", "rat")
    columns = [good, bad, good], [13, 0, 14], [22, 0, 23]
    harness.ingest_content(format_export(harness.make_times(3), *columns, header=f"time,{header},SAT,RAT"))
    assert harness.read_frame().to_numpy().tolist() == [[13, 22], [14, 23]]
