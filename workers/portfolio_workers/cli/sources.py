"""`portfolio pull`: read the live sources."""

from typing import Annotated

import typer

from portfolio_workers.cli.common import FirstDayOption, TargetsOption, app, open_portfolio, report_outcome


@app.command("pull")
def pull_sources(
    context: typer.Context,
    equipment: TargetsOption = None,
    first: FirstDayOption = None,
    start_over: Annotated[
        bool, typer.Option("--start-over", help="Replace the stored telemetry with the source's history.")
    ] = False,
) -> None:
    """Read new samples from the live sources. With --from, also read again from that day."""
    report_outcome(open_portfolio(context).pull(equipment, first, start_over))
