"""How an ingest merges with stored data."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from portfolio.core.errors import InputError
from portfolio.ingest.load import merge
from portfolio.ingest.report import RefusedError
from portfolio.ingest.sources import spool
from portfolio.ingest.sources.files.formats import delimited
from tests.support.export_samples import format_export


def test_ingesting_twice_changes_nothing(harness):
    harness.map_points("sat", "fan", keys='step = "5min"')
    rows = format_export(
        harness.make_times(97, "1min", "2025-01-14 00:02"),
        np.arange(97) / 4,
        ["On"] + [""] * 96,
        header="time,SAT,Fan",
    )
    harness.ingest_content(rows)
    before = harness.read_cube_files()
    assert "replaced" not in harness.ingest_content(rows)
    assert harness.read_cube_files() == before


def test_overlaps_merge_and_an_empty_cell_erases_nothing(harness):
    harness.ingest_content(format_export(harness.make_times(4), [10, 11, 12, 13]))
    harness.ingest_content(format_export(harness.make_times(6)[1:], ["", "No Data", 23, 24, 25]))
    assert harness.read_frame().sat.tolist() == [10, 11, 12, 23, 24, 25]


def test_a_slower_export_does_not_overwrite_the_samples_between_its_own(harness):
    harness.ingest_content(format_export(harness.make_times(25), range(25)))
    harness.ingest_content(format_export(harness.make_times(9, "15min"), range(0, 25, 3)))
    assert harness.read_frame().sat.tolist() == list(range(25))


@pytest.mark.parametrize("cuts", [((0, 7), (7, 8), (8, 20)), ((0, 13), (6, 20)), ((0, 20), (7, 12))])
def test_a_time_step_that_files_share_holds_the_mean_of_all_its_samples(harness, cuts):
    harness.map_points("sat", keys='step = "5min"')
    rows = format_export(harness.make_times(20, "1min"), range(20))[1:]
    for order in permutations(cuts):
        for number, (first, last) in enumerate([*order, order[0]]):
            harness.ingest_content(["time,SAT", *rows[first:last]], start_over=number == 0)
        assert harness.read_frame().sat.tolist() == [2, 7, 12, 17]


def test_a_corrected_mapping_replaces_what_the_wrong_one_stored(harness):
    days = [
        format_export(harness.make_times(3, start=day), [13, "", 15], [21, 22, 23], header="time,SAT,RAT")
        for day in ("2025-01-14", "2025-01-15")
    ]
    for point in ('supply_air_temp = { column = "RAT", units = "degC" }', "sat"):
        harness.map_points(point)
        for rows in days:
            harness.ingest_content(rows)
    assert harness.read_frame().sat.tolist() == [13, 15, 13, 15]


def test_points_can_be_added_and_removed(harness):
    rows = format_export(harness.make_times(2), [13, 14], *[[21, 22]] * 6, header="time,SAT,a,b,c,d,e,f")
    harness.ingest_content(rows)
    before = harness.cubes.get_revisions(harness.machine)
    harness.map_points(*(f'zone_{name} = {{ column = "{name}" }}' for name in "abcdef"), "sat")
    assert harness.read_frame().iloc[0].fillna(0).tolist() == [0] * 6 + [13]
    harness.ingest_content(rows)
    assert harness.read_frame().iloc[1].tolist() == [22] * 6 + [14]
    assert harness.cubes.get_revisions(harness.machine) != before
    harness.map_points('zone_f = { column = "f" }')
    assert harness.read_frame().to_numpy().tolist() == [[21], [22]]


def test_a_new_step_needs_starting_over(harness):
    rows = format_export(harness.make_times(6), range(6))
    harness.ingest_content(rows)
    harness.map_points("sat", keys='step = "15min"')
    with pytest.raises(InputError, match=r"step of 5min, not 15min.*--start-over"):
        harness.ingest_content(rows)
    harness.ingest_content(rows, start_over=True)
    assert harness.read_frame().sat.tolist() == [1, 4]


def test_units_come_from_the_file_or_are_asked_for(harness):
    harness.map_points('supply_air_temp = { column = "SAT" }', 'zone = { column = "Zone" }')
    with pytest.raises(InputError, match=r'has no units.*units = "degF"'):
        harness.ingest_content(format_export(harness.make_times(2), [50, 59]))
    harness.ingest_content(
        format_export(harness.make_times(2), [50, 59], [68, 77], header="time,SAT (°F),Zone (°F)")
    )
    assert harness.read_frame().round(3).to_numpy().tolist() == [[10, 20], [15, 25]]
    with pytest.raises(InputError, match="only some files give units for zone"):
        harness.ingest_content(format_export(harness.make_times(2), [68, 77], header="time,Zone"))


def test_a_dry_run_reports_the_same_and_stores_nothing(harness):
    times = harness.make_times(100).delete(slice(20, 56))
    rows = format_export(times, ["#N/A", *[13] * 99], [1] * 99, header="time,SAT,Spare")
    report = harness.ingest_content(rows, dry_run=True)
    assert not (harness.directory / "store").exists()
    for fact in (
        "64 rows",
        "00:05 to 2025-01-14 08:15",
        "step 5min",
        "3.0 h from 2025-01-14 01:40",
        "'Spare'",
        "'#N/A' × 1",
    ):
        assert fact in report
    assert report.startswith(harness.ingest_content(rows))


def test_a_refused_file_changes_nothing_and_stops_no_other(harness):
    good = harness.write_file(format_export(harness.make_times(2), [13, 14]), "good.csv")
    bad = harness.write_file(format_export(harness.make_times(9), [72] * 9), "bad.csv")
    with pytest.raises(RefusedError, match=r"bad\.csv") as refusal:
        harness.ingest_paths(bad, good)
    assert "good.csv: 2 rows" in str(refusal.value.report)
    assert harness.read_frame().sat.tolist() == [13, 14]
    with pytest.raises(RefusedError):
        harness.ingest_paths(
            bad, harness.write_file(format_export(harness.make_times(1), [9]), "less.csv"), start_over=True
        )
    assert harness.read_frame().sat.tolist() == [13, 14]


def test_the_last_change_in_a_time_step_is_held_whichever_file_comes_first(harness):
    harness.map_points("sat", "fan")
    harness.ingest_content(format_export(harness.make_times(3), [13] * 3))
    harness.ingest_content(["time,Fan", "2025-01-14 00:03,On"])
    harness.ingest_content(["time,Fan", "2025-01-14 00:01,Off"])
    assert harness.read_frame().fan.tolist() == [1, 1, 1]


def test_small_blocks_and_windows_give_the_same_cube(harness, monkeypatch):
    harness.map_points("sat", "fan", timezone="America/Chicago", keys='step = "10min"')
    times = pd.date_range("2025-10-20", periods=9000, freq="5min", tz="America/Chicago").strftime(
        "%m/%d/%Y %H:%M"
    )
    fan = [n // 500 % 2 if n % 500 == 0 else "" for n in range(9000)]
    rows = format_export(times, np.arange(9000) % 31, fan, header="time,SAT,Fan")
    harness.ingest_content(rows)
    expected = harness.read_frame()
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 330)
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(merge, "MAX_WINDOW_VALUES", 2000)
    harness.ingest_content(rows, start_over=True)
    assert expected.notna().all().all()
    assert len(expected) == 4500
    pd.testing.assert_frame_equal(harness.read_frame(), expected)
