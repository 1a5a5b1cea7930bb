"""Bad or incomplete input is reported, and never stored as a wrong value or at the cost of good data."""

import zipfile

import numpy as np
import pytest

from portfolio.core.errors import InputError
from portfolio.ingest import ingest
from portfolio.ingest.report import RefusedError
from tests.support.export_samples import format_export

FAHRENHEIT_POINTS = (
    'supply_air_temp = { column = "SAT", units = "degF" }',
    'return_air_temp = { column = "RAT", units = "degF" }',
)
WAVE = np.sin(np.linspace(0, 6, 48)).round(2)


def format_stacked_export(harness, supply_of_ahu1):
    rows = ["time,Equipment,SAT,RAT"]
    for name, supply in (("ahu1", supply_of_ahu1), ("ahu2", 55 + WAVE)):
        rows += format_export(harness.make_times(48), [name] * 48, supply, 72 + WAVE)[1:]
    return rows


@pytest.mark.parametrize("supply", [300 + 0 * WAVE, 300 + WAVE / 10, np.where(WAVE > -0.9, 300, 55)])
def test_a_railed_sensor_is_stored_with_everything_else(harness, supply):
    harness.map_points(*FAHRENHEIT_POINTS, machines=("ahu1", "ahu2"))
    harness.ingest_content(format_stacked_export(harness, supply))
    assert harness.read_frame("b/ahu1").sat.max() == pytest.approx(148.9, abs=0.1)
    assert harness.read_frame("b/ahu2").count().tolist() == [48, 48]


def test_a_refused_column_stops_no_other_point_or_machine(harness):
    harness.map_points(*FAHRENHEIT_POINTS, machines=("ahu1", "ahu2"))
    with pytest.raises(RefusedError, match="looks like kelvin") as refused:
        harness.ingest_content(format_stacked_export(harness, 290 + 5 * WAVE))
    [refusal] = refused.value.report.refusals
    assert (refusal.path.name, refusal.equipment, refusal.point) == (
        "export.csv",
        "b/ahu1",
        "supply_air_temp",
    )
    assert harness.read_frame("b/ahu1").count().tolist() == [0, 48]
    assert harness.read_frame("b/ahu2").count().tolist() == [48, 48]


def test_a_wrong_scale_also_refuses_the_columns_that_hide_it(harness):
    harness.map_points("rat", 'outdoor_air_temp = { column = "OAT", units = "degC" }', "fan")
    rows = format_export(harness.make_times(48), 72 + WAVE, 30 + WAVE, [1] * 48, header="time,RAT,OAT,Fan")
    with pytest.raises(RefusedError, match=r"'RAT'.*looks like °F.*and 1 more"):
        harness.ingest_content(rows)
    assert harness.read_frame().count().tolist() == [0, 0, 48]


@pytest.mark.parametrize("rows_before", [0, 3])
def test_an_overlong_line_is_refused(harness, rows_before):
    rows = format_export(harness.make_times(rows_before), [13] * 3)
    with pytest.raises(InputError, match="a line is over the limit of 1 MB"):
        harness.ingest_content([*rows, "2025-01-14 10:00," + "1" * 3 * 2**20])
    assert not harness.read_cube_files()


@pytest.mark.parametrize("header", ["time,RAT,SAT", "RAT,SAT,time"])
def test_a_last_line_cut_anywhere_is_never_stored_wrongly(harness, header):
    harness.map_points("sat", "rat")
    columns = {"time": harness.make_times(6), "RAT": [22.25] * 6, "SAT": [15.91] * 6}
    text = "\n".join(format_export(*(columns[name] for name in header.split(",")), header=header))
    for length in range(text.rindex("\n") + 2, len(text)):
        assert "1 row cut off" in harness.ingest_content(text[:length])
        assert harness.read_frame().to_numpy().tolist() == [[15.91, 22.25]] * 5
    harness.ingest_content(text)
    assert len(harness.read_frame()) == 6


def test_unmatched_zip_members_and_corrupt_zips_are_problems_of_their_file(harness):
    harness.map_points('supply_air_temp = { file = "SAT.csv", units = "degC" }')
    content = "\n".join(format_export(harness.make_times(2), [13, 14]))
    with zipfile.ZipFile(archive_path := harness.directory / "day.zip", "w") as archive:
        for name in ("SAT.csv", "other.csv", "nested.zip"):
            archive.writestr(name, content)
    good, corrupt = harness.write_file(content, "SAT.csv"), harness.write_file("PK", "corrupt.zip")
    with pytest.raises(RefusedError) as refused:
        ingest(harness.config, harness.cubes, [corrupt, archive_path, good])
    report = refused.value.report
    assert [len(report.list_problems(path)) for path in (corrupt, archive_path, good)] == [1, 2, 0]
    assert "day.zip/other.csv: skipped" in str(report)
    assert harness.read_frame().sat.tolist() == [13, 14]
