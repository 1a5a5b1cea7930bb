"""Commands that train, analyse, list the results and rename."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from portfolio.core.errors import InputError
from portfolio_workers.cli import output
from portfolio_workers.cli.common import (
    DayOption,
    FirstDayOption,
    LastDayOption,
    TargetsOption,
    app,
    exit_on_failures,
    open_portfolio,
    print_to_stderr,
    report_outcome,
)
from portfolio_workers.cli.output import FormatOption, OutputFormat
lazy from portfolio.core.text import format_name_list
lazy from portfolio_workers.demo import run_demo

LabelsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Known days: equipment, day, component, fault.")
]


def _parse_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text} is not a time; write it as 2026-03-01T22:00-06:00") from None


@app.command()
def demo(
    context: typer.Context,
    directory: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default, demo.")] = None,
) -> None:
    """Simulate a portfolio, run the whole job on it, and write the report."""
    directory = context.obj / (directory or "demo")
    result = run_demo(directory, print_to_stderr)
    output.print_listing(["equipment", "planted", "reported", "result"], result.rows, OutputFormat.table)
    typer.echo(f"\n{result.summary}\nThe report: {result.report}")
    typer.echo(f"The web app: portfolio -C {shlex.quote(str(directory))} serve")
    exit_on_failures(result.failures)


@app.command()
def train(
    context: typer.Context,
    equipment: TargetsOption = None,
    last: LastDayOption = None,
    labels: LabelsOption = None,
    valid_from: Annotated[
        str | None,
        typer.Option(
            metavar="YYYY-MM-DD", help="Use the models from this day; by default, only for new days."
        ),
    ] = None,
) -> None:
    """Train each machine on its baseline. Labels are stored, and also fine-tune the classifier."""
    report_outcome(open_portfolio(context).train(equipment, last, labels, valid_from))


@app.command()
def run(context: typer.Context, day: DayOption = None, equipment: TargetsOption = None) -> None:
    """Analyse last night, or one day."""
    report_outcome(open_portfolio(context).run(day, equipment))


@app.command()
def backfill(
    context: typer.Context,
    first: FirstDayOption = None,
    last: LastDayOption = None,
    equipment: TargetsOption = None,
    queue: Annotated[
        bool, typer.Option("--queue", help="Leave it to the service; print the job's id.")
    ] = False,
    at: Annotated[
        datetime | None,
        typer.Option(
            parser=_parse_time, metavar="TIME", help="Queue it for a time; this host's, without an offset."
        ),
    ] = None,
) -> None:
    """Analyse a range of days, each with the model valid on it; by default, all stored days."""
    portfolio = open_portfolio(context)
    if queue or at:
        job_id = portfolio.queue_backfill(first, last, equipment, at)
        typer.echo(job_id)
        print_to_stderr(f"Queued. To watch it: portfolio jobs follow {job_id}")
    else:
        report_outcome(portfolio.backfill(first, last, equipment))


@app.command()
def rename(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD", help="BUILDING, or BUILDING/EQUIPMENT.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")],
) -> None:
    """Rename a building or a machine with its history, and edit portfolio.toml."""
    print_to_stderr(f"Renamed {old} to {open_portfolio(context).rename(old, new)}")


@app.command()
def adopt(context: typer.Context) -> None:
    """Make this the workspace of its database, after its store or all its equipment was replaced."""
    portfolio = open_portfolio(context)
    portfolio.adopt()
    print_to_stderr(f"{portfolio.database} now belongs to {portfolio.directory}")


@app.command("coverage", help="List what was assessed, one row per equipment-day.")
@app.command("faults", help="List faults, one row per interval.")
def list_results(
    context: typer.Context,
    first: FirstDayOption = None,
    last: LastDayOption = None,
    equipment: TargetsOption = None,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    portfolio = open_portfolio(context)
    name: Literal["faults", "coverage"] = "faults" if context.info_name == "faults" else "coverage"
    with portfolio.open_listing(name, first, last, equipment) as listing:
        output.print_listing(listing.columns, listing.rows, output_format)
    if output_format == OutputFormat.table and (retired_ids := portfolio.list_retired()):
        print_to_stderr(f"Retired, with results that no longer change: {format_name_list(retired_ids)}")


@app.command()
def series(
    context: typer.Context,
    machine: Annotated[str | None, typer.Argument(metavar="B/E", help="The machine.")] = None,
    first: FirstDayOption = None,
    last: LastDayOption = None,
    equipment: Annotated[str | None, typer.Option(metavar="B/E", help="The same, as an option.")] = None,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    """List a machine's measured, expected and corrected values, one row per sample and sensor."""
    if len({machine, equipment} - {None}) != 1:
        raise InputError("name one machine: portfolio series BUILDING/EQUIPMENT")
    with open_portfolio(context).open_series_listing(str(machine or equipment), first, last) as listing:
        output.print_listing(listing.columns, listing.rows, output_format)


@app.command()
def evaluate(
    context: typer.Context,
    labels: LabelsOption = None,
    first: FirstDayOption = None,
    last: LastDayOption = None,
    equipment: TargetsOption = None,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    """Score the models: on held-out days with faults injected, or against labelled days."""
    portfolio = open_portfolio(context)
    if labels is None:
        if first or last:
            raise InputError("--from and --to choose among labelled days; add --labels FILE")
        with portfolio.open_listing("scores", equipment=equipment) as listing:
            rows = list(listing.rows)
        output.print_listing(listing.columns, rows, output_format)
        if not rows:
            print_to_stderr("No model has been trained yet: run `portfolio train`.")
        return
    result = portfolio.evaluate(labels, first, last, equipment)
    scores = result.scores.model_dump() | {"trained_on_days": result.trained_on}
    if output_format == OutputFormat.json:
        output.print_listing(list(scores), [list(scores.values())], output_format)
    else:
        del scores["confusion"]
        confusion = result.scores.confusion
        cells = [
            (f"{truth} reported as {reported}", count)
            for truth, row in confusion.items()
            for reported, count in row.items()
        ]
        output.print_listing(["score", "value"], [*scores.items(), *cells], output_format)
    if result.trained_on:
        print_to_stderr(
            f"The models were trained on {result.trained_on} of these days, which flatters the scores."
        )
    if result.outdated:
        print_to_stderr(
            f"{result.outdated} of these days have results from earlier models; a backfill redoes them."
        )
    exit_on_failures(result.failures)
