"""A backup fails, and names what is missing, unless it has all that the database refers to."""

import shutil

import pytest

from portfolio.storage.backup import create_backup
from portfolio.storage.store import StoreUnavailableError
from portfolio_workers import Portfolio


@pytest.fixture
def portfolio(trained_workspace, tmp_path):
    return Portfolio(shutil.copytree(trained_workspace, tmp_path / "site"))


def test_an_unmounted_store_gives_no_backup(portfolio, tmp_path):
    shutil.rmtree(portfolio.directory / "store")
    with pytest.raises(StoreUnavailableError, match=f"{portfolio.store_url} has no cubes"):
        create_backup(portfolio, tmp_path / "backup")
    assert not (tmp_path / "backup").exists()


@pytest.mark.parametrize(
    ("directory", "expected"), [("cubes/library", "the cube of library/ahu1"), ("models", "the model file")]
)
def test_missing_files_are_named_and_the_rest_is_backed_up(portfolio, tmp_path, directory, expected):
    shutil.rmtree(portfolio.directory / "store" / directory)
    with pytest.raises(FileNotFoundError, match=f"lacks .?{expected}"):
        create_backup(portfolio, tmp_path / "backup")
    backup = Portfolio(tmp_path / "backup")
    assert backup.faults().equals(portfolio.faults())
    assert backup.cubes.list_days(backup.config.get_machine("=annex/ahu1"))
