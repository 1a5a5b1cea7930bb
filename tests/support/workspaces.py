"""Small simulated workspaces, and their results in a comparable form."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import sqlalchemy as sa
import tomlkit

from portfolio.core.timeseries import get_day_bounds
from portfolio.simulate import Fault, Unit, simulate
from portfolio.storage.database import schema
from portfolio.storage.results import follow_up
from portfolio_workers import Portfolio
from portfolio_workers.demo import build_configuration

FIRST_DAY = date(2026, 4, 6)  # a Monday
PORTFOLIO_COMMAND = [sys.executable, "-m", "portfolio_workers"]


def get_day(number):
    return FIRST_DAY + timedelta(number)


def get_morning_after(last):
    """Return a time at which the day `last` has ended in every American timezone."""
    return datetime.combine(last + timedelta(1), time(13), UTC)


def make_stuck_sensor_faults(first=None, end=None):
    return (Fault("return_air_temp", "stuck", first, end),)


def simulate_runs(*units, first=FIRST_DAY, days=10):
    return simulate([Unit(unit) if isinstance(unit, str) else unit for unit in units], first, days, step=900)


def create_workspace(directory, runs, baseline=(), last=date.max, **settings):
    """Create a workspace with the data of `runs` up to the day `last`, or with no data if that is None."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "portfolio.toml").write_text(build_configuration(runs, *baseline))
    portfolio = Portfolio(directory, **settings)
    for run in runs:
        if last:
            store_trend(portfolio, run, last=min(last, date(2100, 1, 1)))
    return portfolio


def store_trend(portfolio, run, first=date(2000, 1, 1), last=date(2100, 1, 1), add=0.0):
    zone = run.machine.timezone
    trend = run.trend.between(get_day_bounds(first, zone)[0], get_day_bounds(last, zone)[1])
    shift = np.array([add * (name == "return_air_temp") for name in trend.points], np.float32)
    portfolio.cubes.write(
        portfolio.config.get_machine(run.machine.id), replace(trend, values=trend.values + shift)
    )


def edit_config(portfolio, edit):
    """Call `edit` on the parsed portfolio.toml, save it, and return the workspace opened again."""
    path = portfolio.directory / "portfolio.toml"
    document = tomllib.loads(path.read_text())
    edit(document)
    path.write_text(tomlkit.dumps(document))
    return Portfolio(portfolio.directory, database_url=portfolio.settings.database_url)


def record_step(portfolio, fault_id, action, **details):
    with portfolio.database.write() as connection:
        follow_up.record_step(connection, fault_id, follow_up.Step(action=action, **details), "manager")


def read_rows(portfolio, table):
    with portfolio.database.read() as connection:
        return connection.execute(sa.select(table).order_by(*table.primary_key)).all()


def read_results(portfolio):
    """Return all that the two stages stored, except job ids."""
    tables = (
        "evidence",
        "series_day",
        "correction",
        "machine_day",
        "building_day",
        "fault_day",
        "fault_span",
    )
    stored = {
        name: [
            {
                k: v.tobytes() if isinstance(v, np.ndarray) else v
                for k, v in row._asdict().items()
                if k != "job_id"
            }
            for row in read_rows(portfolio, schema.metadata.tables[name])
        ]
        for name in (*tables, "unfolded")
    }
    return stored | {"fault": [row for row in read_rows(portfolio, schema.fault) if row.state != "withdrawn"]}


def read_statuses(portfolio, equipment=None):
    return portfolio.coverage(equipment=equipment).set_index("day").status.to_dict()


def run_command(directory, *arguments, **environment):
    line = [*PORTFOLIO_COMMAND, "-C", str(directory), *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def read_manual_page(page):
    return (Path(__file__).parents[2] / "docs" / page).read_text()


def read_code_examples(page, language):
    """Return the code blocks of a manual page."""
    blocks = re.findall(rf"```{language}\n(.*?)```", read_manual_page(page), re.DOTALL)
    assert blocks
    return blocks


def build_bash_command(script):
    """Return a command that runs manual lines verbatim, and stops at the first failure."""
    return ["bash", "-ec", f'portfolio() {{ {shlex.join(PORTFOLIO_COMMAND)} "$@"; }}\n{script}']


def run_shell_script(directory, script, **environment):
    options = {"capture_output": True, "text": True, "env": os.environ | environment}
    process = subprocess.run(build_bash_command(script), cwd=directory, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout
