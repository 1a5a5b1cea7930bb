"""How the pages list opportunities, unexplained changes, shared faults, and retired or withdrawn ones."""

import csv
import io
import re

from portfolio.reporting.config import DigestConfig
from portfolio.reporting.digest import render_digest
from portfolio.storage.database import schema
from tests.support.workspaces import get_day

OPPORTUNITY = {"kind": "opportunity", "component": "schedule", "fault": "continuous_running"}
UNEXPLAINED = {"kind": "performance", "component": "return_air_temp", "fault": "unexplained_change"}
SYMPTOM = {"kind": "performance", "component": "supply_air_temp", "fault": "setpoint_not_met"}


def list_work_order_ids(browser, query=""):
    text = browser.get(f"/work-orders.csv?{query}").content.decode("utf-8-sig")
    return [order["fault_id"] for order in csv.DictReader(io.StringIO(text))]


def render_digest_body(results):
    recipient = DigestConfig(name="all", to="json://localhost")
    return render_digest(results.workspace, recipient, get_day(results.last_day_number))[1]


def test_opportunities_and_unexplained_changes_are_listed_apart_from_faults(results):
    results.add_days(10)
    symptom_id = results.add_fault(range(5, 10), cost=7.0, **SYMPTOM)
    opportunity_id = results.add_fault([0, 1, 2, 8, 9], ("east/ahu10",), cost=20.0, **OPPORTUNITY)
    unexplained_id = results.add_fault([9], ("west/ahu1",), cost=None, **UNEXPLAINED)
    browser = results.browser
    for path in ("/", "/report.html"):
        assert re.search(r"New 0 .* Continuing 1 .* Waste a day \$7.00", browser.read_text(path))
        assert re.search(r"east / ahu10 .* \$3,650 a year", browser.read_text(path, "opportunities"))
        assert "west / ahu1" in browser.read_text(path, "unexplained")
    assert re.search(r"OPPORTUNITIES \(1\)\n.*could save \$3,650 a year", render_digest_body(results))
    assert "$3,650 a year" in browser.read_text(f"/faults/{opportunity_id}")
    assert list_work_order_ids(browser) == [symptom_id]
    assert list_work_order_ids(browser, "kind=performance") == [symptom_id]
    assert list_work_order_ids(browser, "kind=opportunity") == [opportunity_id]
    expected_by_query = {
        "": symptom_id,
        "kind=opportunity": opportunity_id,
        "category=unexplained": unexplained_id,
    }
    for query, expected in expected_by_query.items():
        assert [order["fault_id"] for order in browser.get(f"/api/faults?{query}").json()] == [expected]
    assert "ahu10" in browser.read_text("/buildings/east", "opportunities")
    assert "ahu10" not in browser.read_text("/buildings/east", "faults")
    assert "west / ahu1" in browser.read_text("/machines/west/ahu1", "unexplained")
    assert re.search(r"east 1 \$7.00 .* west 0", browser.read_text("/buildings"))


def test_shared_fault_lists_its_evidence_and_the_machines_it_affects(results):
    results.add_days(10)
    evidence = ["Both zones were 2.0 K too warm."]
    fault_id = results.add_fault([8, 9], ("east/box1", "east/box2"), evidence=evidence, **SYMPTOM)
    text = results.browser.read_text(f"/faults/{fault_id}")
    assert f"Supporting evidence box1: {evidence[0]}" in text
    assert "Affects east / box1 (2 days) , east / box2 (2 days)" in text
    assert "east / ahu1 , affecting 2 machines" in results.browser.read_text("/machines/east/box2", "faults")


def test_building_lists_each_machine_under_the_one_that_feeds_it(results):
    results.add_days(1)
    text = results.browser.read_text("/buildings/east", "equipment")
    assert re.findall(r"(?<!fed by )(?:ahu|box)\d+", text) == ["ahu1", "box1", "box2", "ahu10"]
    assert "ahu1 feeds 2" in text and "box2 fed by ahu1" in text


def test_fleet_shows_monthly_means_without_false_alarms(results):
    results.add_days(35, reasons={"east/box2": "no data"})  # 25 days of April and 10 of May
    results.add_fault(range(35), cost=10.0)
    fault_id = results.add_fault(range(30, 35), ("west/ahu1",), cost=40.0)
    results.add_fault(range(35), **OPPORTUNITY)
    assert "Apr 2026 1 $10 25 80% May 2026 1.5 $30 10 80%" in results.browser.read_text("/", "months")
    assert "May 2026 0.5 $20 10 100%" in results.browser.read_text("/?building=west", "months")
    results.take_step(fault_id, "false_alarm")
    assert "May 2026 1 $10 10 80%" in results.browser.read_text("/", "months")


def test_retired_equipment_keeps_its_history_and_makes_no_work(results):
    results.add_days(10)
    fault_id = results.add_fault(range(5, 10), ("west/ahu1",))
    results.config_path.write_text(results.config_path.read_text().partition("[buildings.west]")[0])
    with results.workspace.database.write() as connection:
        connection.execute(schema.machine.update().filter_by(building="west").values(retired=True))
    browser = results.browser
    assert "west" not in browser.read_text("/", "continuing")
    assert list_work_order_ids(browser) == browser.get("/api/faults").json() == []
    for path in (
        "/faults",
        "/faults?building=west",
        "/?section=aside",
        "/buildings/west",
        f"/faults/{fault_id}",
    ):
        assert re.search("west / ahu1 · since 11 Apr 2026.* Retired equipment", browser.read_text(path)), path
    assert "Retired: west" in browser.read_text("/buildings")
    page = browser.get("/machines/west/ahu1").text
    assert "Its history is kept, up to 15 Apr 2026" in page and 'title="7 Apr 2026: Healthy"' in page


def test_withdrawn_fault_is_shown_only_if_someone_worked_on_it(results):
    results.add_days(10)
    assigned_id, untouched_id = (results.add_fault([8, 9], (name,)) for name in ("east/ahu1", "west/ahu1"))
    results.take_step(assigned_id, "assign", assignee="Crew 2")
    for fault_id in (assigned_id, untouched_id):
        results.withdraw_fault(fault_id)
    for path, section_id in (("/", "withdrawn"), ("/report.html", "withdrawn"), ("/faults", "faults")):
        text = results.browser.read_text(path, section_id)
        assert re.search("east / ahu1 .* Withdrawn Assigned to Crew 2", text) and "west" not in text, path
    assert "east/ahu1: Cooling valve stuck (assigned to Crew 2)" in render_digest_body(results)
