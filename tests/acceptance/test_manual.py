"""The commands that the manual shows for the report, the web app and the API, run as written."""

import json
import shutil

import pytest

from portfolio.simulate import Unit
from tests.support.servers import (
    ManagedProcess,
    find_free_port,
    find_or_install_executable,
    is_port_open,
    wait_until,
)
from tests.support.workspaces import (
    build_bash_command,
    create_workspace,
    get_day,
    make_stuck_sensor_faults,
    read_code_examples,
    run_shell_script,
    simulate_runs,
)


@pytest.fixture(scope="module")
def analysed_directory(tmp_path_factory, dask_client):
    runs = simulate_runs(
        Unit("library/ahu1", faults=make_stuck_sensor_faults(get_day(36))), first=get_day(35), days=2
    )
    portfolio = create_workspace(tmp_path_factory.mktemp("manual"), runs, client=dask_client)
    portfolio.backfill()
    portfolio.database.engine.dispose()
    return portfolio.directory


@pytest.fixture
def directory(analysed_directory, tmp_path):
    return shutil.copytree(analysed_directory, tmp_path / "site")


def test_the_report_and_work_orders(directory):
    run_shell_script(directory, "".join(read_code_examples("report.md", "sh")))
    for name in ("report.html", "library.html", "orders.csv"):
        assert "Return air temperature sensor frozen" in (directory / name).read_text()


def test_users_the_server_and_the_api(directory):
    find_or_install_executable("curl", debian="curl")
    serve, users = read_code_examples("web.md", "sh")
    users = users.partition("portfolio serve")[0]  # which would listen beyond loopback
    run_shell_script(directory, users.replace("portfolio user", "echo 'a long password' | portfolio user"))
    port = find_free_port()
    with ManagedProcess(
        build_bash_command(f"{serve.partition('#')[0]} --port {port}"), directory / "log", cwd=directory
    ):
        wait_until(lambda: is_port_open(port), "the web app")
        [order] = json.loads(run_shell_script(directory, "portfolio faults --format json"))
        [requests] = read_code_examples("api.md", "sh")
        output = run_shell_script(
            directory, requests.replace(":8000", f":{port}"), FAULT_ID=order["fault_id"]
        )
    faults, end = json.JSONDecoder().raw_decode(output)
    assert [fault["fault_id"] for fault in faults] == [order["fault_id"]]
    assert json.loads(output[end:])["assignee"] == "HVAC crew"
