"""The state that all requests share."""

import logging
from collections.abc import Hashable
from datetime import date
from functools import lru_cache

from portfolio.config.loader import load_config
from portfolio.config.tables import CONFIG_FILE_NAME
from portfolio.core.errors import InputError
from portfolio.reporting.formatter import Formatter
from portfolio.reporting.queries import trends
from portfolio.storage.workspace import Workspace
from portfolio.web.auth import LoginRateLimiter

log = logging.getLogger(__name__)


class AppState:
    """`is_public` is whether other hosts can connect."""

    def __init__(self, workspace: Workspace, is_public: bool) -> None:
        self.workspace, self.is_public = workspace, is_public
        self.login_limiter = LoginRateLimiter()
        self._config_mtime = self._get_config_mtime()
        self._formatter = Formatter(workspace.config, base_url="")
        self.get_monthly_totals = lru_cache(maxsize=256)(self._load_monthly_totals)

    def get_formatter(self) -> Formatter:
        """Return a formatter for the current portfolio.toml, or for its last valid version."""
        if (mtime := self._get_config_mtime()) != self._config_mtime:
            self._config_mtime = mtime
            try:
                self._formatter = Formatter(load_config(self.workspace.directory), base_url="")
            except InputError as error:
                log.warning("%s", error)
        return self._formatter

    def _get_config_mtime(self) -> int:
        path = self.workspace.directory / CONFIG_FILE_NAME
        return path.stat().st_mtime_ns if path.exists() else 0

    def _load_monthly_totals(
        self, last_day: date, buildings: tuple[str, ...], _results_version: Hashable
    ) -> list[trends.MonthlyTotals]:
        """Read a year of results. `_results_version` is only part of the cache key."""
        with self.workspace.database.read() as connection:
            return trends.load_monthly_totals(connection, last_day, buildings)
