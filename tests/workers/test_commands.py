"""The command line's contract."""

import csv
import json
import shlex
import shutil
from datetime import datetime
from io import StringIO

import pandas as pd
import pytest
from typer.testing import CliRunner

from portfolio_workers import Portfolio, logging_config
from portfolio_workers.cli import app
from tests.support.servers import find_free_port
from tests.support.workspaces import (
    get_day,
    read_code_examples,
    run_command,
)

COLUMNS = {
    "faults": "fault_id building equipment kind component fault start end magnitude confidence alternative",
    "coverage": "building equipment day status reason running_hours assessed_hours sensors_assessed",
    "series library/ahu1": "time point measured expected corrected",
}


@pytest.fixture
def workspace_directory(trained_workspace, tmp_path):
    return shutil.copytree(trained_workspace, tmp_path / "workspace_directory")


def get_stdout(directory, line):
    result = CliRunner().invoke(app, ["-C", str(directory), *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("listing", COLUMNS)
def test_a_listing_has_the_same_rows_in_every_format(trained_workspace, listing):
    header, *cells = csv.reader(get_stdout(trained_workspace, f"{listing} --format csv").splitlines())
    records = json.loads(
        get_stdout(trained_workspace, f"{listing} --format json"), parse_constant=pytest.fail
    )
    table = get_stdout(trained_workspace, listing).splitlines()
    assert header == list(records[0]) == table[0].split() == COLUMNS[listing].split()
    assert len(table) == len(cells) + 1
    as_text = [["" if value is None else str(value) for value in record.values()] for record in records]
    assert [[cell.removeprefix("'") for cell in row] for row in cells] == as_text
    assert json.loads(get_stdout(trained_workspace, f"{listing} --format json --from 2030-01-01")) == []


def test_times_carry_the_buildings_offset_and_names_stay_text(trained_workspace):
    [fault] = json.loads(get_stdout(trained_workspace, f"faults --format json --from {get_day(9)}"))
    assert datetime.fromisoformat(fault["start"]).utcoffset().total_seconds() == -5 * 3600
    assert "\n'=annex,ahu1," in get_stdout(trained_workspace, "coverage --format csv")


def test_the_series_frame_holds_the_listing_and_keeps_its_columns_when_empty(trained_workspace):
    listed = pd.read_csv(StringIO(get_stdout(trained_workspace, "series library/ahu1 --format csv")))
    portfolio = Portfolio(trained_workspace)
    frame = portfolio.series("library/ahu1")
    pd.testing.assert_frame_equal(frame.assign(time=[time.isoformat() for time in frame.time]), listed)
    empty = portfolio.series("library/ahu1", "2030-01-01")
    assert (list(empty), len(empty)) == (list(frame), 0)


def test_the_manuals_commands_run(workspace_directory):
    for line in read_code_examples("commands.md", "sh")[0].splitlines():
        printed = get_stdout(workspace_directory, line.removeprefix("portfolio"))
    assert [row.split()[1:3] for row in printed.splitlines()[1:4]] == [["backfill", "done"]] * 2 + [
        ["train", "done"]
    ]


@pytest.mark.parametrize("line", ["--help", "jobs", "evaluate", *COLUMNS])
def test_help_and_listings_import_neither_torch_nor_dask(trained_workspace, line):
    result = run_command(trained_workspace, *line.split(), PYTHONPROFILEIMPORTTIME="1")
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "dask", "distributed", "pandas", "celery"})


