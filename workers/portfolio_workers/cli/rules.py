"""`portfolio rules`."""

from collections.abc import Iterator
from datetime import date
from typing import Annotated

import typer

from portfolio_workers.cli.common import (
    FirstDayOption,
    LastDayOption,
    TargetsOption,
    app,
    open_portfolio,
    print_to_stderr,
)
from portfolio_workers.cli.output import FormatOption, OutputFormat, print_listing
lazy from portfolio_workers.rule_preview import RuleMatch, iter_rule_matches, select_rule_machines

rules_app = typer.Typer(help="Work with the [[rules]] of portfolio.toml.", no_args_is_help=True)
app.add_typer(rules_app, name="rules")


@rules_app.command("test")
def preview_rules(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="A rule's name. The default is every rule.")] = None,
    first_day: FirstDayOption = None,
    last_day: LastDayOption = None,
    targets: TargetsOption = None,
    output_format: FormatOption = OutputFormat.table,
) -> None:
    """List what your rules would have flagged in the stored data. Nothing is stored."""
    portfolio = open_portfolio(context)
    machines = select_rule_machines(portfolio, name, portfolio.resolve_targets(targets))
    day_count, flagged_days = 0, set()

    def iter_matches() -> Iterator[RuleMatch]:
        nonlocal day_count
        for machine in machines:
            days = [
                day
                for day in portfolio.cubes.list_days(machine)
                if (first_day or date.min) <= day <= (last_day or date.max)
            ]
            day_count += len(days)
            for match in iter_rule_matches(portfolio, machine, days):
                flagged_days.add((machine.id, match.start.date()))
                yield match

    print_listing(RuleMatch._fields, iter_matches(), output_format)
    print_to_stderr(
        f"Flagged {len(flagged_days):,} of {day_count:,} equipment-days with data. Nothing was stored."
    )
