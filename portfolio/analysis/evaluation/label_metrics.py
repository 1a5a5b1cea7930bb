"""Scores for labelled days."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date

from portfolio.core.findings import Finding, Record
from portfolio.core.labels import Label

MIN_FLAGGED_SECONDS = 30 * 60
HEALTHY, NOT_ASSESSED = "healthy", "not_assessed"


class Scores(Record):
    """Daily detection scores. A ratio whose denominator is zero is None."""

    faulty_days: int
    caught_days: int
    healthy_days: int  # those that were assessed
    false_alarm_days: int
    unassessed_days: int
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    fdr: float | None  # the sensor paper's name for recall
    far: float | None
    right_component: float | None  # among the days caught
    confusion: dict[str, dict[str, int]]  # days by labelled, then by reported, component


def get_flagged_component(
    findings: Iterable[Finding], kinds: Collection[str] = ("mechanical",)
) -> str | None:
    """Return the component reported for longest, if faults of `kinds` cover MIN_FLAGGED_SECONDS."""
    seconds_by_component: Counter[str] = Counter()
    covered_seconds = covered_until = 0
    for finding in sorted(findings, key=lambda finding: (finding.start, -finding.confidence)):
        if finding.kind in kinds:
            seconds_by_component[finding.component] += finding.end - finding.start
            covered_seconds += max(finding.end - max(finding.start, covered_until), 0)
            covered_until = max(covered_until, finding.end)
    return seconds_by_component.most_common(1)[0][0] if covered_seconds >= MIN_FLAGGED_SECONDS else None


def score_labelled_days(
    labels: Sequence[Label], findings: Mapping[tuple[str, date], Sequence[Finding]]
) -> Scores:
    """Score the findings of each assessed (equipment, day).

    A day that `findings` lacks was not assessed: a miss if it is faulty, and no credit if it is healthy.
    Sensor and control faults count only if some label names one, since others say nothing of them.
    """
    kinds = {"mechanical", *(label.kind for label in labels if label.kind)}
    truths: defaultdict[tuple[str, date], set[str]] = defaultdict(set)
    for label in labels:
        truths[label.equipment, label.day].update([label.component] if label.kind and label.component else [])
    pairs: Counter[tuple[str, str]] = Counter()
    for key, components in truths.items():
        reported = (
            (get_flagged_component(findings[key], kinds) or HEALTHY) if key in findings else NOT_ASSESSED
        )
        pairs[reported if reported in components else min(components, default=HEALTHY), reported] += 1
    return _compute_scores(pairs)


def _compute_scores(pairs: Counter[tuple[str, str]]) -> Scores:
    alarms = {pair: days for pair, days in pairs.items() if pair[1] not in (HEALTHY, NOT_ASSESSED)}
    faulty = sum(days for (truth, _), days in pairs.items() if truth != HEALTHY)
    caught = sum(days for (truth, _), days in alarms.items() if truth != HEALTHY)
    false_alarms, true_negatives = sum(alarms.values()) - caught, pairs[HEALTHY, HEALTHY]
    confusion: dict[str, dict[str, int]] = {}
    for (truth, reported), days in sorted(pairs.items()):
        confusion.setdefault(truth, {})[reported] = days
    return Scores(
        faulty_days=faulty,
        caught_days=caught,
        healthy_days=true_negatives + false_alarms,
        false_alarm_days=false_alarms,
        unassessed_days=sum(days for (_, reported), days in pairs.items() if reported == NOT_ASSESSED),
        accuracy=_compute_ratio(caught + true_negatives, faulty + true_negatives + false_alarms),
        precision=_compute_ratio(caught, caught + false_alarms),
        recall=_compute_ratio(caught, faulty),
        f1=_compute_ratio(2 * caught, faulty + caught + false_alarms),
        fdr=_compute_ratio(caught, faulty),
        far=_compute_ratio(false_alarms, true_negatives + false_alarms),
        right_component=_compute_ratio(
            sum(days for (truth, reported), days in alarms.items() if truth == reported), caught
        ),
        confusion=confusion,
    )


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
