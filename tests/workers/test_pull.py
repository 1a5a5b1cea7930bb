"""Live sources give the same cubes as files, and no failure passes for an absence of data."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import psycopg
import pytest
import tomlkit
from hs_py import MARKER, NA, Grid, Number, Ref
from hs_py.encoding.scanner import parse_datetime

from portfolio.config.sources import get_live_source_configs
from portfolio.core.errors import InputError
from portfolio.ingest.sources import sql
from portfolio.ingest.sources.haystack import HaystackConnector
from portfolio.ingest.sources.live import write_source_snapshot
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import queue
from portfolio.storage.jobs.kinds import JobKind
from portfolio_workers import Portfolio
from portfolio_workers.health_checks import run_health_checks
from portfolio_workers.jobs import pull_sources, registry, scheduler
from tests.support.haystack_server import PASSWORD, USERNAME, HaystackServer
from tests.support.servers import create_certificate, find_free_port
from tests.support.service_stack import ServiceStack
from tests.support.workspaces import read_code_examples, run_command

TIMEZONE = "America/Chicago"
END = pd.Timestamp.now("UTC").floor("D")
POINTS = {
    "supply_air_temp": {"column": "SAT", "units": "degF"},
    "supply_fan_status": {"column": "Fan"},
    "supply_air_temp_setpoint": {"column": "SAT_SP", "units": "degF"},
}
QUERY = "SELECT ts, point, value FROM history WHERE ts >= :start AND ts < :end"


def make_samples(day_count, machines=("ahu1",)):
    """Return hourly samples up to today, with a two-day gap and a set point that is logged on change."""
    times = pd.date_range(END - pd.Timedelta(days=day_count), END, freq="1h", inclusive="left")
    times, random, frames = times.delete(slice(60, 108)), np.random.default_rng(0), []
    candidates = times[times.tz_convert(TIMEZONE).hour != 1]  # a lone row in the repeated hour is ambiguous
    for machine in machines:
        change_times = candidates[np.sort(random.choice(len(candidates), day_count, replace=False))]
        for column, own_times, values in [
            ("SAT", times, random.normal(57, 1, len(times)).round(2)),
            ("Fan", times, (times.hour >= 12).astype(float)),
            ("SAT_SP", change_times, 55.0 + np.arange(day_count) % 5),
        ]:
            frames.append(pd.DataFrame({"ts": own_times, "point": f"{machine}/{column}", "value": values}))
    return pd.concat(frames).sort_values("ts", kind="stable", ignore_index=True)


def create_portfolio(directory, source=None, machines=("ahu1",), points=POINTS):
    """Create a workspace fed by `source`, or by files if there is none."""
    feed = {"source": "bas"} if source else {"files": "*.csv"}
    equipment = {name: {"kind": "ahu", "points": points, **feed} for name in machines}
    document = {"buildings": {"b": {"timezone": TIMEZONE, "equipment": equipment}}}
    directory.mkdir(exist_ok=True)
    (directory / "portfolio.toml").write_text(
        tomlkit.dumps(document | ({"sources": {"bas": source}} if source else {}))
    )
    return Portfolio(directory)


def assert_cubes_match_files(portfolio, samples):
    names = [machine.name for machine in portfolio.config.machines]
    reference = create_portfolio(portfolio.directory.with_name("from-files"), machines=names)
    samples.to_csv(reference.directory / "export.csv", index=False)
    reference.ingest(reference.directory / "export.csv", start_over=True)
    bounds = int(samples.ts.min().timestamp()), int(END.timestamp()) + 86400
    for machine in portfolio.config.machines:
        actual, expected = (workspace.cubes.read(machine, *bounds) for workspace in (portfolio, reference))
        assert np.isfinite(expected.values).any(axis=0).all()
        np.testing.assert_array_equal(actual.values, expected.values)
        assert portfolio.cubes.get_revisions(machine) == reference.cubes.get_revisions(machine)


def get_source_status(portfolio):
    [result] = run_health_checks(portfolio, ["sources"])
    return result


def get_pulled_until(portfolio, machine_id="b/ahu1"):
    return pull_sources.get_current_cursors(portfolio)[machine_id].pulled_until


@pytest.fixture(autouse=True)
def skip_retry_delays(monkeypatch):
    for method in (sql.SqlConnector.read_samples, HaystackConnector._request_grids):
        monkeypatch.setattr(method.retry, "sleep", lambda seconds: None)


def insert_into_postgres(url, samples):
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS history (ts timestamptz, point text, value numeric)")
        with connection.cursor().copy("COPY history FROM STDIN") as copy:
            for row in samples.itertuples(index=False):
                copy.write_row(row)


@pytest.fixture
def postgres_source(postgres_url, monkeypatch):
    monkeypatch.setenv("BAS_URL", postgres_url)
    return {"type": "sql", "url": "$BAS_URL", "query": QUERY, "page": "30d"}


def create_sqlite_source(directory, samples):
    """A historian with epoch milliseconds, as Niagara exports them."""
    with closing(sqlite3.connect(directory / "historian.db")) as connection:
        milliseconds = samples.ts.dt.as_unit("ms").astype("int64")
        samples.assign(ts=milliseconds).to_sql("history", connection, index=False, if_exists="append")
    url = f"sqlite:///{directory / 'historian.db'}"
    return {"type": "sql", "url": url, "query": QUERY, "epoch_unit": "ms", "page": "100d"}


def create_haystack_server(samples):
    entities, histories = [], {}
    for name, rows in samples.groupby("point"):
        machine, column = name.split("/")
        point = {
            "id": Ref(f"p:{machine}-{column}"),
            "dis": column,
            "point": MARKER,
            "his": MARKER,
            "tz": "Chicago",
        }
        entities += [
            {"id": Ref(machine), "dis": machine, "equip": MARKER},
            point | {"equipRef": Ref(machine)},
        ]
        histories[point["id"].val] = [
            {
                "ts": time.tz_convert(TIMEZONE).to_pydatetime(),
                "val": bool(value) if column == "Fan" else Number(value, "°F"),
            }
            for time, value in zip(rows.ts, rows.value, strict=True)
        ]
    return HaystackServer(entities, histories)


def apply_range(request, reply):
    start, end = (parse_datetime(text).timestamp() for text in request["range"].split(","))
    return replace(reply, rows=tuple(row for row in reply if start <= row["ts"].timestamp() < end))


@pytest.fixture
def build_haystack_source(monkeypatch):
    monkeypatch.setenv("BAS_PASSWORD", PASSWORD)
    settings = {"type": "haystack", "username": USERNAME, "password": "$BAS_PASSWORD", "page": "100d"}
    return lambda server, **overrides: settings | {"url": server.url} | overrides


KILLED_PULL_SCRIPT = """
import itertools, os, signal, sys
from portfolio_workers import Portfolio
from portfolio_workers.jobs import pull_sources
from portfolio.storage.telemetry.cube import Cube
pull_sources.SAMPLES_PER_WRITE, calls, merge_chunk = 3000, itertools.count(), Cube._merge_chunk
def merge_chunk_then_die(*arguments):
    count = merge_chunk(*arguments)
    return os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 7 else count
