"""Runs the example in docs/extending.md, from an export to the fault's page."""

import sys
import types

import numpy as np
import pandas as pd

from portfolio.equipment.registry import EQUIPMENT_TYPES
from portfolio_workers import Portfolio
from tests.support.web_workspace import Browser, extract_figures, extract_text
from tests.support.workspaces import read_code_examples


def load_example_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "portfolio.equipment.pump", types.ModuleType("portfolio.equipment.pump"))
    for source in read_code_examples("extending.md", "python"):
        name = source.partition("\n")[0].removeprefix("# ").removesuffix(".py").replace("/", ".")
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
    monkeypatch.setitem(EQUIPMENT_TYPES, "pump", module.PUMP)


def test_the_example_type_is_ingested_analysed_and_shown(tmp_path, monkeypatch, dask_client):
    load_example_package(monkeypatch)
    (tmp_path / "portfolio.toml").write_text(read_code_examples("extending.md", "toml")[0])
    times = pd.date_range("2026-04-06", periods=6 * 96, freq="15min")
    # 90 minutes of low pressure on the 7th are under the configured duration. The 8th has five hours.
    is_low = ((times >= "2026-04-07 09:00") & (times < "2026-04-07 10:30")) | (
        (times >= "2026-04-08 09:00") & (times < "2026-04-08 14:00")
    )
    pressure = np.where(is_low, 5, 120) + np.random.default_rng(0).normal(0, 1, len(times))
    pd.DataFrame({"Speed": 80, "DP": pressure}, times).to_csv(tmp_path / "pump1.csv", index_label="time")

    portfolio = Portfolio(tmp_path, client=dask_client)
    portfolio.ingest(tmp_path / "pump1.csv")
    assert portfolio.train().failures == portfolio.backfill().failures == {}

    assert list(portfolio.coverage().status) == [
        "healthy",
        "healthy",
        "faulty",
        "healthy",
        "healthy",
        "healthy",
    ]
    (fault,) = portfolio.faults().itertuples()
    assert (fault.component, fault.fault, fault.start.hour, fault.end.hour) == ("pump", "low_pressure", 9, 14)
    page = Browser(portfolio).get(f"/faults/{fault.fault_id}").text
    assert "Pump produces no pressure" in extract_text(page)
    assert "strainer" in extract_text(page)
    assert extract_figures(page)
