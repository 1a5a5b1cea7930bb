"""Removes the offsets that the calibration audit corroborates from a baseline, before a model learns it.

The model then describes the true temperatures. The daily analysis therefore reports the offset from the
first day on, and a recalibration ends the fault instead of looking like a new one.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import islice

from portfolio.analysis.baseline_selection import MAX_BASELINE_DAYS, MAX_INITIAL_DAYS, DayReader
from portfolio.analysis.evaluation.fault_injection import inject_offset
from portfolio.analysis.preprocessing.prepared_day import prepare_day
from portfolio.analysis.sensors.audit import SensorAudit, audit_calibration
from portfolio.core.equipment import Equipment
from portfolio.core.findings import SensorScore
from portfolio.core.timeseries import DayWindow


@dataclass(frozen=True)
class AuditedBaseline:
    days: list[DayWindow]  # with the corroborated offsets subtracted
    audits: list[SensorAudit]


def select_audited_baseline(
    machine: Equipment,
    dates: Sequence[date],
    read_day: DayReader,
    select_baseline: Callable[[DayReader], list[DayWindow]],
    confirmed_dates: Collection[date],
) -> AuditedBaseline:
    """Select a baseline with `select_baseline`, audit it, and subtract the corroborated offsets.

    An offset can make healthy days look faulty, so an automatic baseline is selected with the offsets of the
    first days already subtracted. `confirmed_dates`, which a user declared healthy, are left as they are.
    """
    is_automatic = machine.baseline is None and machine.type.select_relations is not None
    first_days = map(read_day, dates[:MAX_BASELINE_DAYS] if is_automatic else ())
    trial_offsets = get_corroborated_offsets(_audit_days(machine, first_days, MAX_INITIAL_DAYS))
    days = select_baseline(lambda day: subtract_offsets(read_day(day), trial_offsets))
    if trial_offsets:
        days = [read_day(day.date) for day in days]
    audits = _audit_days(machine, days)
    if (
        trial_offsets.keys() - get_corroborated_offsets(audits).keys()
    ):  # the offset began after the selected days
        days = select_baseline(read_day)
        audits = _audit_days(machine, days)
    offsets = get_corroborated_offsets(audits)
    days = [day if day.date in confirmed_dates else subtract_offsets(day, offsets) for day in days]
    return AuditedBaseline(days, audits)


def subtract_offsets(day: DayWindow, offsets: Mapping[str, float]) -> DayWindow:
    for point, offset in offsets.items():
        day = inject_offset(day, point, -offset)
    return day


def add_audits(scores: Sequence[SensorScore], audits: Sequence[SensorAudit]) -> tuple[SensorScore, ...]:
    """Copy each sensor's audit into its score."""
    fields = {
        audit.point: {
            "calibration_offset": audit.offset,
            "calibration_std": audit.std,
            "calibration_note": audit.note,
        }
        for audit in audits
    }
    default = {"calibration_note": "No physical balance is known for this sensor."}
    return tuple(score.replace(**fields.get(score.point, default)) for score in scores)


def _audit_days(
    machine: Equipment, days: Iterable[DayWindow], max_count: int | None = None
) -> list[SensorAudit]:
    blocks = filter(len, (prepare_day(machine, day, {}).blocks for day in days))
    return audit_calibration(machine, list(islice(blocks, max_count)))


def get_corroborated_offsets(audits: Sequence[SensorAudit]) -> dict[str, float]:
    return {audit.point: audit.offset for audit in audits if audit.is_corroborated and audit.offset}
