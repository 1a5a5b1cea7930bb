"""Times the pipeline from cubes to committed results in Postgres, compares it with open-fdd, and scales it.

`python -m benchmarks.performance.pipeline night backfill` runs only those parts.
"""

import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import psutil

from benchmarks.performance.fleet import FIRST_DAY, FleetTemplate, create_fleet_workspace
from benchmarks.support.peers import runner
from benchmarks.support.workspace import raise_on_failure
from portfolio_workers import Portfolio
from portfolio_workers.jobs.runner import Outcome
from tests.support.servers import PostgresServer, run_postgres_server

CORE_COUNT = len(os.sched_getaffinity(0))
MONTH_DAYS = 30
PEER_MACHINE_COUNT = 5
BENCHMARK_DAY = FIRST_DAY + timedelta(MONTH_DAYS - 1)


@dataclass(frozen=True)
class BenchmarkEnvironment:
    template: FleetTemplate
    server: PostgresServer

    @contextmanager
    def open_portfolio(self, machines: int, days: int, workers: int = CORE_COUNT) -> Iterator[Portfolio]:
        with (
            self.server.database() as url,
            create_fleet_workspace(self.template, machines, days, url) as directory,
        ):
            self.server.execute("CHECKPOINT")
            with Portfolio(directory, database_url=url, store_url=None, workers=workers) as portfolio:
                yield portfolio

    def estimate_peer_seconds(self, machines: int, days: int) -> float:
        """Measure open-fdd's CPU time on a few machines, scale it to all, and divide it among the cores."""
        runs = self.template.runs[:PEER_MACHINE_COUNT]
        trends = [run.day(BENCHMARK_DAY).without_lookback for run in runs]
        if days > 1:
            trends = [run.trend.between(run.trend.start, run.trend.start + days * 86400) for run in runs]
        return runner.measure_cpu_seconds("open-fdd", trends) * machines / len(runs) / CORE_COUNT


def time_job(run_job: Callable[[], Outcome]) -> float:
    start_time = time.perf_counter()
    raise_on_failure(run_job())
    return time.perf_counter() - start_time


def warm_up(portfolio: Portfolio) -> None:
    """Start the workers and make each import the networks, as in a running service."""
    for _ in range(2):
        raise_on_failure(portfolio.backfill(FIRST_DAY, FIRST_DAY + timedelta(MONTH_DAYS - 2), "b0"))


def _is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return "--multiprocessing-fork" in process.cmdline()
    return False


@contextmanager
def measure_peak_memory() -> Iterator[dict[str, float]]:
    """Yield the peak resident megabytes of this process and of any Dask worker."""
    peak, done = {"client": 0.0, "worker": 0.0}, threading.Event()
    client = psutil.Process()
    if not (workers := [child for child in client.children(recursive=True) if _is_worker(child)]):
        raise RuntimeError("no Dask worker process was found to measure")

    def sample_memory() -> None:
        while not done.wait(0.5):
            peak["client"] = max(peak["client"], client.memory_info().rss / 1e6)
            peak["worker"] = max(peak["worker"], *(worker.memory_info().rss / 1e6 for worker in workers))

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()


def measure_night(environment: BenchmarkEnvironment) -> None:
    with environment.open_portfolio(1000, MONTH_DAYS) as portfolio:
        cold = time_job(lambda: portfolio.run(BENCHMARK_DAY - timedelta(1)))
        warm = time_job(lambda: portfolio.run(BENCHMARK_DAY))
    _print_comparison("A night of 1,000 AHUs", cold, warm, environment.estimate_peer_seconds(1000, 1), 2)


def measure_backfill(environment: BenchmarkEnvironment) -> None:
    with environment.open_portfolio(100, 90) as portfolio:
        cold = time_job(lambda: portfolio.backfill(FIRST_DAY, FIRST_DAY + timedelta(89)))
    with environment.open_portfolio(100, 90) as portfolio:
        warm_up(portfolio)
        warm = time_job(lambda: portfolio.backfill(FIRST_DAY, FIRST_DAY + timedelta(89)))
    _print_comparison(
        "A backfill of 100 AHUs for 90 days", cold, warm, environment.estimate_peer_seconds(100, 90), 10
    )


def _print_comparison(title: str, cold: float, warm: float, peer: float, target: int) -> None:
    print(f"{title}: open-fdd {peer:.1f} s (target: ≥ {target} times ours)")
    print(f"  {cold:.1f} s with the cluster's start, {peer / cold:.1f}×")
    print(f"  {warm:.1f} s on running workers, {peer / warm:.1f}×")


def measure_worker_scaling(environment: BenchmarkEnvironment) -> None:
    seconds = []
    for count in (1, 2):
        with environment.open_portfolio(100, 90, count) as portfolio:
            warm_up(portfolio)
            seconds.append(time_job(portfolio.backfill))
    one, two = seconds
    print(f"That backfill on one worker {one:.1f} s, on two {two:.1f} s: {one / two:.2f}× (target ≥ 1.8)")


def measure_machine_scaling(environment: BenchmarkEnvironment) -> None:
    _measure_scaling(
        environment,
        "A night of {0:,} AHUs",
        [(1000, MONTH_DAYS), (10_000, MONTH_DAYS)],
        lambda p: p.run(BENCHMARK_DAY),
    )


def measure_history_scaling(environment: BenchmarkEnvironment) -> None:
    _measure_scaling(
        environment, "A backfill of 10 AHUs for {1:,} days", [(10, 365), (10, 3650)], Portfolio.backfill
    )


def _measure_scaling(
    environment: BenchmarkEnvironment, title: str, sizes: list[tuple[int, int]], run_job: Callable
) -> None:
    seconds = []
    for size in sizes:
        with environment.open_portfolio(*size) as portfolio:
            warm_up(portfolio)
            with measure_peak_memory() as peak:
                seconds.append(time_job(partial(run_job, portfolio)))
        memory = f"a worker {peak['worker']:.0f} MB (target < 1,000), the client {peak['client']:.0f} MB"
        print(f"{title.format(*size)}: {seconds[-1]:.1f} s; {memory}", flush=True)
    print(f"  {seconds[1] / seconds[0]:.1f} times the time (target ≤ 11)")


def measure_scheduled_night(environment: BenchmarkEnvironment) -> None:
    """Time the scheduled nightly job, which also checks all stored days for late data."""
    for days in (MONTH_DAYS, 5 * 365):
        with environment.open_portfolio(10, days + 9) as portfolio:
            portfolio.settings = portfolio.settings.model_copy(update={"retrain_days": 0})
            dates = [FIRST_DAY + timedelta(days + n) for n in range(10)]
            noons = [datetime(day.year, day.month, day.day, 18, tzinfo=UTC) for day in dates]
            nights = [time_job(partial(portfolio.catch_up, noon)) for noon in noons]
        print(f"A night of 10 AHUs after {days:,} days: {1000 * statistics.median(nights[1:]):.0f} ms")


PARTS = {
    "night": measure_night,
    "backfill": measure_backfill,
    "workers": measure_worker_scaling,
    "machines": measure_machine_scaling,
    "years": measure_history_scaling,
    "history": measure_scheduled_night,
}


def main(names: list[str]) -> None:
    print(f"On {CORE_COUNT} cores, at one-minute steps")
    with run_postgres_server() as server:
        environment = BenchmarkEnvironment(FleetTemplate.create(), server)
        for name in names or PARTS:
            PARTS[name](environment)
            sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
