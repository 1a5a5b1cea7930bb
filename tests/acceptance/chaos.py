"""Kill parts of the service in mid-job, at seeded moments, and compare with an undisturbed run.

`make chaos` runs this. A round starts from nothing: exports arrive in the inbox and are ingested, trained on
and analysed; then an analyst's backfill redoes them. The results are compared after each of the two.
"""

import argparse
import random
import shutil
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import sqlalchemy as sa

from portfolio.simulate import Fault, Unit, simulate
from portfolio.storage.backup import TABLES
from portfolio.storage.database import schema
from portfolio_workers.demo import build_configuration, write_export
from portfolio_workers.pipeline import planning
from tests.support.servers import run_postgres_server, wait_until
from tests.support.service_stack import ServiceStack
from tests.support.workspaces import make_stuck_sensor_faults, read_results

# "ingest" is the Celery worker too, but while it writes to the cubes.
KILL_TARGETS = ("ingest", "dask-worker", "scheduler", "worker", "beat", "redis", "postgres")
DAY_COUNT = 70
MAX_KILLED_ATTEMPTS = {"ingest": 1}  # a job is then left to finish, so that the kills spread over many rounds


def prepare_workspace(directory):
    now = datetime.now(UTC)
    zone = f"Etc/GMT{now.hour - 12:+d}"  # where it is noon, so that no new night falls due meanwhile
    first = planning.get_local_date(zone, now) - timedelta(DAY_COUNT)
    biased = Fault("return_air_temp", "bias", first + timedelta(30), first + timedelta(50), 3.0)
    units = [
        Unit("a/trained", faults=(biased,), timezone=zone),
        Unit("a/frozen", faults=make_stuck_sensor_faults(first + timedelta(60)), timezone=zone),
        Unit("b/stuck", faults=(Fault("heating_valve", "stuck", first + timedelta(20)),), timezone=zone),
        Unit("c/healthy", timezone=zone),
    ]
    runs = simulate(units, first, DAY_COUNT)
    baseline = f'baseline = [["{first}", "{first + timedelta(6)}"]]'
    (directory / "exports").mkdir(parents=True)
    (directory / "portfolio.toml").write_text(build_configuration(runs).replace("baseline = []", baseline, 1))
    for run in runs:
        write_export(run, directory / "exports")


class ChaosTrial:
    def __init__(self, stack, postgres, seed):
        self.stack, self.postgres, self.random = stack, postgres, random.Random(seed)
        self.targets, self.kill_counts, self.comparison_count = [], Counter(), 0

    def run(self, kills, deadline):
        self.reset_and_fill_inbox()
        self.stack.wait_until_idle()
        expected = self.read_state()
        assert len(expected["machine_day"]) == 4 * DAY_COUNT
        assert expected["correction"] and expected["fault"] and expected["model"]
        while len(self.targets) < kills:
            self.targets += [KILL_TARGETS[0], *self.random.sample(KILL_TARGETS[1:], len(KILL_TARGETS) - 1)]
        del self.targets[kills:]
        while self.targets and time.monotonic() < deadline:
            for start_round in (self.reset_and_fill_inbox, self.stack.portfolio.queue_backfill):
                start_round()
                wait_until(
                    self.kill_next_target, f"the service to finish; see {self.stack.log_directory}", 900
                )
                self.assert_state_equals(expected)

    def reset_and_fill_inbox(self):
        beat, directory = self.stack.processes["beat"], self.stack.directory
        beat.kill()
        time.sleep(1)  # for its last tick to end
        with self.stack.portfolio.database.write() as connection:
            connection.execute(sa.text(f"TRUNCATE {', '.join(table.name for table in TABLES)}"))
        shutil.rmtree(directory / "store", ignore_errors=True)
        shutil.copytree(directory / "exports", directory / "inbox", dirs_exist_ok=True)
        time.sleep(0.5)  # so that the first tick takes them all
        beat.start()

    def kill_next_target(self):
        """Kill the next target if a job is being worked on. True once there is no work left."""
        if not (self.targets and (job := self.get_running_job())) or job.attempt > MAX_KILLED_ATTEMPTS.get(
            job.kind, 4
        ):
            return self.stack.is_idle()
        target = next((v for v in self.targets if (v == "ingest") == (job.kind == "ingest")), None)
        time.sleep(self.random.uniform(0, 0.4 if target == "ingest" else 1.5))
        if target and (current_job := self.get_running_job()) and current_job.id == job.id:
            service = {
                **self.stack.processes,
                "postgres": self.postgres,
                "ingest": self.stack.processes["worker"],
            }[target]
            service.kill()
            self.targets.remove(target)
            self.kill_counts[target] += 1
            print(
                f"{self.kill_counts.total()}: {target}, in attempt {job.attempt} of a {job.kind} job",
                flush=True,
            )
            service.start()
            self.wait_for_recovery(job)
        return False

    def get_running_job(self):
        return next((job for job in self.stack.list_jobs() if job.state == "running"), None)

    def wait_for_recovery(self, job):
        """Until the job's lease is renewed or has passed on, it may only seem to be running."""

        def get_lease_expiry():
            self.stack.restart_dead_processes()
            return next(row.lease_until for row in self.stack.list_jobs() if row.id == job.id)

        if before := get_lease_expiry():
            wait_until(lambda: get_lease_expiry() != before, "the job to go on")

    def read_state(self):
        portfolio = self.stack.portfolio
        with portfolio.database.read() as connection:
            models = connection.execute(sa.select(schema.model.c.id, schema.model.c.in_use)).all()
        cubes = [portfolio.cubes.get_revisions(machine) for machine in portfolio.config.machines]
        return read_results(portfolio) | {"model": models, "cubes": cubes}

    def assert_state_equals(self, expected):
        assert {job.state for job in self.stack.list_jobs()} == {"done"}, self.stack.list_jobs()
        actual = self.read_state()
        differing = [name for name in expected if actual[name] != expected[name]]
        assert not differing, f"{differing} differ from an undisturbed run; see {self.stack.log_directory}"
        self.comparison_count += 1


def run_chaos_test(directory, kills, seed, minutes=float("inf")):
    """Returns how often each part was killed. Raises if any result differs."""
    deadline = time.monotonic() + 60 * minutes
    prepare_workspace(directory)
    with run_postgres_server() as postgres, ServiceStack(directory, postgres.url("postgres")) as stack:
        trial = ChaosTrial(stack, postgres, seed)
        trial.run(kills, deadline)
    print(
        f"{trial.kill_counts.total()} kills {dict(trial.kill_counts)}; "
        f"all {trial.comparison_count} comparisons were equal"
    )
    return trial.kill_counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no round after this")
    output_directory = Path(tempfile.mkdtemp(prefix="portfolio-chaos-"))
    run_chaos_test(output_directory, **vars(parser.parse_args()))
    shutil.rmtree(output_directory)  # kept after a failure, for its logs
