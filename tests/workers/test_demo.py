import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

from portfolio.core.errors import InputError
from portfolio.simulate import Fault, Unit, simulate
from portfolio_workers import Portfolio, demo

FIRST_DAY = pd.Timestamp("2026-04-06", tz="UTC")


def test_comparison_needs_the_right_component_at_the_right_time():
    start, end = ((FIRST_DAY + pd.Timedelta(days=index)).date() for index in (2, 4))
    runs = simulate(
        [Unit("a/x", faults=(Fault("return_air_temp", "stuck", start, end),))], FIRST_DAY.date(), 6
    )

    def compare(component, fault, first_index, end_index):
        row = {"fault_id": "f", "building": "a", "equipment": "x", "kind": "sensor", "magnitude": 1.0}
        row |= {"component": component, "fault": fault, "start": FIRST_DAY + pd.Timedelta(days=first_index)}
        row |= {"end": FIRST_DAY + pd.Timedelta(days=end_index)}
        return [row.result for row in demo.compare_faults(runs, pd.DataFrame([row]))]

    assert compare("return_air_temp", "stuck", 3, 5) == ["found"]
    assert compare("return_air_temp", "bias", 3, 5) == ["right part"]
    assert compare("mixed_air_temp", "stuck", 3, 5) == ["missed", "not planted"]
    assert compare("return_air_temp", "stuck", 0, 1) == ["missed", "not planted"]


@pytest.mark.parametrize(("header", "message"), [("", "is not empty"), (demo.CONFIG_HEADER, "differs from")])
def test_demo_does_not_overwrite_a_configuration(tmp_path, monkeypatch, header, message):
    monkeypatch.setattr(demo, "DAY_COUNT", 1)
    (tmp_path / "portfolio.toml").write_text(header + "# edited")
    with pytest.raises(InputError, match=message):
        demo.run_demo(tmp_path, print)
    assert (tmp_path / "portfolio.toml").read_text() == header + "# edited"


@pytest.mark.slow
def test_demo_refuses_the_database_of_another_portfolio(tmp_path, monkeypatch):
    [run] = simulate([Unit("a/x")], FIRST_DAY.date(), 1, 900)
    (tmp_path / "portfolio.toml").write_text(demo.build_configuration([run]))
    with Portfolio(tmp_path) as portfolio:
        portfolio.ingest([demo.write_export(run, tmp_path)])
        portfolio.backfill()
        monkeypatch.setenv("PORTFOLIO_DATABASE_URL", portfolio.database_url)
    with pytest.raises(InputError, match="another portfolio"):
        demo.run_demo(tmp_path / "new", print)


@pytest.mark.slow
def test_installed_demo_finds_every_injected_fault_and_nothing_else(tmp_path):
    target = tmp_path / "installed"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
    subprocess.run([*pip, Path(__file__).parents[2]], check=True)
    # -S excludes the checkout's editable install; the libraries come from this environment.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(target), sysconfig.get_path("purelib")])}
    command = [sys.executable, "-S", "-m", "portfolio_workers", "demo"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    count = sum(len(unit.faults) for unit in demo.build_units())
    expected = (
        f"Planted faults: {count}. Found: {count}. Right part, other fault: 0. Missed: 0. "
        "Reported but not planted: 0."
    )
    assert expected in process.stdout, process.stdout
    assert "heating valve" in (tmp_path / "demo/report.html").read_text().lower()
