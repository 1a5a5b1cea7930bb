"""Merges sensors that freeze or drop out together into one fault of their feed."""

from collections.abc import Collection, Sequence

from portfolio.analysis.sensors.fault_types import DROPOUT, FROZEN_FEED_ACTION, NO_TELEMETRY, STUCK
from portfolio.core.findings import Finding
from portfolio.core.points import format_name

MAX_ONSET_DIFFERENCE_SECONDS = 3600  # the longest sampling interval
FEED_SYMPTOMS = (STUCK.fault, DROPOUT.fault)


def merge_feed_faults(
    findings: Sequence[Finding], faulty_sensors: Collection[str], known_outages: Sequence[Finding]
) -> list[Finding]:
    """Replace the sensor findings that belong to a feed fault with `telemetry` findings.

    A sensor belongs to one if it stopped updating together with another sensor, or during a feed fault: the
    points of a feed often resume one by one. `faulty_sensors` already have a fault of their own.
    `known_outages` are the feed faults of the previous day, and of machines with the same feed.
    """
    feed = [finding for finding in findings if finding.ref == NO_TELEMETRY.ref]
    candidates = [
        f
        for f in findings
        if f.fault in FEED_SYMPTOMS and f.is_probable and f.component not in faulty_sensors
    ]
    intervals = [(finding.start, finding.end) for finding in (*feed, *known_outages)]

    def is_feed_fault(finding: Finding) -> bool:
        onsets = [(f.start, f.start) for f in candidates if f.component != finding.component]
        return any(
            start - MAX_ONSET_DIFFERENCE_SECONDS <= finding.start <= end + MAX_ONSET_DIFFERENCE_SECONDS
            for start, end in intervals + onsets
        )

    members = [finding for finding in candidates if is_feed_fault(finding)]
    if not members:
        return list(findings)
    names = ", ".join(dict.fromkeys(format_name(finding.component) for finding in members))
    why = f"The feed stopped updating these sensors: {names}."
    merged: list[Finding] = []
    for finding in sorted(feed + members, key=lambda finding: finding.start):
        if merged and finding.start <= merged[-1].end:
            merged[-1] = merged[-1].replace(end=max(merged[-1].end, finding.end))
        else:
            merged.append(
                NO_TELEMETRY.build_finding(finding.start, finding.end, why, action=FROZEN_FEED_ACTION)
            )
    return [finding for finding in findings if finding not in feed + members] + merged
