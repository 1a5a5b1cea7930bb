"""Healthy units, each with one ordinary design feature that is not declared."""

import shutil

import pytest

from portfolio_workers import Portfolio


@pytest.mark.parametrize(
    "case",
    ["chiller-lockout", "dehumidification-reheat", "hot-gas-reheat", "two-pipe-changeover", "two-stage-dx"],
)
def test_a_design_feature_is_not_a_fault(case, data, tmp_path, dask_client):
    case_directory = data / "cases" / case
    shutil.copyfile(case_directory / "portfolio.toml", tmp_path / "portfolio.toml")
    portfolio = Portfolio(tmp_path, client=dask_client)
    portfolio.ingest(case_directory / "exports")
    assert portfolio.train().failures == portfolio.backfill().failures == {}
    assert portfolio.faults().empty
    assert set(portfolio.coverage().status) == {"healthy", "off"}
