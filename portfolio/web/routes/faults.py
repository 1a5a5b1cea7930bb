"""The lists of faults and repairs over all days, and one fault's page and forms."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, Self

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response
from pydantic import Field, model_validator
from sqlalchemy import Connection, Row

from portfolio.reporting.fault_detail import FaultDetail
from portfolio.reporting.queries import faults, repairs
from portfolio.reporting.queries.filters import Filters
from portfolio.storage.results import follow_up
from portfolio.web.dependencies import CSRF_PROTECTED, Editor, FormFields, Viewer
from portfolio.web.errors import FORM_ERRORS, describe_error
from portfolio.web.pagination import Page, PageQuery
from portfolio.web.request_context import Day, RequestContext

router = APIRouter()
DEFAULT_SNOOZE = timedelta(7)


class HistoryFilters(Filters):
    category: faults.Category | None = Field(
        None, description="Default: `faults`, or `opportunities` if `kind` is `opportunity`."
    )
    first: Day | None = Field(None, description="Only faults that were open on or after this day.")
    last: Day | None = Field(None, description="Only faults that began on or before this day.")

    @model_validator(mode="after")
    def _validate_day_order(self) -> Self:
        if self.first and self.last and self.first > self.last:
            raise ValueError(f"`first`, {self.first}, is after `last`, {self.last}")
        return self


class HistoryQuery(HistoryFilters, PageQuery):
    state: Literal["open", "cleared", "withdrawn"] | None = None

    @property
    def is_active(self) -> bool:
        return super().is_active or bool(self.first or self.last or self.state)


class FaultQuery(PageQuery):
    day: Day | None = None  # the day to plot; by default, the onset
    machine: str | None = None  # the machine to plot, for a fault that several share


def require_fault(connection: Connection, fault_id: str) -> Row[Any]:
    if fault := faults.get_fault(connection, fault_id):
        return fault
    raise HTTPException(404, f"There is no fault {fault_id}.")


@router.get("/faults")
def list_faults(context: Viewer) -> Response:
    query = context.parse_query(HistoryQuery)
    with context.database.read() as connection:
        queries = faults.FaultQueries(connection, context.formatter, query)
        rows = queries.list_history(
            query.limit, query.offset, query.category, query.state, query.first, query.last
        )
        page = Page(query.page, rows)
        return context.render(
            "faults.html",
            query=query,
            category=queries.resolve_category(query.category),
            page=page,
            repairs=repairs.get_latest_repairs(connection, page.rows),
            assignees=faults.list_assignees(connection),
            setup_step=None if rows else context.find_setup_step(connection, query.building),
        )


@router.get("/repairs")
def list_repairs(context: Viewer) -> Response:
    query = context.parse_query(PageQuery)
    with context.database.read() as connection:
        page = Page(query.page, repairs.list_repairs(connection, query.limit, query.offset))
        setup_step = None if page.rows else context.find_setup_step(connection)
    return context.render("repairs.html", page=page, setup_step=setup_step)


@router.get("/faults/{fault_id}")
def show_fault(context: Viewer, fault_id: str) -> Response:
    return _render_fault(context, fault_id, form={})


def _render_fault(
    context: RequestContext, fault_id: str, form: Mapping[str, str], status: int = 200, error: str = ""
) -> Response:
    """Render a fault's page. `form` holds the fields of a submission that failed with `error`."""
    query = context.parse_query(FaultQuery)
    with context.database.read() as connection:
        fault = require_fault(connection, fault_id)
        detail = FaultDetail(connection, context.workspace.cubes, context.formatter, fault)
        days = (query.day - timedelta(1), query.day + timedelta(1)) if query.day else detail.onset_days
        machine_id = query.machine if query.machine in fault.machines else detail.select_machine(days)
        today = context.formatter.get_today(fault.building)
        work_state = follow_up.load_work_state(connection, fault.id)
        return context.render(
            "fault.html",
            status,
            query=query,
            fault=fault,
            detail=detail,
            machine_id=machine_id,
            plot=detail.build_plot(days, machine_id),
            page=Page(query.page, detail.occurrences[::-1][query.row_slice]),
            repairs=repairs.list_fault_repairs(connection, fault.id) if fault.repaired_on else [],
            events=follow_up.list_events(connection, fault.id),
            undoable_actions=work_state.list_undoable_actions(today),
            assignees=faults.list_assignees(connection),
            today=today,
            default_snooze_day=today + DEFAULT_SNOOZE,
            form=form,
            error=error,
        )


@router.post("/faults/{fault_id}", dependencies=CSRF_PROTECTED)
def submit_step(context: Editor, fault_id: str, fields: FormFields) -> Response:
    try:
        # A browser counts a line break as one character, but submits two.
        step = follow_up.Step.model_validate(
            {name: text.replace("\r\n", "\n") for name, text in fields.items()}
        )
        with context.database.write() as connection:
            follow_up.record_step(connection, require_fault(connection, fault_id).id, step, context.actor)
    except FORM_ERRORS as error:
        return _render_fault(context, fault_id, fields, *describe_error(error))
    return context.redirect("faults", fault_id)
