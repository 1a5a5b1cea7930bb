"""The fleet on one day: its summary, its buildings and machines, and its downloads."""

from datetime import date
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response
from sqlalchemy import Connection

from portfolio.reporting import work_orders
from portfolio.reporting.daily_summary import load_daily_summary
from portfolio.reporting.formatter import STATUS_LABELS
from portfolio.reporting.html_report import render_report
from portfolio.reporting.queries import coverage, trends
from portfolio.reporting.queries.faults import FaultQueries, SectionName
from portfolio.reporting.queries.filters import Filters
from portfolio.storage.results.queries import get_latest_day
from portfolio.web.dependencies import Viewer
from portfolio.web.pagination import Page, PageQuery
from portfolio.web.request_context import Day, RequestContext

router = APIRouter()
MAX_FAULTS_PER_SECTION = 8
MAX_SIDE_LIST_LENGTH = 6


class DayQuery(Filters, PageQuery):
    day: Day | None = None
    section: SectionName | None = None
    status: str | None = None

    def resolve_day(self, connection: Connection) -> date | None:
        """Return `day`, or else the latest analysed day."""
        return self.day or get_latest_day(connection, self.building)


def _build_day_picker(connection: Connection, day: date) -> dict[str, Any]:
    previous_day, next_day = coverage.get_adjacent_days(connection, day)
    return {"day": day, "previous_day": previous_day, "next_day": next_day}


def _resolve_listing_day(context: RequestContext, connection: Connection, query: DayQuery) -> date:
    return query.resolve_day(connection) or context.formatter.get_today()


@router.get("/")
def show_fleet(context: Viewer) -> Response:
    query = context.parse_query(DayQuery)
    with context.database.read() as connection:
        if (latest_day := get_latest_day(connection, query.building)) is None:
            setup_step = context.find_setup_step(connection, query.building)
            return context.render("empty.html", query=query, setup_step=setup_step)
        day = query.day or latest_day
        limit, offset = (query.limit, query.offset) if query.section else (MAX_FAULTS_PER_SECTION, 0)
        queries = FaultQueries(connection, context.formatter, query)
        summary = load_daily_summary(queries, day, limit, offset, MAX_SIDE_LIST_LENGTH)
        results_version = trends.get_results_version(connection)
        day_picker = _build_day_picker(connection, day)
    return context.render(
        "fleet.html",
        query=query,
        summary=summary,
        page=Page(query.page, summary.sections[query.section].faults) if query.section else None,
        months=context.app_state.get_monthly_totals(latest_day, tuple(query.building), results_version),
        age_days=(context.formatter.get_today() - day).days,
        **day_picker,
    )


@router.get("/machines")
def list_machines(context: Viewer) -> Response:
    query = context.parse_query(DayQuery)
    if query.status and query.status not in STATUS_LABELS:
        raise HTTPException(422, f"status: choose from {', '.join(STATUS_LABELS)}")
    with context.database.read() as connection:
        day = _resolve_listing_day(context, connection, query)
        counts = coverage.count_statuses(connection, context.config, day, query.building)
        rows = []
        if not query.status or counts[query.status]:
            rows = coverage.list_day_statuses(
                connection, context.config, day, query.status, query.building, query.row_slice, query.q
            )
        return context.render(
            "machines.html",
            query=query,
            counts=counts,
            page=Page(query.page, rows),
            setup_step=context.find_setup_step(connection, query.building),
            **_build_day_picker(connection, day),
        )


@router.get("/buildings")
def list_buildings(context: Viewer) -> Response:
    query = context.parse_query(DayQuery)
    names = sorted(name for name in context.config.buildings if query.q.lower() in name.lower())
    page = Page(query.page, names[query.row_slice])
    with context.database.read() as connection:
        day = _resolve_listing_day(context, connection, query)
        queries = FaultQueries(connection, context.formatter, Filters(building=list(page.rows)))
        return context.render(
            "buildings.html",
            query=query,
            page=page,
            counts=coverage.count_statuses_by_building(connection, context.config, day, page.rows),
            open_faults=queries.count_actionable_by_building(day) if page.rows else {},
            retired_buildings=coverage.list_retired_buildings(connection, context.config),
            setup_step=context.find_setup_step(connection),
            **_build_day_picker(connection, day),
        )


@router.get("/report.html")
def download_report(context: Viewer) -> Response:
    query = context.parse_query(DayQuery)
    html = render_report(context.workspace, context.create_export_formatter(), query.day, query.building)
    return _build_download(html, "text/html", f"faults-{query.day or 'latest'}.html")


@router.get("/work-orders.csv")
def download_work_orders(context: Viewer) -> Response:
    query = context.parse_query(DayQuery)
    with context.database.read() as connection:
        day = query.resolve_day(connection)
        queries = FaultQueries(connection, context.create_export_formatter(), query)
        text = work_orders.format_csv(work_orders.list_outstanding_work_orders(queries, day))
    return _build_download(text, "text/csv", f"work-orders-{day or 'none'}.csv")


def _build_download(text: str, media_type: str, file_name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(text, media_type=media_type, headers=headers)
