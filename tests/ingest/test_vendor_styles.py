"""Small files in the manner of common building systems, each with the same readings."""

import pandas as pd
import pytest

TIMES = pd.date_range("2025-01-14 23:30", periods=4, freq="15min", tz="America/Chicago")
READINGS = [50, 59, None, 68]
# The point's name, the rows above the data, a row, and a row with no reading.
STYLES = {
    "trend with notes": (
        "Value",
        "Main / AHU-1 / Supply Temp\nDate,Excel Time,Value,Notes",
        '{t:%-m/%-d/%Y %-I:%M:%S %p %Z},45671.5,{v},""',
        '{t:%-m/%-d/%Y %-I:%M:%S %p %Z},45671.5,,"Time Synchronization"',
    ),
    "history with flags": (
        "Value (°F)",
        "history:/Station/SaTemp\n\nTimestamp,Trend Flags,Status,Value (°F)",
        "{t:%d-%b-%y %-I:%M:%S %p %Z},{{ }},{{ok}},{v} °F",
        "{t:%d-%b-%y %-I:%M:%S %p %Z},{{ }},{{down,stale}},0.0 °F",
    ),
    "flags in cells": (
        "SaTemp",
        "Time,SaTemp,Fan",
        "{t:%F %T},{v} °F {{alarm}},On {{ok}}",
        "{t:%F %T},0 °F {{down}},-",
    ),
    "flags beside each point": (
        "A",
        "Time,A,A Status,B,B Status",
        "{t:%F %T},{v},ok,1,bad",
        "{t:%F %T},0,fault,1,ok",
    ),
    "object paths": (
        "DA-T",
        "Date / Time,Name Path Reference,Object Name,Object Value,",
        "{t:%m/%d/%y %T},S:N/A1.DA-T,DA-T,{v} deg F,\n{t:%m/%d/%y %T},S:N/A1.SF-S,SF-S,On,",
        "{t:%m/%d/%y %T},S:N/A1.DA-T,DA-T,???? 0 deg F,",
    ),
    "logger": (
        "Temp",
        '"Plot Title: 1"\n"#","Date Time, GMT-06:00","Temp, °F (LGR S/N: 1, SEN S/N: 1)","End"',
        "1,{t:%m/%d/%y %I:%M:%S %p},{v},",
        "1,{t:%m/%d/%y %I:%M:%S %p},,Logged",
    ),
    "four header rows": (
        "AirT",
        '"TOA5","Roof","CR1000","1"\n"TIMESTAMP","RECORD","AirT"\n"TS","RN","Deg F"\n"","","Avg"',
        '"{t:%F %T}",1,{v}',
        '"{t:%F %T}",1,"NAN"',
    ),
    "data sources": (
        "B1.Ahu1.TSu",
        "DateTime;Data Source;Value;Unit;Quality",
        "{t:%d.%m.%Y %T}.120;System1:B1.Ahu1.TSu;{v},0;°F;Good",
        "{t:%d.%m.%Y %T}.120;System1:B1.Ahu1.TSu;0,0;°F;Bad",
    ),
    "zone in words": ("T", "Time,T", '"{t:%b %-d, %Y, %-I:%M:%S\u202f%p} Central Standard Time",{v}', '"",'),
    "query result": ("v0", "ts,v0", "{t:%FT%T}-06:00 Chicago,{v}°F", "{t:%FT%T}-06:00 Chicago,NA"),
    "index and two times": ("T", ",start,end,T", "7,{t},2025-02-01 00:00,{v}", "7,{t},2025-02-01 00:00,"),
}


@pytest.mark.parametrize("style", STYLES)
def test_vendor_styles(harness, style):
    column, head, row, empty_row = STYLES[style]
    harness.map_points(
        f'supply_air_temp = {{ column = "{column}", units = "degF" }}', timezone="America/Chicago"
    )
    harness.ingest_content(
        [head, *((row if v else empty_row).format(t=t, v=v) for t, v in zip(TIMES, READINGS, strict=True))]
    )
    assert harness.read_values() == {"05:30": 10, "05:45": 15, "06:15": 20}
