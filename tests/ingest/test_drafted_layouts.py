"""A drafted portfolio.toml reads the files that it was drafted from."""

import pytest

from portfolio.ingest.draft import draft_config
from tests.support.export_samples import READINGS, SHEET_ROWS, format_hourly_lines, write_workbook


def draft_and_ingest(harness, *paths):
    text = draft_config(paths, "UTC", "b").text
    harness.set_config(text)
    harness.ingest_paths(*paths)
    return text


@pytest.mark.parametrize(
    ("stem", "copy", "header"),
    [("AHU1_SAT", " (1)", "Time,Value"), ("AHU1/SAT", "(2)", "Time,Value"), ("AHU1", " (1)", "Time,SAT")],
)
def test_a_second_download_is_drafted_with_the_first(harness, stem, copy, header):
    rows = format_hourly_lines("{t},{s}")
    harness.write_file([header, *rows[:2]], f"{stem}.csv")
    harness.write_file([header, *rows[2:]], f"{stem}{copy}.csv")
    harness.write_file(format_hourly_lines("{t},11", "Time,Value"), f"{stem} SP.csv")
    assert "# check: numbered copies" in draft_and_ingest(harness, harness.directory)
    assert harness.read_values(name="b/ahu1") == READINGS


@pytest.mark.parametrize(("name", "header"), [("SAT.csv", "Time,Value"), ("trend.csv", "Time,SAT")])
def test_one_directory_per_machine(harness, name, header):
    harness.write_file(format_hourly_lines("{t},{s}", header), f"AHU-1/{name}")
    harness.write_file(format_hourly_lines("{t},20", header), f"AHU-2/{name}")
    draft_and_ingest(harness, harness.directory)
    assert harness.read_values(name="b/ahu-1") == READINGS
    assert set(harness.read_values(name="b/ahu-2").values()) == {20}


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("{}/AHU1.csv", "Time,SAT"),
        ("{}/AHU1/SAT.csv", "Time,Value"),
        ("{}-AHU1.csv", "Time,SAT"),
        ("{0}.csv", "Time,{}/AHU1/SAT"),
    ],
)
def test_machines_of_one_name_at_two_sites_stay_separate(harness, path, header):
    for site in ("Library", "Gym"):
        (harness.directory / path.format(site)).parent.mkdir(parents=True, exist_ok=True)
    harness.write_file(format_hourly_lines("{t},{s}", header.format("Library")), path.format("Library"))
    harness.write_file(format_hourly_lines("{t},20", header.format("Gym")), path.format("Gym"))
    harness.set_config(draft_config([harness.directory], "UTC").text)
    harness.ingest_paths(harness.directory)
    assert harness.read_values(name="library/ahu1") == READINGS
    assert set(harness.read_values(name="gym/ahu1").values()) == {20}


def test_successive_periods_in_two_directories_are_one_machine(harness):
    header, *rows = format_hourly_lines("{t},{s}", "Time,SAT")
    harness.write_file([header, *rows[:2]], "early/AHU1.csv")
    harness.write_file([header, *rows[2:]], "late/AHU1.csv")
    assert "# check: files of one name in 'early', 'late'" in draft_and_ingest(harness, harness.directory)
    assert harness.read_values(name="b/ahu1") == READINGS


def test_a_long_file_that_names_the_machine_after_the_point(harness):
    rows = "{t},SAT,AHU-1,{s}\n{t},RAT,AHU-1,22\n{t},SAT,AHU-2,9\n{t},RAT,AHU-2,23"
    draft_and_ingest(harness, harness.write_file(format_hourly_lines(rows, "Time,Point,Equipment,Value")))
    assert harness.read_values(name="b/ahu-1") == READINGS


def test_niagara_escapes_in_names(harness):
    draft_and_ingest(
        harness, harness.write_file(format_hourly_lines("{t},{s}", "Time,Value"), "AHU$2d1_Supply$20Temp.csv")
    )
    assert harness.read_values(name="b/ahu-1") == READINGS


def test_a_line_break_in_a_name_of_a_points_sheet(harness):
    sheet = harness.write_file(["building,equipment,point,column", '"North\nwing",AHU-1,supply_air_temp,SAT'])
    assert '[buildings."North wing"]' in draft_config([sheet]).text


@pytest.mark.parametrize(
    "sheets",
    [
        {"Jan 2025": [["Time", "SAT"], *SHEET_ROWS[:2]], "February": [["Time", "SAT"], *SHEET_ROWS[2:]]},
        {
            "Info": [["From", SHEET_ROWS[0][0]], ["To", SHEET_ROWS[-1][0]]],
            "Data": [["Time", "SAT"], *SHEET_ROWS],
        },
        {"Summary": [["Time", "SAT"], *SHEET_ROWS]},
        {"RAT": [["Time", "Value"], [SHEET_ROWS[0][0], 22]], "SAT": [["Time", "Value"], *SHEET_ROWS]},
    ],
)
def test_period_point_and_cover_sheets(harness, sheets):
    draft_and_ingest(harness, write_workbook(harness, sheets))
    assert harness.read_values(name="b/ahu1") == READINGS


def test_dated_file_pattern_excludes_longer_point_names(harness):
    harness.write_file(format_hourly_lines("{t},{s}", "Time,Value"), "AHU1_SAT_2025-01.csv")
    harness.write_file(format_hourly_lines("{t},11", "Time,Value"), "AHU1_SAT_SP_2025-01.csv")
    draft_and_ingest(harness, harness.directory)
    assert harness.read_values() == READINGS


def test_monthly_files_belong_to_one_machine(harness):
    header, *rows = format_hourly_lines("{t},{s}", "Time,SAT")
    harness.write_file([header, *rows[:2]], "AHU1_Jan.csv")
    harness.write_file([header, *rows[2:]], "AHU1_February 2025.csv")
    draft_and_ingest(harness, harness.directory)
    assert harness.read_values(name="b/ahu1") == READINGS


def test_machines_of_one_name_in_two_buildings(harness):
    rows = "{t},North,AHU-1,{s},22\n{t},South,AHU-1,9,23"
    draft_and_ingest(
        harness, harness.write_file(format_hourly_lines(rows, "Time,Building,Equipment,SAT,RAT"))
    )
    assert harness.read_values(name="north/ahu-1") == READINGS
    assert set(harness.read_values(name="south/ahu-1").values()) == {9}


@pytest.mark.parametrize("units", ["On/Off", "-", "n/a"])
def test_a_points_sheet_that_says_a_status_has_no_units(harness, units):
    sheet = harness.write_file(["equipment,point,column,units", f"AHU-1,supply_fan_status,SF,{units}"])
    assert 'supply_fan_status = { column = "SF" }' in draft_config([sheet]).text
