"""A small simulated and analysed portfolio, and a client for its pages."""

import html
import json
import re
from functools import partial

import sqlalchemy as sa
import tomlkit
from fastapi.testclient import TestClient

from portfolio.simulate import Fault, Unit
from portfolio.storage.database import schema
from portfolio.storage.workspace import Workspace
from portfolio.web.app import create_app
from tests.support.workspaces import (
    create_workspace,
    get_day,
    make_stuck_sensor_faults,
    simulate_runs,
    store_trend,
)

LAST_DAY = get_day(17)  # a Thursday
SPECIAL_NAME = "=1+1 <b>é&amp;?#%"  # unsafe if read as a formula, as markup or as a URL
VALVE, BIASED, REPAIRED, NEW, STALE = (
    "north/valve",
    "north/biased",
    "north/repaired",
    f"{SPECIAL_NAME}/{SPECIAL_NAME}",
    "south/stale",
)


def build_workspace(directory, **settings):
    make_unit = partial(Unit, pressure_reset=True)  # a constant set point would be an opportunity
    runs = simulate_runs(
        make_unit(VALVE, faults=(Fault("cooling_valve", "stuck", get_day(14), magnitude=1.0),)),
        make_unit(BIASED, faults=(Fault("return_air_temp", "bias", get_day(9), magnitude=3.0),)),
        make_unit(REPAIRED, faults=(Fault("cooling_valve", "stuck", get_day(1), get_day(4), magnitude=1.0),)),
        make_unit("north/healthy"),
        make_unit(NEW, faults=make_stuck_sensor_faults(LAST_DAY)),
        make_unit(STALE, faults=make_stuck_sensor_faults(get_day(2))),
        days=18,
    )
    portfolio = create_workspace(directory, runs, last=None, **settings)
    for run in runs:
        store_trend(portfolio, run, last=get_day(10) if run.machine.id == STALE else LAST_DAY)
    document = tomlkit.parse((directory / "portfolio.toml").read_text())
    document["buildings"]["north"]["equipment"]["biased"]["baseline"] = [[str(get_day(0)), str(get_day(7))]]
    (directory / "portfolio.toml").write_text(tomlkit.dumps(document))
    portfolio = type(portfolio)(directory, **settings)
    portfolio.train(BIASED)
    portfolio.backfill()
    return portfolio


def extend_config(portfolio, directory, text):
    """Return a workspace with the same results and cubes, and `text` appended to its portfolio.toml."""
    (directory / "portfolio.toml").write_text(
        (portfolio.directory / "portfolio.toml").read_text() + "\n" + text
    )
    return Workspace(directory, database_url=portfolio.database_url, store_url=portfolio.store_url)


def get_first_fault(portfolio, machine):
    """Return a machine's first sensor or mechanical fault."""
    fault = schema.fault
    query = sa.select(fault).where(fault.c.machine == machine, fault.c.kind.in_(["sensor", "mechanical"]))
    with portfolio.database.read() as connection:
        return connection.execute(query.order_by(fault.c.first_day)).first()


class Browser(TestClient):
    def __init__(self, portfolio, host="127.0.0.1", url="http://localhost:8000"):
        super().__init__(create_app(portfolio, host), base_url=url)

    def send_form(self, path, headers=None, **fields):
        """Post `fields` with a valid CSRF token."""
        [token] = set(re.findall(r'name="form_token" value="(.*?)"', self.get("/sign-in").text))
        return self.post(path, data={"form_token": token, **fields}, headers=headers)

    def read_text(self, path, section_id=None):
        response = self.get(path)
        assert response.status_code == 200, response.text
        return extract_text(response.text, section_id)


def extract_text(page, section_id=None):
    """Return the visible text of `page`, or of its section with the id `section_id`."""
    if section_id:
        match = re.search(rf'<(section|article)[^>]* id="{section_id}".*?</\1>', page, re.S)
        page = match[0] if match else ""
    page = re.sub(r"<(script|style).*?</\1>|<[^>]+>", " ", page, flags=re.S)
    return " ".join(html.unescape(page).split())


def extract_figures(page):
    return [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]
