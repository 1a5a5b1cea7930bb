"""`init --source` drafts a map with which `pull` then reads the same source."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import tomlkit
from hs_py import MARKER, Number, Ref
from typer.testing import CliRunner

from portfolio.core.errors import InputError
from portfolio.ingest.draft.from_source import append_draft, draft_from_source
from portfolio_workers import Portfolio
from portfolio_workers.cli import app
from tests.support.haystack_server import PASSWORD, USERNAME, HaystackServer

START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=2)
TIMES = [START + timedelta(hours=hour) for hour in range(12)]


def write_source(directory, **settings):
    text = tomlkit.dumps({"sources": {"bas": settings | {"start": START.date()}}})
    (directory / "portfolio.toml").write_text(f"# My note\n{text}")


def pull_and_find_data(directory):
    portfolio = Portfolio(directory)
    assert not portfolio.pull().failures
    return {machine.id: bool(portfolio.cubes.list_days(machine)) for machine in portfolio.config.machines}


@pytest.fixture
def sql_workspace(tmp_path):
    with closing(sqlite3.connect(tmp_path / "bas.db")) as connection, connection:
        connection.execute("CREATE TABLE history (ts, point, value)")
        rows = [
            (int(time.timestamp()), f"campus/{site}/ahu1/{point}", value + time.hour / 10)
            for time in TIMES
            for site in ("library", "gym")
            for point, value in (("SAT", 55), ("RAT", 72))
        ]
        connection.executemany("INSERT INTO history VALUES (?, ?, ?)", rows)
    query = "SELECT ts, point, value FROM history WHERE ts >= :start AND ts < :end"
    write_source(tmp_path, type="sql", url=f"sqlite:///{tmp_path / 'bas.db'}", query=query, epoch_unit="s")
    return tmp_path


def test_init_appends_the_machines_of_a_sql_source_once(sql_workspace):
    result = CliRunner().invoke(
        app, ["-C", str(sql_workspace), "init", "--source", "bas", "--timezone", "UTC"]
    )
    assert result.exit_code == 0, result.output
    text = (sql_workspace / "portfolio.toml").read_text()
    assert text.startswith("# My note")
    assert pull_and_find_data(sql_workspace) == {"campus-library/ahu1": True, "campus-gym/ahu1": True}
    with pytest.raises(InputError, match="already has buildings"):
        append_draft(sql_workspace, draft_from_source(sql_workspace, "bas"))
    assert (sql_workspace / "portfolio.toml").read_text() == text


def test_an_unknown_source_is_refused(sql_workspace):
    with pytest.raises(InputError, match=r"no \[sources.bass\].*'bas'"):
        draft_from_source(sql_workspace, "bass")


@pytest.mark.slow
def test_a_haystack_server_is_drafted_and_pulled(tmp_path, monkeypatch):
    def build_record(record_id, tags, **values):
        return {"id": Ref(record_id), "tz": "UTC", **dict.fromkeys(tags.split(), MARKER), **values}

    entities, histories = [build_record("hall", "site", dis="Hall")], {}
    for name in ("AHU-1", "AHU-2"):
        entities.append(build_record(name, "ahu equip", dis=name, siteRef=Ref("hall")))
        tags = "point his discharge air temp sensor"
        entities.append(build_record(f"{name}.1", tags, dis="Temp", unit="°F", equipRef=Ref(name)))
        histories[f"{name}.1"] = [{"ts": time, "val": Number(55 + time.hour, "°F")} for time in TIMES]
    monkeypatch.setenv("BAS_PASSWORD", PASSWORD)
    with HaystackServer(entities, histories).run() as server:
        write_source(tmp_path, type="haystack", url=server.url, username=USERNAME, password="$BAS_PASSWORD")
        append_draft(tmp_path, draft_from_source(tmp_path, "bas"))
        assert pull_and_find_data(tmp_path) == {"Hall/AHU-1": True, "Hall/AHU-2": True}
