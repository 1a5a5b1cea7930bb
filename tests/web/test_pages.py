import html
import re
from urllib.parse import quote, urljoin

import numpy as np
import pytest

from portfolio.storage.database import schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.workspace import Workspace
from tests.support.web_workspace import (
    BIASED,
    LAST_DAY,
    NEW,
    REPAIRED,
    SPECIAL_NAME,
    VALVE,
    Browser,
    extend_config,
    extract_figures,
    extract_text,
    get_first_fault,
)
from tests.support.workspaces import get_day


def test_the_fleet_sorts_the_latest_night_into_new_and_continuing_costliest_first(browser):
    assert "Thursday 23 Apr 2026 6 machines in 3 buildings" in browser.read_text("/")
    assert "Return air temperature sensor frozen" in browser.read_text("/", "new")
    continuing = browser.read_text("/", "continuing")
    assert continuing.index("north / valve") < continuing.index("north / biased")
    assert re.search(r"Cooling valve.*\$\d+ a day", continuing)
    assert "north / repaired" not in continuing


def test_a_past_night_shows_faults_as_they_stood_then(browser, portfolio):
    repaired = get_first_fault(portfolio, REPAIRED)
    assert "north / repaired" in browser.read_text(f"/?day={repaired.first_day}", "new")
    assert "north / repaired" in browser.read_text(
        f"/?day={repaired.first_day + (get_day(1) - get_day(0))}", "continuing"
    )
    assert "north / repaired" in browser.read_text(f"/?day={repaired.cleared_day}", "cleared")
    assert "north / valve" not in browser.read_text(f"/?day={repaired.cleared_day}")


def test_an_unanalysed_building_is_not_healthy_and_keeps_its_open_fault(browser):
    assert "Faulty 3 ✓ Healthy 2 · No result 1 Why 1 was not" in browser.read_text("/", "coverage")
    assert "south / stale · since 8 Apr 2026, last seen 16 Apr 2026" in browser.read_text("/", "continuing")
    assert "south / stale · No result Last analysed on 16 Apr 2026" in browser.read_text(
        "/machines?status=not_analysed"
    )


def test_a_day_that_was_never_analysed_says_so(browser):
    page = browser.read_text("/?day=2020-01-01")
    assert "No machine was analysed on this day" in page
    assert "Not assessed 6 of 6 machines" in page


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("q=COOLING+valve", ["valve"]),
        ("q=return+air+temperature+north", ["biased"]),
        ("kind=sensor&building=north&work=&q=", ["biased"]),
        ("building=south", ["stale"]),
        ("q=%25", []),
        ("sort=newest", ["valve", "biased", "stale"]),
    ],
)
def test_filters_and_search(browser, query, expected):
    assert re.findall(r"th / (\w+)", browser.read_text(f"/?day={LAST_DAY}&{query}", "continuing")) == expected


def test_long_lists_are_paged(browser, monkeypatch):
    monkeypatch.setattr("portfolio.web.pagination.PAGE_SIZE", 2)
    first, second = (browser.read_text(f"/?section=continuing&page={n}", "continuing") for n in (1, 2))
    assert (first.count("since"), second.count("since")) == (2, 1)
    assert "Next" in first and "Next" not in second and second.startswith("Continuing 3")
    names = [
        re.findall(r"north / (\w+)", browser.read_text(f"/machines?q=north&page={n}")) for n in (1, 2, 3)
    ]
    assert names == [["valve", "biased"], ["repaired", "healthy"], []]


def test_a_sensor_fault_plots_measured_expected_and_corrected_in_local_time(browser, portfolio):
    fault = get_first_fault(portfolio, BIASED)
    [figure] = extract_figures(browser.get(f"/faults/{fault.id}").text)
    sensor, commands = figure["panels"]
    lines = {line["name"]: np.array(line["values"], float) for line in sensor["lines"]}
    assert np.nanmedian(lines["Measured"] - lines["Corrected"]) == pytest.approx(3, abs=0.5)
    assert np.nanmedian(lines["Expected"] - lines["Corrected"]) == pytest.approx(0, abs=0.5)
    assert sensor["band"] and figure["shaded"] and commands["title"] == "Commands, %"
    assert figure["origin"] == f"{get_day(8)}T00:00:00"
    assert figure["onset"] // 86400 == 1


def test_a_fault_page_says_what_to_check_and_what_it_has_cost(browser, portfolio):
    fault = get_first_fault(portfolio, VALVE)
    page = browser.read_text(f"/faults/{fault.id}")
    assert fault.why in page and f"Check on site {fault.action}" in page
    assert f"Cost so far ${fault.total_cost:,.0f} over {fault.days_seen} days" in page


def test_pages_read_in_fahrenheit(portfolio, tmp_path):
    fault = get_first_fault(portfolio, BIASED)
    browser = Browser(extend_config(portfolio, tmp_path, '[web]\nunits = "us"'))
    page = browser.read_text(f"/faults/{fault.id}")
    assert f"reads {1.8 * fault.magnitude:.1f} °F high" in page
    assert not re.search(
        r"\d (K|°C)\b", page + browser.read_text("/") + browser.read_text(f"/machines/{BIASED}")
    )
    [figure] = extract_figures(browser.get(f"/faults/{fault.id}").text)
    assert 60 < figure["panels"][0]["lines"][0]["values"][0] < 90


