"""Training and both analysis stages in memory, for protocols with many variants of one record."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import batched

import numpy as np

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.tracking.building_update import BuildingState, update_building_faults
from portfolio.core.equipment import Building, Equipment
from portfolio.core.findings import Finding
from portfolio.core.timeseries import DayWindow
from portfolio_models.sensors.training import EquipmentModel, assess_with_model, train_equipment_model

BATCH_DAYS = 32


def train_model(
    machine: Equipment, days: Sequence[DayWindow], is_baseline: bool = False
) -> EquipmentModel | None:
    """Train on `days`: as the configured baseline, or with the product choosing among them."""
    if is_baseline:
        spans = tuple(
            (datetime.fromtimestamp(d.start, UTC), datetime.fromtimestamp(d.end, UTC)) for d in days
        )
        machine = replace(machine, baseline=spans)
    days_by_date = {day.date: day for day in days}
    return train_equipment_model(machine, list(days_by_date), days_by_date.__getitem__).model


def collect_evidence(
    machine: Equipment, days: Sequence[DayWindow], model: EquipmentModel | None
) -> dict[date, Evidence]:
    return {
        day.date: assessment.evidence
        for batch in batched(days, BATCH_DAYS, strict=False)
        for day, assessment in zip(batch, assess_with_model(machine, batch, model), strict=True)
    }


def track_faults(
    machines: Sequence[Equipment], evidence: Mapping[str, Mapping[date, Evidence]]
) -> dict[str, dict[date, list[Finding]]]:
    """Run stage 2 for one building. `evidence` and the result are by machine name, then date."""
    building, state = Building(machines[0].building, machines[0].timezone, tuple(machines)), BuildingState()
    findings: dict[str, dict[date, list[Finding]]] = {name: {} for name in evidence}
    for day in sorted({day for by_date in evidence.values() for day in by_date}):
        today = {name: by_date[day] for name, by_date in evidence.items() if day in by_date}
        results, state = update_building_faults(building, day, today, state)
        for name, result in results.items():
            findings[name][day] = [span.finding for span in result.spans]
    return findings


def analyse_days(
    machine: Equipment, days: Sequence[DayWindow], model: EquipmentModel | None
) -> dict[date, list[Finding]]:
    return track_faults([machine], {machine.name: collect_evidence(machine, days, model)})[machine.name]


def select_offset_findings(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.fault in ("bias", "drift")]


def compute_offset_mask(findings: Sequence[Finding], point: str, times: np.ndarray) -> np.ndarray:
    """Mark the `times` that lie within a bias or drift of `point`."""
    intervals = [(f.start, f.end) for f in select_offset_findings(findings) if f.component == point]
    return np.any([np.zeros(len(times), bool), *((times >= a) & (times < b) for a, b in intervals)], axis=0)
