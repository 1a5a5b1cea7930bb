"""Queueing, watching and cancelling backfills. The service runs them."""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from portfolio.config.loader import PortfolioConfig
from portfolio.core.errors import InputError
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.database.engine import acquire_advisory_lock
from portfolio.storage.jobs import queue
from portfolio.storage.jobs.kinds import ACTIVE_STATES
from portfolio.storage.results.follow_up import DUPLICATE_WINDOW
from portfolio.web.dependencies import CSRF_PROTECTED, Editor, FormFields, FormValues, Viewer
from portfolio.web.errors import FORM_ERRORS, describe_error
from portfolio.web.request_context import Day, RequestContext

router = APIRouter()
MAX_LISTED_JOBS = 50
MAX_BUILDING_CHECKBOXES = 40  # in a larger portfolio, names are typed
# The service counts as down after this many missed ticks, but no sooner than the minimum.
MAX_MISSED_TICKS, MIN_TICK_TIMEOUT_SECONDS = 4, 120


class Backfill(BaseModel):
    model_config = ConfigDict(extra="forbid")

    equipment: list[str] = Field([], description="Buildings, or BUILDING/EQUIPMENT; empty is all.")
    first: Day | None = Field(None, description="By default, the first day with data.")
    last: Day | None = Field(None, description="Included. By default, the last day with data.")


def queue_backfill(context: RequestContext, backfill: Backfill) -> int:
    """Queue `backfill` and return the job's id, or that of an identical job that the user has just queued."""
    config = context.config
    try:
        names = (
            config.get_machine(name).id if "/" in name else config.get_building(name).name
            for name in backfill.equipment
        )
        targets = list(dict.fromkeys(names))
    except InputError as error:
        raise InputError(f"equipment: {error}") from None
    request = ("backfill", targets or None, backfill.first, backfill.last, context.actor)
    with context.database.write() as connection:
        acquire_advisory_lock(connection, "queue backfill")
        for job in queue.list_recent_jobs(connection, MAX_LISTED_JOBS):
            is_recent = job.state in ACTIVE_STATES and get_utc_now() - job.created_at < DUPLICATE_WINDOW
            if (
                is_recent
                and (job.kind, job.targets, job.first_day, job.last_day, job.requested_by) == request
            ):
                return job.id
        return queue.queue_backfill(
            connection, targets, backfill.first, backfill.last, requested_by=context.actor
        )


def is_service_up(context: RequestContext, connection: Connection) -> bool:
    tick_time = queue.get_last_tick_time(connection)
    timeout_seconds = max(
        MIN_TICK_TIMEOUT_SECONDS, MAX_MISSED_TICKS * context.workspace.settings.tick_seconds
    )
    return tick_time is not None and get_utc_now() - tick_time < timedelta(seconds=timeout_seconds)


@router.get("/jobs")
def show_jobs(context: Viewer) -> Response:
    return _render_jobs(context, context.request.query_params)


def _render_jobs(context: RequestContext, form: FormValues, status: int = 200, error: str = "") -> Response:
    buildings = context.config.buildings
    choices = sorted(buildings) if 1 < len(buildings) <= MAX_BUILDING_CHECKBOXES else []
    with context.database.read() as connection:
        jobs = queue.list_recent_jobs(connection, MAX_LISTED_JOBS + 1)
        return context.render(
            "jobs.html",
            status,
            jobs=jobs[:MAX_LISTED_JOBS],
            has_older_jobs=len(jobs) > MAX_LISTED_JOBS,
            is_service_up=is_service_up(context, connection),
            building_choices=choices,
            now=get_utc_now(),
            form=form,
            error=error,
        )


@router.post("/jobs", dependencies=CSRF_PROTECTED)
def submit_backfill(context: Editor, fields: FormFields) -> Response:
    names = [*fields.getlist("building"), *_split_names(context.config, fields.getlist("equipment"))]
    values = {name: value for name, value in fields.items() if name != "building"} | {"equipment": names}
    try:
        queue_backfill(context, Backfill.model_validate(values))
    except FORM_ERRORS as error:
        return _render_jobs(context, fields, *describe_error(error))
    return context.redirect("jobs")


def _split_names(config: PortfolioConfig, texts: Iterable[str]) -> Iterator[str]:
    """Split typed names at commas and semicolons, unless the whole text is a name that contains one."""
    known_names = {*config.buildings, *(machine.id for machine in config.machines)}
    for text in map(str.strip, texts):
        yield from [text] if text in known_names else filter(None, map(str.strip, re.split("[,;]", text)))


@router.post("/jobs/{job_id}/{action}", dependencies=CSRF_PROTECTED)
def change_job(context: Editor, job_id: int, action: Literal["cancel", "retry"]) -> Response:
    with context.database.write() as connection:
        acquire_advisory_lock(connection, f"change job {job_id}")
        state = queue.get_job(connection, job_id).state
        # After a double click, the job is already in the requested state.
        if action == "cancel" and state != "cancelled":
            queue.cancel_job(connection, job_id)
        elif action == "retry" and state not in ACTIVE_STATES:
            queue.retry_job(connection, job_id)
    return context.redirect("jobs")
