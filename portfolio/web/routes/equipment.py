"""The pages of one building and of one machine, whether configured or retired."""

import calendar
from collections.abc import Mapping
from datetime import date, timedelta

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response
from pydantic import Field
from sqlalchemy import Connection

from portfolio.config.schema import EquipmentConfig
from portfolio.core.equipment import Building, Equipment
from portfolio.reporting import figures
from portfolio.reporting.equipment_tree import flatten_equipment_tree
from portfolio.reporting.fault_detail import RETIRED_PLOT, build_plot
from portfolio.reporting.queries import coverage, faults, models, repairs
from portfolio.reporting.queries.filters import Filters
from portfolio.reporting.setup_status import find_setup_step
from portfolio.storage.results import follow_up
from portfolio.storage.results.queries import get_latest_day
from portfolio.web.dependencies import CSRF_PROTECTED, Editor, FormFields, Viewer
from portfolio.web.errors import FORM_ERRORS, describe_error
from portfolio.web.pagination import Page, PageQuery
from portfolio.web.request_context import Day, RequestContext

router = APIRouter()
STATUS_STRIP_DAYS = 35
CALENDAR_MONTHS = 4
MAX_LISTED_FAULTS = 10


class PeriodQuery(PageQuery):
    day: Day | None = None  # the last day shown
    days: int = Field(3, ge=1, le=31)  # the number of days plotted


@router.get("/buildings/{name}")
def show_building(context: Viewer, name: str) -> Response:
    query = context.parse_query(PeriodQuery)
    with context.database.read() as connection:
        retired_machines = coverage.list_retired_equipment(connection, context.config, name)
        building = context.config.buildings.get(name)
        if building is None and not retired_machines:
            raise HTTPException(404, f"There is no building {name} in portfolio.toml.")
        building = building or Building(name, retired_machines[0].timezone, ())
        nodes = [*flatten_equipment_tree(building.machines), *flatten_equipment_tree(retired_machines)]
        page = Page(query.page, nodes[query.row_slice])
        last_day = query.day or get_latest_day(connection, [name]) or context.formatter.get_today(name)
        days = [last_day - timedelta(offset) for offset in reversed(range(STATUS_STRIP_DAYS))]
        previous_day, _ = coverage.get_adjacent_days(connection, days[0], [name])
        _, next_day = coverage.get_adjacent_days(connection, last_day, [name])
        queries = faults.FaultQueries(connection, context.formatter, Filters(building=[name]))
        categories = queries.load_categories(MAX_LISTED_FAULTS)
        machine_ids = [node.machine.id for node in page.rows]
        return context.render(
            "building.html",
            building=building,
            retired_count=len(retired_machines),
            page=page,
            days=days,
            previous_day=previous_day,
            next_day=next_day and next_day + timedelta(STATUS_STRIP_DAYS - 1),
            statuses=coverage.load_day_statuses(connection, machine_ids, days[0], last_day),
            categories=categories,
            repairs=repairs.get_latest_repairs(connection, categories["faults"].faults),
            setup_step=context.find_setup_step(connection, [name]) if building.machines else None,
        )


def _require_machine(context: RequestContext, connection: Connection, building: str, name: str) -> Equipment:
    if machine := context.formatter.get_equipment(f"{building}/{name}"):
        return machine
    for machine in coverage.list_retired_equipment(connection, context.config, building):
        if machine.name == name:
            return machine
    raise HTTPException(404, f"There is no machine {building}/{name} in portfolio.toml.")


@router.get("/machines/{building}/{name}")
def show_machine(context: Viewer, building: str, name: str) -> Response:
    return _render_machine(context, building, name, form={})


def _render_machine(
    context: RequestContext,
    building: str,
    name: str,
    form: Mapping[str, str],
    status: int = 200,
    error: str = "",
) -> Response:
    query, formatter, cubes = context.parse_query(PeriodQuery), context.formatter, context.workspace.cubes
    with context.database.read() as connection:
        machine = _require_machine(context, connection, building, name)
        is_retired = formatter.is_retired(machine.id)
        last_analysed_day = coverage.get_last_analysed_days(connection, [machine.id]).get(machine.id)
        day = (
            query.day
            or last_analysed_day
            or max(cubes.list_days(machine), default=formatter.get_today(building))
        )
        plotted_days = (day - timedelta(query.days - 1), day)
        months = _list_calendar_months(day, last_analysed_day or day)
        spans = faults.list_machine_spans(connection, machine.id, *plotted_days)
        categories = faults.FaultQueries(connection, formatter).load_categories(MAX_LISTED_FAULTS, machine.id)
        previous_day, _ = coverage.get_adjacent_days(connection, months[0][0], [building])
        _, next_day = coverage.get_adjacent_days(connection, months[-1][-1], [building])
        plot = RETIRED_PLOT
        if not is_retired:
            plot = build_plot(
                cubes,
                machine,
                plotted_days,
                lambda trend: figures.build_equipment_figure(formatter, machine, trend, spans),
            )
        needs_setup = not last_analysed_day and not is_retired
        return context.render(
            "machine.html",
            status,
            machine=machine,
            is_retired=is_retired,
            last_analysed_day=last_analysed_day,
            query=query,
            day=day,
            months=months,
            spans=spans,
            previous_day=previous_day,
            next_day=next_day,
            statuses=coverage.load_day_statuses(connection, [machine.id], months[0][0], months[-1][-1]),
            plot=plot,
            categories=categories,
            repairs=repairs.get_latest_repairs(connection, categories["faults"].faults),
            training=models.load_training_summary(connection, machine.id),
            setup_step=find_setup_step(connection, cubes, [machine]) if needs_setup else None,
            form=form,
            error=error,
        )


def _list_calendar_months(day: date, latest_day: date) -> list[list[date]]:
    """Return the days of the months to show with `day`.

    Groups of months count back from `latest_day`, so that selecting a visible day does not shift them.
    """
    selected_index, latest_index = (12 * each.year + each.month - 1 for each in (day, latest_day))
    last_index = latest_index - (latest_index - selected_index) // CALENDAR_MONTHS * CALENDAR_MONTHS
    months = [
        (index // 12, index % 12 + 1) for index in range(last_index - CALENDAR_MONTHS + 1, last_index + 1)
    ]
    return [
        [date(*month, 1 + offset) for offset in range(calendar.monthrange(*month)[1])] for month in months
    ]


@router.post("/machines/{building}/{name}/sensitivity", dependencies=CSRF_PROTECTED)
def set_sensitivity(context: Editor, building: str, name: str, fields: FormFields) -> Response:
    try:
        text = fields.get("sensitivity")
        # EquipmentConfig applies the same range as in portfolio.toml.
        value = EquipmentConfig.model_validate({"sensitivity": text}).sensitivity if text else None
    except FORM_ERRORS as error:
        return _render_machine(context, building, name, fields, *describe_error(error))
    with context.database.write() as connection:
        machine = _require_machine(context, connection, building, name)
        follow_up.set_sensitivity(connection, machine.id, value, context.actor)
    return context.redirect("machines", machine.id, fragment="sensitivity")
