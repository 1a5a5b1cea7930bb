"""One day's totals and lists, shared by the fleet page, the report and the digest."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import Row

from portfolio.reporting.queries import coverage
from portfolio.reporting.queries.faults import FaultQueries, Section
from portfolio.reporting.queries.repairs import Repair, RepairList, get_latest_repairs, load_recent_repairs


@dataclass(frozen=True)
class DailySummary:
    day: date
    sections: dict[str, Section]
    withdrawn: Section
    status_counts: coverage.StatusCounts
    skip_reasons: Sequence[Row[Any]]
    recent_repairs: RepairList
    repairs_by_fault: dict[str, Repair]  # for the faults in `sections`

    @property
    def machine_count(self) -> int:
        return sum(self.status_counts.values())

    @property
    def unassessed_count(self) -> int:
        return sum(self.status_counts[status] for status in coverage.UNASSESSED_STATUSES)

    @property
    def other_reason_count(self) -> int:
        """The number of machines whose reason for not being assessed is not in `skip_reasons`."""
        listed_count = sum(reason.machine_count for reason in self.skip_reasons)
        return max(self.unassessed_count - self.status_counts[coverage.NOT_ANALYSED] - listed_count, 0)

    @property
    def daily_cost(self) -> float | None:
        """The daily cost of the open faults that have a price; None if none has."""
        costs = [section.daily_cost for section in self._open_sections if section.daily_cost is not None]
        return sum(costs) if costs else None

    @property
    def priced_count(self) -> int:
        return sum(section.priced_count for section in self._open_sections)

    @property
    def _open_sections(self) -> tuple[Section, Section]:
        return self.sections["new"], self.sections["continuing"]


def load_daily_summary(
    queries: FaultQueries, day: date, limit: int, offset: int = 0, side_list_limit: int | None = None
) -> DailySummary:
    """Load `day` with `limit` faults of each section from `offset`.

    The lists of repairs, reasons and withdrawn faults have `side_list_limit` entries (default: `limit`).
    """
    connection, buildings = queries.connection, queries.filters.building
    side_list_limit = side_list_limit or limit
    sections = queries.load_sections(day, limit, offset)
    listed_faults = [fault for section in sections.values() for fault in section.faults]
    return DailySummary(
        day=day,
        sections=sections,
        withdrawn=queries.load_withdrawn(day, side_list_limit),
        status_counts=coverage.count_statuses(connection, queries.formatter.config, day, buildings),
        skip_reasons=coverage.list_skip_reasons(connection, day, buildings, side_list_limit),
        recent_repairs=load_recent_repairs(connection, day, buildings, side_list_limit),
        repairs_by_fault=get_latest_repairs(connection, listed_faults, day),
    )
