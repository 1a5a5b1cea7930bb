import pytest

from portfolio.reporting.config import DigestConfig
from portfolio.reporting.digest import render_digest
from portfolio.reporting.queries import repairs
from tests.compatibility.test_released_formats import released_workspace  # noqa: F401
from tests.support.web_workspace import extract_text
from tests.support.workspaces import get_day

BIAS = {"kind": "sensor", "component": "return_air_temp", "fault": "bias", "magnitude": 3.0}


def list_outcomes(results, fault_id):
    """Return (outcome, saving) for each repair of a fault, oldest first."""
    with results.workspace.database.read() as connection:
        return [(each.outcome, each.saving) for each in repairs.list_fault_repairs(connection, fault_id)][
            ::-1
        ]


def test_saving_counts_only_running_days_after_the_repair(results):
    results.add_days(20)
    fault_id = results.add_fault(range(1, 4), cost=10.0)
    results.record_repair(fault_id, 14)  # ten days after the fault was last detected
    assert list_outcomes(results, fault_id) == [("confirmed", 50.0)]
    assert "in the 5 running days after it. Saved about $50." in results.browser.read_text("/repairs")


def test_repair_with_no_analysed_day_after_it_awaits_data(results):
    results.add_days(20)
    fault_id = results.add_fault(range(1, 4))
    results.record_repair(fault_id, 19)
    assert list_outcomes(results, fault_id) == [("waiting", None)]


def test_repair_failed_if_the_fault_continued_before_clearing(results):
    results.add_days(20)
    fault_id = results.add_fault(range(1, 10))
    results.record_repair(fault_id, 4)
    assert list_outcomes(results, fault_id) == [("reopened", None)]


@pytest.mark.parametrize(
    ("later_fault", "is_false_alarm", "expected"),
    [
        ("bias", False, ("reopened", None)),
        ("drift", False, ("reopened", None)),
        ("dropout", False, ("confirmed", 160.0)),
        ("bias", True, ("confirmed", 160.0)),
    ],
)
def test_only_a_real_recurrence_of_the_defect_fails_a_repair(results, later_fault, is_false_alarm, expected):
    results.add_days(20)
    fault_id = results.add_fault(range(1, 4), **BIAS)
    later_id = results.add_fault([10], **BIAS | {"fault": later_fault})
    results.record_repair(fault_id, 3)
    if is_false_alarm:
        results.take_step(later_id, "false_alarm")
    assert list_outcomes(results, fault_id) == [expected]


def test_saving_stops_at_a_recurrence_after_the_window(results):
    results.add_days(60)
    fault_id = results.add_fault(range(1, 4))
    results.add_fault([44])
    results.record_repair(fault_id, 3)
    assert list_outcomes(results, fault_id) == [("confirmed", 400.0)]


def test_second_repair_keeps_the_first(results):
    results.add_days(20)
    fault_id = results.add_fault(range(1, 10))
    results.record_repair(fault_id, 4)
    results.record_repair(fault_id, 9)
    assert list_outcomes(results, fault_id) == [("reopened", None), ("confirmed", 100.0)]
    for path in ("/repairs", f"/faults/{fault_id}", "/"):
        text = results.browser.read_text(path)
        assert "Repair held" in text and "Repair did not hold" in text, path
    results.take_step(fault_id, "reopen")
    assert list_outcomes(results, fault_id) == [("reopened", None)]


def test_past_day_shows_the_outcome_known_on_that_day(results):
    results.add_days(20)
    fault_id = results.add_fault(range(1, 4))
    results.add_fault([12])
    results.record_repair(fault_id, 3)
    expected_by_day = {2: None, 3: "Repair awaits data", 8: "Repair held", 12: "Repair did not hold"}
    for number, expected in expected_by_day.items():
        for path in ("/", "/report.html"):
            text = extract_text(results.browser.get(path, params={"day": str(get_day(number))}).text)
            labels = {label for label in filter(None, expected_by_day.values()) if label in text}
            assert labels == {expected} - {None}, (path, number)
    assert "Saved about $50." in results.browser.read_text(f"/?day={get_day(8)}")


def test_repair_of_a_withdrawn_fault_stays_listed(results):
    results.add_days(20)
    fault_id = results.add_fault(range(1, 4))
    results.record_repair(fault_id, 3)
    results.withdraw_fault(fault_id)
    assert "Repaired; fault withdrawn" in results.browser.read_text("/repairs")


def test_repair_stored_by_the_last_release_is_listed(released_workspace):  # noqa: F811
    with released_workspace.database.read() as connection:
        [repair] = repairs.list_repairs(connection, limit=10, offset=0)
    assert (repair.fault.machine, repair.day, repair.outcome) == ("north/repaired", get_day(12), "confirmed")


def test_truncated_lists_say_how_many_they_omit(results, monkeypatch):
    monkeypatch.setattr("portfolio.web.routes.fleet.MAX_SIDE_LIST_LENGTH", 2)
    monkeypatch.setattr("portfolio.reporting.digest.MAX_ENTRIES_PER_LIST", 2)
    results.add_days(20, reasons={f"east/{name}": f"no {name}" for name in ("ahu1", "ahu10", "box1", "box2")})
    for number in range(7):
        results.record_repair(results.add_fault([number], machines=("west/ahu1",)), number)
    assert "And 5 more" in results.browser.read_text("/", "repairs")
    assert "Other reasons 2 more machines" in results.browser.read_text("/", "coverage")
    assert results.browser.read_text("/report.html", "repairs").count("Repaired on") == 7
    _, body = render_digest(results.workspace, DigestConfig(name="all", to="json://localhost"), get_day(19))
    assert "REPAIRS (7)" in body and "And 5 more." in body and "2 more machines, for other reasons" in body
