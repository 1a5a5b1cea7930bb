"""`portfolio jobs`: list, follow, cancel, retry and run queued jobs."""

import time
from typing import Annotated

import typer

from portfolio_workers.cli import output
from portfolio_workers.cli.common import app, exit_on_failures, open_portfolio, print_to_stderr
from portfolio_workers.cli.output import FormatOption, OutputFormat
lazy from portfolio.storage.database.column_types import get_utc_now
lazy from portfolio.storage.database.engine import Database
lazy from portfolio.storage.jobs import leases, queue
lazy from portfolio.storage.jobs.kinds import ACTIVE_STATES, JobState

jobs_app = typer.Typer(help="List, follow, cancel and retry jobs.")
app.add_typer(jobs_app, name="jobs", rich_help_panel="The service")

JobIdArgument = Annotated[int, typer.Argument(metavar="ID")]
LimitOption = Annotated[int, typer.Option(min=1, max=10**9, help="How many of the newest jobs to list.")]
LISTED_COLUMNS = (
    "id",
    "kind",
    "state",
    "first_day",
    "last_day",
    "run_after",
    "finished_at",
    "done",
    "total",
)


@jobs_app.callback(invoke_without_command=True)
def list_jobs_by_default(
    context: typer.Context, limit: LimitOption = 50, output_format: FormatOption = OutputFormat.table
) -> None:
    if context.invoked_subcommand is None:
        list_jobs(context, limit, output_format)


@jobs_app.command("list")
def list_jobs(
    context: typer.Context, limit: LimitOption = 50, output_format: FormatOption = OutputFormat.table
) -> None:
    """List jobs, newest first."""
    database = open_portfolio(context).database
    _expire_leases(database)
    with database.read() as connection:
        rows = [
            (*(getattr(row, name) for name in LISTED_COLUMNS), " ".join(row.targets or ["all"]), row.message)
            for row in queue.list_recent_jobs(connection, limit)
        ]
    output.print_listing([*LISTED_COLUMNS, "targets", "message"], rows, output_format)


def _expire_leases(database: Database) -> None:
    """Keep a job whose runner died from being shown as running. Writes only if there is one."""
    with database.read() as connection:
        jobs = queue.list_active_jobs(connection)
    if any(job.lease_until and job.lease_until < get_utc_now() for job in jobs):
        with database.write() as connection:
            leases.expire_leases(connection)


@jobs_app.command("follow")
def follow_job(context: typer.Context, job_id: JobIdArgument) -> None:
    """Report a job's progress until it ends. Exits 1 unless it succeeds."""
    database, printed_line = open_portfolio(context).database, None
    while True:
        _expire_leases(database)
        with database.read() as connection:
            job, last_tick_time = queue.get_job(connection, job_id), queue.get_last_tick_time(connection)
        line = f"{job.state}: {job.done:,} of {job.total:,}. {job.message}".strip()
        if job.state == JobState.QUEUED and not last_tick_time:
            line = "queued, but the service has never run here; start it, or run `portfolio jobs work`"
        if line != printed_line:
            print_to_stderr(printed_line := line)
        if job.state not in ACTIVE_STATES:
            raise typer.Exit(0 if job.state == JobState.DONE else 1)
        time.sleep(1)


@jobs_app.command("cancel")
def cancel_job(context: typer.Context, job_id: JobIdArgument) -> None:
    """Stop a job. What it has committed stays."""
    with open_portfolio(context).database.write() as connection:
        queue.cancel_job(connection, job_id)
    print_to_stderr(f"Cancelled job {job_id}")


@jobs_app.command("retry")
def retry_job(context: typer.Context, job_id: JobIdArgument) -> None:
    """Queue a failed or cancelled job again. It resumes where it stopped."""
    with open_portfolio(context).database.write() as connection:
        queue.retry_job(connection, job_id)
    print_to_stderr(f"Queued job {job_id} again, for the service or `portfolio jobs work`")


@jobs_app.command("work")
def run_jobs(context: typer.Context) -> None:
    """Run the queued jobs here, without the service. Resumes a job whose runner died, once its lease ends."""
    outcomes = open_portfolio(context).work()
    for outcome in outcomes:
        print_to_stderr(f"Job {outcome.job_id}: {'; '.join(outcome.notes)}")
    exit_on_failures({name: reason for outcome in outcomes for name, reason in outcome.failures.items()})
