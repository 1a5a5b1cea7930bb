"""The forms and API requests that record work on a fault, or queue a job."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from portfolio.storage.database import follow_up_schema, schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.results import follow_up
from tests.support.synthetic_results import TIMEZONES
from tests.support.web_workspace import extract_text
from tests.support.workspaces import get_day, read_rows

NEXT_WEEK = follow_up.get_local_date("UTC") + timedelta(7)


@pytest.fixture
def fault_id(results):
    results.add_days(10)
    return results.add_fault(range(5, 10))


def get_work(results, fault_id):
    with results.workspace.database.read() as connection:
        labels = follow_up.load_feedback_labels(connection)
        return follow_up.load_work_state(connection, fault_id), labels


def test_undoing_a_snooze_or_false_alarm_restores_the_earlier_state(results, fault_id):
    for action, fields in (("acknowledge", {}), ("repaired", {"day": get_day(7)})):
        results.take_step(fault_id, action, **fields)
        expected = get_work(results, fault_id)
        for later_action, later_fields in (("snooze", {"day": NEXT_WEEK}), ("false_alarm", {})):
            results.take_step(fault_id, later_action, **later_fields)
            assert get_work(results, fault_id) != expected
            results.take_step(fault_id, "reopen")
            assert get_work(results, fault_id) == expected
    state, labels = expected
    assert state.status == "repaired" and [label.day for label in labels] == list(map(get_day, (5, 6, 7)))
    results.take_step(fault_id, "reopen")
    assert get_work(results, fault_id) == (follow_up.WorkState(is_acknowledged=True), [])


def test_acknowledging_keeps_a_repair(results, fault_id):
    results.record_repair(fault_id, 7)
    fault = results.browser.post(f"/api/faults/{fault_id}/steps", json={"action": "acknowledge"}).json()
    assert (fault["status"], fault["repaired_on"]) == ("repaired", str(get_day(7)))
    assert len(get_work(results, fault_id)[1]) == 3


def test_snooze_ends_by_the_date_in_the_building(results):
    results.add_days(10)
    ids = [results.add_fault(range(5, 10), (f"{name}/ahu1",)) for name in TIMEZONES]
    # This date has begun in the east, and is still in the future in the west.
    day = follow_up.get_local_date(TIMEZONES["east"])
    results.write(follow_up_schema.follow_up, [{"fault_id": each, "snoozed_until": day} for each in ids])
    continuing, set_aside = (
        results.browser.read_text(f"/?section={name}", name) for name in ("continuing", "aside")
    )
    assert "east /" in continuing and "west /" not in continuing and "Snoozed" not in continuing
    assert "west /" in set_aside and "east /" not in set_aside and "Snoozed until" in set_aside


def test_double_click_saves_once(results, fault_id):
    def double_click(path, **fields):
        with ThreadPoolExecutor(2) as pool:
            responses = pool.map(lambda _: results.browser.send_form(path, **fields), range(2))
            assert [response.status_code for response in responses] == [200, 200]

    results.browser.get("/")  # sets the CSRF cookie
    for number in (6, 8):
        results.record_repair(fault_id, number)
    double_click(f"/faults/{fault_id}", action="reopen", undo="repaired", day=str(get_day(8)))
    double_click(f"/faults/{fault_id}", action="note", note="Ladder needed")
    assert get_work(results, fault_id)[0].repair_days == (get_day(6),)
    events = read_rows(results.workspace, follow_up_schema.follow_up_event)
    assert [event.action for event in events] == ["repaired", "repaired", "reopen", "note"]
    results.take_step(fault_id, "reopen", undo="repaired", day=get_day(6))
    assert get_work(results, fault_id) == (follow_up.WorkState(), [])
    double_click("/jobs", equipment="east")
    [job] = read_rows(results.workspace, schema.job)
    double_click(f"/jobs/{job.id}/cancel")


def test_form_error_keeps_what_was_typed(results, fault_id):
    response = results.browser.send_form(
        f"/faults/{fault_id}", action="repaired", day="2020-01-01", note="New <seat>"
    )
    assert response.status_code == 400 and "Not saved. A repair's `day` must be" in extract_text(
        response.text
    )
    assert "New &lt;seat&gt;</textarea>" in response.text and 'value="2020-01-01"' in response.text
    assert response.text.count("<details open>") == 1
    response = results.browser.send_form("/jobs", building="west", equipment="eats", first="2026-04-07")
    assert response.status_code == 400 and "did you mean 'east'" in extract_text(response.text)
    assert all(
        text in response.text for text in ('value="eats"', 'value="2026-04-07"', 'value="west" checked')
    )
    response = results.browser.send_form("/machines/east/ahu1/sensitivity", sensitivity="40")
    assert response.status_code == 422 and 'value="40"' in response.text


def test_jobs_form_takes_several_buildings(results):
    results.browser.send_form("/jobs", building=["east", "west"])
    results.browser.send_form("/jobs", equipment="west, east/ahu10")
    targets = [job.targets for job in read_rows(results.workspace, schema.job)]
    assert targets == [["east", "west"], ["west", "east/ahu10"]]


def test_job_whose_lease_expired_is_shown_as_interrupted(results):
    results.browser.send_form("/jobs")
    for minutes, expected in ((5, "#1 Running"), (-5, "#1 Interrupted")):
        with results.workspace.database.write() as connection:
            lease_until = get_utc_now() + timedelta(minutes=minutes)
            connection.execute(schema.job.update().values(state="running", lease_until=lease_until))
        assert expected in results.browser.read_text("/jobs")


def test_work_orders_include_the_notes(results, fault_id):
    results.take_step(fault_id, "note", note="Key at the desk")
    results.take_step(fault_id, "assign", assignee="Crew 2", note="Bring a ladder")
    [order] = csv.DictReader(io.StringIO(results.browser.get("/work-orders.csv").content.decode("utf-8-sig")))
    today = follow_up.get_local_date(TIMEZONES["east"])
    assert order["notes"] == f"{today} manager: Key at the desk\n{today} manager: Bring a ladder"


def test_api_refuses_unknown_fields_and_names_them(results, fault_id):
    steps_path = f"/api/faults/{fault_id}/steps"
    cases = [
        ("POST", "/api/jobs", {"building": "east"}, "building: unknown field"),
        ("POST", "/api/jobs?building=east", {}, "building: unknown parameter"),
        ("POST", "/api/jobs", {"equipment": ["eats"]}, "equipment: no building 'eats'"),
        ("POST", steps_path, {"action": "assign", "asignee": "Crew 2"}, "asignee: unknown field"),
        (
            "POST",
            steps_path,
            {"action": "note", "note": "x", "assignee": "Crew 2"},
            "`assignee` applies only",
        ),
        ("GET", "/api/faults?building=eats", None, "building: no building 'eats'"),
        ("GET", "/api/faults?buildings=east", None, "buildings: unknown parameter; did you mean 'building'"),
        ("GET", "/api/night?date=2026-04-07", None, "date: unknown parameter"),
    ]
    for method, path, body, expected in cases:
        response = results.browser.request(method, path, json=body)
        assert response.status_code in (400, 422) and expected in response.json()["detail"], path
    assert read_rows(results.workspace, schema.job) == []
    assert read_rows(results.workspace, follow_up_schema.follow_up_event) == []
