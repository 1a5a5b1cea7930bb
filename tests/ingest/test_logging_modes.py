"""Polled, irregular and on-change logging, and forward fill."""

import numpy as np
import pandas as pd
import pytest


def test_a_status_logged_on_change_is_held_across_files(harness):
    harness.map_points("sat", "fan")
    changes = {0: "Off", 84: "On"}
    harness.ingest_content(
        ["time,SAT,Fan", *(f"{t},13,{changes.get(n, '')}" for n, t in enumerate(harness.make_times(288)))]
    )
    harness.ingest_content(
        [
            "time,SAT,Fan",
            *(
                f"{t},13,{'Off' * (n == 12)}"
                for n, t in enumerate(harness.make_times(288, start="2025-01-15"))
            ),
        ]
    )
    assert harness.read_frame().fan.tolist() == [0] * 84 + [1] * (204 + 12) + [0] * 276


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_on_change_command_is_held_in_any_file_order(harness, order):
    harness.map_points("sat", "valve", keys='step = "5min"')
    files = (
        ["time,SAT", *(f"{t},13" for t in harness.make_times(24))],
        ["time,Valve", "2025-01-13 09:00:07,40", "2025-01-14 01:00:10,60", "2025-01-14 01:02:00,80"],
    )
    for number in order:
        harness.ingest_content(files[number])
    assert harness.read_frame().valve["2025-01-14"].tolist() == pytest.approx([0.4] * 12 + [0.7] + [0.8] * 11)


@pytest.mark.parametrize(("point", "cells"), [("valve", [0, 100, 0]), ("fan", [0, 1] * 8)])
def test_changes_that_happen_to_be_evenly_spaced_are_held(harness, point, cells):
    harness.map_points("sat", point)
    harness.ingest_content(["time,SAT", *(f"{t},13" for t in harness.make_times(288))])
    harness.ingest_content(
        [f"time,{point}", *map("{},{}".format, harness.make_times(len(cells), "1h"), cells, strict=True)]
    )
    hourly = [bool(cell) for cell in cells + cells[-1:] * (24 - len(cells))]
    assert harness.read_frame()[point].tolist() == np.repeat(hourly, 12).tolist()


def test_forward_fill_ends_at_an_outage(harness):
    harness.map_points("sat", "fan")
    times = harness.make_times(144)
    rows = [f"{t},13,{'On' * (n in (0, 120))}" for n, t in enumerate(times) if not 36 <= n < 96]
    harness.ingest_content(["time,SAT,Fan", *rows])
    fan = harness.read_frame().fan
    assert len(fan) == 84
    assert fan.fillna(-1).tolist() == [1] * 36 + [-1] * 24 + [1] * 24


def test_forward_fill_ends_at_an_invalid_sample(harness):
    harness.map_points("sat", "fan")
    cells = {0: "On", 5: "{down}", 9: "Off"}
    harness.ingest_content(
        ["time,SAT,Fan", *(f"{t},13,{cells.get(n, '')}" for n, t in enumerate(harness.make_times(12)))]
    )
    assert harness.read_frame().fan.fillna(-1).tolist() == [1] * 5 + [-1] * 4 + [0] * 3


@pytest.mark.parametrize("point", ["sat", "valve", "fan"])
def test_gap_in_a_polled_point_stays_missing(harness, point):
    harness.map_points("sat", "rat", "valve", "fan")
    rows = [
        f"{t},22," + (",," if 48 <= n < 84 else f"13,{n % 50},1")
        for n, t in enumerate(harness.make_times(144))
    ]
    harness.ingest_content(["time,RAT,SAT,Valve,Fan", *rows])
    assert np.flatnonzero(harness.read_frame()[point].isna()).tolist() == list(range(48, 84))


def test_later_duplicate_is_stored_and_counted(harness):
    a, b, c = harness.make_times(3)
    report = harness.ingest_content(
        ["time,SAT", f"{a},12", f"{a},12", f"{b},13", f"{c},14", f"{b},19", f"{c},No Data"]
    )
    assert harness.read_frame().sat.tolist() == [12, 19, 14]
    assert "duplicates: 1 time" in report
    assert "replaced: 1 stored value" in harness.ingest_content(["time,SAT", f"{a},11"])
    assert harness.read_frame().sat.tolist() == [11, 19, 14]


@pytest.mark.parametrize("one_file", [True, False])
@pytest.mark.parametrize(("first", "then"), [(1, 15), (15, 1), (5, 15), (5, 60)])
def test_durations_are_preserved_when_the_interval_changes(harness, first, then, one_file):
    harness.map_points("sat", "fan")
    days = [
        harness.make_times(1440 // minutes, f"{minutes}min", f"2025-01-1{4 + n}")
        for n, minutes in enumerate((first, then))
    ]
    days = [[f"{t},{13 + t.hour / 10},{int(6 <= t.hour < 18)}" for t in times] for times in days]
    for rows in [days[0] + days[1]] if one_file else days:
        harness.ingest_content(["time,SAT,Fan", *rows])
    step, table = harness.cubes.open(harness.machine).step, harness.read_frame()
    assert step in (60 * first, 60 * then)
    assert table.fan.sum() * step == 24 * 3600
    assert table.sat[table.fan == 1].count() * step == 24 * 3600


@pytest.mark.parametrize("seed", range(3))
def test_jitter_leaves_no_gaps(harness, seed):
    times = harness.make_times(300) + pd.to_timedelta(np.random.default_rng(seed).integers(-20, 20, 300), "s")
    harness.ingest_content(["time,SAT", *(f"{t},13" for t in times)])
    assert set(np.diff(harness.read_frame().index)) == {np.timedelta64(5, "m")}


def test_an_on_change_sensor_is_held_across_quiet_days_but_not_an_outage(harness):
    harness.map_points("sat", "valve")
    changes = {row: 13 + index % 2 for index, row in enumerate(np.cumsum([0, *[1, 4, 2, 9] * 5]).tolist())}
    for day, cells in (("2025-01-14", changes), ("2025-01-15", {}), ("2025-01-17", {90: 15})):
        times = harness.make_times(96, "15min", day)
        harness.ingest_content(
            ["time,SAT,Valve", *(f"{t},{cells.get(n, '')},40" for n, t in enumerate(times))]
        )
    supply = harness.read_frame().sat
    assert supply["2025-01-14"].count() == 96
    assert supply["2025-01-15"].tolist() == [13] * 96
    assert supply["2025-01-16":].fillna(-1).tolist() == [-1] * 90 + [15] * 6
