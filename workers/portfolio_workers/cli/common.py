"""What every command shares: the app, the workspace, common options and output.

Heavy packages are imported lazily, so that `--help` and the listings start quickly.
"""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from portfolio_workers import logging_config
lazy from portfolio_workers.api import Portfolio
lazy from portfolio_workers.jobs.runner import Outcome

app = typer.Typer(
    name="portfolio",
    help="Find faulty sensors and air handlers across a portfolio of buildings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def apply_global_options(
    context: typer.Context,
    workspace_directory: Annotated[Path, typer.Option("-C", metavar="DIR", help="The workspace.")] = Path(),
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log to stderr, with tracebacks.")] = False,
) -> None:
    context.obj = workspace_directory
    if verbose:
        logging_config.configure_logging()


def open_portfolio(context: typer.Context) -> Portfolio:
    return context.with_resource(Portfolio(context.obj, progress=True))


def print_to_stderr(message: object) -> None:
    """Print a message for the user. Only data goes to stdout."""
    typer.echo(str(message), err=True)


def report_outcome(outcome: Outcome) -> None:
    for note in outcome.notes:
        print_to_stderr(note)
    exit_on_failures(outcome.failures)


def exit_on_failures(failures: dict[str, str]) -> None:
    """Print the failures, and exit with code 1 if there are any."""
    for name, reason in failures.items():
        print_to_stderr(f"failed: {name}: {reason}")
    if failures:
        raise typer.Exit(1)


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text} is not a day; write it as YYYY-MM-DD") from None


def _create_day_option(name: str, help_text: str) -> object:
    return typer.Option(name, parser=_parse_day, metavar="YYYY-MM-DD", help=help_text)


DayOption = Annotated[date | None, _create_day_option("--day", "A local day.")]
FirstDayOption = Annotated[date | None, _create_day_option("--from", "The first local day.")]
LastDayOption = Annotated[date | None, _create_day_option("--to", "The last local day, included.")]
TargetsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--equipment", "--building", metavar="B[/E]", help="A machine or a whole building; may be repeated."
    ),
]
