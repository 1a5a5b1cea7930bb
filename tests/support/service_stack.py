"""The whole service as real processes on loopback: the commands that docker-compose.yml runs."""

import os
from contextlib import ExitStack

import sqlalchemy as sa

from portfolio.storage.database import schema
from portfolio.storage.jobs import queue
from portfolio.storage.jobs.kinds import ACTIVE_STATES
from portfolio_workers import Portfolio
from tests.support.servers import ManagedProcess, RedisServer, find_free_port, wait_until
from tests.support.workspaces import PORTFOLIO_COMMAND

SERVICE_COMMANDS = {
    "scheduler": ["dask-scheduler"],
    "dask-worker": ["dask-worker", "--processes", "1"],
    "worker": ["worker"],
    "beat": ["beat"],
}


class ServiceStack(ExitStack):
    def __init__(self, directory, database_url, **environment):
        super().__init__()
        self.directory, self.log_directory = directory, directory / "logs"
        self.log_directory.mkdir(parents=True)
        (directory / "inbox").mkdir(exist_ok=True)
        self.processes = {"redis": RedisServer(self.log_directory)}
        self.environment = {
            "PORTFOLIO_DATABASE_URL": database_url,
            "PORTFOLIO_BROKER_URL": self.processes["redis"].url,
            "PORTFOLIO_DASK_ADDRESS": f"tcp://127.0.0.1:{find_free_port()}",
            "PORTFOLIO_TICK_SECONDS": "0.5",
            "PORTFOLIO_LEASE_SECONDS": "4",
        } | environment
        for name, arguments in SERVICE_COMMANDS.items():
            self.add_process(name, *arguments)
        self.portfolio = Portfolio(directory, database_url=database_url)

    def add_process(self, name, *arguments):
        # Dask's processes get no workspace: they share only the database and the store.
        directory = self.log_directory if arguments[0].startswith("dask") else self.directory
        command, log_path = (
            [*PORTFOLIO_COMMAND, "-C", directory, *arguments],
            self.log_directory / f"{name}.log",
        )
        self.processes[name] = ManagedProcess(command, log_path, env=os.environ | self.environment)

    def __enter__(self):
        for process in self.processes.values():
            self.enter_context(process)
        return self

    def restart_dead_processes(self):
        """Do what Compose's `restart: unless-stopped` does."""
        for process in self.processes.values():
            if not process.is_alive:
                # Only a Dask worker exits by itself, when it loses its scheduler.
                assert "dask-worker" in process.command, process.log_path.read_text()[-2000:]
                process.start()

    def list_jobs(self):
        with self.portfolio.database.read() as connection:
            return queue.list_recent_jobs(connection, None)

    def is_idle(self):
        self.restart_dead_processes()
        if any(path.is_file() for path in (self.directory / "inbox").iterdir()):
            return False
        with self.portfolio.database.read() as connection:
            nights = connection.scalars(sa.select(schema.building.c.last_night)).all()
        return nights and all(nights) and not any(job.state in ACTIVE_STATES for job in self.list_jobs())

    def wait_until_idle(self):
        wait_until(self.is_idle, f"the service to finish; see {self.log_directory}", 400)
