"""Time zones and daylight saving time."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from portfolio.core.errors import InputError
from tests.support.export_samples import (
    READINGS,
    format_hourly_lines,
    format_lines,
)

CHICAGO = "America/Chicago"


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("time_format", ["%m/%d/%Y %H:%M", "%d-%b-%y %I:%M:%S %p %Z", "%Y-%m-%dT%H:%M%z"])
def test_repeated_autumn_hour_is_stored_twice(harness, time_format, newest_first, minutes):
    harness.map_points("sat", timezone=CHICAGO)
    times = pd.date_range("2025-11-01 20:00", periods=40, freq=f"{minutes}min", tz=CHICAGO)
    rows = [f"{t:{time_format}},{n}" for n, t in enumerate(times)]
    harness.ingest_content(["time,SAT", *rows[:: -1 if newest_first else 1]])
    assert harness.read_frame().sat.to_dict() == {t.tz_convert(None): n for n, t in enumerate(times)}


def test_dst_fold_is_inferred_per_point(harness):
    harness.map_points("sat", "rat", timezone=CHICAGO)
    times = pd.date_range("2025-11-02", periods=16, freq="15min", tz=CHICAGO)
    harness.ingest_content(
        ["time,point,value", *(f"{t:%F %T},{p},{n}" for n, t in enumerate(times) for p in ("SAT", "RAT"))]
    )
    assert harness.read_frame().sat.tolist() == harness.read_frame().rat.tolist() == list(range(16))


def test_nonexistent_local_time_names_the_setting(harness):
    rows = ["time,SAT", *(f"{t},13" for t in harness.make_times(12, "30min", "2025-03-09"))]
    harness.map_points("sat", timezone=CHICAGO)
    with pytest.raises(
        InputError, match=r'02:00 .* ignores daylight saving; set exports.timezone = "Etc/GMT\+6"'
    ):
        harness.ingest_content(rows)
    harness.map_points("sat", timezone=CHICAGO, keys='exports.timezone = "Etc/GMT+6"')
    harness.ingest_content(rows)
    assert list(harness.read_frame().index) == list(harness.make_times(12, "30min", "2025-03-09 06:00"))


@pytest.mark.parametrize(("header", "first"), [("Time (UTC)", "11:50"), ('"Date Time, GMT-07:00"', "18:50")])
def test_a_header_may_give_the_offset(harness, header, first):
    harness.map_points("sat", timezone="Asia/Tokyo")
    harness.ingest_content(format_lines("{t},{s}", f"{header},SAT"))
    assert next(iter(harness.read_values())) == first


def test_iana_zone_in_the_header(harness):
    harness.map_points("sat", timezone="America/Chicago")
    harness.ingest_content(format_hourly_lines("{t},{s}", "Timestamp (Europe/London),SAT"))
    assert harness.read_values() == READINGS


@pytest.mark.parametrize(
    ("header", "month", "utc"),
    [
        ("Time (EST)", 1, "17:00"),
        ("timestamp_pst", 1, "20:00"),
        ("Time (Eastern Standard Time)", 1, "17:00"),
        ("Time [CEST]", 7, "10:00"),
        ("Time (JST)", 7, "03:00"),
        ("Time (ET)", 7, "16:00"),
        ("Time (EST/EDT)", 7, "16:00"),
        ("Time (Eastern)", 1, "17:00"),
        ("Time (local)", 7, "17:00"),
    ],
)
def test_zone_abbreviation_in_the_header(harness, header, month, utc):
    harness.map_points("sat", timezone="America/Chicago")
    harness.ingest_content([f"{header},SAT,Runtime PT", f"2025-{month:02}-14 12:00,13,1"])
    assert harness.read_values() == {utc: 13}


def test_standard_time_header_over_summer_rows_is_refused(harness):
    content = ["Time (EST),SAT", "2025-07-14 12:00,13"]
    harness.map_points("sat", timezone="America/Chicago")
    with pytest.raises(InputError, match=r"says EST.*America/New_York.*Etc/GMT\+5"):
        harness.ingest_content(content)
    harness.map_points("sat", keys='exports.timezone = "America/New_York"')
    harness.ingest_content(content)
    assert harness.read_values() == {"16:00": 13}


@pytest.mark.parametrize(
    ("zone", "header", "utc"),
    [("Etc/GMT+6", "Time (CST)", "18:00"), ("Australia/Sydney", "Eastern Time", "02:00")],
)
def test_header_that_matches_the_building_zone(harness, zone, header, utc):
    harness.map_points("sat", timezone=zone)
    harness.ingest_content([f"{header},SAT", "2025-07-14 12:00,13"])
    assert harness.read_values() == {utc: 13}


@pytest.mark.parametrize(
    "content",
    [
        format_hourly_lines("{t},UTC,{s}", "Time,Time Zone,SAT"),
        format_hourly_lines("{t},+00:00,{s}", "Time,UTC Offset,SAT"),
        format_hourly_lines("{t} Europe/London,{s}", "Time,SAT"),
        format_hourly_lines("{t},{s}", "Time zone: UTC", "Time,SAT"),
        format_hourly_lines("{t},{s}", "Timezone,Europe/London", "Time,SAT"),
    ],
)
def test_file_zone_overrides_building_zone(harness, content):
    harness.map_points("sat", timezone="America/Chicago")
    harness.ingest_content(content)
    assert harness.read_values() == READINGS


@pytest.mark.parametrize("month", ["01", "07"])
@pytest.mark.parametrize(
    ("title", "zone"),
    [
        ("EST", "America/New_York"),
        ("Eastern Standard Time", "America/New_York"),
        ("(UTC-08:00) Pacific Time (US & Canada)", "America/Los_Angeles"),
        ("CET", "Europe/Berlin"),
        ("CST", "America/Chicago"),
        ("GMT", "UTC"),
        ("UTC-05:00", "America/Bogota"),
        ("local", "America/Chicago"),
    ],
)
def test_zone_in_a_title(harness, title, zone, month):
    harness.map_points("sat", timezone="America/Chicago")
    harness.ingest_content(
        [f"Time zone: {title}", "Time,SAT", *(f"2025-{month}-14 12:{m}0,13.{m}" for m in range(4))]
    )
    noon = datetime(2025, int(month), 14, 12, tzinfo=ZoneInfo(zone))
    assert harness.read_frame().index[0].timestamp() == noon.timestamp()


def test_configured_zone_overrides_title(harness):
    harness.map_points("sat", keys='exports.timezone = "UTC"')
    harness.ingest_content(format_hourly_lines("{t},{s}", "Time zone: Asia/Tokyo", "Time,SAT"))
    assert harness.read_values() == READINGS


@pytest.mark.parametrize(
    ("timezone", "header", "utc"),
    [
        ("America/Chicago", "Time (Z)", "12:00"),
        ("America/Chicago", "timestamp_z", "12:00"),
        ("America/Chicago", "Time (MSK)", "09:00"),
        ("America/Chicago", "Time (+03:00)", "09:00"),
        ("America/Chicago", "Time (Moscow)", "09:00"),
        ("America/Chicago", "Time (India Standard Time)", "06:30"),
        ("America/Chicago", "Time (AST)", "16:00"),
        ("Asia/Riyadh", "Time (AST)", "09:00"),
        ("Asia/Kolkata", "Time (IST)", "06:30"),
        ("Asia/Jerusalem", "Time (IST)", "10:00"),
        ("Asia/Singapore", "Time (CST)", "04:00"),
        ("America/Chicago", "Time zone: MSK\nTime", "09:00"),
        ("Europe/Berlin", "Time zone: (UTC+01:00) Amsterdam\nTime", "11:00"),
    ],
)
def test_header_zone_is_read_for_the_building(harness, timezone, header, utc):
    harness.map_points("sat", timezone=timezone)
    harness.ingest_content([f"{header},SAT", "2025-01-14 12:00,13"])
    assert harness.read_values() == {utc: 13}


@pytest.mark.parametrize(
    "header", ["Time (IST)", "Time [ULAT]", "Time (Lunar Standard Time)", "Time zone: XYZ\nTime"]
)
def test_an_ambiguous_or_unknown_zone_is_refused_until_configured(harness, header):
    content = [f"{header},SAT", "2025-01-14 12:00,13"]
    harness.map_points("sat", timezone="America/Chicago")
    with pytest.raises(InputError, match=r"unknown or ambiguous; set exports\.timezone"):
        harness.ingest_content(content)
    harness.map_points("sat", timezone="America/Chicago", keys='exports.timezone = "Asia/Kolkata"')
    harness.ingest_content(content)
    assert harness.read_values() == {"06:30": 13}
