"""The same readings give the same cube in every table layout."""

import openpyxl
import pytest

from portfolio.core.errors import InputError
from tests.support.export_samples import (
    EXPECTED,
    READINGS,
    ROWS,
    WIDE,
    format_hourly_lines,
    format_lines,
    read_stored,
)

SHAPES = {
    "wide": WIDE,
    "any order": [WIDE[n] for n in (0, 3, 1, 4, 2)],
    "time last": format_lines("{f},{v},{s},{t}", "FAN , valve,Sat,Timestamp"),
    "unnamed time": format_lines("{t},{s},{v},{f}", ",SAT,Valve,Fan"),
    "tabs": [line.replace(",", "\t") for line in WIDE],
    "decimal commas": [line.replace(",", ";").replace(".", ",") for line in WIDE],
    "quoted decimal commas": ['"' + line.replace(",", '","').replace(".", ",") + '"' for line in WIDE],
    "spaces and quotes": ['"' + line.replace(",", '", "') + '"' for line in WIDE],
    "titles and footer": [
        "Trend report",
        "Start,2025-01-14",
        "End:,2025-01-15",
        "",
        *WIDE,
        "",
        "Total,1,2,3",
        "** End **",
    ],
    "details beside a numbered table": format_lines(
        "7,{t},{s},{v},{f}", "Site,Library", "From,2025-01-14", "#,time,SAT,Valve,Fan"
    ),
    "empty rows": [WIDE[0], "", WIDE[1], ",,,", "  ", *WIDE[2:], ",,,"],
    "repeated header": [*WIDE[:3], WIDE[0], *WIDE[3:]],
    "units row": [WIDE[0], ",°C,%,", *WIDE[1:]],
    "units in headers": ["time,SAT (°C),Valve [%],Fan", *WIDE[1:]],
    "group row": [",Air,Water,", *WIDE],
    "units and words in cells": format_lines("{t},{s} °C {{ok}},{v}%,{on}", WIDE[0]),
    "legend": format_lines("{t},{s},{v},{f}", "P1:,SAT", "P2:,Valve", "P3:,Fan", "", "time,P1,P2,P3"),
    "split date and time": format_lines("{t:%m/%d/%Y},{t:%I:%M %p},{s},{v},{f}", "Date,Time,SAT,Valve,Fan"),
    "a time for each point": format_lines("{t},{s},{t},{v},{t},{f}", "Time,SAT,Time,Valve,Time,Fan"),
    "local beside UTC": format_lines(
        "{t:%F} 05:{t:%M},{t:%FT%T}Z,{s},{v},{f}", "local time,UTC time,SAT,Valve,Fan"
    ),
    "a column of words": format_lines("{t},{s},{v},{f},mode {on}", "time,SAT,Valve,Fan,Unit Mode"),
    "a stray quote": format_lines('{t},{s},{v},{f},"6 inch', "time,SAT,Valve,Fan,Note")[:2]
    + format_lines("{t},{s},{v},{f},")[1:],
    "paths": format_lines("{t},{s},{v},{f}", "time,Campus/AHU-1/SAT,Campus/AHU-1/Valve,Campus/AHU-1/Fan"),
    "long": format_lines("{t},SAT,{s}\n{t},Valve,{v}\n{t},Fan,{on}", "time,point,value"),
    "long, typed unevenly": format_lines(
        "{t},SAT,{s}\n{t},Valve,{v}\n{t},fan ,{f}\n{t},FAN,{f}", "time,point,value"
    ),
    "long, with a point named like a state": format_lines(
        "{t},SAT,{s}\n{t},Valve,{v}\n{t},Fan,{f}", "time,point,value", *["2025-01-14 11:50,Occupied,1"] * 500
    ),
    "long with odd headers": format_lines("{t},SAT,{s}\n{t},Valve,{v}\n{t},Fan,{f}", "when,what,how much"),
    "long with units and flags": format_lines(
        "AHU1,SAT,{t},{s},°C,Good\nAHU1,Valve,{t},{v},%,Good\nAHU1,Fan,{t},{f},,Good\nAHU2,SAT,{t},99,°F,Good",
        "Equipment,Point Name,Timestamp,Value,Units,Quality",
        foot=["AHU1,SAT,2025-01-14 13:00,20,°C,Bad"],
    ),
    "stacked": format_lines("AHU-1,{t},{s},{v},{f}\nAHU-2,{t},30,0,0", "Unit,time,SAT,Valve,Fan"),
    "machines side by side": format_lines("{t},30,{s},{v},{f}", ",AHU 2,AHU 1,,", "time,SAT,SAT,Valve,Fan"),
}
HOURLY_SHAPES = {
    "hour": format_hourly_lines("{t:%F},{t.hour},{s}", "Date,Hour,SAT"),
    "HHMM": format_hourly_lines("{t:%F},{t:%H%M},{s}", "Date,Time,SAT"),
    "HHMMSS": format_hourly_lines("{t:%Y%m%d},{t:%H%M%S},{s}", "Date,Time,SAT"),
    "a column of AM and PM": format_hourly_lines("{t:%F},{t:%I:%M},{t:%p},{s}", "Date,Time,AM/PM,SAT"),
    "cells as formulas": format_hourly_lines('="{t}",="{s}"', "Time,SAT"),
    "averages": format_hourly_lines("{t},SAT,1,30,{s}\n{t},RAT,1,30,22", "Time,Point,Min,Max,Avg"),
    "headings over pairs": format_hourly_lines("{t},22,{t},{s}", "RAT,,SAT,", "Time,Value,Time,Value"),
    "points under machines": format_hourly_lines(
        "{t},{s},22,9,23", "Time,AHU1,AHU1,AHU2,AHU2", ",SAT,RAT,SAT,RAT"
    ),
    "points under merged cells": format_hourly_lines(
        "{t},{s},22,9,23", "Time,AHU1,,AHU2,", ",SAT,RAT,SAT,RAT"
    ),
    "the point in a title": format_hourly_lines(
        "{t},{s}", "Point Name:,AHU1.SAT", "Interval:,1 hour", "Time,Value"
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_wide_long_and_stacked_layouts(harness, shape):
    harness.map_points("sat", "valve", "fan")
    harness.ingest_content(SHAPES[shape])
    assert read_stored(harness) == EXPECTED


@pytest.mark.parametrize("shape", HOURLY_SHAPES)
def test_historian_layouts(harness, shape):
    harness.ingest_content(HOURLY_SHAPES[shape])
    assert harness.read_values() == READINGS


@pytest.mark.parametrize(
    ("header", "number", "word"),
    [
        ("Value,StringValue", "{s},", ",On"),
        ("Text Value,Numeric Value", ",{s}", "On,"),
        ("value_num,value_str", "{s},NULL", "NULL,On"),
        ("Value,State", "{s},", ",On"),
        ("Value,ValueString", "{s},", "0,On"),
        ("intvalue,floatvalue,stringvalue", ",{s},", "1,,"),
    ],
)
def test_typed_value_columns_are_coalesced(harness, header, number, word):
    harness.map_points("sat", "fan")
    harness.ingest_content(
        format_hourly_lines(f"{{t}},SAT,{number}\n{{t}},Fan,{word}", f"Time,Point,{header}")
    )
    assert harness.read_values() == READINGS
    assert harness.read_values("fan") == dict.fromkeys(READINGS, 1)


def test_a_file_for_one_point_needs_no_header(harness):
    harness.ingest_content(format_hourly_lines("{t},{s}"), "SAT.csv")
    assert harness.read_values() == READINGS


def test_workbook_with_one_sheet_per_machine(harness):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "none"])
    for name, shift in (("AHU 2", 5), ("AHU 1", 0)):
        sheet = book.create_sheet(name)
        sheet.append(["Date", "Time", "SAT", "Valve", "Fan"])
        for time, sat, valve, fan in ROWS:
            sheet.append([time.date(), time.time(), sat + shift, valve, bool(fan)])
    book.save(harness.directory / "book.xlsx")
    harness.map_points("sat", "valve", "fan", machines=("ahu1", "ahu2"))
    harness.ingest_paths(harness.directory / "book.xlsx")
    assert read_stored(harness) == EXPECTED
    assert harness.read_frame("b/ahu2").sat.iloc[0] == 17.5


