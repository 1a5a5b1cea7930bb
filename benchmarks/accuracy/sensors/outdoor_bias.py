"""MZVAV-1's outdoor sensor biases, without labels. Each season's baseline is the other's healthy week."""

import csv
from collections import defaultdict
from datetime import date

from benchmarks.accuracy.sensors.in_memory import analyse_days, train_model
from benchmarks.accuracy.sensors.protocol import FIELD_CONFIG, get_data_directory, load_days
from portfolio.core.points import OUTDOOR_AIR_TEMP

MIN_NAMED_SECONDS = 1800
SUNDAY = 6  # the unit is off
TARGETS = {4: "≥ 97%", 2: "≥ 90%", 1: "≥ 50%"}


def main() -> None:
    with (get_data_directory() / "lbnl-2020-mzvav-1" / "labels.csv").open() as file:
        sizes = {date.fromisoformat(row["day"]): abs(int(row["magnitude"])) for row in csv.DictReader(file)}
    machine, days = load_days(
        FIELD_CONFIG.with_name("mzvav-1.toml"), "pnnl/mzvav-1", "lbnl-2020-mzvav-1/*.gz"
    )
    days = [day for day in days if day.date in sizes]
    winter, summer = [day for day in days if day.date.month < 6], [day for day in days if day.date.month >= 6]
    is_named, has_other_cause, is_flagged = defaultdict(list), [], []
    for scored, other in ((winter, summer), (summer, winter)):
        model = train_model(machine, [day for day in other if not sizes[day.date]], is_baseline=True)
        for day, findings in analyse_days(machine, scored, model).items():
            if day.weekday() == SUNDAY:
                continue
            causes = [finding for finding in findings if finding.kind in ("sensor", "mechanical")]
            if not sizes[day]:
                is_flagged.append(bool(causes))
                continue
            seconds = sum(
                finding.end - finding.start for finding in causes if finding.component == OUTDOOR_AIR_TEMP
            )
            is_named[sizes[day]].append(seconds >= MIN_NAMED_SECONDS)
            has_other_cause.append(any(finding.component != OUTDOOR_AIR_TEMP for finding in causes))
    for size, target in TARGETS.items():
        print(f"±{size} K: {sum(is_named[size])} of {len(is_named[size])} days named (target {target})")
    print(f"Another sensor or mechanical cause: {sum(has_other_cause)} of {len(has_other_cause)} days (≤ 3%)")
    print(f"Healthy days with such a cause: {sum(is_flagged)} of {len(is_flagged)} (at most one)")


if __name__ == "__main__":
    main()
