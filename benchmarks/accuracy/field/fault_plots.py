"""An HTML page with the raw trends of every reported fault, for grading."""

from html import escape
from pathlib import Path

import pandas as pd
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from portfolio_workers import Portfolio

MARGIN_SECONDS = 3 * 86400  # plotted before and after a fault
MAX_PLOTTED_SECONDS = 30 * 86400
ROW_BY_QUANTITY = {"temperature": 1, "fraction": 2, "state": 2}
ROW_COUNT = 3  # the last row holds the other quantities


def write_fault_plots(portfolio: Portfolio, intervals: pd.DataFrame, path: Path) -> None:
    """Plot each fault on each of its machines. The diagnosis is collapsed, so the plot is judged first."""
    sections = []
    for (fault_id, building, name), rows in intervals.groupby(
        ["fault_id", "building", "equipment"], sort=False
    ):
        figure = _build_figure(portfolio, f"{building}/{name}", rows)
        diagnosis = "; ".join(dict.fromkeys(rows.component + " " + rows.fault))
        sections.append(
            f"<h2>{escape(f'{fault_id} {building}/{name}')}</h2>"
            + figure.to_html(full_html=False, include_plotlyjs=not sections)
            + f"<details><summary>Diagnosis</summary>{escape(diagnosis)}</details>"
        )
    path.write_text('<!doctype html><meta charset="utf-8">' + "\n".join(sections), encoding="utf-8")


def _build_figure(portfolio: Portfolio, machine_id: str, intervals: pd.DataFrame) -> Figure:
    machine = portfolio.config.get_machine(machine_id)
    start = int(intervals.start.min().timestamp())
    end = min(int(intervals.end.max().timestamp()), start + MAX_PLOTTED_SECONDS)
    trend = portfolio.cubes.read(machine, start - MARGIN_SECONDS, end + MARGIN_SECONDS)
    times = pd.to_datetime(trend.times, unit="s", utc=True).tz_convert(machine.timezone)
    figure = make_subplots(rows=ROW_COUNT, shared_xaxes=True).update_layout(height=700)
    for name, point in machine.points.items():
        row = ROW_BY_QUANTITY.get(point.quantity, ROW_COUNT)
        figure.add_scatter(x=times, y=trend[name], name=name, row=row, col=1)
    for first, last in zip(intervals.start, intervals.end, strict=True):
        if first.timestamp() < end:
            figure.add_vrect(first, last, fillcolor="red", opacity=0.1, line_width=0, row=1, col=1)
    return figure
