"""Mechanical faults and biased control sensors on the LBNL units, through the product's pipeline."""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from benchmarks.accuracy.ahu.protocol import (
    LBNL_2020,
    SDAHU_BIASED,
    SDAHU_MECHANICAL,
    Case,
    Result,
    analyse_cases,
    build_cross_validation_cases,
    drop_fan_speed,
    load_lbnl_2020,
    load_sdahu,
    select_even_months,
)
from benchmarks.support.peers import runner
from portfolio.analysis.evaluation.label_metrics import get_flagged_component, score_labelled_days
from portfolio.core import points as p
from portfolio.core.findings import Finding
from portfolio.core.timeseries import DayWindow

DETECTION_PROTOCOLS = ("lbnl-2020, cold", "lbnl-2020, warm", "sdahu, cold", "sdahu, warm")
NO_FAN_SPEED_SUFFIX = ", no fan speed"
REPAIR_DATE = date(2018, 7, 1)
# The least differences from the healthy file by which a faulty day is observable.
OBSERVABLE_DIFFERENCES = {p.SUPPLY_AIR_TEMP: 0.5, p.MIXED_AIR_TEMP: 0.5, p.COOLING_VALVE_COMMAND: 0.03}
MAX_OFFSET_ERROR_K = 1.0


def build_protocols() -> dict[str, list[Case]]:
    lbnl = [load_lbnl_2020(name) for name in LBNL_2020]
    single_duct, biased = (
        [load_sdahu(file) for file in files] for files in ([*SDAHU_MECHANICAL, "healthy"], SDAHU_BIASED)
    )
    groups = {
        "lbnl-2020, cold": lbnl,
        "lbnl-2020, warm": [fold for case in lbnl for fold in build_cross_validation_cases(case)],
        "sdahu, cold": single_duct,
        "sdahu, warm": [select_even_months(case) for case in single_duct],
        "biased, warm": [select_even_months(case) for case in biased],
    }
    groups |= {
        title + NO_FAN_SPEED_SUFFIX: [drop_fan_speed(case) for case in cases]
        for title, cases in groups.items()
    }
    repairs = [select_even_months(_apply_repair(case)) for case in single_duct[:-1] + biased]
    return groups | {"biased, cold": biased, "repair": repairs}


def _apply_repair(case: Case) -> Case:
    after = [day for day in load_sdahu("healthy").days if day.date >= REPAIR_DATE]
    return replace(case, days=[day for day in case.days if day.date < REPAIR_DATE] + after)


def format_detection_row(title: str, cases: Sequence[Case], results: Sequence[Result]) -> str:
    labels = [label for case in cases for label in case.labels]
    findings = {
        (label.equipment, label.day): result.findings[label.day]
        for case, result in zip(cases, results, strict=True)
        for label in case.labels
        if label.day in result.findings
    }
    scores = score_labelled_days(labels, findings)
    symptom_day_counts = Counter(
        label.kind is not None
        for label in labels
        if any(
            finding.kind in ("mechanical", "performance") and finding.fault != "unexplained_change"
            for finding in findings.get((label.equipment, label.day), ())
        )
    )
    assessed_ratio = sum(one.assessed_hours for one in results) / sum(one.running_hours for one in results)
    counts = _format_counts(
        scores.caught_days, scores.faulty_days, scores.false_alarm_days, scores.healthy_days
    )
    with_symptoms = f"{symptom_day_counts[True]} faulty, {symptom_day_counts[False]} healthy"
    return f"{title:<32}{counts}{scores.right_component or 0:>11.0%}{assessed_ratio:>10.0%}   {with_symptoms}"


def format_peer_detection_row(peer: runner.Peer, cases: Sequence[Case]) -> str:
    faulty = np.array(
        [label.kind is not None for case in cases for label in sorted(case.labels, key=lambda x: x.day)]
    )
    flags = np.concatenate(
        [runner.flag_days(peer, [day.without_lookback for day in case.days]) for case in cases]
    )
    counts = _format_counts(flags[faulty].sum(), faulty.sum(), flags[~faulty].sum(), (~faulty).sum())
    return f"  {peer:<30}{counts}"


def _format_counts(caught: int, faulty: int, alarms: int, healthy: int) -> str:
    return f"{f'{caught} of {faulty} ({caught / faulty:.0%})':>18}{f'{alarms} of {healthy}':>12}"


def format_wrong_kind_rate(cases: Sequence[Case], results: Sequence[Result], kind: str) -> str:
    """Format the share of faulty days on which a fault of `kind`, the wrong one, is reported."""
    days = [
        result.findings.get(label.day, [])
        for case, result in zip(cases, results, strict=True)
        for label in case.labels
        if label.kind
    ]
    wrong = sum(get_flagged_component(findings, [kind]) is not None for findings in days)
    return f"{wrong} of {len(days)} ({wrong / len(days):.0%})"


