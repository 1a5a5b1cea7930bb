"""Healthy units with one ordinary feature of their signals or logging, from `cases/` in the public data."""

import shutil
from contextlib import contextmanager

import pandas as pd
import pytest

from portfolio.ingest.draft import draft_config
from portfolio.ingest.report import RefusedError
from portfolio.storage.database import schema
from portfolio_workers import Portfolio
from tests.support.workspaces import read_rows

FIRST_DAY, LAST_DAY = "2026-04-06", "2026-04-14"  # seven running days and a weekend


@pytest.fixture
def ingest_case(harness, data):
    def ingest(name):
        directory = data / "cases" / name
        if (config := directory / "portfolio.toml").exists():
            harness.set_config(config.read_text())
        else:
            harness.set_config(draft_config([directory / "exports"], "America/Chicago").text)
        return harness.ingest_paths(directory / "exports")

    return ingest


@pytest.fixture
def analyse_case(tmp_path, data):
    @contextmanager
    def analyse(name, replacements=()):
        config = (data / "cases" / name / "portfolio.toml").read_text()
        for old, new in replacements:
            config = config.replace(old, new)
        shutil.rmtree(directory := tmp_path / name, ignore_errors=True)
        directory.mkdir()
        (directory / "portfolio.toml").write_text(config)
        with Portfolio(directory, workers=1) as portfolio:
            portfolio.ingest(data / "cases" / name / "exports")
            assert not portfolio.backfill(FIRST_DAY, LAST_DAY).failures
            yield portfolio

    return analyse


def list_faults(portfolio):
    faults = portfolio.faults()
    return faults[faults.kind != "opportunity"]


def to_utc(local_time):
    return pd.Timestamp(local_time, tz="America/Chicago").tz_convert(None)


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("reverse-acting-heating-valve", {"heating_valve_command": "[100, 0]"}),
        ("fan-speed-idle-floor", {"supply_fan_speed": "[20, 100]"}),
        (
            "commands-in-volts",
            dict.fromkeys(
                ["outdoor_damper_command", "cooling_valve_command", "heating_valve_command"], "[2, 10]"
            ),
        ),
    ],
)
def test_signal_range_is_the_only_fault_and_its_setting_removes_it(analyse_case, name, ranges):
    with analyse_case(name) as portfolio:
        faults = list_faults(portfolio)
        stored = [row for row in read_rows(portfolio, schema.fault_span) if row.kind == "data"]
    assert sorted(zip(faults.kind, faults.component, faults.fault, strict=True)) == [
        ("data", point, "signal_range") for point in sorted(ranges)
    ]
    assert all(f"add signal_range = {ranges[fault.component]}" in fault.why for fault in stored)
    settings = [(f"{point} = {{", f"{point} = {{ signal_range = {value},") for point, value in ranges.items()]
    with analyse_case(name, settings) as portfolio:
        assert list_faults(portfolio).fault.tolist() == []
        assert portfolio.coverage().status.value_counts().to_dict() == {"healthy": 7, "off": 2}


@pytest.mark.parametrize("name", ["change-of-value-sparse", "logged-only-while-running"])
def test_sparse_logging_raises_no_fault(analyse_case, name):
    with analyse_case(name) as portfolio:
        assert list_faults(portfolio).fault.tolist() == []
        assert portfolio.coverage().status.value_counts().to_dict() == {"healthy": 7, "off": 2}


def test_change_of_value_sensors_are_held_at_the_step_of_the_commands(harness, ingest_case):
    report = ingest_case("change-of-value-sparse")
    assert "step 15min" in report
    assert "held between rows: supply_air_temp, mixed_air_temp, return_air_temp, outdoor_air_temp" in report
    assert harness.read_frame().notna().all().all()


def test_bacnet_flags_and_clock_records(harness, ingest_case):
    report, frame = ingest_case("bacnet-trend-records"), harness.read_frame()
    assert frame.sat[to_utc("2026-04-14 09:00")] == pytest.approx(12.94, abs=0.01)
    missing = frame.index[frame.mixed_air_temp.isna()]
    assert list(missing) == list(harness.make_times(16, "15min", to_utc("2026-04-14 10:00")))
    assert "no column" not in report


def test_desigo_quality_states(harness, ingest_case):
    report, frame = ingest_case("desigo-quality-states"), harness.read_frame()
    assert frame.isna().sum().sum() == 32
    assert frame.drop(harness.make_times(16, "15min", to_utc("2026-04-14 10:00"))).notna().all().all()
    assert "flagged 'Value_Fault' × 16" in report
    assert "flagged 'DataLost' × 16" in report


def test_fractions_declared_as_percent_are_refused(harness, ingest_case):
    with pytest.raises(RefusedError, match="looks like a fraction") as refused:
        ingest_case("fraction-declared-percent")
    commands = {"outdoor_damper_command", "cooling_valve_command"}
    assert {refusal.point for refusal in refused.value.report.refusals} == commands
    assert harness.read_frame()[["outdoor_damper_command", "valve"]].isna().all().all()


def test_pascals_mixed_with_kilopascals(harness, ingest_case):
    ingest_case("grafana-kilopascal")
    frame = harness.read_frame()
    assert frame.shape[1] == 8
    assert frame.duct_static_pressure.max() == pytest.approx(1010)


def test_percent_closed_header(harness, ingest_case):
    ingest_case("percent-closed-header")
    assert harness.read_frame().valve[to_utc("2026-04-14 12:00")] == pytest.approx(0.30)


def test_status_coded_one_and_two(ingest_case):
    with pytest.raises(RefusedError, match=r"states = \{ 1 = 0, 2 = 1 \}"):
        ingest_case("status-coded-one-two")
