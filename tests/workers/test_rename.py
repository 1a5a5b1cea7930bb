"""`portfolio rename` moves everything, and completes after an interruption at any step."""

import shutil
from itertools import count
from pathlib import Path

import pytest

from portfolio.core.errors import InputError
from portfolio.storage import backup
from portfolio.storage.database import schema
from portfolio.storage.jobs import leases
from portfolio.storage.results import follow_up, renaming
from portfolio.storage.store import Store
from portfolio_workers import Portfolio
from tests.support.workspaces import (
    edit_config,
    get_day,
    get_morning_after,
    read_rows,
    record_step,
    run_command,
)

pytestmark = pytest.mark.slow

OLD_ID = "library/ahu1"


@pytest.fixture
def portfolio(trained_workspace, tmp_path, database_url):
    portfolio = Portfolio(shutil.copytree(trained_workspace, tmp_path / "site"), database_url=database_url)
    backup.restore_backup(portfolio, portfolio.directory)
    return portfolio


def read_history(portfolio, machine_id):
    """Return what must survive a rename, without the names."""
    frames = (portfolio.faults(equipment=machine_id), portfolio.coverage(equipment=machine_id))
    tables = [frame.drop(columns=["building", "equipment"]) for frame in frames]
    tables += [portfolio.series(machine_id), portfolio.scores(machine_id)[["point", "fdr", "mae"]]]
    revisions = portfolio.cubes.get_revisions(portfolio.config.get_machine(machine_id))
    return [table.to_csv() for table in tables], revisions


def count_store_files(portfolio):
    return len(portfolio.store.list_files("models")), len(portfolio.store.list_files("cubes"))


@pytest.mark.parametrize(
    ("old", "new", "new_id"),
    [(OLD_ID, "Roof unit's 1", "library/Roof unit's 1"), ("library", "archive", "archive/ahu1")],
)
def test_everything_follows_a_rename(portfolio, tmp_path, old, new, new_id):
    [fault_id] = set(portfolio.faults(get_day(9), equipment=OLD_ID).fault_id)
    record_step(portfolio, fault_id, "assign", assignee="night shift")
    record_step(portfolio, fault_id, "repaired", day=get_day(9))
    (labels := tmp_path / "labels.csv").write_text(
        f"equipment,day,component,fault\n{OLD_ID},{get_day(7)},,none"
    )
    portfolio.train(OLD_ID, labels=labels, last=get_day(6))
    with portfolio.database.write() as connection:
        follow_up.set_sensitivity(connection, OLD_ID, 1.0, "manager")
    history, model_count = read_history(portfolio, OLD_ID), count_store_files(portfolio)[0]
    job_id = portfolio.queue_backfill(get_day(9), equipment=OLD_ID)

    portfolio.rename(old, new)

    assert read_history(portfolio, new_id) == history
    assert count_store_files(portfolio)[0] == model_count
    assert not any(name.startswith(f"cubes/{OLD_ID}") for name in portfolio.store.list_files("cubes"))
    for table in schema.metadata.sorted_tables:
        rows = [row._asdict() | {"key": None} for row in read_rows(portfolio, table)]
        assert OLD_ID not in str([row | {"message": None} for row in rows]), table.name
    assert [(outcome.job_id, outcome.failures) for outcome in portfolio.work()] == [(job_id, {})]
    assert read_history(portfolio, new_id) == history
    assert not portfolio.backfill().failures
    assert read_history(portfolio, new_id) == history
    assert [(row.fault_id, row.assignee) for row in read_rows(portfolio, follow_up.follow_up)] == [
        (fault_id, "night shift")
    ]
    assert portfolio.list_retired() == []


