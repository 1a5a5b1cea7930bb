"""Commands for operators: the service's processes, its health, and its backups."""

import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer
lazy from celery.signals import setup_logging
lazy from dask.utils import parse_bytes
lazy from psycopg.errors import InsufficientPrivilege

from portfolio.core.errors import InputError
from portfolio_workers import logging_config
from portfolio_workers.cli import output
from portfolio_workers.cli.common import app, open_portfolio, print_to_stderr
from portfolio_workers.cli.output import FormatOption, OutputFormat
lazy from portfolio.core.text import format_suggestion
lazy from portfolio.storage.backup import create_backup, restore_backup
lazy from portfolio.storage.database.roles import ANALYST_ROLE, grant_analyst_role
lazy from portfolio_workers.health_checks import HEALTH_CHECKS, run_health_checks
lazy from portfolio_workers.runtime.celery_app import WORKER_THREAD_COUNT, create_celery_app
lazy from portfolio_workers.runtime.dask_cluster import (
    WORKER_ENVIRONMENT,
    build_worker_command,
    get_max_process_count,
)

PANEL = "The service"
LOGGING_MODULE = "portfolio_workers.logging_config"


@app.command("status", rich_help_panel=PANEL)
def print_status(
    context: typer.Context,
    only: Annotated[list[str] | None, typer.Option(metavar="CHECK", help="Run only this check.")] = None,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    """Check each dependency, the last good night and what is overdue. Exits 1 if anything is wrong."""
    if unknown := next((name for name in only or () if name not in HEALTH_CHECKS), None):
        raise InputError(f"there is no check {unknown!r}; {format_suggestion(unknown, HEALTH_CHECKS)}")
    results = list(run_health_checks(open_portfolio(context), only or ()))
    rows = [(result.name, "ok" if result.ok else "WRONG", result.detail) for result in results]
    output.print_listing(["check", "state", "detail"], rows, output_format)
    raise typer.Exit(0 if all(result.ok for result in results) else 1)


@app.command("migrate", rich_help_panel=PANEL)
def migrate_database(context: typer.Context) -> None:
    """Bring the database's schema up to date and, on Postgres, set up the analysts' role."""
    database = open_portfolio(context).database
    print_to_stderr(f"{database} is up to date")
    if not database.is_sqlite:
        try:
            with database.write() as connection:
                grant_analyst_role(connection)
        except InsufficientPrivilege:
            print_to_stderr(
                f"For analysts, have an administrator CREATE ROLE {ANALYST_ROLE}, then run this again"
            )


@app.command("beat", rich_help_panel=PANEL)
def run_beat(context: typer.Context) -> None:
    """Run Celery beat, which has a worker look for due work every half minute."""
    _configure_celery_logging()
    create_celery_app(open_portfolio(context)).Beat(quiet=True).run()


@app.command("worker", rich_help_panel=PANEL)
def run_celery_worker(context: typer.Context) -> None:
    """Run a Celery worker, which ingests the inbox and hands jobs to Dask."""
    _configure_celery_logging()
    standalone_options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    # Threads suffice, as a job mostly waits for Dask. A forked child could not start a local cluster.
    create_celery_app(open_portfolio(context)).Worker(
        pool_cls="threads", concurrency=WORKER_THREAD_COUNT, quiet=True, **standalone_options
    ).start()


def _configure_celery_logging() -> None:
    logging_config.configure_logging()
    setup_logging.connect(lambda **_: None, weak=False)  # with a receiver, Celery skips its logging setup


@app.command("dask-scheduler", rich_help_panel=PANEL)
def run_dask_scheduler(
    context: typer.Context,
    host: Annotated[
        str, typer.Option(help="Where to listen. Whoever can connect can run code.")
    ] = "127.0.0.1",
) -> None:
    """Run the Dask scheduler, on the protocol and port of PORTFOLIO_DASK_ADDRESS."""
    address = urlsplit(_get_dask_address(context))
    listen_options = ["--protocol", address.scheme, "--host", host, "--port", str(address.port or 8786)]
    other_options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--preload", LOGGING_MODULE]
    _exec_process(
        [sys.executable, "-P", "-m", "distributed.cli.dask_scheduler", *listen_options, *other_options]
    )


def _parse_byte_size(text: str) -> int:
    return int(parse_bytes(text))


@app.command("dask-worker", rich_help_panel=PANEL)
def run_dask_workers(
    context: typer.Context,
    processes: Annotated[int | None, typer.Option(min=1, help="By default, one per core and GB.")] = None,
    memory_limit: Annotated[
        int | None,
        typer.Option(
            parser=_parse_byte_size, metavar="SIZE", help="Restart a process at this size, such as 4GB."
        ),
    ] = None,
) -> None:
    """Run Dask workers for the scheduler at PORTFOLIO_DASK_ADDRESS. They need no workspace."""
    command = build_worker_command(
        _get_dask_address(context), processes or get_max_process_count(), memory_limit
    )
    _exec_process([*command, "--preload", LOGGING_MODULE, "--preload-nanny", LOGGING_MODULE])


def _get_dask_address(context: typer.Context) -> str:
    if not (address := open_portfolio(context).settings.dask_address):
        raise InputError("set PORTFOLIO_DASK_ADDRESS to the scheduler's, such as tcp://127.0.0.1:8786")
    return address


def _exec_process(command: list[str]) -> NoReturn:
    os.execve(command[0], command, WORKER_ENVIRONMENT | dict(os.environ))


@app.command("backup", rich_help_panel=PANEL)
def back_up_workspace(
    context: typer.Context, backup_directory: Annotated[Path, typer.Argument(metavar="DIR")]
) -> None:
    """Copy portfolio.toml, the database and the store to a new directory, which is itself a workspace."""
    create_backup(open_portfolio(context), backup_directory)
    print_to_stderr(f"Backed up to {backup_directory}")


@app.command("restore", rich_help_panel=PANEL)
def restore_workspace(
    context: typer.Context, backup_directory: Annotated[Path, typer.Argument(metavar="DIR")]
) -> None:
    """Fill an empty database and store from a backup, or from any workspace on SQLite."""
    portfolio = open_portfolio(context)
    restore_backup(portfolio, backup_directory)
    print_to_stderr(f"Restored {backup_directory} into {portfolio.database}")
