"""Opening a live source from its configuration."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

lazy import pandas as pd
lazy from hs_py.encoding import zinc

from portfolio.config.sources import HaystackSourceConfig, LiveSourceConfig, SqlSourceConfig
from portfolio.ingest.sources.connector import Connector, SourceError, read_pages
lazy from portfolio.ingest.sources.haystack import HaystackConnector
lazy from portfolio.ingest.sources.sql import SqlConnector

SNAPSHOT_DURATION = timedelta(days=7)


def create_connector(config: LiveSourceConfig, workspace_directory: Path) -> Connector:
    """Return the source's connector, which connects on first use. Relative paths are in the workspace."""
    if isinstance(config, SqlSourceConfig):
        return SqlConnector(config, workspace_directory)
    assert isinstance(config, HaystackSourceConfig)
    return HaystackConnector(config, workspace_directory)


def write_source_snapshot(config: LiveSourceConfig, workspace_directory: Path, path_stem: Path) -> Path:
    """Write a file from which `portfolio init` can draft the source's equipment, and return its path.

    For Haystack it is the server's model, in Zinc. For SQL it is a long-format CSV export of the last week,
    or if that is empty, of the week from the source's `start`.
    """
    if isinstance(config, HaystackSourceConfig):
        grid = HaystackConnector(config, workspace_directory).read_records(
            f"site or equip or ({config.filter})"
        )
        (path := Path(f"{path_stem}.zinc")).write_text(zinc.encode_grid(grid) + "\n", "utf-8")
        return path
    connector = create_connector(config, workspace_directory)
    if connector.can_select_points:
        raise SourceError("a query with :points cannot list the points; remove that condition while drafting")
    starts = [datetime.now(UTC) - SNAPSHOT_DURATION]
    starts += [datetime(*config.start.timetuple()[:3], tzinfo=UTC)] if config.start else []
    for start in starts:
        pages = read_pages(connector, (), start, start + SNAPSHOT_DURATION, timedelta(seconds=config.page))
        frames = [
            pd.DataFrame({"time": pd.to_datetime(batch.times, unit="s", utc=True)}).assign(
                point=batch.point_id, value=batch.values, quality=batch.quality, unit=batch.unit
            )
            for _, batches in pages
            for batch in batches
        ]
        if frames:
            table = pd.concat(frames).dropna(axis="columns", how="all")
            table.to_csv(path := Path(f"{path_stem}.csv"), index=False)
            return path
    raise SourceError("the query returns no rows for the last week; set `start` to a day that has data")
