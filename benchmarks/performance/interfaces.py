"""Times the commands, the Python API, SQL and xarray, on a small and a large portfolio in Postgres."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.performance.fleet import FIRST_DAY, FleetTemplate
from benchmarks.performance.pipeline import BenchmarkEnvironment
from benchmarks.support.workspace import raise_on_failure
from portfolio_workers import Portfolio
from tests.support.servers import run_postgres_server

SIZES = ((10, 30), (100, 90))  # machines, days
BENCHMARK_DAY = FIRST_DAY + timedelta(29)
COMMANDS = (
    "--help",
    "faults --format csv",
    "coverage --format csv",
    f"series b0/ahu3 --from {BENCHMARK_DAY} --to {BENCHMARK_DAY} --format csv",
    "series b0/ahu3 --format csv",
    "export b0/ahu3",
    "evaluate",
    "jobs",
    "status",
    f"report --day {BENCHMARK_DAY} --out report.html",
    f"run --day {BENCHMARK_DAY}",
    "ingest day.csv --equipment b0/ahu3",
)
QUERIES = {
    **{
        view: f"SELECT * FROM {view}"
        for view in ("open_faults", "fault_intervals", "coverage", "model_scores")
    },
    "series, a machine-day": "SELECT * FROM series"
    f" WHERE (building, equipment, day) = ('b0', 'ahu3', '{BENCHMARK_DAY}')",
    "series, a machine's means": "SELECT point, avg(corrected) FROM series"
    " WHERE (building, equipment) = ('b0', 'ahu3') GROUP BY point",
}
SIZE_QUERY = "SELECT pg_database_size(current_database()), pg_total_relation_size('series_day')"


def list_operations(portfolio: Portfolio) -> Iterator[tuple[str, Callable[[], object]]]:
    url = portfolio.settings.database_url
    environment = os.environ | {"PORTFOLIO_DATABASE_URL": url}

    def run_command(line: str) -> bytes:
        arguments = [sys.executable, "-m", "portfolio_workers", *line.split()]
        process = subprocess.run(
            arguments, cwd=portfolio.directory, env=environment, capture_output=True, check=False
        )
        if process.returncode and line != "status":  # no service runs here, so `status` exits with 1
            raise RuntimeError(process.stderr.decode())
        return process.stdout

    def run_query(sql: str) -> None:
        with psycopg.connect(url.replace("+psycopg", "")) as connection:
            connection.execute(sql).fetchall()

    def compute_daily_means() -> None:
        portfolio.cube("b0").supply_air_temp.resample(time="1D").mean().compute()

    export = portfolio.directory / "day.csv"
    export.write_bytes(run_command(f"export b0/ahu3 --from {BENCHMARK_DAY} --to {BENCHMARK_DAY}"))
    yield from ((f"portfolio {line}", partial(run_command, line)) for line in COMMANDS)
    yield "Portfolio.ingest(a machine's day)", partial(portfolio.ingest, export, "b0/ahu3")
    yield "Portfolio.faults()", portfolio.faults
    yield "Portfolio.coverage()", portfolio.coverage
    yield "Portfolio.series(machine)", partial(portfolio.series, "b0/ahu3")
    yield "xarray: a building's daily means", compute_daily_means
    yield from ((f"SQL {name}", partial(run_query, sql)) for name, sql in QUERIES.items())


def describe_storage_use(portfolio: Portfolio, machines: int, days: int) -> str:
    def measure_kilobytes(directory: str) -> float:
        return sum(file.stat().st_size for file in Path(directory).rglob("*") if file.is_file()) / 1000

    with portfolio.database.read() as connection:
        total, series = connection.exec_driver_sql(SIZE_QUERY).one()
    cubes, count = measure_kilobytes(f"{portfolio.store_url}/cubes"), machines * days
    models = measure_kilobytes(portfolio.store_url) - cubes
    return (
        f"A machine-day takes {total / count / 1000:.0f} kB in Postgres ({series / total:.0%} is series) "
        f"and {cubes / count:.0f} kB in its cube; a model takes {models / machines:.0f} kB"
    )


def measure_seconds(operation: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    operation()
    return time.perf_counter() - start_time


def main() -> None:
    rows: dict[str, list[float]] = {}
    with run_postgres_server() as server:
        environment = BenchmarkEnvironment(FleetTemplate.create(), server)
        for size in SIZES:
            with environment.open_portfolio(*size) as portfolio:
                raise_on_failure(portfolio.backfill())
                stored = describe_storage_use(portfolio, *size)
                for name, operation in list_operations(portfolio):
                    rows.setdefault(name, []).append(min(measure_seconds(operation) for _ in range(2)))
    print(f"{'Seconds, for machines × days':<72}" + "".join(f"{f'{m} × {d}':>10}" for m, d in SIZES))
    for name, times in rows.items():
        print(f"{name:<72}" + "".join(f"{seconds:>10.3f}" for seconds in times))
    print(stored)


if __name__ == "__main__":
    main()
