"""The report: one HTML file that opens offline and prints."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from markupsafe import Markup

from portfolio.core.errors import InputError
from portfolio.reporting.daily_summary import load_daily_summary
from portfolio.reporting.fault_detail import FaultDetail
from portfolio.reporting.formatter import Formatter
from portfolio.reporting.queries import coverage
from portfolio.reporting.queries.faults import FaultQueries, Section
from portfolio.reporting.queries.filters import Filters
from portfolio.reporting.queries.repairs import get_latest_repairs
from portfolio.reporting.setup_status import find_setup_step
from portfolio.reporting.templating import ASSETS, templates
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.results.queries import get_latest_day
from portfolio.storage.workspace import Workspace

MAX_ENTRIES_PER_LIST = 200
MAX_PLOTS = 100


def write_report(
    workspace: Workspace, out: Path, day: date | None = None, buildings: Sequence[str] = ()
) -> None:
    buildings = [workspace.config.get_building(name).name for name in buildings]
    html = render_report(workspace, Formatter(workspace.config), day, buildings)
    try:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        Path(out).write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report to {out}: {error.strerror}") from None


def render_report(
    workspace: Workspace, formatter: Formatter, day: date | None, buildings: Sequence[str] = ()
) -> str:
    """Render the report of `day`. If it is None, render the latest day and every fault cleared before it."""
    config = formatter.config
    with workspace.database.read() as connection:
        latest_day = get_latest_day(connection, buildings)
        if latest_day is None:
            step = find_setup_step(connection, workspace.cubes, coverage.list_equipment(config, buildings))
            return _render_template(formatter, summary=None, buildings=buildings, setup_step=step)
        report_day = day or latest_day
        queries = FaultQueries(connection, formatter, Filters(building=list(buildings)))
        summary = load_daily_summary(queries, report_day, MAX_ENTRIES_PER_LIST)
        earlier = Section() if day else queries.load_cleared_before(report_day, MAX_ENTRIES_PER_LIST)
        sections = {name: section for name, section in summary.sections.items() if name != "aside"}
        sections["earlier"] = earlier
        plottable_faults = [
            fault for section in sections.values() for fault in section.faults if fault.fault != "no_data"
        ]
        details = {
            fault.id: FaultDetail(connection, workspace.cubes, formatter, fault)
            for fault in plottable_faults[:MAX_PLOTS]
        }
        plots = {fault_id: detail.build_plot(detail.latest_days) for fault_id, detail in details.items()}
        unassessed = [
            day_status
            for status in coverage.UNASSESSED_STATUSES
            if summary.status_counts[status]
            for day_status in coverage.list_day_statuses(
                connection, config, report_day, status, buildings, slice(0, MAX_ENTRIES_PER_LIST)
            )
        ]
        return _render_template(
            formatter,
            has_plots=any(plot.figure for plot in plots.values()),
            summary=summary,
            buildings=buildings,
            sections=sections,
            details=details,
            plots=plots,
            unplotted_count=len(plottable_faults) - len(details),
            repairs=summary.repairs_by_fault | get_latest_repairs(connection, earlier.faults),
            unassessed=unassessed,
            totals={} if day else coverage.count_equipment_days(connection, config, buildings),
        )


def _render_template(formatter: Formatter, has_plots: bool = False, **variables: object) -> str:
    scripts = [ASSETS[name].read_text("utf-8") for name in ("plotly.min.js", "plots.js") if has_plots]
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    script_sources = " ".join(f"'sha256-{each}'" for each in hashes) or "'none'"
    return templates.get_template("report.html").render(
        fmt=formatter,
        written_at=get_utc_now(),
        policy=f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src {script_sources}",
        style=Markup(ASSETS["style.css"].read_text("utf-8")),
        scripts=[Markup(script) for script in scripts],
        **variables,
    )
