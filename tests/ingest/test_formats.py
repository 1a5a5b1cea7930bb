"""File formats, encodings and size limits."""

import gzip
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from portfolio.core.errors import InputError
from portfolio.ingest.sources.files.records import read_records
from portfolio.ingest.sources.files.timestamps.dates import parse_dates
from tests.support.export_samples import (
    EXPECTED,
    READINGS,
    ROWS,
    SHEET_ROWS,
    WIDE,
    format_hourly_lines,
    read_stored,
    write_workbook,
)


def _write_huge_file(path):
    with path.open("wb") as file:
        file.truncate(5 * 2**30)


def _write_zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a.csv", "w") as member:
        for _ in range(64):
            member.write(bytes(2**20))


def _write_far_cell(path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"], book.active["NTP1000000"] = "time", 1
    book.save(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_encodings_and_line_ends(harness, encoding, end):
    harness.map_points('supply_air_temp = { column = "Zuluft außen" }', "valve", "fan")
    harness.ingest_content(end.join(["time,Zuluft außen (°C),Valve,Fan", *WIDE[1:]]).encode(encoding))
    assert read_stored(harness) == EXPECTED


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_parquet(harness, zone):
    frame = (
        pd.DataFrame(ROWS, columns=["time", "SAT", "Valve", "Fan"]).astype({"Fan": bool}).set_index("time")
    )
    frame.tz_localize(zone).to_parquet(harness.directory / "a.parquet")
    harness.map_points("sat", "valve", "fan")
    harness.ingest_paths(harness.directory / "a.parquet")
    assert read_stored(harness) == EXPECTED


def test_gzip(harness):
    harness.map_points("sat", "valve", "fan")
    harness.ingest_content(gzip.compress("\n".join(WIDE).encode()), "a.csv.gz")
    assert read_stored(harness) == EXPECTED


def test_dos_end_of_file_marker_is_ignored(harness):
    harness.ingest_content("\n".join(format_hourly_lines("{t},{s}", "Time,SAT")) + "\x1a")
    assert harness.read_values() == READINGS


def test_opendocument_percent_cell(harness):
    cell = '<table:table-cell office:value-type="{}"><text:p>{}</text:p></table:table-cell>'.format
    rows = [
        cell("string", "Time") + cell("string", "Valve"),
        cell("string", "2025-01-14 11:00") + cell('percentage" office:value="0.57', "57%"),
    ]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := harness.directory / "ahu1.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Data">{table}</table:table>')
    harness.map_points("valve")
    harness.ingest_paths(path)
    assert harness.read_values("valve") == {"11:00": 0.57}


def test_a_percentage_in_a_binary_workbook_is_refused(harness):
    path = Path(__file__).with_name("percent.xls")  # Valve is 0.57 shown as 57%, and Plain is 57
    harness.map_points("valve")
    with pytest.raises(InputError, match="shows 57% as"):
        harness.ingest_paths(path)
    harness.map_points('cooling_valve_command = { column = "Plain" }')
    harness.ingest_paths(path)
    assert harness.read_values("valve") == {"11:00": 0.57}


@pytest.mark.parametrize(
    ("number_format", "half"), [("0%", 0.5), ("0.0%", 0.5), ('0.0"%"', 50), (r"0.0\%", 50), ("0.0", 50)]
)
def test_xlsx_percent_cell(harness, number_format, half):
    harness.map_points("valve")
    harness.ingest_paths(
        write_workbook(harness, {"Data": [["Time", "Valve (%)"], [SHEET_ROWS[0][0], half]]}, number_format)
    )
    assert harness.read_values("valve") == {"11:00": 0.5}


def test_records_are_read_by_column_alias(harness):
    path = harness.write_file(
        ["Visits", "", "Machine;Date;Note", 'a;13/1/2025;"two\nlines"', ";;", "b;1/2/2025"]
    )
    records = read_records(path, {"equipment": ["machine"], "day": ["date"], "note": [], "cost": []}, ["day"])
    assert [(row["equipment"], row["note"], row["cost"]) for row in records.values()] == [
        ("a", "two\nlines", ""),
        ("b", "", ""),
    ]
    assert [str(day) for day in parse_dates([row["day"] for row in records.values()])] == [
        "2025-01-13",
        "2025-02-01",
    ]
    with pytest.raises(InputError, match="no column 'cost'"):
        read_records(path, {"cost": []}, ["cost"])


@pytest.mark.slow
def test_input_past_a_limit_is_refused_under_a_memory_cap(harness):
    writers = {
        "huge.csv": _write_huge_file,
        "bomb.zip": _write_zip_bomb,
        "far.xlsx": _write_far_cell,
        "wide.csv": lambda path: path.write_text("time" + ",x" * 20_000 + "\n"),
        "line.csv": lambda path: path.write_text("x" * 2**22),
    }
    for name, write_file in writers.items():
        write_file(harness.directory / name)
    script = f"""
from portfolio.core.errors import InputError
from portfolio.ingest import ingest
from portfolio.config.loader import parse_config
from portfolio.storage.telemetry.cube_store import CubeStore
equipment = '{{kind = "generic", points.x = "x"}}'
config = parse_config('buildings.b.timezone = "UTC"\\nbuildings.b.equipment.e = ' + equipment)
for name in {list(writers)}:
    try:
        ingest(config, CubeStore("store"), [name], "b/e")
    except InputError as error:
        print(error)
"""
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=harness.directory,
        capture_output=True,
        text=True,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )
    assert ["over the limit of" in line for line in process.stdout.splitlines()] == [True] * len(writers)
