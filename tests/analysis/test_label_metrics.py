from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from portfolio.analysis.evaluation.label_metrics import get_flagged_component, score_labelled_days
from portfolio.core.findings import Finding
from portfolio.core.labels import Label


def make_finding(component="cooling_valve", start=0, minutes=60, kind="mechanical"):
    return Finding(
        kind=kind, component=component, fault="stuck", start=start * 60, end=(start + minutes) * 60
    )


def make_label(day, component=None, name="stuck"):
    return Label("b/a", date.fromordinal(day), component, name if component else "none")


def make_key(day):
    return "b/a", date.fromordinal(day)


def test_a_day_is_flagged_when_mechanical_faults_cover_half_an_hour():
    assert get_flagged_component([make_finding(minutes=29)]) is None
    assert get_flagged_component([make_finding(minutes=20), make_finding("outdoor_damper", 5, 20)]) is None
    assert (
        get_flagged_component([make_finding(minutes=10), make_finding("outdoor_damper", 100, 20)])
        == "outdoor_damper"
    )
    assert (
        get_flagged_component(
            [make_finding("schedule", kind="control"), make_finding("supply_air_temp", kind="sensor")]
        )
        is None
    )


def test_a_day_not_assessed_is_a_miss_if_faulty_and_no_credit_if_healthy():
    labels = [
        make_label(1, "cooling_valve"),
        make_label(2, "heating_valve"),
        make_label(3, "heating_valve"),
        make_label(4),
        make_label(5),
    ]
    scores = score_labelled_days(
        labels, {make_key(1): [make_finding()], make_key(2): [make_finding()], make_key(4): [make_finding()]}
    )
    assert (scores.fdr, scores.far, scores.right_component, scores.unassessed_days) == (2 / 3, 1, 0.5, 2)
    assert scores.confusion == {
        "cooling_valve": {"cooling_valve": 1},
        "healthy": {"cooling_valve": 1, "not_assessed": 1},
        "heating_valve": {"cooling_valve": 1, "not_assessed": 1},
    }


def test_a_day_with_two_labels_counts_once_and_either_component_is_right():
    scores = score_labelled_days(
        [make_label(1, "cooling_valve"), make_label(1, "outdoor_damper")],
        {make_key(1): [make_finding("outdoor_damper")]},
    )
    assert (scores.faulty_days, scores.right_component, scores.far) == (1, 1, None)


def test_sensor_faults_count_once_a_label_names_one():
    findings = {make_key(day): [make_finding("supply_air_temp", kind="sensor")] for day in (1, 2)}
    assert score_labelled_days([make_label(2)], findings).far == 0
    scores = score_labelled_days([make_label(1, "supply_air_temp", "bias"), make_label(2)], findings)
    assert (scores.fdr, scores.far) == (1, 1)


@given(st.lists(st.tuples(st.booleans(), st.booleans())))
def test_the_scores_are_scikit_learns(days):
    truth, alarm = zip((True, True), *days, strict=True)
    labels = [make_label(day, "cooling_valve" if faulty else None) for day, faulty in enumerate(truth, 1)]
    scores = score_labelled_days(
        labels, {make_key(day): [make_finding()] * raised for day, raised in enumerate(alarm, 1)}
    )
    expected = (
        accuracy_score(truth, alarm),
        *precision_recall_fscore_support(truth, alarm, average="binary")[:3],
    )
    assert (scores.accuracy, scores.precision, scores.recall, scores.f1) == pytest.approx(expected)
