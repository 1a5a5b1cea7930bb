import subprocess
import sys

import pytest

from tests.support.workspaces import read_code_examples, run_shell_script

pytestmark = pytest.mark.slow


def test_from_an_export_to_stored_telemetry(harness):
    def run_portfolio(*arguments):
        command = [sys.executable, "-m", "portfolio_workers", "-C", "site", *arguments]
        return subprocess.run(command, cwd=harness.directory, capture_output=True, text=True)

    header = "Time,SAT (°F),Clg Vlv (%),SF Sts"
    harness.write_file(
        [header, "1/14/2025 23:55,50,20,On", "1/15/2025 0:00,,,", "1/15/2025 0:05,59,,"], "AHU1.csv"
    )
    assert (
        run_portfolio("init", "AHU1.csv", "--timezone", "America/Chicago", "--building", "hall").returncode
        == 0
    )
    assert "hall/ahu1: 4 samples" in run_portfolio("ingest", "AHU1.csv").stdout

    harness.write_file([header.replace("°F", "°C"), "1/15/2025 0:10,10,20,On"], "other.csv")
    refused = run_portfolio("ingest", "--equipment", "hall/ahu1", "other.csv")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)

    assert run_portfolio("export", "hall/ahu1", "--from", "2025-01-15").stdout.splitlines() == [
        "time,supply_air_temp,supply_fan_status,cooling_valve_command",
        "2025-01-15T00:05:00-06:00,15.0,1.0,0.2",
        "2025-01-15T00:10:00-06:00,,1.0,0.2",  # without the refused column
    ]


def test_documented_commands_run(harness):
    harness.write_file(["Time,SAT (°F),Clg Vlv (%),SF Sts", "2025-01-15 00:05,59,20,On"], "exports/AHU1.csv")
    [script] = read_code_examples("your-data.md", "sh")
    printed = run_shell_script(harness.directory, script, EDITOR="test -s")
    assert printed.splitlines()[-1] == "2025-01-15T00:05:00-06:00,15.0,1.0,0.2"
