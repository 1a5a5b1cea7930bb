"""A SQL historian, read with the user's query: time, point, value, and optionally quality and unit."""

from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
import sqlalchemy as sa

from portfolio.config.loader import PortfolioConfig
from portfolio.config.sources import SqlSourceConfig, has_parameter, resolve_variable
from portfolio.core.equipment import Equipment
from portfolio.ingest.sources.connector import (
    PageTooLargeError,
    SourceError,
    SourceUnavailableError,
    call_in_thread,
    retry_when_unavailable,
)
from portfolio.ingest.sources.interfaces import SampleBatch

MAX_PAGE_ROWS = 2_000_000
COLUMNS = ("time", "point", "value", "quality", "unit")
REQUIRED_COLUMN_COUNT = 3
# With any other database, the only protection is that the transaction is rolled back.
_READ_ONLY_STATEMENTS = {
    "postgresql": ("SET TRANSACTION READ ONLY", "SET LOCAL statement_timeout = '{timeout}s'"),
    "sqlite": ("PRAGMA query_only = ON",),
    "mysql": ("START TRANSACTION READ ONLY",),
    "mariadb": ("START TRANSACTION READ ONLY",),
    "oracle": ("SET TRANSACTION READ ONLY",),
}


class SqlConnector:
    def __init__(self, config: SqlSourceConfig, workspace_directory: Path) -> None:
        self._config = config
        self._engine = _create_engine(resolve_variable(config.url), workspace_directory)
        self._query = sa.text(config.query)
        self.can_select_points = has_parameter(config.query, "points")
        if self.can_select_points:
            self._query = self._query.bindparams(sa.bindparam("points", expanding=True))

    def select_points(self, config: PortfolioConfig, machines: Sequence[Equipment]) -> set[str]:
        point_configs = (config.source_configs[machine.id].sources.values() for machine in machines)
        return {point.column for points in point_configs for point in points if point.column}

    @retry_when_unavailable
    def read_samples(self, point_ids: Collection[str], start: datetime, end: datetime) -> list[SampleBatch]:
        parameters = {"start": self._to_bound(start), "end": self._to_bound(end), "points": sorted(point_ids)}
        try:
            frame = call_in_thread(partial(self._execute_query, parameters), self._config.timeout)
        except TimeoutError:
            raise SourceUnavailableError(
                f"the query took over {self._config.timeout} s; raise `timeout` or lower `page`"
            ) from None
        except sa.exc.SQLAlchemyError as error:
            message = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            is_transient = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
            raise (SourceUnavailableError if is_transient else SourceError)(message) from None
        frame = frame.dropna(subset=["time", "point"])
        groups = frame.groupby(
            [frame["point"].astype(str), frame["unit"].astype("string").fillna("")], sort=False
        )
        return [self._build_batch(point_id, unit, rows) for (point_id, unit), rows in groups]

    def _to_bound(self, time: datetime) -> datetime | int:
        """Convert `time` to the type of the time column."""
        if self._config.epoch_unit:
            return int(time.timestamp()) * (1000 if self._config.epoch_unit == "ms" else 1)
        if self._config.timezone:
            return time.astimezone(ZoneInfo(self._config.timezone)).replace(tzinfo=None)
        return time

    def _execute_query(self, parameters: dict[str, Any]) -> pd.DataFrame:
        query = self._query.bindparams(start=parameters["start"], end=parameters["end"])
        with self._engine.connect() as connection:
            for statement in _READ_ONLY_STATEMENTS.get(connection.dialect.name, ()):
                connection.exec_driver_sql(statement.format(timeout=self._config.timeout))
            with connection.execute(query, parameters, execution_options={"stream_results": True}) as result:
                column_names = _name_columns(list(result.keys()))
                rows = result.fetchmany(MAX_PAGE_ROWS + 1)
        if len(rows) > MAX_PAGE_ROWS:
            raise PageTooLargeError(f"the query returns over {MAX_PAGE_ROWS:,} rows even for a short period")
        return pd.DataFrame(map(tuple, rows), columns=column_names, dtype=object).reindex(columns=COLUMNS)

    def _build_batch(self, point_id: str, unit: str, rows: pd.DataFrame) -> SampleBatch:
        try:
            times = self._parse_times(rows["time"])
        except (ValueError, TypeError, OverflowError) as error:
            raise SourceError(
                f"cannot read the time column, as in {rows['time'].iloc[0]!r}: {error}"
            ) from None
        rows, times = rows[times.notna()], times.dropna()
        values = [float(value) if isinstance(value, Decimal) else value for value in rows["value"]]
        quality = rows["quality"].tolist() if rows["quality"].notna().any() else None
        return SampleBatch(point_id, times.as_unit("s").asi8, values, quality, unit or None)

    def _parse_times(self, cells: pd.Series) -> pd.DatetimeIndex:
        """Return the times in a timezone. A local time that cannot be resolved to one instant is NaT."""
        config, first_cell = self._config, cells.iloc[0]
        if config.epoch_unit:
            return pd.to_datetime(cells.to_numpy("int64"), unit=config.epoch_unit, utc=True)
        if isinstance(first_cell, int | float | Decimal):
            raise ValueError('set epoch_unit = "s" or "ms"')
        if pd.Timestamp(first_cell).tzinfo:
            if config.timezone:  # the bounds were then compared in the database session's timezone
                raise ValueError("it has UTC offsets, so remove `timezone`")
            return pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", utc=True))
        if not config.timezone:
            raise ValueError('it has no UTC offset, so set `timezone`, such as "UTC" or "America/Chicago"')
        local_times = pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601"))
        try:  # the hour that daylight saving repeats can be resolved if the rows are in the order logged
            return local_times.tz_localize(config.timezone, ambiguous="infer", nonexistent="NaT")
        except ValueError:
            return local_times.tz_localize(config.timezone, ambiguous="NaT", nonexistent="NaT")


def _create_engine(url_text: str, workspace_directory: Path) -> sa.Engine:
    try:
        url = sa.make_url(url_text)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite":
            url = url.set(database=str(path := workspace_directory / (url.database or "")))
            if not path.is_file():  # SQLite would create it
                raise SourceError(f"{path} does not exist")
        return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
    except ImportError as error:
        raise SourceError(f"the database driver {error.name} is not installed") from None
    except sa.exc.ArgumentError, ValueError:
        raise SourceError("`url` is not a SQLAlchemy URL, such as postgresql://USER@HOST/NAME") from None


def _name_columns(keys: list[str]) -> list[str]:
    """Name the first three columns by position. Any later one is the quality, unless it is named `unit`."""
    optional_names = [
        "unit" if key.lower() in ("unit", "units") else "quality" for key in keys[REQUIRED_COLUMN_COUNT:]
    ]
    if len(keys) < REQUIRED_COLUMN_COUNT or len(set(optional_names)) < len(optional_names):
        raise SourceError(
            f"the query returns {', '.join(keys)}; it must return time, point and value, in that order, "
            "and may add a quality column and a column named unit"
        )
    return [*COLUMNS[:REQUIRED_COLUMN_COUNT], *optional_names]
