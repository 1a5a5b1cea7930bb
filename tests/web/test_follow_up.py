import csv
import getpass
import io
from datetime import timedelta

import pytest

from portfolio.core.labels import Label
from portfolio.simulate import Fault, Unit
from portfolio.storage.database import schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.results import follow_up
from tests.support.web_workspace import (
    BIASED,
    LAST_DAY,
    REPAIRED,
    SPECIAL_NAME,
    VALVE,
    Browser,
    extract_text,
    get_first_fault,
)
from tests.support.workspaces import (
    create_workspace,
    get_day,
    make_stuck_sensor_faults,
    read_rows,
    simulate_runs,
)


def take_step(browser, fault, action, **fields):
    response = browser.send_form(f"/faults/{fault.id}", action=action, **fields)
    assert response.status_code == 200, extract_text(response.text)
    return extract_text(response.text)


def load_feedback(portfolio):
    with portfolio.database.read() as connection:
        return follow_up.load_feedback_labels(connection), follow_up.load_confirmed_healthy_days(connection)


def download_work_orders(browser):
    return list(csv.DictReader(io.StringIO(browser.get("/work-orders.csv").content.decode("utf-8-sig"))))


def test_steps_are_logged_with_who_and_stay_text(browser, portfolio):
    fault = get_first_fault(portfolio, VALVE)
    take_step(browser, fault, "acknowledge")
    assert "north / valve" in browser.read_text("/?work=acknowledged")
    take_step(browser, fault, "assign", assignee="=cmd|' /C calc'!A0")
    page = take_step(browser, fault, "note", note="<script>alert(1)</script> ladder needed")
    assert f"<script>alert(1)</script> ladder needed {getpass.getuser()}," in page
    assert "Assigned to =cmd" in browser.read_text("/?q=calc&work=assigned", "continuing")
    assert "north / valve" not in browser.read_text("/?work=untouched")
    first, *others = download_work_orders(browser)
    assert (first["equipment"], first["assignee"]) == ("valve", "'=cmd|' /C calc'!A0")
    assert first["url"] == f"http://localhost:8000/faults/{fault.id}"
    assert f"'{SPECIAL_NAME}" in [order["building"] for order in others]


def test_a_snoozed_fault_leaves_the_lists_until_its_day(browser, portfolio):
    fault = get_first_fault(portfolio, VALVE)
    take_step(browser, fault, "snooze", day=str(follow_up.get_local_date("America/Chicago") + timedelta(3)))
    assert "north / valve" not in browser.read_text("/", "continuing")
    assert "north / valve" in browser.read_text("/?section=aside", "aside")
    assert fault.id not in [order["fault_id"] for order in download_work_orders(browser)]
    with portfolio.database.write() as connection:
        connection.execute(
            follow_up.follow_up.update().values(snoozed_until=follow_up.get_local_date("America/Chicago"))
        )
    assert "north / valve" in browser.read_text("/", "continuing")


def test_a_repair_that_held_shows_its_saving_and_labels_the_faulty_days(browser, portfolio):
    fault = get_first_fault(portfolio, REPAIRED)
    take_step(browser, fault, "repaired", day=str(get_day(4)))
    running_day_count = 9  # the weekdays after the repair
    saved = fault.total_cost / fault.days_seen * running_day_count
    assert "Repair held Repaired on 10 Apr 2026" in browser.read_text("/")
    assert (
        f"in the {running_day_count} running days after it. Saved about ${saved:,.0f}."
        in browser.read_text("/repairs")
    )
    assert load_feedback(portfolio) == (
        [Label(REPAIRED, get_day(n), "cooling_valve", fault.fault) for n in (1, 2, 3)],
        {},
    )


