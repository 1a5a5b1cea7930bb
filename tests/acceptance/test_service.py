"""Beat, Celery, Dask, Redis, Postgres and S3, as real processes."""

import json
import os
import re
import shutil
import subprocess
from datetime import UTC, date, datetime
from pathlib import Path

import psutil
import pytest
import yaml

from portfolio.simulate import Unit
from portfolio_workers import Portfolio
from portfolio_workers.demo import write_export
from portfolio_workers.pipeline import planning
from tests.acceptance import chaos
from tests.support.servers import (
    ManagedProcess,
    S3Server,
    create_certificate,
    find_free_port,
    find_or_install_executable,
    is_port_open,
    wait_until,
)
from tests.support.service_stack import SERVICE_COMMANDS, ServiceStack
from tests.support.workspaces import (
    PORTFOLIO_COMMAND,
    create_workspace,
    get_day,
    make_stuck_sensor_faults,
    read_code_examples,
    read_results,
    run_command,
    run_shell_script,
    simulate_runs,
)

ROOT = Path(__file__).parents[2]


def test_files_dropped_in_the_inbox_are_analysed_with_no_command_typed(data, tmp_path, postgres_url):
    shutil.copy(data / "lbnl-2020/portfolio.toml", tmp_path)
    stack = ServiceStack(tmp_path, postgres_url)
    stack.add_process("second-beat", "beat")
    for name in ("MZVAV-2-1.csv", "MZVAV-2-2.csv", "SZCAV.csv"):
        shutil.copyfile(data / "lbnl-2020" / name, tmp_path / "inbox" / name)
    with stack:
        stack.wait_until_idle()
        status = run_command(tmp_path, "status", "--format", "json", **stack.environment)
        listening = {
            connection.laddr.ip
            for service in stack.processes.values()
            for parent in [psutil.Process(service.process.pid)]
            for process in (parent, *parent.children(recursive=True))
            for connection in process.net_connections()
        }
    portfolio = stack.portfolio
    faults = portfolio.faults("2017-03-25", "2017-03-25", "flexlab/szcav")
    assert ("heating_valve", "stuck") in zip(faults.component, faults.fault, strict=True)
    assert set(portfolio.scores().equipment) == {"mzvav-2-1", "mzvav-2-2"}
    # Two beats made one job of each kind, and years without data are one interval, not a job a night.
    assert [(job.kind, job.state) for job in stack.list_jobs()] == [("night", "done"), ("ingest", "done")]
    data_faults = portfolio.faults(date(2018, 1, 1), None, "flexlab/szcav")
    assert list(data_faults.fault) == ["no_data"]
    # The days within a gap of over a year are not analysed, so only the last night follows the data.
    *data_days, last_night = portfolio.coverage(equipment="flexlab").day
    assert data_days == planning.list_days_between(date(2017, 3, 11), date(2017, 4, 1))
    assert last_night >= planning.get_last_complete_day("Etc/GMT+8", datetime.now(UTC), 3)
    assert len(list((tmp_path / "inbox/done").rglob("*.csv"))) == 3

    assert status.returncode == 1
    assert [c["check"] for c in json.loads(status.stdout) if c["state"] != "ok"] == ["machines"]
    assert listening == {"127.0.0.1"}
    lines = [json.loads(line) for line in (stack.log_directory / "worker.log").read_text().splitlines()]
    assert {line["job"] for line in lines if line["message"] == "job finished"} == {
        job.id for job in stack.list_jobs()
    }
    printed = status.stdout + "".join(path.read_text() for path in stack.log_directory.glob("*.log"))
    assert portfolio.database.url.password not in printed
    assert "hunter2" not in printed


def test_killing_each_process_in_mid_job_changes_no_result(tmp_path):
    assert set(chaos.run_chaos_test(tmp_path, len(chaos.KILL_TARGETS), seed=0)) == set(chaos.KILL_TARGETS)


