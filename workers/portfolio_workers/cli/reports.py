"""The commands for the report, work orders, the digest and the web app."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer
lazy import uvicorn

from portfolio.core.errors import InputError
from portfolio_workers.cli.common import DayOption, app, open_portfolio, print_to_stderr
lazy from portfolio.reporting import digest, work_orders
lazy from portfolio.reporting.config import get_digest_configs
lazy from portfolio.reporting.formatter import Formatter
lazy from portfolio.reporting.html_report import write_report
lazy from portfolio.reporting.queries import coverage
lazy from portfolio.reporting.queries.faults import FaultQueries
lazy from portfolio.reporting.queries.filters import Filters
lazy from portfolio.reporting.setup_status import find_setup_step
lazy from portfolio.storage.database.column_types import get_utc_now
lazy from portfolio.storage.results.queries import get_latest_day
lazy from portfolio.web import auth
lazy from portfolio.web.app import create_app

BuildingsOption = Annotated[
    list[str] | None, typer.Option("--building", metavar="B", help="Only this building; may be repeated.")
]


@app.command("report")
def create_report(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")] = Path("report.html"),
    day: DayOption = None,
    buildings: BuildingsOption = None,
) -> None:
    """Write a self-contained HTML report of one day, or of the latest day and every earlier fault."""
    write_report(open_portfolio(context), out, day, buildings or ())
    print_to_stderr(f"Wrote {out}")


@app.command("serve")
def serve_web_app(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a user.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Run the web app."""
    portfolio = open_portfolio(context)
    if password := os.environ.get("PORTFOLIO_ADMIN_PASSWORD"):
        with portfolio.database.write() as connection:
            if not auth.has_users(connection):
                auth.add_user(connection, "admin", "editor", password)
    web_app = create_app(portfolio, host)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}; try another --port") from None
    url_host = f"[{host}]" if family == socket.AF_INET6 else host
    print_to_stderr(f"Serving on http://{url_host}:{listener.getsockname()[1]}; Ctrl-C stops it")
    uvicorn.Server(uvicorn.Config(web_app, log_level="warning")).run([listener])


@app.command("work-orders")
def print_work_orders(
    context: typer.Context, day: DayOption = None, buildings: BuildingsOption = None
) -> None:
    """Print the open faults that need a visit, costliest first, as CSV."""
    portfolio = open_portfolio(context)
    names = [portfolio.config.get_building(name).name for name in buildings or ()]
    with portfolio.database.read() as connection:
        if (latest_day := get_latest_day(connection, names)) is None:
            step = find_setup_step(
                connection, portfolio.cubes, coverage.list_equipment(portfolio.config, names)
            )
            print_to_stderr(f"Nothing has been analysed yet. {step}")
        queries = FaultQueries(connection, Formatter(portfolio.config), Filters(building=names))
        orders = work_orders.list_outstanding_work_orders(queries, day or latest_day)
    sys.stdout.buffer.write(work_orders.format_csv(orders).encode())


@app.command("digest")
def send_digests(
    context: typer.Context,
    day: DayOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the digests, and send nothing.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Also to those who already have it.")] = False,
) -> None:
    """Send each recipient the digest of a day: by default, the latest analysed day that has ended."""
    portfolio, has_failure = open_portfolio(context), False
    if not (recipients := get_digest_configs(portfolio.config)):
        raise InputError("portfolio.toml names no recipient; add a [[digest]] table with `name` and `to`")
    for recipient in recipients:
        with portfolio.database.read() as connection:
            latest_day = get_latest_day(connection, recipient.buildings)
        last_complete_day = digest.get_last_complete_day(portfolio.config, recipient, get_utc_now())
        digest_day = day or (latest_day and min(latest_day, last_complete_day))
        try:
            if digest_day is None:
                raise InputError(
                    f"digest {recipient.name!r} was not sent: none of its buildings has been analysed; "
                    "run `portfolio backfill` first"
                )
            if dry_run:
                subject, body = digest.render_digest(portfolio, recipient, digest_day)
                typer.echo(f"To {recipient.name}: {subject}\n\n{body}\n")
            elif digest.send_digest(portfolio, recipient, digest_day, get_utc_now(), again):
                print_to_stderr(f"{recipient.name}: sent the digest of {digest_day}")
            else:
                print_to_stderr(
                    f"{recipient.name}: already has the digest of {digest_day}; --again resends it"
                )
        except InputError as error:
            print_to_stderr(f"error: {error}")
            has_failure = True
    raise typer.Exit(2 if has_failure else 0)
