"""Stage 2: derives a building's coverage, faults and corrections from its evidence, in day order."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from sqlalchemy import Connection, Row

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.accommodation import reconstruct_series
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.core.equipment import Building
from portfolio.core.findings import Correction, Coverage, DailyResult
from portfolio.storage.results import catalog, evidence, queries
from portfolio.storage.results.writer import ResultWriter
from portfolio_workers.error_messages import DATABASE_ERRORS, format_error
from portfolio_workers.pipeline.planning import get_local_date
from portfolio_workers.runtime.task_context import TaskContext

log = logging.getLogger(__name__)


@dataclass
class TrackingOutcome:
    failures: dict[str, str] = field(default_factory=dict)  # the error, by machine id
    notes: list[str] = field(default_factory=list)


def track_building_faults(context: TaskContext, buildings: Sequence[Building]) -> TrackingOutcome:
    """Update each building's results from its pending evidence, in one transaction per building."""
    outcome = TrackingOutcome()
    for building in buildings:
        with context.database.write() as connection:
            evidence.lock_buildings(connection, [building.name], shared=False)
            context.lease.check(connection)
            pending = evidence.get_pending_start_dates(connection, context.lease.job_id, building.name)
            if first_day := pending.get(building.name):
                today = get_local_date(building.timezone, context.now)
                _track_from_day(connection, building, first_day, today, outcome)
    return outcome


def _track_from_day(
    connection: Connection, building: Building, first_day: date, today: date, outcome: TrackingOutcome
) -> None:
    writer = ResultWriter(connection, building, first_day)
    state = BuildingState.model_validate_json(writer.initial_state or "{}")
    machine_ids, last_data_day = [machine.id for machine in building.machines], None
    for day, rows in evidence.stream_evidence_by_day(connection, machine_ids, first_day):
        try:
            results, corrections, state = _track_day(connection, building, day, rows, state)
        except DATABASE_ERRORS:
            raise
        except Exception as error:
            log.info("fault tracking failed", exc_info=True, extra={"building": building.name, "day": day})
            failed_result = DailyResult(coverage=Coverage(status="failed", reason=format_error(error)))
            results, corrections = {row.machine: failed_result for row in rows}, []
            outcome.failures |= dict.fromkeys(results, format_error(error))
        writer.add_day(day, results, {row.machine: row.model_id for row in rows}, state.model_dump_json())
        for machine_id, correction in corrections:
            writer.add_correction(machine_id, day, correction)
        if day <= today and any(row.revision not in (None, evidence.NO_DATA_REVISION) for row in rows):
            last_data_day = day
    writer.finish()
    if last_data_day:
        catalog.advance_latest_day(connection, building.name, last_data_day)
    outcome.notes += [
        f"{fault['machine']}: fault {fault['id']} ({fault['component']} {fault['fault']}, from "
        f"{fault['first_day']}) is no longer found; it stays listed as withdrawn, with its follow-up"
        for fault in writer.withdrawn_faults
    ]


def _track_day(
    connection: Connection, building: Building, day: date, rows: Sequence[Row[Any]], state: BuildingState
) -> tuple[dict[str, DailyResult], list[tuple[str, Correction]], BuildingState]:
    """Return the results and corrections of one day by machine id, and the state after it."""
    rows_by_name = {row.machine.removeprefix(f"{building.name}/"): row for row in rows}
    evidence_by_name = {name: Evidence.model_validate_json(row.body) for name, row in rows_by_name.items()}
    results_by_name, state = update_building_faults(building, day, evidence_by_name, state)
    results, corrections = {}, []
    for name, row in rows_by_name.items():
        result = results_by_name[name]
        own_corrections = _compute_corrections(connection, row, evidence_by_name[name], result)
        corrections += [(row.machine, correction) for correction in own_corrections]
        if row.error:  # an earlier attempt's findings remain, but the day must not count as assessed
            result = result.replace(coverage=Coverage(status="failed", reason=row.error))
        results[row.machine] = result
    return results, corrections, state


def _compute_corrections(
    connection: Connection, row: Row[Any], day_evidence: Evidence, result: DailyResult
) -> Iterator[Correction]:
    findings = [span.finding for span in result.spans]
    if points := {finding.component for finding in findings if finding.kind == "sensor"}:
        for series, _ in queries.stream_series_days(connection, row.machine, row.day, row.day, points):
            if correction := reconstruct_series(series, day_evidence, findings):
                yield correction
