"""Turns daily results into faults with stable ids. Pure functions on rows of `fault` and `fault_day`."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import count, filterfalse
from typing import Any

from portfolio.core.findings import DailyResult, Finding
from portfolio.storage.database.column_types import nan_to_none, to_utc_datetime

FaultSnapshot = dict[str, Any]  # a row of `fault` or `fault_day`, by column name


@dataclass(frozen=True)
class BuildingDayResults:
    day: date
    untracked_ids: frozenset[str]  # machines without a result, whose faults stay as they were
    results: Mapping[str, DailyResult]  # by machine id; only those with a finding or an open fault


def build_diagnosis_columns(finding: Finding) -> dict[str, Any]:
    copied_fields = ("kind", "component", "fault", "confidence", "why", "action")
    return {name: getattr(finding, name) for name in copied_fields} | {
        "start_time": to_utc_datetime(finding.start),
        "end_time": to_utc_datetime(finding.end),
        "magnitude": nan_to_none(finding.magnitude),
        "alternative": finding.alternative and str(finding.alternative),
    }


def compute_snapshots(
    building: str, previous: Iterable[FaultSnapshot], days: Sequence[BuildingDayResults]
) -> list[FaultSnapshot]:
    """Return a snapshot of each fault after each of `days` on which it was detected, open or cleared.

    `previous` holds the snapshots from before the first of `days`, in order.
    """
    latest = {snapshot["key"]: snapshot for snapshot in previous}
    open_keys = {key for key, snapshot in latest.items() if snapshot["is_open"]}
    snapshots = []
    for day in days:
        findings: dict[str, list[tuple[str, Finding]]] = defaultdict(list)
        for machine_id, result in day.results.items():
            for span in result.spans:
                findings[span.key].append((machine_id, span.finding))
        keys = sorted(open_keys | findings.keys())
        open_keys = {key for key in open_keys if day.untracked_ids.issuperset(latest[key]["machines"])}
        open_keys |= {key for result in day.results.values() for key in result.open_keys} & set(keys)
        for key in keys:
            if key in findings:
                latest[key] = _update_snapshot(latest.get(key), day.day, findings[key])
            state = {"building": building, "key": key, "day": day.day, "is_open": key in open_keys}
            latest[key] = latest[key] | state
            snapshots.append(latest[key])
    return snapshots


def _update_snapshot(
    previous: FaultSnapshot | None, day: date, machine_findings: Sequence[tuple[str, Finding]]
) -> FaultSnapshot:
    findings = [finding for _, finding in machine_findings]
    if previous and all(finding.presumed for finding in findings):
        return previous | {"end_time": to_utc_datetime(max(finding.end for finding in findings))}
    start_time = to_utc_datetime(min(finding.start for finding in findings))
    previous = previous or {"machines": [], "first_day": day, "days_seen": 0, "start_time": start_time}
    machine_ids = sorted({*previous["machines"], *(machine_id for machine_id, _ in machine_findings)})
    impacts = [finding.impact for finding in findings if finding.impact]
    cost = _sum_known_values(impact.cost for impact in impacts)
    return build_diagnosis_columns(max(findings, key=lambda finding: (finding.end, finding.confidence))) | {
        "machine": machine_ids[0],
        "machines": machine_ids,
        "start_time": previous["start_time"],
        "first_day": previous["first_day"],
        "last_day": day,
        "days_seen": previous["days_seen"] + 1,
        "daily_cost": cost,
        "degree_hours": _sum_known_values(impact.degree_hours for impact in impacts),
        "hours_off_setpoint": _sum_known_values(impact.hours_off_setpoint for impact in impacts),
        "total_cost": _sum_known_values([previous.get("total_cost"), cost]),
    }


def _sum_known_values(values: Iterable[float | None]) -> float | None:
    """Return None, not zero, if no value is known."""
    known_values = [value for value in map(nan_to_none, values) if value is not None]
    return sum(known_values) if known_values else None


def derive_fault_id(building: str, key: str, salt: int = 0) -> str:
    return hashlib.sha256(f"{building}\0{key}\0{salt}".encode()).hexdigest()[:16]


def assign_fault_ids(
    new: Sequence[FaultSnapshot], replaced: Sequence[FaultSnapshot], is_taken: Callable[[str], bool]
) -> dict[str, str]:
    """Return an id for each of the `new` faults, by key.

    A key changes if a rerun moves the fault's first day, or if its machine was renamed. The fault then
    inherits the id, and so the follow-up, of the `replaced` fault that matches it best.
    """
    replaced_ids = {old["key"]: old["id"] for old in replaced}
    ids = {fault["key"]: replaced_ids[fault["key"]] for fault in new if fault["key"] in replaced_ids}
    used_ids = set(ids.values())
    unmatched = [old for old in replaced if old["id"] not in used_ids]
    for fault, old in rank_matching_pairs([fault for fault in new if fault["key"] not in ids], unmatched):
        if fault["key"] not in ids and old["id"] not in used_ids:
            ids[fault["key"]] = old["id"]
            used_ids.add(old["id"])
    for fault in new:
        if fault["key"] not in ids:
            candidates = (derive_fault_id(fault["building"], fault["key"], salt) for salt in count())
            ids[fault["key"]] = next(filterfalse(is_taken, candidates))
    return ids


def rank_matching_pairs(
    new: Sequence[FaultSnapshot], old: Sequence[FaultSnapshot]
) -> list[tuple[FaultSnapshot, FaultSnapshot]]:
    """Return the (new, old) pairs that share a kind, a component, a machine and a day, best match first."""
    old_by_component = defaultdict(list)
    for fault in old:
        old_by_component[fault["kind"], fault["component"]].append(fault)
    pairs = [
        (new_fault, old_fault)
        for new_fault in new
        for old_fault in old_by_component[new_fault["kind"], new_fault["component"]]
        if new_fault["first_day"] <= old_fault["last_day"]
        and old_fault["first_day"] <= new_fault["last_day"]
        and not set(new_fault["machines"]).isdisjoint(old_fault["machines"])
    ]
    return sorted(pairs, key=lambda pair: _compute_match_rank(*pair))


def _compute_match_rank(new: FaultSnapshot, old: FaultSnapshot) -> tuple[bool, bool, timedelta, str]:
    # Users have been working on the fault that was listed, not on one withdrawn earlier.
    overlap = min(new["end_time"], old["end_time"]) - max(new["start_time"], old["start_time"])
    return old["state"] == "withdrawn", new["fault"] != old["fault"], -overlap, old["id"]