def test_the_old_name_can_be_used_again_without_taking_fault_ids(portfolio, trained_workspace):
    portfolio.rename("library", "archive")
    history = read_history(portfolio, "archive/ahu1")
    shutil.copytree(
        trained_workspace / "store/cubes/library",
        portfolio.directory / "store/cubes/library",
        dirs_exist_ok=True,
    )
    portfolio = edit_config(
        portfolio, lambda doc: doc["buildings"].update(library=doc["buildings"]["archive"])
    )
    portfolio.train("library")
    portfolio.backfill(get_day(-1), equipment="library")
    old_ids, new_ids = (set(portfolio.faults(equipment=name).fault_id) for name in ("archive", "library"))
    assert new_ids and new_ids.isdisjoint(old_ids)
    assert read_history(portfolio, "archive/ahu1") == history


def test_a_rename_recovers_history_after_an_edit_by_hand(portfolio):
    history = read_history(portfolio, OLD_ID)

    def rename_by_hand(document):
        tables = document["buildings"]["library"]["equipment"]
        tables["roof"] = tables.pop("ahu1")

    portfolio = edit_config(portfolio, rename_by_hand)
    portfolio.catch_up(get_morning_after(get_day(9)))
    portfolio.rename(OLD_ID, "library/roof")
    portfolio.catch_up(get_morning_after(get_day(9)))
    assert read_history(portfolio, "library/roof") == history
    assert portfolio.list_retired() == []


class SimulatedCrash(BaseException):
    pass


def test_a_rename_interrupted_at_any_write_stops_jobs_and_completes_when_repeated(portfolio, monkeypatch):
    history, file_counts = read_history(portfolio, OLD_ID), count_store_files(portfolio)
    writes = [(Store, "write_bytes"), (Store, "delete_file"), (renaming, "rename_rows"), (Path, "replace")]
    old, new = OLD_ID, "library/roof"
    for crash_index in count():
        write_count = count()

        def crash_after(function, write_count=write_count, crash_index=crash_index):
            def wrapper(*arguments):
                function(*arguments)
                if next(write_count) == crash_index:
                    raise SimulatedCrash

            return wrapper

        try:
            with monkeypatch.context() as patch:
                for owner, name in writes:
                    patch.setattr(owner, name, crash_after(getattr(owner, name)))
                portfolio.rename(old, new)
            break
        except SimulatedCrash:
            for operation in (portfolio.backfill, lambda: portfolio.rename("=annex", "other")):
                with pytest.raises(InputError, match=f"portfolio rename {old} {new}"):
                    operation()
            portfolio.rename(old, new)
        assert read_history(portfolio, new) == history
        assert count_store_files(portfolio) == file_counts
        old, new = new, old
    assert crash_index > len(writes)
    assert not portfolio.backfill().failures
    assert read_history(portfolio, new) == history


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("library/ahu9", "x", "no building or machine.*library/ahu1"),
        (OLD_ID, "=annex/x", "another building"),
        (OLD_ID, "AHU1", "in case"),
        (OLD_ID, "", "1 to 100"),
        ("library", "a/b", "no '/'"),
        ("library", "=annex", "already has"),
        ("library", "=ANNEX", "case"),
    ],
)
def test_a_bad_rename_is_refused_and_changes_nothing(trained_workspace, tmp_path, old, new, message):
    portfolio = Portfolio(shutil.copytree(trained_workspace, tmp_path / "site"))
    history = read_history(portfolio, OLD_ID)
    with pytest.raises(InputError, match=message):
        portfolio.rename(old, new)
    assert read_history(portfolio, OLD_ID) == history
    assert not read_rows(portfolio, schema.pending_rename)


def test_a_retired_name_or_a_running_job_stops_a_rename(trained_workspace, tmp_path):
    portfolio = Portfolio(shutil.copytree(trained_workspace, tmp_path / "site"))
    portfolio = edit_config(portfolio, lambda document: document["buildings"].pop("=annex"))
    with pytest.raises(InputError, match="already has stored data"):
        portfolio.rename("library", "=annex")
    job_id = portfolio.queue_backfill()
    with portfolio.database.write() as connection:
        leases.start_job(connection, job_id, 60)
    process = run_command(portfolio.directory, "rename", "library", "archive")
    assert (process.returncode, f"job {job_id} is running" in process.stderr) == (2, True)
    assert sorted(path.name for path in portfolio.directory.glob("*toml*")) == ["portfolio.toml"]
