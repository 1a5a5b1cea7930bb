"""Date and time formats, date order and outliers."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from portfolio.core.errors import InputError
from portfolio.ingest.sources.files.timestamps.dates import to_date
from portfolio.ingest.sources.files.timestamps.parsing import parse_timestamps
from tests.support.export_samples import READINGS, TIMES, format_hourly_lines

TIME_FORMATS = [
    *(
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%d.%m.%Y %H.%M",
        "%-m/%-d/%y %-I:%M %p",
    ),
    *(
        "%d-%b-%y %I:%M:%S %p GMT",
        "%d%b%y:%H:%M:%S",
        "%b %d, %Y %I:%M %p",
        "%A %d %B %Y %H:%M",
        "%a %b %d %H:%M:%S %Y",
    ),
    *(
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d %H:%M",
        "%H:%M %d/%m/%Y",
        "%Y年%m月%d日 %H:%M",
        "%F %T+00:00 London",
    ),
]


@pytest.mark.parametrize(
    "format_time",
    [
        *(lambda t, time_format=time_format: f"{t:{time_format}}" for time_format in TIME_FORMATS),
        *(lambda t, scale=scale: int(t.timestamp()) * scale for scale in (1, 10**3, 10**9)),
        lambda t: round(t.timestamp() / 86400 + 25569, 6),
        lambda t: t.tz_localize("UTC").tz_convert("Asia/Kolkata").isoformat(),
        lambda t: f"{t.tz_localize('UTC').tz_convert('America/New_York'):%F %T %Z}",
    ],
)
def test_timestamp_formats(harness, format_time):
    harness.ingest_content(["time,SAT", *(f'"{format_time(t)}",13' for t in TIMES)])
    assert list(harness.read_frame().index) == list(TIMES)


@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=20),
    st.sampled_from(["%F %T", "%d-%b-%Y %I:%M:%S %p", "%d%b%y:%T", "%Y/%-m/%-d %-H:%M:%S", "%T %d %B %Y"]),
)
def test_unambiguous_timestamps_round_trip(timestamps, time_format):
    days, seconds, _ = parse_timestamps(
        pa.array([f"{timestamp:{time_format}}" for timestamp in timestamps]), "UTC"
    ).tolist()
    assert [to_date(day) for day in days] == [timestamp.date() for timestamp in timestamps]
    assert seconds == [
        timestamp.hour * 3600 + timestamp.minute * 60 + timestamp.second for timestamp in timestamps
    ]


@pytest.mark.parametrize(
    ("header", "date"), [("YYYY,MM,DD,hh,mm", "2025,1,14"), ("Date,Hour,Minute", "2025-01-14")]
)
def test_separate_minute_column(harness, header, date):
    harness.ingest_content([f"{header},SAT", f"{date},0,0,12", f"{date},0,5,13", f"{date},0,10,14"])
    assert harness.read_values() == {"00:00": 12, "00:05": 13, "00:10": 14}


@pytest.mark.parametrize(
    "content",
    [
        format_hourly_lines(
            "{t.year},{t.month},{t.day},{t.hour},{t.minute},{s}", "Year,Month,Day,Hour,Minute,SAT"
        ),
        format_hourly_lines("{t.day},{t.month},{t.year},{t.hour},{s}", "Trend", "Day,Month,Year,Hour,SAT"),
        format_hourly_lines("{s},{t:%H:%M},{t.year},{t:%b},{t.day}", "SAT,Time,Year,Month,Day"),
        format_hourly_lines("{t},{t.year},{t.month},{t.day},{s}", "Time,Year,Month,Day,SAT"),
        format_hourly_lines("{t:%Y,%m,%d,%H},SAT,9,30,{s}", "Year,Month,Day,Hour,Point,Min,Max,Avg"),
        format_hourly_lines('"{t},{s}"', '"Time,SAT"'),
        format_hourly_lines('"""{t}"";{s}"', "Trend", '"Time;""SAT"""'),
    ],
)
def test_split_date_columns_and_quoted_lines(harness, content):
    harness.ingest_content(content)
    assert harness.read_values(time_format="%F %H:%M") == {
        f"2025-01-14 {time}": value for time, value in READINGS.items()
    }


@pytest.mark.parametrize(
    "time_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%y %H:%M", "%y/%m/%d %H:%M"]
)
def test_date_order_is_inferred_from_consecutive_days(harness, time_format):
    times = harness.make_times(72, "1h", "2025-03-04")
    harness.ingest_content(["time,SAT", *(f"{t:{time_format}},13" for t in times)])
    assert list(harness.read_frame().index) == list(times)


def test_date_order_is_inferred_from_monotonicity(harness):
    times = [
        pd.Timestamp(2025, month, day, hour)
        for month in range(1, 13)
        for day in range(1, 8)
        for hour in (8, 9)
    ]
    harness.ingest_content(["time,SAT", *(f"{t:%m/%d/%Y %H:%M},13" for t in times)])
    assert list(harness.read_frame().index) == times


def test_dates_that_stay_ambiguous_name_the_setting(harness):
    rows = ["time,SAT", "03/04/2025 10:00,13", "03/04/2025 10:05,14"]
    with pytest.raises(InputError, match=r"04 March 2025 or 03 April 2025; set exports.date_order"):
        harness.ingest_content(rows)
    harness.map_points("sat", keys='exports.date_order = "day first"')
    harness.ingest_content(rows)
    assert harness.read_frame().index[0] == pd.Timestamp("2025-04-03 10:00")
    with pytest.raises(InputError, match="3/14/2025 is not day first"):
        harness.ingest_content(["time,SAT", "03/14/2025 10:00,13"])


def test_a_column_that_mixes_both_orders_is_refused(harness):
    with pytest.raises(InputError, match="write all dates one way"):
        harness.ingest_content(
            ["time,SAT", *(f"{day} 1{h}:00,13" for day in ("13/01/2025", "01/14/2025") for h in range(5))]
        )


@pytest.mark.parametrize("midnight", ["2025-01-14 24:00", "1/14/2025 24:00:00", "2025-01-15", "1/15/2025"])
def test_midnight_formats(harness, midnight):
    harness.ingest_content(["time,SAT", "1/14/2025 23:55,12", f"{midnight},13", "1/15/2025 0:05,14"])
    assert harness.read_values(time_format="%d %H:%M") == {"14 23:55": 12, "15 00:00": 13, "15 00:05": 14}


@pytest.mark.parametrize("time_format", ["%m/%d %H:%M:%S", "%b %d %H:%M:%S"])
def test_timestamp_without_year_is_refused(harness, time_format):
    with pytest.raises(InputError, match="2026-03-31 14:05"):
        harness.ingest_content(format_hourly_lines("{t:" + time_format + "},{s}", "Time,SAT"))


def test_a_twelve_hour_clock_without_am_and_pm_is_refused(harness):
    with pytest.raises(InputError, match="AM and PM"):
        harness.ingest_content(
            ["Time,SAT", *(f"{t:%F %I:%M},{10 + t.hour}" for t in harness.make_times(48, "1h"))]
        )


@pytest.mark.parametrize(
    "stray", ["1970-01-01 00:00:00", "2099-12-31 23:59:00", "2000-01-01 00:00:00", "0001-01-01 00:00"]
)
def test_outlier_timestamp_is_skipped_and_reported(harness, stray):
    rows = [f"{t},13" for t in harness.make_times(12)]
    report = harness.ingest_content(["time,SAT", *rows[:5], f"{stray},13", *rows[5:]])
    assert "left out: 1 row" in report
    assert list(harness.read_frame().index) == list(harness.make_times(12))


def test_continuous_future_dates_are_not_outliers(harness):
    times = harness.make_times(6000, "1D", "2020-01-13")
    harness.ingest_content(["time,SAT", *(f"{t:%d/%m/%Y},13" for t in times)])
    assert list(harness.read_frame().index) == list(times)