def test_a_machine_shows_its_days_and_its_sensor_scores(browser):
    page = browser.get(f"/machines/{BIASED}").text
    assert 'title="7 Apr 2026: Healthy"' in page and 'title="23 Apr 2026: Faulty"' in page
    assert extract_figures(page)[0]["shaded"]
    assert re.search(r"Return air temperature \d\.\d K \d+\.\d%", browser.read_text(f"/machines/{BIASED}"))
    assert "It has no sensor model" in browser.read_text("/machines/north/healthy")


def crawl_pages(browser):
    """Follow one link of each shape from the fleet page on, and return the pages."""
    pages, shapes, pending_urls = {}, set(), ["http://localhost:8000/"]
    while pending_urls:
        url = pending_urls.pop()
        shape = re.sub(r"=[^&]*", "", url)
        if shape not in shapes and shape.count("&") < 2:
            shapes.add(shape)
            response = browser.get(url)
            assert response.status_code == 200, url
            if "content-disposition" not in response.headers and "html" in response.headers["content-type"]:
                pages[url] = response.text
                links = re.findall(r'(?:href|src)="(?!data:)([^"#]*)', response.text)
                pending_urls += [urljoin(url, html.unescape(link)) for link in links]
    return pages


def test_every_link_leads_to_a_page_of_this_host_and_names_stay_text(browser):
    pages = crawl_pages(browser)
    assert f"http://localhost:8000/machines/{quote(NEW)}" in pages
    assert all(url.startswith("http://localhost:8000/") for url in pages)
    assert not any("<b>é" in page for page in pages.values())
    assert f"{SPECIAL_NAME} / {SPECIAL_NAME}" in browser.read_text("/", "new")


def test_before_any_analysis_every_page_names_the_next_command(portfolio, tmp_path):
    extend_config(portfolio, tmp_path, "")
    browser = Browser(Workspace(tmp_path))
    pages = crawl_pages(browser)
    assert len(pages) > 15 and browser.get("/work-orders.csv").text.count("\n") == 1
    for url, page in pages.items():
        text = extract_text(page)
        assert "/jobs" in url or "No data has been ingested. Run portfolio ingest" in text, url
        assert "has been detected" not in text, url
    assert "Run `portfolio ingest" in browser.get("/api/night").json()["detail"]
    browser = Browser(Workspace(tmp_path, store_url=portfolio.store_url))
    assert "no model has been trained. Run portfolio train" in browser.read_text("/faults")


def test_machine_page_shows_the_calibration_audit_and_the_rules_that_cannot_run(results):
    results.add_days(1)
    results.browser.send_form("/jobs")
    model = {"id": "m1", "machine": "east/ahu1", "job_id": 1, "in_use": True, "baseline_days": []}
    results.write(schema.model, [model | {"trained_at": get_utc_now()}])
    period = {"machine": "east/ahu1", "first_day": get_day(0), "model_id": "m1", "reference_id": "m1"}
    results.write(schema.model_period, [period])
    audits = {
        "return_air_temp": (-2.9, 0.5, "From mixing."),
        "supply_air_temp": (None, None, "No idle hours."),
    }
    columns = ("calibration_offset", "calibration_std", "calibration_note")
    scores = [
        dict(zip(columns, values, strict=True), model_id="m1", point=name) for name, values in audits.items()
    ]
    results.write(schema.model_score, scores)
    text = results.browser.read_text("/machines/east/ahu1")
    assert (
        "Return air temperature −2.9 K ± 0.5 K From mixing. Supply air temperature Unknown No idle hours."
        in text
    )
    assert "valid from 6 Apr 2026" in text
    assert re.search(
        "cannot run on this machine .*Heats and cools at once Needs .*heating_valve_command", text
    )


def test_smallest_bias_follows_the_sensitivity(browser):
    def read_smallest_bias():
        return float(
            re.search(r"Return air temperature (\d\.\d) K", browser.read_text(f"/machines/{BIASED}"))[1]
        )

    default = read_smallest_bias()
    browser.send_form(f"/machines/{BIASED}/sensitivity", sensitivity="0.5")
    assert read_smallest_bias() == pytest.approx(2 * default, abs=0.11)


def test_a_machine_that_left_the_configuration_keeps_its_fault_page(portfolio, tmp_path):
    browser = Browser(extend_config(portfolio, tmp_path, ""))
    file = tmp_path / "portfolio.toml"
    file.write_text(file.read_text().replace("equipment.valve", "equipment.renamed"))
    assert "no longer in portfolio.toml" in browser.read_text(
        f"/faults/{get_first_fault(portfolio, VALVE).id}"
    )
    assert "Retired" in browser.read_text(f"/machines/{VALVE}")
    file.write_text("[broken")
    assert "renamed" in browser.read_text("/buildings/north")


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("/?day=yesterday", 422),
        ("/?day=0001-01-01", 422),
        ("/machines/north/healthy?day=9999-12-31", 422),
        ("/machines/north/healthy?days=4000", 422),
        ("/?page=99999999999999999999", 422),
        ("/?q=%00", 422),
        ("/machines?status=great", 422),
        ("/?building=nowhere&day=2026-04-23", 400),
        ("/?building=nowhere", 400),
        ("/faults/%00", 404),
        ("/faults/none", 404),
        ("/buildings/nowhere", 404),
        ("/machines/north/nothing", 404),
        ("/static/..%2Fapp.py", 404),
    ],
)
def test_an_invalid_url_gets_a_clear_error(browser, url, status):
    response = browser.get(url)
    assert response.status_code == status
    assert status != 404 or "There is no " in response.text
