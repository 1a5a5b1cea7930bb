"""The init, ingest and export commands."""

from pathlib import Path
from typing import Annotated

import typer

from portfolio.core.errors import InputError
from portfolio_workers.cli.common import FirstDayOption, LastDayOption, app, open_portfolio, print_to_stderr
from portfolio_workers.cli.output import FormatOption, OutputFormat, print_listing
lazy from portfolio.ingest.draft import draft_config, init_workspace
lazy from portfolio.ingest.draft.from_source import append_draft, draft_from_source
lazy from portfolio.ingest.export import iter_stored_rows
lazy from portfolio.ingest.report import RefusedError


def _resolve_paths(context: typer.Context, paths: list[Path]) -> list[Path]:
    """Resolve each of `paths` against the current directory, or else against the workspace."""
    directory = Path(context.obj)
    return [path if path.exists() or not (directory / path).exists() else directory / path for path in paths]


@app.command()
def init(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Exports, a Brick or Haystack model, or a list of points."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="The buildings' zone, such as America/Chicago.")
    ] = None,
    building: Annotated[str | None, typer.Option(help="The building's name, if the files give none.")] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Draft from the live source in the table sources.NAME.")
    ] = None,
    show: Annotated[bool, typer.Option("--print", help="Print the draft, and write nothing.")] = False,
) -> None:
    """Start a workspace, drafting portfolio.toml from your files."""
    paths = _resolve_paths(context, files or [])
    if source and paths:
        raise InputError("give either files or --source, not both")
    if source:
        drafted = draft_from_source(context.obj, source, timezone, building)
        if not show:
            append_draft(context.obj, drafted)
    elif show:
        drafted = draft_config(paths, timezone, building)
    else:
        drafted = init_workspace(context.obj, paths, timezone, building)
    if show:
        typer.echo(drafted.text, nl=False)
    print_to_stderr(drafted)


@app.command()
def ingest(
    context: typer.Context,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Files, directories, globs or zips.")
    ],
    equipment: Annotated[
        str | None, typer.Option(metavar="B/E", help="The machine; by default, those whose `files` match.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and store nothing.")] = False,
    start_over: Annotated[
        bool, typer.Option("--start-over", help="First discard all telemetry of the machines that get data.")
    ] = False,
) -> None:
    """Add trend exports to the cubes, and report what was read."""
    try:
        report = open_portfolio(context).ingest(
            _resolve_paths(context, files), equipment, dry_run=dry_run, start_over=start_over
        )
    except RefusedError as refused:
        if report_text := str(refused.report):
            typer.echo(report_text)
        raise
    typer.echo(str(report))


@app.command()
def export(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="B/E", help="The machine.")] = None,
    equipment: Annotated[str | None, typer.Option(metavar="B/E", help="The same, as an option.")] = None,
    first: FirstDayOption = None,
    last: LastDayOption = None,
    style: FormatOption = OutputFormat.csv,
) -> None:
    """Print a machine's stored telemetry: the time, then a column a point."""
    if len(names := {value for value in (name, equipment) if value}) != 1:
        raise InputError("name one machine: portfolio export BUILDING/EQUIPMENT")
    portfolio = open_portfolio(context)
    machine = portfolio.config.get_machine(names.pop())
    print_listing(["time", *machine.points], iter_stored_rows(portfolio.cubes, machine, first, last), style)
