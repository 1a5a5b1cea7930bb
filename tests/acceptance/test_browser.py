"""The real server, in a headless Chromium."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import (
    ManagedProcess,
    find_free_port,
    find_or_install_executable,
    is_port_open,
    wait_until,
)
from tests.support.web_workspace import BIASED, VALVE, get_first_fault
from tests.support.workspaces import PORTFOLIO_COMMAND

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
pytestmark = pytest.mark.parametrize("portfolio", ["sqlite"], indirect=True)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_or_install_executable("chromium", debian="chromium"), args=CHROMIUM_FLAGS
        )


@pytest.fixture
def tab(chromium):
    """A tab in a foreign time zone. It records `requests`, and a script error fails the test."""
    page, errors = chromium.new_page(timezone_id="Asia/Kolkata"), []
    page.requests = []
    page.on("request", lambda request: page.requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    expect.set_options(timeout=60_000)
    yield page
    page.close()
    assert not errors


@pytest.fixture
def base_url(portfolio, tmp_path):
    port = find_free_port()
    with ManagedProcess(
        [*PORTFOLIO_COMMAND, "-C", portfolio.directory, "serve", "--port", port], tmp_path / "log"
    ):
        wait_until(lambda: is_port_open(port), "the web app")
        yield f"http://127.0.0.1:{port}"


def focus_by_keyboard(tab, element):
    """Press Tab until `element` has the focus."""
    for _ in range(80):
        tab.keyboard.press("Tab")
        if element.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("the keyboard cannot reach it")


def test_a_fault_assigned_by_keyboard_is_still_assigned_after_a_backfill(portfolio, base_url, tab):
    tab.goto(base_url)
    focus_by_keyboard(tab, tab.get_by_role("link", name="Cooling valve"))
    tab.keyboard.press("Enter")
    expect(tab.locator(".plot .scatterlayer path.js-line").first).to_be_attached()
    focus_by_keyboard(tab, tab.get_by_label("Assign to"))
    tab.keyboard.type("Crew <7>\n")
    expect(tab.locator(".heading")).to_contain_text("Assigned to Crew <7>")

    tab.get_by_role("link", name="Jobs").click()
    tab.get_by_role("button", name="Queue").click()
    job = tab.locator("#jobs li").first
    expect(job).to_contain_text("Queued")
    [outcome] = portfolio.work()
    assert not outcome.failures
    expect(job).to_contain_text("Done")  # with no reload

    tab.get_by_role("link", name="Fleet").click()
    expect(tab.locator("#continuing li", has_text="Cooling valve")).to_contain_text("Assigned to Crew <7>")
    assert all(url.startswith(base_url) for url in tab.requests)

    tab.set_viewport_size({"width": 360, "height": 700})
    pages = ("", "faults", "buildings", "machines", "jobs", "buildings/north", f"machines/{BIASED}?days=31")
    for path in (*pages, "repairs", f"faults/{get_first_fault(portfolio, VALVE).id}"):
        tab.goto(f"{base_url}/{path}")
        expect(tab.locator(".plot:not(:has(.xtick))")).to_have_count(0)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_report_draws_its_plots_offline_and_prints(portfolio, tab, tmp_path):
    portfolio.report(tmp_path / "report.html")
    tab.context.set_offline(True)
    tab.goto((tmp_path / "report.html").as_uri())
    expect(tab.locator("figure:has(.scatterlayer path.js-line)")).to_have_count(5)
    assert tab.requests == [(tmp_path / "report.html").as_uri()]
    assert tab.pdf(format="A4").count(b"/Type /Page\n") in range(3, 8)


def test_plots_show_the_local_time_of_the_building(portfolio, base_url, tab):
    fault = get_first_fault(portfolio, VALVE)
    tab.goto(f"{base_url}/faults/{fault.id}")
    expect(tab.locator(".plot .scatterlayer path.js-line").first).to_be_attached()
    # `calcdata` holds the positions that Plotly computed, in milliseconds on the axis.
    first_time, onset = tab.locator(".plot").first.evaluate(
        "plot => [plot.calcdata.at(-1)[0].x, plot._fullLayout.xaxis.r2c(plot._fullLayout.annotations[0].x)]"
    )
    assert np.datetime64(first_time, "ms") == np.datetime64(fault.first_day - timedelta(1))
    expected_onset = fault.start_time.astimezone(ZoneInfo("America/Chicago")).replace(tzinfo=None)
    assert np.datetime64(onset, "ms") == np.datetime64(expected_onset)
