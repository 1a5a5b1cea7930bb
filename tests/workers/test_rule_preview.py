import csv
import io

import numpy as np
import pandas as pd
import pytest

from portfolio_workers import Portfolio
from tests.support.web_workspace import Browser, extract_text
from tests.support.workspaces import read_code_examples, run_command, run_shell_script

EQUIPMENT = """
[buildings.library]
timezone = "America/Chicago"
[buildings.library.equipment.ahu1]
kind = "ahu"
files = "ahu1.csv"
points.supply_air_temp = { column = "SAT", units = "degC" }
points.supply_air_temp_setpoint = { column = "SP", units = "degC" }
points.supply_fan_status = "Fan"
"""


@pytest.fixture
def workspace(tmp_path, dask_client):
    """The manual's rule, and supply air 4 K above its set point for 2.5 hours on 14 April."""
    (tmp_path / "portfolio.toml").write_text(EQUIPMENT + read_code_examples("user-rules.md", "toml")[0])
    times = pd.date_range("2026-04-12", periods=4 * 96, freq="15min")
    is_warm = (times >= "2026-04-14 09:00") & (times < "2026-04-14 11:30")
    supply = 13 + 4 * is_warm + np.random.default_rng(0).normal(0, 0.1, len(times))
    columns = {"SAT": supply, "SP": 13, "Fan": ((times.hour >= 6) & (times.hour < 19)).astype(int)}
    pd.DataFrame(columns, times).to_csv(tmp_path / "ahu1.csv", index_label="time")
    portfolio = Portfolio(tmp_path, client=dask_client)
    portfolio.ingest(tmp_path / "ahu1.csv")
    return portfolio


def test_the_preview_lists_matches_and_stores_nothing(workspace):
    script = read_code_examples("user-rules.md", "sh")[0].strip() + " --format csv"
    (row,) = csv.DictReader(io.StringIO(run_shell_script(workspace.directory, script)))
    assert (row["rule"], row["start"], row["end"]) == (
        "supply_air_too_warm",
        "2026-04-14T09:00:00-05:00",
        "2026-04-14T11:30:00-05:00",
    )
    assert workspace.faults().empty and workspace.coverage().empty


def test_an_unknown_rule_is_refused(workspace):
    result = run_command(workspace.directory, "rules", "test", "Supply air to warm")
    assert result.returncode == 2
    assert "did you mean 'supply_air_too_warm'" in result.stderr


def test_the_pipeline_stores_the_fault_and_its_page_has_the_title(workspace):
    workspace.backfill()
    (fault,) = workspace.faults().query("component == 'user_rule'").itertuples()
    assert (fault.kind, fault.start.hour, fault.end.hour) == ("performance", 9, 11)
    assert "Supply air too warm" in extract_text(Browser(workspace).get(f"/faults/{fault.fault_id}").text)
