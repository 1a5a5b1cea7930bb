"""The `portfolio` command: a thin wrapper around `portfolio_workers.Portfolio`."""

import gc
import os
import signal
import sys

from portfolio.core.errors import InputError
from portfolio_workers.cli import analysis, ingest, jobs, reports, rules, service, sources, users
from portfolio_workers.cli.common import app, print_to_stderr
lazy from portfolio_workers.error_messages import format_error, is_expected_error

__all__ = [
    "analysis",
    "app",
    "ingest",
    "jobs",
    "main",
    "reports",
    "rules",
    "service",
    "sources",
    "users",
]  # each module adds its commands

# As in Dask's worker processes: the networks are too small to gain from threads.
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def main() -> None:
    for name in THREAD_COUNT_VARIABLES:
        os.environ.setdefault(name, "1")
    _interrupt_on_termination()
    try:
        app()
    except InputError as error:
        print_to_stderr(f"error: {error}")
        sys.exit(2)
    except Exception as error:
        if not is_expected_error(error):
            raise
        print_to_stderr(f"error: {format_error(error)}")
        sys.exit(1)
    finally:
        gc.freeze()  # otherwise Python spends half a second collecting torch's modules at exit


def _interrupt_on_termination() -> None:
    """Treat `kill` and a closed terminal like Ctrl-C, so that a job releases its lease and its workers."""
    for number in signal.valid_signals():
        is_termination = getattr(number, "name", "") in ("SIGTERM", "SIGHUP")  # Windows has no SIGHUP
        if is_termination and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, signal.default_int_handler)