def format_closed_loop_result(case: Case, result: Result, bias: float) -> str:
    days = [
        [f for f in result.findings.get(label.day, []) if f.component == p.SUPPLY_AIR_TEMP]
        for label in case.labels
    ]
    offsets = np.array(
        [_get_offset(findings) for findings in days if get_flagged_component(findings, ["sensor"])]
    )
    accurate_day_count = (abs(offsets - bias) <= MAX_OFFSET_ERROR_K).sum()
    estimate = f"median offset {np.median(offsets):+.1f} K" if len(offsets) else "no offset"
    ratio = accurate_day_count / len(days)
    accuracy = f"within {MAX_OFFSET_ERROR_K:g} K on {accurate_day_count} ({ratio:.0%})"
    return f"named on {len(offsets)} of {len(days)} days, {accuracy}; {estimate}"


def _get_offset(findings: Sequence[Finding]) -> float:
    return max(findings, key=lambda finding: finding.end - finding.start).magnitude or np.nan


def format_repair_result(file: str, result: Result) -> str:
    """Format how long the fault is reported after its repair, in days on which it would be observable."""
    component = load_sdahu(file).labels[0].component
    named = {
        day for day, findings in result.findings.items() if any(f.component == component for f in findings)
    }
    if not any(day < REPAIR_DATE for day in named):
        return "never found"
    last, healthy = max(named), {day.date: day for day in load_sdahu("healthy").days}
    late = [d for d in load_sdahu(file).days if REPAIR_DATE <= d.date <= last and d.date in result.findings]
    observable_count = sum(_is_observable(day, healthy[day.date], file in SDAHU_BIASED) for day in late)
    return (
        f"last reported on {last}, {len(late)} days after the repair, {observable_count} of them observable"
    )


def _is_observable(faulty: DayWindow, healthy: DayWindow, biased: bool) -> bool:
    """From the files alone: a bias shows when the valve shuts, and a part when it moves air or valve."""
    if biased:
        return bool(
            (faulty.without_lookback[p.COOLING_VALVE_COMMAND] < 0.01).sum() * faulty.trend.step >= 3600
        )
    return any(
        np.nanmean(abs(faulty.without_lookback[name] - healthy.without_lookback[name])) > limit
        for name, limit in OBSERVABLE_DIFFERENCES.items()
    )


def print_detection(groups: Mapping[str, Sequence[Case]], results: Mapping[str, Sequence[Result]]) -> None:
    print(
        f"{'':<32}{'faulty caught':>18}{'false alarms':>14}{'component':>10}{'assessed':>9}   with symptoms"
    )
    for title in groups:
        if title.startswith(DETECTION_PROTOCOLS):
            print(format_detection_row(title, groups[title], results[title]))


def print_details(groups: Mapping[str, Sequence[Case]], results: Mapping[str, Sequence[Result]]) -> None:
    for title in DETECTION_PROTOCOLS[::2]:
        print(f"\nPeers on {title}")
        for peer in ("camber", "open-fdd"):
            print(format_peer_detection_row(peer, groups[title]))
    print("\nThe wrong kind of fault (target ≤ 10% each)")
    for title in groups:
        if title.startswith(("sdahu", "biased")):
            kind = "sensor" if title.startswith("sdahu") else "mechanical"
            print(
                f"  {title:<30}{kind} fault on {format_wrong_kind_rate(groups[title], results[title], kind)}"
            )
    print("\nClosed loop (target: the supply sensor on ≥ 80% of days, its offset within 1 K)")
    for suffix in ("", NO_FAN_SPEED_SUFFIX):
        title = f"biased, warm{suffix}"
        for (file, bias), case, result in zip(
            SDAHU_BIASED.items(), groups[title], results[title], strict=True
        ):
            print(f"  {file + suffix:<38}{format_closed_loop_result(case, result, bias)}")
    print(f"\nRepair on {REPAIR_DATE} (target: closed within three days that could show it)")
    for file, result in zip([*SDAHU_MECHANICAL, *SDAHU_BIASED], results["repair"], strict=True):
        print(f"  {file:<26}{format_repair_result(file, result)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detection-only", action="store_true", help="skip the variants, peers and repairs")
    is_detection_only = parser.parse_args().detection_only
    groups = build_protocols()
    if is_detection_only:
        groups = {title: groups[title] for title in DETECTION_PROTOCOLS}
    results = analyse_cases(groups)
    print_detection(groups, results)
    if not is_detection_only:
        print_details(groups, results)


if __name__ == "__main__":
    main()