def test_a_repair_waits_for_data_and_is_reopened_if_the_fault_shows_again(browser, portfolio):
    fault = get_first_fault(portfolio, VALVE)
    assert "Repair awaits data" in take_step(browser, fault, "repaired", day=str(LAST_DAY))
    assert fault.id not in [order["fault_id"] for order in download_work_orders(browser)]
    take_step(browser, fault, "reopen")
    assert "Repair did not hold" in take_step(browser, fault, "repaired", day=str(get_day(15)))
    assert download_work_orders(browser)[0]["repair"] == "reopened"


def test_a_fault_that_clears_and_soon_returns_reopens_the_repair(tmp_path, dask_client, database_url):
    runs = simulate_runs(
        Unit(
            "b/m",
            faults=make_stuck_sensor_faults(get_day(1), get_day(3)) + make_stuck_sensor_faults(get_day(8)),
        )
    )
    portfolio = create_workspace(tmp_path, runs, client=dask_client, database_url=database_url)
    portfolio.backfill(last=get_day(6))
    browser = Browser(portfolio)
    assert "Repair held" in take_step(
        browser, get_first_fault(portfolio, "b/m"), "repaired", day=str(get_day(3))
    )
    portfolio.backfill()
    assert (
        "did not hold Repaired on 9 Apr 2026. The fault was detected again on 14 Apr 2026"
        in browser.read_text("/repairs")
    )


def test_a_false_alarm_gives_healthy_labels_and_can_be_undone(browser, portfolio):
    fault = get_first_fault(portfolio, VALVE)
    days = [get_day(n) for n in range(14, 18)]
    take_step(browser, fault, "false_alarm")
    assert load_feedback(portfolio) == ([Label(VALVE, each, None, "none") for each in days], {})
    assert "north / valve" not in browser.read_text("/", "continuing")
    take_step(browser, fault, "false_alarm", joins_baseline="on")
    assert load_feedback(portfolio)[1] == {VALVE: set(days)}
    take_step(browser, fault, "reopen")
    assert load_feedback(portfolio) == ([], {})


def test_a_false_alarm_joins_the_baseline_and_its_record_outlives_it(tmp_path, dask_client):
    runs = simulate_runs(Unit("b/m", faults=(Fault("cooling_valve", "stuck", magnitude=1.0),)), days=5)
    portfolio = create_workspace(tmp_path, runs, client=dask_client)
    portfolio.backfill()
    browser, fault = Browser(portfolio), get_first_fault(portfolio, "b/m")
    take_step(browser, fault, "false_alarm", joins_baseline="on", note="It is meant to run so.")
    confirmed_days = load_feedback(portfolio)[1]["b/m"]
    portfolio.train()
    portfolio.backfill()
    [model] = [row for row in read_rows(portfolio, schema.model) if row.in_use and row.machine]
    assert {str(each) for each in confirmed_days} == set(model.baseline_days)
    assert load_feedback(portfolio)[1]["b/m"] == confirmed_days
    assert "It is meant to run so." in browser.read_text(f"/faults/{fault.id}")
    assert "False alarm" in browser.read_text("/faults?work=false_alarm").partition("Apply")[2]


def test_work_follows_a_fault_that_late_data_merges_into_another(tmp_path, dask_client, database_url):
    # The gap is long enough for the second episode to get its own id.
    [interrupted], [continuous] = (
        simulate_runs(Unit("b/m", faults=faults, pressure_reset=True), days=40)
        for faults in (
            make_stuck_sensor_faults(get_day(1), get_day(3)) + make_stuck_sensor_faults(get_day(37)),
            make_stuck_sensor_faults(get_day(1)),
        )
    )
    portfolio = create_workspace(tmp_path, [interrupted], client=dask_client, database_url=database_url)
    portfolio.backfill()
    browser = Browser(portfolio)
    early, late = sorted(read_rows(portfolio, schema.fault), key=lambda fault: fault.first_day)
    take_step(browser, late, "assign", assignee="Crew 2", note="Key at the desk.")
    portfolio.cubes.write(portfolio.config.get_machine("b/m"), continuous.trend)
    portfolio.backfill()
    assert "Assigned to Crew 2" in browser.read_text("/", "continuing")
    assert "Key at the desk." in browser.read_text(f"/faults/{early.id}")
    assert "made this part of another fault" in browser.read_text(f"/faults/{late.id}")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"action": "note", "note": "  "}, "The note is empty"),
        ({"action": "note", "note": "x" * 4001}, "at most 4000 characters"),
        ({"action": "assign", "assignee": "a\0b"}, "NUL"),
        ({"action": "snooze", "day": "2020-01-01"}, "needs a `day` after today"),
        ({"action": "repaired", "day": "2020-01-01"}, "must be from"),
        ({"action": "repaired", "day": "2999-01-01"}, "must be from"),
        ({"action": "explode"}, "Action"),
    ],
)
def test_an_invalid_step_is_refused_and_stores_nothing(browser, portfolio, fields, message):
    response = browser.send_form(f"/faults/{get_first_fault(portfolio, VALVE).id}", **fields)
    assert response.status_code in (400, 422) and message in extract_text(response.text)
    assert read_rows(portfolio, follow_up.follow_up) == read_rows(portfolio, follow_up.follow_up_event) == []


