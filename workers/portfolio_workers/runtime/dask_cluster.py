"""Dask clients: for the configured scheduler, or for a local cluster on loopback."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

lazy import dask
lazy import psutil
lazy from dask.system import CPU_COUNT
lazy from distributed import Client, LocalCluster
lazy from distributed.comm import get_address_host
lazy from distributed.system import MEMORY_LIMIT
lazy from distributed.utils import get_ip

from portfolio.config.settings import Settings

LOOPBACK = "127.0.0.1"
# A worker process takes seconds to import torch. Less work than this finishes sooner in the client's process.
MIN_SECONDS_PER_PROCESS = 4
BYTES_PER_PROCESS = 2**30  # torch, the cached models and one task
CONNECT_TIMEOUT_SECONDS = SHUTDOWN_TIMEOUT_SECONDS = 10
# By default Dask samples itself up to 100 times a second, for a dashboard that is not served.
LOW_OVERHEAD_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}
# A worker's memory is torch's, which Dask cannot spill, so a paused worker would never resume.
NO_PAUSE_CONFIG = {f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}
WORKER_ENVIRONMENT = {
    **{
        f"DASK_{key.replace('.', '__').replace('-', '_').upper()}": str(value)
        for key, value in (LOW_OVERHEAD_CONFIG | NO_PAUSE_CONFIG).items()
    },
    # With Dask's defaults malloc returns each freed array, and page faults take a quarter of the time.
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
}


class Cluster:
    """Connects on first use, and keeps a local cluster and its cached models until `close`."""

    def __init__(self, settings: Settings, client: Client | None = None) -> None:
        self._settings, self._external_client = settings, client
        self._exit_stack = ExitStack()
        self._client: Client | None = None
        self._process_count = 0

    def get_client(self, estimated_seconds: float, task_count: int) -> Client:
        """Return a client, with a local cluster sized for the job unless a scheduler is configured."""
        if self._external_client:
            return self._external_client
        useful_count = min(
            get_max_process_count(), task_count, int(estimated_seconds / MIN_SECONDS_PER_PROCESS)
        )
        process_count = self._settings.workers or (useful_count if useful_count > 1 else 0)
        address = self._settings.dask_address
        if self._client is None or (process_count > self._process_count and not address):
            self.close()
            client = connect_to_scheduler(address) if address else _start_local_cluster(process_count)
            self._client, self._process_count = self._exit_stack.enter_context(client), process_count
        return self._client

    def close(self) -> None:
        self._client = None
        self._exit_stack.close()


def get_max_process_count() -> int:
    """Return how many worker processes the cores and memory of this host or container can support."""
    return max(min(int(CPU_COUNT), int(MEMORY_LIMIT) // BYTES_PER_PROCESS - 1), 1)


def connect_to_scheduler(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise ConnectionError(
            f"no Dask scheduler answers at {address}; see PORTFOLIO_DASK_ADDRESS"
        ) from error


def get_worker_states(client: Client) -> tuple[dict[str, int], list[str]]:
    """Return the thread count of each running worker by address, and the addresses of the paused workers."""
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    running = {address: info["nthreads"] for address, info in workers.items() if info["status"] == "running"}
    return running, [address for address, info in workers.items() if info["status"] == "paused"]


def build_worker_command(address: str, process_count: int, memory_limit: int | None = None) -> list[str]:
    """Return the command line of Dask's worker program, with one thread per process.

    A process is restarted if it dies or nears `memory_limit` bytes, by default the host's memory. It listens
    only on the interface that reaches the scheduler; without `--host` it would listen on all.
    """
    host = get_ip(get_address_host(address))
    return [
        *(sys.executable, "-P", "-m", "distributed.cli.dask_worker", address),
        *("--nworkers", str(process_count), "--nthreads", "1"),
        *("--memory-limit", str(memory_limit or MEMORY_LIMIT)),
        *("--host", f"[{host}]" if ":" in host else host),
        *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
    ]


@contextmanager
def _start_local_cluster(process_count: int) -> Iterator[Client]:
    """With a `process_count` of 0, the only worker is a thread of this process."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(LOW_OVERHEAD_CONFIG))
        cluster = LocalCluster(
            n_workers=0 if process_count else 1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        if process_count:
            stack.enter_context(_start_worker_processes(cluster.scheduler_address, process_count))
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _start_worker_processes(address: str, process_count: int) -> Iterator[None]:
    # LocalCluster's own processes would run the user's script again unless it has a main guard.
    command = [*build_worker_command(address, process_count), "--death-timeout", "30"]
    environment = os.environ | WORKER_ENVIRONMENT | {"DASK_LOGGING__DISTRIBUTED": "critical"}
    # A new session keeps Ctrl-C from reaching the workers. Windows ignores the option.
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True) as parent:
        try:
            yield
        finally:
            _stop_process_tree(parent)


def _stop_process_tree(parent: psutil.Process) -> None:
    descendants = []
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        descendants = parent.children(recursive=True)
        parent.terminate()
        parent.wait(SHUTDOWN_TIMEOUT_SECONDS)
    for process in (parent, *descendants):
        with suppress(psutil.NoSuchProcess):
            process.kill()
