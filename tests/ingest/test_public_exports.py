"""Real exports, each with a portfolio.toml as a user would first write it."""

import numpy as np
import pandas as pd
import pytest

from portfolio.config.loader import load_config


def to_celsius(fahrenheit):
    return pytest.approx((fahrenheit - 32) / 1.8, abs=1e-3)


def test_niagara_point_files(harness, data):
    harness.map_points(
        'supply_air_temp = { file = "S-7_DA-T*.csv", column = "Value (°F)", units = "degF" }',
        'supply_fan_status = { file = "S-7_SF-S*.csv", column = "Value" }',
        'bypass = { file = "S-7_FBD-SP*.csv", column = "Value", role = "command" }',
        timezone="America/Chicago",
    )
    harness.ingest_paths(data / "exports/niagara-per-point")
    table = harness.read_frame().dropna(subset="sat")
    assert (len(table), table.index[0], table.sat.iloc[0]) == (
        8640,
        pd.Timestamp("2022-05-07 17:00"),
        to_celsius(72.4),
    )
    assert table.fan.notna().all()
    assert table.fan["2022-06-06 11:55":"2022-06-06 12:05"].tolist() == [0, 1, 1]


def test_niagara_table(harness, data):
    harness.map_points('supply_air_temp = { column = "VALUE", units = "degF" }', timezone="America/Phoenix")
    harness.ingest_paths(data / "exports/niagara-table/AHUR5_SATMP.csv")
    assert (harness.read_frame().sat.count(), harness.read_frame().sat.iloc[0]) == (2024, to_celsius(86.1996))


def test_niagara_flags(harness, data):
    harness.map_points('supply_fan_status = { column = "VALUE" }', keys='step = "5min"')
    assert "90 unusable cells" in harness.ingest_paths(data / "exports/niagara-table/AHUR7_SFCMD.csv")
    trend = harness.cubes.read(
        harness.machine, 1571729400, 1571730300
    )  # {overridden}, {down,overridden}, {overridden}
    assert np.nan_to_num(trend.values[:, 0], nan=-1).tolist() == [-1, -1, 0]


@pytest.mark.parametrize("column", ["RECCNTR.AH1.MAT", "Point_6", "AH1.MAT", "MAT"])
def test_siemens(harness, data, column):
    harness.map_points(
        f'mixed_air_temp = {{ column = "{column}", units = "degF" }}',
        timezone="America/Chicago",
        machines=["ah1"],
    )
    harness.ingest_paths(data / "exports/siemens-report.csv")
    assert harness.read_frame().mixed_air_temp["2017-08-18 05:00"] == to_celsius(74.05)


@pytest.mark.parametrize("field", ["Name Path Reference", "Object Name"])
def test_metasys(harness, data, field):
    path = data / "exports/metasys-long.csv"
    names = pd.read_csv(path)[field].unique()
    harness.map_points(*(f'p{n} = {{ column = "{name}" }}' for n, name in enumerate(names)), kind="generic")
    harness.ingest_paths(path)
    table = harness.read_frame()
    assert table.count().tolist() == [212] * 47
    assert (str(table.index[0]), str(table.index[-1])) == ("2016-01-24 00:00:00", "2016-01-26 04:45:00")
    assert table.p0.iloc[-1] == pytest.approx(36.68784)


def test_skyspark(harness, data):
    harness.map_points(
        'flue = { column = "Campus Energy Centre Boiler B-3 Exhaust Temp", units = "degC" }', kind="generic"
    )
    harness.ingest_paths(data / "exports/skyspark.csv")
    assert harness.read_frame().flue["2021-03-14 10:00"] == 126


@pytest.mark.parametrize("column", ["Ch:1 - Temperature   (°C)", "ch:1 - temperature"])
def test_hobo(harness, data, column):
    harness.map_points(
        f'air = {{ column = "{column}", units = "degC" }}', kind="generic", timezone="America/Los_Angeles"
    )
    harness.ingest_paths(data / "exports/hobo.csv")
    assert harness.read_frame().air[["2023-11-05 08:00", "2023-11-05 09:00"]].tolist() == [26.50, 26.48]


def test_stacked(harness, data):
    harness.map_points(
        'supply_air_temp = { column = "DIS_AIR_TEMP", units = "degF" }', machines=("ahu_5_1", "ahu-5-2")
    )
    harness.ingest_paths(data / "exports/two-ahus-stacked.csv")
    for name, reading in (("b/ahu_5_1", 73.8902), ("b/ahu-5-2", 73.5678)):
        sat = harness.read_frame(name).sat
        assert (len(sat), f"{sat.index[0]:%F}", f"{sat.index[-1]:%F}") == (10773, "2014-10-02", "2014-11-09")
        assert sat["2014-11-07 04:55" if "_" in name else "2014-11-07 04:50"] == to_celsius(reading)


def test_chiller_with_swapped_dates(harness, data):
    harness.map_points('leaving = { column = "CHWST", units = "degC" }', kind="generic")
    assert "swapped day and month in 2,089 timestamps" in harness.ingest_paths(data / "exports/chiller.xlsx")
    assert list(harness.read_frame().index) == list(harness.make_times(5562, "1h", "2025-03-09 23:00"))


def test_lbnl(harness, data):
    harness.config = load_config(data / "lbnl-2020")
    assert "90 unusable cells in 'AHU: Mixed Air Temperature'" in harness.ingest_paths(data / "lbnl-2020")
    table = harness.read_frame("flexlab/szcav")
    assert (len(table), table.mixed_air_temp.isna().sum(), table.sat.iloc[0]) == (
        21600,
        90,
        to_celsius(72.99),
    )


def test_statuses_logged_on_change_in_a_wide_file(harness, data):
    harness.map_points('supply_air_temp = { column = "SAT" }', 'supply_fan_status = { column = "SF Sts" }')
    harness.ingest_paths(data / "field/ahu7.csv")
    assert harness.read_frame().fan.notna().mean() > 0.95
