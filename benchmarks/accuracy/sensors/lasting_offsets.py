"""±3 K on one air temperature of a field unit, from an afternoon in mid-record to the end of the record."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.accuracy.sensors.in_memory import (
    collect_evidence,
    compute_offset_mask,
    select_offset_findings,
    track_faults,
    train_model,
)
from benchmarks.accuracy.sensors.protocol import FIELD_CONFIG, TEMPERATURES, get_data_directory, load_days
from portfolio.analysis.evaluation.fault_injection import inject_offset
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import DayWindow

OFFSET_K, ONSET_HOUR = 3.0, 14
GRACE_DAYS, MIN_COVERAGE = 4, 0.8  # named: a bias covers 80% of the samples from the fifth day on

type Unit = tuple[Equipment, list[DayWindow]]


def generate_units() -> Iterator[Unit]:
    """Yield the field units with two or more indoor air temperatures, without which no balance exists."""
    config = get_data_directory() / "fleet" / "portfolio.toml"
    for machine_id, pattern in (
        ("school/s-7", "S?7_*"),
        ("turin/ahu", "turin-*"),
        ("ottawa/ahu1", "ottawa-ahu1*"),
        ("ottawa/ahu2", "ottawa-ahu2*"),
    ):
        yield load_days(config, machine_id, f"fleet/exports/{pattern}")
    yield load_days(FIELD_CONFIG, "pnnl/ahu", "field/pnnl-ahu.csv")
    yield load_days(FIELD_CONFIG, "office/ahu7", "field/ahu7.csv")


def score_unit(machine: Equipment, days: Sequence[DayWindow]) -> list[bool]:
    """Print each case of one unit, and return whether each was named. The model precedes the onset."""
    points = [point for point in TEMPERATURES[:3] if point in machine.sensors]
    days = [day for day in days if np.isfinite(day.without_lookback[points[0]]).any()]
    before, after = days[: len(days) // 2], days[len(days) // 2 :]
    model, onset = train_model(machine, before), after[0].start + ONSET_HOUR * 3600
    earlier_evidence, outcomes = collect_evidence(machine, before, model), []
    print(f"{machine.id}, from {after[0].date} ({len(after)} days):", flush=True)
    for point in points:
        for offset in (OFFSET_K, -OFFSET_K):
            faulty = [inject_offset(day, point, offset * (day.trend.times >= onset)) for day in after]
            evidence = earlier_evidence | collect_evidence(machine, faulty, model)
            findings = track_faults([machine], {machine.name: evidence})[machine.name]
            masks = [
                compute_offset_mask(findings[day.date], point, trend.times[np.isfinite(trend[point])])
                for day in after
                if (day.date - after[0].date).days >= GRACE_DAYS and (trend := day.without_lookback)
            ]
            coverage = np.concatenate(masks).mean()
            blamed = {f.component for day in findings.values() for f in select_offset_findings(day)} - {point}
            outcomes.append(bool(coverage >= MIN_COVERAGE))
            print(f"  {point} {offset:+.0f} K: {coverage:.0%} covered; also blamed: {sorted(blamed)}")
    return outcomes


def main() -> None:
    outcomes = [outcome for unit in generate_units() for outcome in score_unit(*unit)]
    print(f"Named: {sum(outcomes)} of {len(outcomes)} (target ≥ 90% where a corroborating signal exists)")


if __name__ == "__main__":
    main()