def test_sensitivity_is_set_for_one_machine_and_reset(browser, portfolio):
    def set_sensitivity(value):
        status = browser.send_form(f"/machines/{BIASED}/sensitivity", sensitivity=value).status_code
        with portfolio.database.read() as connection:
            return status, follow_up.load_sensitivities(connection)

    assert set_sensitivity("0.5") == (200, {BIASED: 0.5})
    assert f"Sensitivity: 0.5 Set by {getpass.getuser()}" in browser.read_text(f"/machines/{BIASED}")
    assert set_sensitivity("nan") == set_sensitivity("40") == (422, {BIASED: 0.5})
    assert set_sensitivity("") == (200, {})


def test_a_backfill_is_queued_and_cancelled_and_the_page_says_if_nothing_will_run_it(browser, portfolio):
    page = extract_text(browser.send_form("/jobs", equipment="north", first=str(get_day(3)), last="").text)
    assert "Queued north · from 9 Apr 2026" in page and "The service is not running" in page
    job = read_rows(portfolio, schema.job)[-1]
    assert f"#{job.id} Cancelled" in extract_text(browser.send_form(f"/jobs/{job.id}/cancel").text)
    assert "did you mean 'north'" in extract_text(browser.send_form("/jobs", equipment="nort").text)
    assert "swap them" in extract_text(
        browser.send_form("/jobs", first=str(get_day(3)), last=str(get_day(1))).text
    )
    with portfolio.database.write() as connection:
        connection.execute(schema.service.insert().values(name="tick", ticked_at=get_utc_now()))
    assert "The service is not running" not in browser.read_text("/jobs")


def test_a_ticket_system_can_do_the_same_through_the_api(browser, portfolio):
    fault = get_first_fault(portfolio, VALVE)
    [order] = browser.get("/api/faults", params={"kind": "mechanical"}).json()
    assert order["fault_id"] == fault.id and order["start"].endswith("-05:00")
    assert len(browser.get("/api/faults", params={"kind": "mechanical", "state": "any"}).json()) == 2
    after = browser.post(
        f"/api/faults/{fault.id}/steps", json={"action": "assign", "assignee": "Crew 1"}
    ).json()
    assert (after["assignee"], after["events"][0]["action"]) == ("Crew 1", "assign")
    night = browser.get("/api/night").json()
    assert (night["day"], night["faults"]["new"], night["machines"]["not_analysed"]) == (str(LAST_DAY), 1, 1)
    job = browser.post("/api/jobs", json={"equipment": [VALVE]}).json()
    assert browser.post(f"/api/jobs/{job['id']}/cancel").json()["state"] == "cancelled"
    assert browser.get("/api/faults/none").status_code == browser.get("/api/jobs/999").status_code == 404
    paths = browser.get("/api/openapi.json").json()["paths"]
    assert "/api/faults/{fault_id}/steps" in paths and all(path.startswith("/api/") for path in paths)