def test_s3_gives_the_results_of_a_disk_even_with_two_ingests_at_once(tmp_path, postgres_url):
    runs = simulate_runs("a/x", Unit("b/y", faults=make_stuck_sensor_faults(get_day(8))))
    disk = create_workspace(tmp_path / "disk", runs, (get_day(0), get_day(6)), last=None)
    exports = [write_export(run, tmp_path) for run in runs]
    for arguments in (["ingest", *exports], ["train", "--equipment", "a"], ["backfill"]):
        assert run_command(disk.directory, *arguments).returncode == 0

    # Two hosts, each with a workspace directory of its own, and each with half of every export.
    hosts = [
        create_workspace(tmp_path / name, runs, (get_day(0), get_day(6)), last=None).directory
        for name in "12"
    ]
    for path in exports:
        header, *rows = path.read_text().splitlines(keepends=True)
        for index, host in enumerate(hosts):
            (host / path.name).write_text(header + "".join(rows[index * len(rows) // 2 :][: len(rows) // 2]))
    with S3Server(tmp_path / "s3") as s3:
        shared = s3.environment | {
            "PORTFOLIO_DATABASE_URL": postgres_url,
            "PORTFOLIO_STORE_URL": "s3://fdd/site",
        }
        ingests = [
            subprocess.Popen(
                [*PORTFOLIO_COMMAND, "-C", host, "ingest", *host.glob("*.csv")], env=os.environ | shared
            )
            for host in hosts
        ]
        assert [ingest.wait() for ingest in ingests] == [0, 0]
        for arguments in (["train", "--equipment", "a"], ["backfill"], ["backup", tmp_path / "backup"]):
            result = run_command(hosts[0], *arguments, **shared)
            assert result.returncode == 0, result.stderr
    assert not (hosts[0] / "store").exists()
    assert read_results(Portfolio(hosts[0], database_url=postgres_url)) == read_results(disk)
    assert not Portfolio(tmp_path / "backup").backfill().failures


def test_dask_runs_over_tls_as_the_manual_sets_it_up(tmp_path):
    certificate, _ = create_certificate(tmp_path)
    plain = {"PORTFOLIO_DASK_ADDRESS": f"tls://127.0.0.1:{(port := find_free_port())}"}
    shutil.copy(certificate, tmp_path / "ca.pem")
    exports = read_code_examples("service.md", "sh")[1].partition("portfolio dask-scheduler")[0]
    exported = run_shell_script(
        tmp_path, exports.replace("/etc/portfolio", str(tmp_path)) + "env | grep ^DASK_"
    )
    tls = plain | dict(line.split("=", 1) for line in exported.splitlines())
    portfolio = create_workspace(tmp_path, simulate_runs("a/x", days=1))
    scheduler, worker = (
        ManagedProcess(
            [*PORTFOLIO_COMMAND, *SERVICE_COMMANDS[name]], tmp_path / f"{name}.log", env=os.environ | tls
        )
        for name in ("scheduler", "dask-worker")
    )
    with scheduler, worker:
        wait_until(lambda: is_port_open(port), "the scheduler")
        refused, result = run_command(tmp_path, "backfill", **plain), run_command(tmp_path, "backfill", **tls)
    assert (refused.returncode, result.returncode) == (1, 0), result.stderr
    assert "Traceback" not in refused.stderr
    assert list(portfolio.coverage().status) == ["healthy"]


@pytest.fixture
def compose(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def run_compose_config(**environment):
        command = [find_or_install_executable("docker-compose", conda="docker-compose"), "config"]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    return run_compose_config


PASSWORDS = {"POSTGRES_PASSWORD": "a", "REDIS_PASSWORD": "b", "PORTFOLIO_ADMIN_PASSWORD": "c"}


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_has_no_default_password(compose, missing):
    refused = compose(**PASSWORDS | {missing: ""})
    assert refused.returncode != 0
    assert missing in refused.stderr


def test_the_manuals_env_file_suffices_and_its_digest_urls_reach_the_sender(compose, tmp_path):
    run_shell_script(
        tmp_path, re.search(r"\(umask.*\.env\)", read_code_examples("service.md", "sh")[0], re.DOTALL)[0]
    )
    with (tmp_path / ".env").open("a") as file:
        file.write(*read_code_examples("digest.md", "ini"))
    result = compose()
    assert result.returncode == 0, result.stderr
    services = yaml.safe_load(result.stdout)["services"]
    assert [name for name, s in services.items() if "FACILITIES_MAIL" in s["environment"]] == ["worker"]
    assert services["worker"]["environment"]["FACILITIES_MAIL"].endswith("?to=facilities@example.org")


def test_compose_passes_the_store_and_training_settings_to_every_service(compose, tmp_path):
    settings = {"AWS_REGION": "eu-west-1", "AWS_SESSION_TOKEN": "token", "PORTFOLIO_TRAINING_DEVICE": "cuda"}
    (tmp_path / ".env").write_text(
        "".join(f"{key}={value}\n" for key, value in (PASSWORDS | settings).items())
    )
    services = yaml.safe_load(compose().stdout)["services"]
    for name in ("worker", "dask-worker", "web"):
        assert settings.items() <= services[name]["environment"].items()


def test_compose_runs_the_tested_commands_and_opens_nothing_beyond_the_host(compose):
    result = compose(**PASSWORDS)
    assert result.returncode == 0, result.stderr
    services = yaml.safe_load(result.stdout)["services"]
    ports = {name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s}
    assert ports == {"postgres": ["127.0.0.1"], "web": ["127.0.0.1"]}
    own_commands = {name: service["command"] for name, service in services.items() if "build" in service}
    assert {arguments[0] for arguments in own_commands.values()} == {
        "migrate",
        "serve",
        *(w[0] for w in SERVICE_COMMANDS.values()),
    }
    for name, arguments in own_commands.items():
        assert run_command(ROOT, *arguments, "--help").returncode == 0
        assert name == "migrate" or services[name]["healthcheck"]["test"]