Cube._merge_chunk = merge_chunk_then_die
Portfolio(sys.argv[1]).pull()
"""


def assert_whole_and_resumed_pulls_match_files(directory, source, samples):
    portfolio = create_portfolio(directory / "whole", source)
    assert not portfolio.pull().failures
    assert_cubes_match_files(portfolio, samples)

    portfolio = create_portfolio(directory / "resumed", source)
    killed = subprocess.run([sys.executable, "-c", KILLED_PULL_SCRIPT, portfolio.directory], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert samples.ts.min() < get_pulled_until(portfolio) < END - pd.Timedelta(days=100)
    assert not portfolio.pull().failures
    assert_cubes_match_files(portfolio, samples)


def test_a_year_from_postgres_matches_files_even_if_the_pull_is_killed(
    tmp_path, postgres_url, postgres_source
):
    insert_into_postgres(postgres_url, samples := make_samples(364))
    assert_whole_and_resumed_pulls_match_files(tmp_path, postgres_source, samples)


@pytest.mark.slow
def test_a_year_from_haystack_matches_files_even_if_the_pull_is_killed(tmp_path, build_haystack_source):
    with create_haystack_server(samples := make_samples(364)).run() as server:
        assert_whole_and_resumed_pulls_match_files(tmp_path, build_haystack_source(server), samples)


def test_local_times_resolve_the_repeated_hour_from_the_row_order(tmp_path, postgres_url, postgres_source):
    insert_into_postgres(postgres_url, samples := make_samples(364))
    local_time = f"ts AT TIME ZONE '{TIMEZONE}'"
    query = QUERY.replace(" ts", f" {local_time}") + " ORDER BY ts"
    portfolio = create_portfolio(tmp_path / "site", postgres_source | {"query": query})
    assert "set `timezone`" in portfolio.pull().failures["b/ahu1"]
    portfolio = create_portfolio(tmp_path / "site", postgres_source | {"query": query, "timezone": TIMEZONE})
    assert not portfolio.pull().failures
    assert_cubes_match_files(portfolio, samples)


@pytest.mark.parametrize(
    ("query", "expected_error"),
    [
        (f"WITH gone AS (DELETE FROM history) {QUERY}", "data-modifying"),
        (f"{QUERY} FOR UPDATE", "read-only transaction"),
        (f"{QUERY} AND pg_sleep(3) IS NOT NULL", "timeout"),
        (QUERY.replace("history", "histroy"), '"histroy" does not exist'),
        (QUERY.replace("point, ", ""), "it must return time, point and value"),
        (f"{QUERY} AND false", "no samples of its points"),
    ],
)
def test_a_failing_query_is_reported_and_changes_nothing(
    tmp_path, postgres_url, postgres_source, query, expected_error
):
    insert_into_postgres(postgres_url, samples := make_samples(10))
    portfolio = create_portfolio(tmp_path, postgres_source | {"query": query, "timeout": "1s"})
    error = portfolio.pull().failures["b/ahu1"]
    assert expected_error in error
    assert (get_pulled_until(portfolio), get_source_status(portfolio).ok) == (None, False)
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT count(*) FROM history").fetchone() == (len(samples),)


def test_late_and_corrected_rows_are_picked_up(tmp_path):
    samples = make_samples(10, ("ahu1", "ahu2"))
    is_late = samples.point.str.startswith("ahu2") & (samples.ts >= END - pd.Timedelta(days=4))
    portfolio = create_portfolio(
        tmp_path / "site", create_sqlite_source(tmp_path, samples[~is_late]), ("ahu1", "ahu2")
    )
    assert not portfolio.pull().failures
    create_sqlite_source(tmp_path, samples[is_late])
    corrected = samples[samples.point == "ahu1/SAT"].index[-20]
    samples.loc[corrected, "value"] = 60.0
    create_sqlite_source(tmp_path, samples.loc[[corrected]])
    assert not portfolio.pull().failures
    assert_cubes_match_files(portfolio, samples)


def test_a_pull_resumes_at_the_cursor_unless_asked_or_remapped(tmp_path, monkeypatch):
    source, starts = create_sqlite_source(tmp_path, make_samples(10)), []
    read_samples = sql.SqlConnector.read_samples

    def record_start(connector, point_ids, start, end):
        starts.append(start)
        return read_samples(connector, point_ids, start, end)

    def get_days_read(portfolio, **options):
        starts.clear()
        assert not portfolio.pull(**options).failures
        return (END - starts[0]).round("D").days

    monkeypatch.setattr(sql.SqlConnector, "read_samples", record_start)
    portfolio = create_portfolio(tmp_path / "site", source)
    assert [get_days_read(portfolio), get_days_read(portfolio)] == [365, 1]
    assert get_days_read(portfolio, first=(END - pd.Timedelta(days=5)).date()) == 5
    remapped = POINTS | {"supply_fan_status": {"column": "Fan", "on_change": True}}
    assert get_days_read(create_portfolio(tmp_path / "site", source, points=remapped)) == 365


def test_start_over_replaces_the_cube_after_a_timezone_change(tmp_path):
    portfolio = create_portfolio(
        tmp_path / "site", create_sqlite_source(tmp_path, samples := make_samples(10))
    )
    path = portfolio.directory / "portfolio.toml"
    path.write_text((text := path.read_text()).replace(TIMEZONE, "UTC"))
    portfolio.pull()
    path.write_text(text)
    portfolio = Portfolio(portfolio.directory)
    assert "--start-over" in portfolio.pull().failures["b/ahu1"]
    assert not portfolio.pull(start_over=True).failures
    assert_cubes_match_files(portfolio, samples)


def test_large_pages_are_halved_and_points_are_passed_to_the_query(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "MAX_PAGE_ROWS", 200)
    source = create_sqlite_source(tmp_path, samples := make_samples(10, ("ahu1", "ahu2")))
    source |= {"query": f"{QUERY} AND point IN :points", "start": samples.ts.min().date() - timedelta(1)}
    points = {name: point | {"column": f"ahu1/{point['column']}"} for name, point in POINTS.items()}
    portfolio = create_portfolio(tmp_path / "site", source, points=points)
    assert not portfolio.pull().failures
    assert_cubes_match_files(portfolio, samples)


def test_samples_pass_the_checks_of_files(tmp_path):
    samples = make_samples(10).assign(status="ok")
    samples.loc[samples.ts == END - pd.Timedelta(hours=5), "status"] = "{fault}"
    source = create_sqlite_source(tmp_path, samples) | {"query": QUERY.replace("value", "value, status")}
    points = POINTS | {"supply_air_temp": {"column": "SAT", "units": "degC"}}
    assert "SAT" in create_portfolio(tmp_path / "site", source, points=points).pull().failures["b/ahu1"]
    portfolio = create_portfolio(tmp_path / "site", source)
    assert not portfolio.pull().failures
    trend = portfolio.cubes.read(
        portfolio.config.machines[0], int(END.timestamp()) - 6 * 3600, int(END.timestamp())
    )
    assert np.isnan(trend["supply_air_temp"]).tolist() == [False, True, False, False, False, False]


@pytest.mark.slow
def test_haystack_errors_and_cut_off_replies_never_pass_for_no_data(tmp_path, build_haystack_source):
    samples = make_samples(10, ("ahu1", "ahu2"))

    def cut_off_and_fail(request, reply):
        reply = apply_range(request, reply)
        if request["id"].val == "p:ahu2-SAT" and any(row["ts"] > END - timedelta(2) for row in reply):
            return Grid.make_error("history is locked")
        return (
            replace(reply, meta={"incomplete": MARKER}, rows=reply.rows[:100]) if len(reply) > 100 else reply
        )

    with create_haystack_server(samples).run() as server:
        source = build_haystack_source(server, start=samples.ts.min().date() - timedelta(1), page="7d")
        portfolio = create_portfolio(tmp_path / "site", source, ("ahu1", "ahu2"))
        server.transform_history = cut_off_and_fail
        [(machine_id, error)] = portfolio.pull().failures.items()
        assert (machine_id, "history is locked" in error) == ("b/ahu2", True)
        assert get_pulled_until(portfolio, "b/ahu2") <= END - timedelta(2) < get_pulled_until(portfolio)
        assert "b/ahu2" in get_source_status(portfolio).detail
        server.transform_history = apply_range
        assert not portfolio.pull().failures
    assert get_source_status(portfolio).ok
    assert_cubes_match_files(portfolio, samples)


@pytest.mark.slow
def test_haystack_signs_in_again_and_stores_na_as_missing(tmp_path, build_haystack_source):
    with create_haystack_server(samples := make_samples(10)).run() as server:

        def expire_token_and_replace_last_value(request, reply):
            if not expired:
                expired.append(server.app.state.auth_tokens.clear())
            if request["id"].val == "p:ahu1-SAT":
                return replace(reply, rows=(*reply.rows[:-1], reply.rows[-1] | {"val": NA}))
            return reply

        server.transform_history, expired = expire_token_and_replace_last_value, []
        portfolio = create_portfolio(tmp_path / "site", build_haystack_source(server))
        assert not portfolio.pull().failures
    samples.loc[samples[samples.point == "ahu1/SAT"].index[-1], "value"] = np.nan
    assert_cubes_match_files(portfolio, samples)


@pytest.mark.slow
def test_haystack_verifies_the_servers_certificate(tmp_path, build_haystack_source):
    certificate, key = create_certificate(tmp_path)
    with create_haystack_server(make_samples(10)).run(ssl_certfile=certificate, ssl_keyfile=key) as server:
        source = build_haystack_source(server, url=server.url.replace("http", "https"))
        assert "set `ca_file`" in create_portfolio(tmp_path, source).pull().failures["b/ahu1"]
        assert not create_portfolio(tmp_path, source | {"ca_file": "host.pem"}).pull().failures


def test_wrong_passwords_are_reported_and_never_logged(
    tmp_path, postgres, postgres_source, build_haystack_source
):
    with create_haystack_server(make_samples(10)).run() as server:
        secrets = {
            "BAS_PASSWORD": "hunter2",
            "BAS_URL": os.environ["BAS_URL"].replace(postgres.password, "hunter2"),
        }
        for source, expected in [
            (postgres_source, "authentication failed"),
            (build_haystack_source(server), "signing in"),
        ]:
            result = run_command(create_portfolio(tmp_path, source).directory, "-v", "pull", **secrets)
            assert (result.returncode, expected in result.stderr) == (1, True), result.stderr
            assert "hunter2" not in result.stdout + result.stderr
            assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        (
            {"type": "sql", "url": "postgresql://me:hunter2@127.0.0.1/x", "query": QUERY},
            "bas.url: it contains a secret",
        ),
        (
            {"type": "sql", "url": "mssql+pyodbc:///?odbc_connect=PWD%3Dhunter2", "query": QUERY},
            "contains a secret",
        ),
        (
            {"type": "haystack", "url": "http://127.0.0.1", "password": "hunter2"},
            "bas.password: keep the secret out",
        ),
        ({"type": "sql", "url": "$URL", "query": "SELECT * FROM history"}, "both bounds"),
        ({"type": "sql", "url": "$URL", "query": QUERY, "overlpa": "1d"}, "did you mean 'overlap'"),
        ({"type": "bacnet"}, 'write "sql" or "haystack"'),
    ],
)
def test_an_invalid_source_is_named_without_its_secret(tmp_path, source, expected_error):
    with pytest.raises(InputError, match=expected_error) as error:
        create_portfolio(tmp_path, source).pull()
    assert "hunter2" not in str(error.value)


def test_the_service_pulls_once_before_each_night_and_retries_an_outage(tmp_path, monkeypatch):
    def run_tick(now):
        monkeypatch.setattr(registry, "get_utc_now", lambda: now)
        scheduler.run_tick(portfolio, now)
        with portfolio.database.read() as connection:
            is_queued = any(job.kind == JobKind.PULL for job in queue.list_active_jobs(connection))
        portfolio.work()
        return is_queued

    night_start = datetime.combine(get_utc_now().date() + timedelta(1), datetime.min.time(), UTC) + timedelta(
        hours=9
    )
    cursors_at_night = []
    monkeypatch.setitem(
        registry.HANDLERS, JobKind.NIGHT, lambda job: cursors_at_night.append(get_pulled_until(portfolio))
    )
    source = create_sqlite_source(tmp_path, make_samples(10))
    portfolio = create_portfolio(tmp_path / "site", source | {"url": "$BAS_URL"})
    monkeypatch.setenv("BAS_URL", f"postgresql://me@127.0.0.1:{find_free_port()}/x")
    assert [run_tick(night_start), run_tick(night_start + timedelta(minutes=1))] == [True, False]
    assert "refused" in get_source_status(portfolio).detail
    monkeypatch.setenv("BAS_URL", source["url"])
    assert run_tick(night_start + pull_sources.OUTAGE_RETRY_DELAY)
    assert (cursors_at_night[-1], get_source_status(portfolio).ok) == (END, True)
    assert [run_tick(night_start + timedelta(hours=hours)) for hours in (1, 20, 24)] == [False, False, True]


@pytest.mark.slow
def test_a_snapshot_holds_each_sources_points(tmp_path, build_haystack_source):
    samples = make_samples(10)
    with create_haystack_server(samples).run() as server:
        for source in (create_sqlite_source(tmp_path, samples), build_haystack_source(server)):
            [config] = get_live_source_configs(create_portfolio(tmp_path, source).config).values()
            text = write_source_snapshot(config, tmp_path, tmp_path / "bas").read_text()
            assert all(name in text for name in ("ahu1", "SAT", "Fan", "SAT_SP"))


def test_the_manuals_examples_are_valid(tmp_path):
    (tmp_path / "portfolio.toml").write_text("\n".join(read_code_examples("sources.md", "toml")))
    assert len(get_live_source_configs(Portfolio(tmp_path).config)) == 3


def test_the_real_service_pulls_and_analyses_with_no_command_typed(tmp_path, postgres_url, postgres_source):
    insert_into_postgres(postgres_url, make_samples(6))
    create_portfolio(tmp_path, postgres_source)
    with ServiceStack(tmp_path, postgres_url, PORTFOLIO_LEASE_SECONDS="60") as stack:
        stack.wait_until_idle()
    assert [(job.kind, job.state) for job in stack.list_jobs()] == [("night", "done"), ("pull", "done")]
    assert stack.portfolio.coverage().running_hours.max() >= 6
    logs = "".join(path.read_text() for path in stack.log_directory.glob("*.log"))
    assert stack.portfolio.database.url.password not in logs
    for line in (stack.log_directory / "worker.log").read_text().splitlines():
        assert json.loads(line).keys() >= {"time", "level", "logger", "message"}
