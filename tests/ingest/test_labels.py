import shutil
from datetime import date

import pytest
from openpyxl import Workbook

from portfolio.config.loader import load_config
from portfolio.core.errors import InputError
from portfolio.core.labels import Label
from portfolio.ingest.labels import read_labels

CONFIG = """
[buildings.library]
timezone = "America/Chicago"
[buildings.library.equipment.ahu1]
kind = "ahu"
[buildings.library.equipment.ahu1.points]
supply_air_temp = { column = "SAT", units = "degF" }
cooling_valve_command = { column = "Clg", units = "percent" }
"""
HEADER = "equipment,day,component,fault\n"
EXPECTED = [
    Label("library/ahu1", date(2026, 3, 4), "cooling_valve", "stuck"),
    Label("library/ahu1", date(2026, 3, 25), None, "none"),
]


@pytest.fixture
def config(tmp_path):
    (tmp_path / "portfolio.toml").write_text(CONFIG)
    return load_config(tmp_path)


@pytest.fixture
def read(config, tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_text(text, encoding)
        return read_labels(tmp_path / "labels.csv", config)

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + "library/ahu1,2026-03-04,cooling_valve,stuck\n" + "library/ahu1,2026-03-25,,none\n" * 2,
        "Work orders\n\nFault;Date;Equipment;Component;Note\n"
        "Stuck;04.03.2026;Library/AHU1;Cooling valve;open\n;;;;\nHealthy;25.03.2026;library/ahu1;;\n",
        "building\tequipment\tday\tcomponent\tfault\n"
        "library\tahu1\t3/4/2026 0:00\tcooling-valve\tstuck\nlibrary\tahu1\t3/25/2026 0:00\t-\tNone\n",
    ],
)
def test_labels_read_the_same_however_they_are_saved(read, text, encoding):
    assert read(text, encoding) == EXPECTED


def test_a_workbook_reads_like_a_csv_file(config, tmp_path):
    book = Workbook()
    book.active.append(HEADER.strip().split(","))
    for label in EXPECTED:
        book.active.append([label.equipment, label.day, label.component, label.fault])
    book.save(tmp_path / "labels.xlsx")
    assert read_labels(tmp_path / "labels.xlsx", config) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no labels"),
        ("library/ahu2,2026-03-04,,none", "row 2: no equipment 'library/ahu2'.*library/ahu1"),
        ("library/ahu1,soon,,none", "row 2: the day 'soon' is no date"),
        ("library/ahu1,3/4/2026,,none", "could be 04 March 2026 or 03 April 2026"),
        ("library/ahu1,2026-03-04,cooling_valve,", "the fault is empty"),
        ("library/ahu1,2026-03-04,,stuck", "'stuck' has no component"),
        ("library/ahu1,2026-03-04,heating_valve,stuck", "has no component 'heating_valve'"),
        ("library/ahu1,2026-03-04,cooling_valve,leaky", "cannot have the fault 'leaky'.*'leaking'"),
        ("library/ahu1,2026-03-04,,none\nlibrary/ahu1,2026-03-04,supply_air_temp,bias", "rows 2 and 3"),
    ],
)
def test_a_bad_label_is_refused_with_its_cause(read, rows, message):
    with pytest.raises(InputError, match=f"labels.csv.*{message}"):
        read(HEADER + rows + "\n")


def test_a_missing_file_is_refused(config, tmp_path):
    with pytest.raises(InputError, match="absent"):
        read_labels(tmp_path / "absent.csv", config)


def test_the_lbnl_labels(data, tmp_path):
    shutil.copy(data / "lbnl-2020" / "portfolio.toml", tmp_path)
    kinds = [label.kind for label in read_labels(data / "lbnl-2020" / "labels.csv", load_config(tmp_path))]
    assert (kinds.count("mechanical"), kinds.count(None)) == (30, 26)
