"""Open faults and waste by month."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection, case, func, select

from portfolio.reporting.queries.faults import select_category
from portfolio.storage.database.follow_up_schema import follow_up, follow_up_event
from portfolio.storage.database.schema import STATUSES, building_day, fault_day, job

MONTH_COUNT = 12


@dataclass(frozen=True)
class MonthlyTotals:
    """Means over the analysed days of one month. They are None if no day was analysed."""

    month: date
    day_count: int = 0
    open_fault_count: float | None = None
    daily_cost: float | None = None  # also None if no fault had a price
    assessed_fraction: float | None = None  # of equipment-days


def get_results_version(connection: Connection) -> Hashable:
    """Return a value that changes whenever a job ends or the set of false alarms changes."""
    last_job_end = select(func.max(job.c.finished_at)).scalar_subquery()
    event = follow_up_event.c
    last_feedback_id = select(func.max(event.id)).where(
        event.action.in_(("false_alarm", "reopen", "repaired"))
    )
    return tuple(connection.execute(select(last_job_end, last_feedback_id.scalar_subquery())).one())


def load_monthly_totals(
    connection: Connection, last_day: date, buildings: Collection[str]
) -> list[MonthlyTotals]:
    """Return up to `MONTH_COUNT` months ending on `last_day`, from the first with an analysed day."""
    last_index = 12 * last_day.year + last_day.month - 1
    months = [
        date(index // 12, index % 12 + 1, 1) for index in range(last_index - MONTH_COUNT + 1, last_index + 1)
    ]
    statuses = building_day.c
    coverage_query = select(
        statuses.day,
        func.sum(statuses.healthy + statuses.faulty + statuses.off).label("assessed_count"),
        func.sum(sum(statuses[name] for name in STATUSES)).label("machine_count"),
    ).where(statuses.day.between(months[0], last_day))
    false_alarm_ids = select(follow_up.c.fault_id).where(follow_up.c.status == "false_alarm")
    fault_query = select(
        fault_day.c.day,
        func.count(case((fault_day.c.is_open, 1))).label("open_count"),
        # `daily_cost` is that of the last detection, so it counts only on that day.
        func.sum(case((fault_day.c.last_day == fault_day.c.day, fault_day.c.daily_cost))).label("cost"),
    ).where(
        fault_day.c.day.between(months[0], last_day),
        select_category(fault_day) == "faults",
        fault_day.c.fault_id.not_in(false_alarm_ids),
    )
    if buildings:
        coverage_query = coverage_query.where(statuses.building.in_(buildings))
        fault_query = fault_query.where(fault_day.c.building.in_(buildings))
    faults_by_day = {row.day: row for row in connection.execute(fault_query.group_by(fault_day.c.day))}
    days_by_month = defaultdict(list)
    for row in connection.execute(coverage_query.group_by(statuses.day)):
        days_by_month[row.day.replace(day=1)].append(row)

    def summarize_month(month: date) -> MonthlyTotals:
        days = days_by_month.get(month, [])
        if not (machine_count := sum(day.machine_count for day in days)):
            return MonthlyTotals(month)
        faults = [faults_by_day[day.day] for day in days if day.day in faults_by_day]
        costs = [row.cost for row in faults if row.cost is not None]
        return MonthlyTotals(
            month,
            len(days),
            sum(row.open_count for row in faults) / len(days),
            sum(costs) / len(days) if costs else None,
            sum(day.assessed_count for day in days) / machine_count,
        )

    return [summarize_month(month) for month in months if month >= min(days_by_month, default=date.max)]
