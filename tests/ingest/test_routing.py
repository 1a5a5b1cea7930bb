"""Which machine and point each file goes to."""

import zipfile

import pytest

from portfolio.core.errors import InputError
from tests.support.export_samples import (
    EXPECTED,
    format_export,
    format_lines,
    read_stored,
)


@pytest.mark.parametrize("given", ["in", "in/*.csv", "all.zip"])
def test_point_files_in_a_directory_glob_or_zip(harness, given):
    with zipfile.ZipFile(harness.directory / "all.zip", "w") as archive:
        for name, field in {"DA-T": "s", "CLG-O": "v", "SF-S": "on", "OTHER": "f"}.items():
            archive.write(
                harness.write_file(format_lines(f"{{t}},{{{field}}}", "Timestamp,Value"), f"in/A_{name}.csv"),
                f"x/A_{name}.csv",
            )
        archive.writestr("__MACOSX/x/._A_DA-T.csv", b"\0\0")
    harness.map_points(
        'supply_air_temp = { file = "a_da-t*.CSV", column = "Value (°C)", units = "degC" }',
        'cooling_valve_command = { file = "*CLG-O*", units = "%" }',
        'supply_fan_status = { file = "A_SF-S.csv", column = "SF-S" }',
    )
    assert "A_OTHER.csv: skipped" in harness.ingest_paths(harness.directory / given)
    assert read_stored(harness) == EXPECTED


def test_files_go_to_the_machines_whose_patterns_match(harness):
    machines = "".join(f'equipment.ahu{n} = {{ template = "t", files = "AHU{n}_*" }}\n' for n in (1, 2))
    harness.set_config(f"""[templates.t]
        kind = "ahu"
        points.supply_air_temp = {{ file = "*SAT*", units = "degC" }}
        [buildings.b]
        timezone = "UTC"
        {machines}""")
    harness.ingest_content(format_export(harness.make_times(1), [12]), "AHU2_SAT.csv")
    with pytest.raises(InputError, match="add `files` there, or pass --equipment"):
        harness.ingest_content(format_export(harness.make_times(1), [11]), "AHU3_SAT.csv")
    assert (harness.read_values(name="b/ahu1"), harness.read_values(name="b/ahu2")) == ({}, {"00:00": 12})
    harness.ingest_paths(harness.directory / "AHU3_SAT.csv", equipment="b/ahu1")
    assert harness.read_values(name="b/ahu1") == {"00:00": 11}


def test_a_pattern_yields_to_one_that_matches_a_whole_number(harness):
    machines = "".join(f'equipment.ahu{n} = {{ template = "t", files = "AHU{n}*" }}\n' for n in (1, 12))
    template = 'templates.t = { kind = "generic", points.sat = "SAT" }'
    harness.set_config(f'{template}\n[buildings.b]\ntimezone = "UTC"\n{machines}')
    harness.ingest_content(format_export(harness.make_times(1), [12]), "AHU12.csv")
    assert (harness.read_values(name="b/ahu1"), harness.read_values(name="b/ahu12")) == ({}, {"00:00": 12})