def test_ambiguous_stacked_file_suggests_exported_as(harness):
    harness.map_points("sat", machines=["north"])
    with pytest.raises(InputError, match="'AHU-1', 'AHU-2'; say which is b/north with exported_as"):
        harness.ingest_content(SHAPES["stacked"])
    for settings in ({"keys": 'exported_as = "ahu-2"'}, {}):
        point = "sat" if settings else 'supply_air_temp = { column = "AHU-2.SAT", units = "degC" }'
        harness.map_points(point, machines=["north"], **settings)
        harness.ingest_content(SHAPES["stacked"], start_over=True)
        assert set(harness.read_frame().sat) == {30}


def test_a_machine_never_takes_the_rows_of_another(harness):
    harness.map_points("sat", machines=("ahu1", "ahu2"))
    harness.ingest_content(format_lines("AHU-2,{t},30,1", "Unit,time,SAT,Fan"))
    assert (len(harness.read_frame("b/ahu1")), len(harness.read_frame("b/ahu2"))) == (0, 4)


def test_export_options_override_inference(harness):
    settings = """exported_as = "east"
    [buildings.b.equipment.ahu1.exports]
    encoding = "cp1251"
    separator = "~"
    decimal = ","
    header_row = 2
    date_order = "day first"
    time_column = ["день", "час"]
    machine_column = "где"
    point_column = "что"
    value_column = "b"
    quality_column = "q"
    missing = [77]"""
    harness.map_points("sat", keys=settings)
    rows = ["east~SAT~1~13,125~", "west~SAT~1~20~", "east~SAT~1~77~", "east~SAT~1~14~stale"]
    rows = [f"03/04/2025~10:0{n}~{row}" for n, row in enumerate(rows)]
    harness.ingest_content("\n".join(["a~b~c~d~e~f~g", "день~час~где~что~a~b~q", *rows]).encode("cp1251"))
    assert harness.read_values(time_format="%m-%d %M") == {"04-03 00": 13.125}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (bytes(range(256)) * 9, "not a CSV"),
        (b"PK\x03\x04 torn", "cannot be read"),
        (b"PAR1 torn", "as Parquet"),
        (["Service unavailable"], "not a table"),
        (["Date,Time,SAT", *(f"2025-01-14,{n},13" for n in range(24))], "most times cannot be read"),
        (WIDE[1:], "no row of column names"),
        (["time,SAT", "soon,1", "later,2"], "no column holds dates"),
        (["time,SAT", "2025-01-14 10:00 XYZ,1"], "no column holds dates"),
        (["time,SAT", "1970-01-01 10:00,1"], "clock set"),
        (["time,SATT", "2025-01-14 10:00,1"], "no column 'SAT'; did you mean 'SATT'"),
        (["time,SAT,SAT", "2025-01-14 10:00,1,2"], "could each be supply_air_temp"),
        (["time,SAT", '2025-01-14 10:00,"1,234"'], "exports.decimal"),
        (["time,SAT", "2025-01-14 10:00,13,5"], "decimal commas"),
        (["time,SAT", "2025-01-14 10:00,13 °C", "2025-01-14 10:05,55 Pa"], "mixes the units"),
        (["time,SAT,RAT", "2025-01-14 10:00,1,2", "time,RAT,SAT", "2025-01-14 10:05,2,1"], "second header"),
        (format_lines("{t},East,{s},1\n{t},West,30,1", "time,Wing,SAT,Fan"), "exports.machine_column"),
    ],
)
def test_invalid_file_is_refused_with_its_cause(harness, content, cause):
    with pytest.raises(InputError, match=f"export.csv: .*{cause}") as refusal:
        harness.ingest_content(content)
    assert "\n" not in str(refusal.value)
    assert not harness.read_cube_files()


def test_concatenated_tables_are_refused(harness):
    tables = [
        [f"Point Name:,{name}", "Time,Value", *(f"{t},{value}" for t in harness.make_times(24))]
        for name, value in (("SAT", 13), ("RAT", 22))
    ]
    with pytest.raises(InputError, match="another table began at 'Point Name:'"):
        harness.ingest_content(tables[0] + tables[1])
