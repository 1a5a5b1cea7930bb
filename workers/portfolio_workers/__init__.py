"""The pipeline, the Dask cluster, the Celery app and the command line."""

import logging

lazy from portfolio_workers.api import Portfolio  # so that `portfolio --help` loads no database library

__all__ = ["Portfolio"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
