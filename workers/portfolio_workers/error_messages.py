"""Formatting exceptions for users, logs and job records."""

from concurrent.futures import CancelledError

import psycopg
from sqlalchemy.exc import DBAPIError

from portfolio.core.errors import InputError
from portfolio.storage.jobs.leases import LeaseLostError
from portfolio.storage.model_files import DamagedModelError
from portfolio_workers.logging_config import mask_secrets

WORKER_CRASH_MESSAGE = "its task repeatedly killed the Dask worker, probably by running out of memory"
DATABASE_ERRORS = (DBAPIError, psycopg.Error)  # COPY raises the driver's own
MAX_MESSAGE_LENGTH = 500
_USER_FACING_ERRORS = (InputError, DamagedModelError, LeaseLostError, OSError)


def is_expected_error(error: BaseException) -> bool:
    """Return whether `error` comes from the input or the environment, so that it needs no traceback."""
    return isinstance(error, (*_USER_FACING_ERRORS, *DATABASE_ERRORS, CancelledError, KeyboardInterrupt))


def format_error(error: BaseException) -> str:
    """Return a one-line description of `error`, with passwords masked."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    line = mask_secrets(str(cause).strip().partition("\n")[0]).replace("\0", "")[:MAX_MESSAGE_LENGTH]
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, CancelledError):
        return "the connection to the Dask scheduler was lost"
    if isinstance(error, DATABASE_ERRORS):
        return f"the database: {line}"
    return line if isinstance(error, _USER_FACING_ERRORS) and line else f"{type(error).__name__}: {line}"
