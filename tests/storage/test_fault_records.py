"""Fault ids and snapshots, on synthetic daily results."""

from datetime import date, timedelta

from hypothesis import given
from hypothesis import strategies as st

from portfolio.core.findings import Coverage, DailyResult, FaultSpan, Finding, Impact
from portfolio.core.timeseries import get_day_bounds
from portfolio.storage.results import fault_records

FIRST_DAY = date(2026, 1, 1)


def make_day_results(number, key=None, cost=None, is_open=True, presumed=False, untracked_ids=()):
    day = FIRST_DAY + timedelta(number)
    start, end = get_day_bounds(day, "UTC")
    fields = {"kind": "mechanical", "component": "cooling_valve", "fault": "stuck", "presumed": presumed}
    finding = Finding(**fields, start=start, end=end, impact=Impact(cost=cost))
    spans = (FaultSpan(key=key, since=start, finding=finding),) if key else ()
    result = DailyResult(
        coverage=Coverage(status="faulty"), spans=spans, open_keys=(key,) if key and is_open else ()
    )
    return fault_records.BuildingDayResults(day, frozenset(untracked_ids), {"b/m": result} if key else {})


def test_a_fault_is_new_then_continues_then_clears():
    days = [
        make_day_results(0, "k", 2.0),
        make_day_results(1, "k", presumed=True),
        make_day_results(2, untracked_ids=["b/m"]),
        make_day_results(3, "k", 5.0),
    ]
    rows = fault_records.compute_snapshots("b", [], [*days, make_day_results(4), make_day_results(5)])
    assert [(row["is_open"], row["days_seen"], row["daily_cost"], row["total_cost"]) for row in rows] == [
        (True, 1, 2.0, 2.0),
        (True, 1, 2.0, 2.0),
        (True, 1, 2.0, 2.0),
        (True, 2, 5.0, 7.0),
        (False, 2, 5.0, 7.0),
    ]


def test_an_unknown_cost_is_not_zero():
    [row] = fault_records.compute_snapshots("b", [], [make_day_results(0, "k", float("nan"))])
    assert row["daily_cost"] is row["total_cost"] is None


day_strategy = st.tuples(
    st.sampled_from([None, "j", "k"]), st.none() | st.integers(0, 9), st.booleans(), st.booleans()
)


@given(st.lists(day_strategy, max_size=12), st.integers(0, 12))
def test_resuming_on_any_day_gives_the_same_snapshots(details, split):
    days = [make_day_results(number, *day) for number, day in enumerate(details)]
    before = fault_records.compute_snapshots("b", [], days[:split])
    assert before + fault_records.compute_snapshots(
        "b", before, days[split:]
    ) == fault_records.compute_snapshots("b", [], days)


def make_fault(first, length):
    key = f"from {first}"
    return fault_records.compute_snapshots(
        "b", [], [make_day_results(first + n, key) for n in range(length)]
    )[-1]


faults_strategy = st.dictionaries(st.integers(0, 20), st.integers(1, 6), max_size=5).map(
    lambda lengths: [make_fault(*item) for item in lengths.items()]
)


@given(st.lists(faults_strategy, min_size=2, max_size=4))
def test_over_any_reruns_ids_stay_distinct_and_an_overlapped_fault_keeps_its_id(reruns):
    stored = {}
    for new in reruns:
        ids = fault_records.assign_fault_ids(new, list(stored.values()), stored.__contains__)
        assert len(set(ids.values())) == len(new)
        for fault, old in fault_records.rank_matching_pairs(new, list(stored.values())):
            assert ids[fault["key"]] in stored or old["id"] in ids.values()
        stored = {name: row | {"state": "withdrawn"} for name, row in stored.items()}
        stored |= {ids[fault["key"]]: fault | {"id": ids[fault["key"]], "state": "open"} for fault in new}