@pytest.mark.parametrize(
    ("line", "setting", "code", "expected_message"),
    [
        ("series library/ahu2", {}, 2, "library/ahu1"),
        ("jobs cancel 99", {}, 2, "no job 99"),
        ("worker", {}, 2, "PORTFOLIO_BROKER_URL"),
        ("beat", {"PORTFOLIO_BROKER_URL": "rdis://:hunter2@127.0.0.1:1"}, 2, "PORTFOLIO_BROKER_URL"),
        ("worker", {"PORTFOLIO_BROKER_URL": "redis://:hunter2@127.0.0.1:x"}, 2, "PORTFOLIO_BROKER_URL"),
        ("dask-scheduler", {"PORTFOLIO_DASK_ADDRESS": "127.0.0.1:x"}, 2, "PORTFOLIO_DASK_ADDRESS"),
        ("dask-worker", {"PORTFOLIO_DASK_ADDRESS": "tpc://127.0.0.1:1"}, 2, "PORTFOLIO_DASK_ADDRESS"),
        ("backfill", {"PORTFOLIO_STORE_URL": "s33://bucket"}, 2, "PORTFOLIO_STORE_URL"),
        ("worker", {"PORTFOLIO_BROKER_URL": "rediss://127.0.0.1:1?ssl_cert_reqs=yes"}, 2, "ssl_cert_reqs"),
        ("train", {"PORTFOLIO_TRAINING_DEVICE": "gpu"}, 2, "PORTFOLIO_TRAINING_DEVICE"),
        ("backfill --at 9999-12-31T23:00-12:00", {}, 2, "cannot wait"),
        ("faults", {"PORTFOLIO_RETRAIN_DAYS": "often"}, 2, "PORTFOLIO_RETRAIN_DAYS"),
        (
            "faults",
            {"PORTFOLIO_DATABASE_URL": f"postgres://me:hunter2@127.0.0.1:{find_free_port()}/x"},
            1,
            "refused",
        ),
    ],
)
def test_an_error_is_one_line_and_an_exit_code(trained_workspace, line, setting, code, expected_message):
    result = run_command(trained_workspace, *line.split(), **setting)
    [message] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (code, "")
    assert expected_message in message
    assert "hunter2" not in message


def test_a_directory_that_is_not_a_workspace_is_unchanged(tmp_path):
    assert run_command(tmp_path, "faults").returncode == 2
    assert not list(tmp_path.iterdir())


def test_jobs_can_be_queued_cancelled_retried_and_followed(workspace_directory):
    job = get_stdout(workspace_directory, f"backfill --queue --from {get_day(9)}").strip()
    get_stdout(workspace_directory, f"jobs cancel {job}")
    assert run_command(workspace_directory, "jobs", "follow", job).returncode == 1
    for line in (f"jobs retry {job}", "backfill --at 2100-01-01T00:00Z", "jobs work", f"jobs follow {job}"):
        get_stdout(workspace_directory, line)
    assert [
        row["state"] for row in json.loads(get_stdout(workspace_directory, "jobs --limit 2 --format json"))
    ] == [
        "queued",
        "done",
    ]


def test_status_fails_only_the_checks_that_have_a_problem(workspace_directory):
    assert "the last good night was 2026-04-15" in get_stdout(workspace_directory, "status")
    result = run_command(
        workspace_directory,
        "status",
        "--format",
        "json",
        PORTFOLIO_BROKER_URL=f"redis://127.0.0.1:{find_free_port()}",
    )
    failing_checks = {row["check"] for row in json.loads(result.stdout) if row["state"] != "ok"}
    assert (result.returncode, failing_checks) == (1, {"broker", "ticks", "nights"})


def test_status_reads_the_digests_settings(workspace_directory):
    with (workspace_directory / "portfolio.toml").open("a") as file:
        file.write('\n[[digest]]\nname = "a"\nto = "$TO"\nbuildings = "libary"\n')
    result = run_command(workspace_directory, "status", "--only", "configuration")
    assert result.returncode == 1
    assert "did you mean 'library'" in result.stdout


def test_labelled_days_are_scored_and_those_trained_on_are_counted(workspace_directory):
    rows = [
        f"{get_day(1)},,none",
        f"{get_day(7)},,none",
        f"{get_day(9)},return_air_temp,bias",
        f"{get_day(20)},cooling_valve,stuck",
    ]
    (workspace_directory / "labels.csv").write_text(
        "equipment,day,component,fault\n" + "".join(f"library/ahu1,{r}\n" for r in rows)
    )
    [scores] = json.loads(
        get_stdout(
            workspace_directory, f"evaluate --labels {workspace_directory / 'labels.csv'} --format json"
        )
    )
    assert (scores["fdr"], scores["far"], scores["trained_on_days"]) == (0.5, 0, 1)
    assert scores["confusion"]["cooling_valve"] == {"not_assessed": 1}


@pytest.mark.parametrize(
    "secret",
    ["postgresql://me:p%40ss@db/x", "redis://:p@ss@r:1/0", "host=db password=p@ss x", "UID=me;PWD=p@ss;"],
)
def test_logs_mask_passwords(secret):
    masked = logging_config.mask_secrets(f"cannot reach {secret} from tcp://127.0.0.1:8786")
    assert "ss" not in masked.replace("password", "")
    assert masked.endswith("tcp://127.0.0.1:8786")
