"""Each page with 10,000 machines and a year of results in Postgres, against the same with 100.

The measure is the CPU time of the app and Postgres together. Other load would add the same delay to both
wall times, and so understate their ratio.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import cast

import psutil
import psycopg
from fastapi import FastAPI
from fastapi.testclient import TestClient
from psycopg import sql

from portfolio.simulate import Unit, simulate
from portfolio.storage.workspace import Workspace
from portfolio.web.app import create_app
from tests.support.servers import run_postgres_server

LAST_DAY = date(2026, 6, 30)
FLEET_SIZES = (100, 10_000)
TARGET_RATIO = 2.0
REQUEST_COUNT = 50
PAST_DAY = LAST_DAY - timedelta(200)
UNCACHED_PAGE = "Fleet, the first request after a job"  # which recomputes the monthly totals
PAGES = {
    "Fleet": "/",
    UNCACHED_PAGE: "/",
    "Fleet, a past day": f"/?day={PAST_DAY}",
    "Fleet, one building": "/?building=b0000",
    "Fleet, a search": "/?q=heating+valve&sort=comfort",
    "Fleet, all continuing": "/?section=continuing",
    "Faults of all days": "/faults",
    "Faults of all days, one building": "/faults?building=b0003",
    "Faults of all days, a search for one machine": "/faults?q=b0003/ahu4",
    "Faults of all days, a search for a title": "/faults?q=heating+valve",
    "Faults of all days, a search of sentences and notes": "/faults?q=4711",
    "Repairs": "/repairs",
    "Buildings": "/buildings",
    "Machines": "/machines",
    "Machines, not assessed": "/machines?status=not_assessed",
    "Machines, a search": "/machines?q=b0003",
    "A building": "/buildings/b0000",
    "A machine": "/machines/b0000/ahu0",
    "A fault": "/faults/{fault}",
    "Jobs": "/jobs",
}


def build_config_text(machine_count: int, points: dict) -> str:
    lines = ["[templates.ahu]", 'kind = "ahu"', "[templates.ahu.points]"]
    for name, point in points.items():
        units = f', units = "{point.units}"' if point.units else ""
        lines.append(f'{name} = {{ column = "{name}"{units} }}')
    for building in range(machine_count // 10):
        lines += [f"[buildings.b{building:04}]", 'timezone = "America/Chicago"']
        lines += [f'equipment.ahu{n} = {{ template = "ahu" }}' for n in range(10)]
    return "\n".join(lines)


@contextmanager
def serve_fleet(database_url: str, machine_count: int) -> Iterator[tuple[TestClient, str]]:
    """Yield a client of the app on a populated database, and the id of a fault with data to plot."""
    [run] = simulate([Unit("b0000/ahu0")], LAST_DAY - timedelta(4), days=5)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "portfolio.toml").write_text(build_config_text(machine_count, run.machine.points))
        workspace = Workspace(directory, database_url=database_url)
        workspace.cubes.write(workspace.config.get_machine("b0000/ahu0"), run.trend)
        database = workspace.database  # opening it creates the tables
        with psycopg.connect(database_url, autocommit=True) as connection:
            script = sql.SQL(Path(__file__).with_name("pages_fleet.sql").read_text())
            connection.execute(script.format(buildings=machine_count // 10, last=LAST_DAY))
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")
            query = "SELECT id FROM fault WHERE machine = 'b0000/ahu0' AND state = 'open'"
            [fault_id] = connection.execute(query).fetchone()
        with TestClient(create_app(workspace), base_url="http://localhost") as client:
            yield client, fault_id
        database.engine.dispose()


def get_cpu_seconds() -> float:
    servers = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return time.process_time() + sum(times.user + times.system for times in servers)


def measure_page(client: TestClient, path: str, is_cached: bool) -> tuple[float, int]:
    """Return the CPU milliseconds of one request, and the page's size in bytes before compression."""
    size = len(client.get(path).raise_for_status().content)
    request_count = REQUEST_COUNT if is_cached else REQUEST_COUNT // 10
    start = get_cpu_seconds()
    for _ in range(request_count):
        if not is_cached:
            cast(FastAPI, client.app).state.shared.get_monthly_totals.cache_clear()
        client.get(path)
    return 1000 * (get_cpu_seconds() - start) / request_count, size


def print_comparison(fleets: list[tuple[TestClient, str]]) -> None:
    print("| Page | {:,} machines | {:,} | Ratio (target ≤ {:g}) | Size |".format(*FLEET_SIZES, TARGET_RATIO))
    print("|---|---|---|---|---|")
    for name, path in PAGES.items():
        (small, _), (large, size) = (
            measure_page(client, path.format(fault=fault_id), name != UNCACHED_PAGE)
            for client, fault_id in fleets
        )
        ratio = f"{large / small:.1f}{'' if large <= TARGET_RATIO * small else ', **missed**'}"
        print(f"| {name} | {small:.1f} ms | {large:.1f} ms | {ratio} | {size / 1000:.0f} kB |", flush=True)


def main() -> None:
    with run_postgres_server() as server, ExitStack() as stack:
        urls = [stack.enter_context(server.database()) for _ in FLEET_SIZES]
        print_comparison(
            [stack.enter_context(serve_fleet(url, size)) for url, size in zip(urls, FLEET_SIZES, strict=True)]
        )


if __name__ == "__main__":
    main()
