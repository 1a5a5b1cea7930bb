"""The JSON API, for ticket systems."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion
from portfolio.reporting.daily_summary import load_daily_summary
from portfolio.reporting.queries.faults import FaultQueries
from portfolio.reporting.work_orders import WorkOrder, build_work_orders
from portfolio.storage.jobs import queue
from portfolio.storage.results import follow_up
from portfolio.storage.results.queries import get_latest_day
from portfolio.web.dependencies import Editor, Viewer
from portfolio.web.request_context import Day
from portfolio.web.routes import jobs
from portfolio.web.routes.faults import HistoryFilters, require_fault


def _reject_unknown_parameters(request: Request, _context: Viewer) -> None:
    """Refuse a query parameter that the route does not declare, which FastAPI would ignore."""
    operation = (
        request.app.openapi()["paths"].get(request.scope["route"].path, {}).get(request.method.lower())
    )
    known_names = [each["name"] for each in (operation or {}).get("parameters", ()) if each["in"] == "query"]
    for name in request.query_params:
        if name not in known_names:
            raise HTTPException(422, f"{name}: unknown parameter; {format_suggestion(name, known_names)}")


# Declared for the OpenAPI document only. `Viewer` checks the token.
_BEARER_SCHEME = HTTPBearer(
    auto_error=False, description="From `portfolio user token NAME`; required once users exist."
)
router = APIRouter(prefix="/api", dependencies=[Depends(_BEARER_SCHEME), Depends(_reject_unknown_parameters)])


class Search(HistoryFilters):
    state: Literal["open", "cleared", "withdrawn", "any"] = "open"
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=10**9)


class Event(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    at: datetime
    actor: str
    action: str
    detail: str
    note: str


class Fault(WorkOrder):
    state: Literal["open", "cleared", "withdrawn"] = Field(
        description="Withdrawn: a re-analysis no longer detects it."
    )
    merged_into: str | None = Field(description="The fault into which a withdrawn fault was merged.")
    events: list[Event] = Field(description="Newest first.")


class Night(BaseModel):
    day: date
    machines: dict[str, int] = Field(description="The number of machines with each status.")
    faults: dict[str, int] = Field(description="The number of faults in each section of the fleet page.")
    cost_a_day: float | None


class Job(BaseModel):
    id: int
    kind: str
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    done: int
    total: int
    failures: int
    message: str
    service_is_up: bool = Field(description="If false, nothing will start a queued job.")


@router.get("/openapi.json", include_in_schema=False)
def get_openapi_document(context: Viewer) -> dict[str, Any]:
    return context.request.app.openapi()


@router.get("/faults")
def list_faults(context: Viewer, search: Annotated[Search, Query()]) -> list[WorkOrder]:
    """List faults, most recently detected first, and then by `sort`."""
    context.validate_buildings(search.building)
    formatter = context.create_export_formatter()
    state = None if search.state == "any" else search.state
    with context.database.read() as connection:
        rows = FaultQueries(connection, formatter, search).list_history(
            search.limit, search.offset, search.category, state, search.first, search.last
        )
        return build_work_orders(connection, formatter, rows)


@router.get("/faults/{fault_id}")
def get_fault(context: Viewer, fault_id: str) -> Fault:
    """Get a fault, with the log of the work on it."""
    with context.database.read() as connection:
        row = require_fault(connection, fault_id)
        [order] = build_work_orders(connection, context.create_export_formatter(), [row])
        events = [Event.model_validate(event) for event in follow_up.list_events(connection, fault_id)]
    return Fault(**dict(order), state=row.state, merged_into=row.merged_into, events=events)


@router.post("/faults/{fault_id}/steps")
def take_step(context: Editor, fault_id: str, step: follow_up.Step) -> Fault:
    """Acknowledge, assign, note or snooze a fault, mark it as repaired or a false alarm, or undo a step."""
    with context.database.write() as connection:
        follow_up.record_step(connection, require_fault(connection, fault_id).id, step, context.actor)
    return get_fault(context, fault_id)


@router.get("/night")
def get_night(context: Viewer, day: Day | None = None) -> Night:
    """Get the totals of one day: by default, the latest analysed."""
    with context.database.read() as connection:
        if (day := day or get_latest_day(connection)) is None:
            raise HTTPException(404, f"Nothing has been analysed yet. {context.find_setup_step(connection)}")
        summary = load_daily_summary(FaultQueries(connection, context.formatter), day, limit=1)
    totals = {name: section.total for name, section in summary.sections.items()}
    return Night(day=day, machines=summary.status_counts, faults=totals, cost_a_day=summary.daily_cost)


@router.post("/jobs", status_code=201)
def queue_backfill(context: Editor, backfill: jobs.Backfill) -> Job:
    """Queue a backfill for the service to run."""
    return get_job(context, jobs.queue_backfill(context, backfill))


@router.get("/jobs/{job_id}")
def get_job(context: Viewer, job_id: int) -> Job:
    """Get a job's state and progress."""
    with context.database.read() as connection:
        try:
            row = queue.get_job(connection, job_id)
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        return Job(**row._asdict(), service_is_up=jobs.is_service_up(context, connection))


@router.post("/jobs/{job_id}/cancel")
def cancel_job(context: Editor, job_id: int) -> Job:
    """Stop a job. The results that it has committed are kept."""
    with context.database.write() as connection:
        queue.cancel_job(connection, job_id)
    return get_job(context, job_id)
