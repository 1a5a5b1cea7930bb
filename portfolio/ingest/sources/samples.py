"""Converts a live source's batches into the series that a long-format file would give."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from portfolio.config.exports import ExportOptions
from portfolio.config.loader import PortfolioConfig
from portfolio.core.equipment import Equipment
from portfolio.core.units import find_common_unit
from portfolio.ingest.sources.batches import cast_to_text
from portfolio.ingest.sources.cell_values import ValueParser
from portfolio.ingest.sources.column_names import split_unit
from portfolio.ingest.sources.files.timestamps.localization import MAX_EPOCH_DAY, MIN_EPOCH_DAY
from portfolio.ingest.sources.interfaces import Cells, SampleBatch
from portfolio.ingest.sources.matching import SeriesMatcher, build_equipment_match
from portfolio.ingest.sources.quality import OPC_GOOD
from portfolio.ingest.sources.series import DAY_SECONDS, INVALID_TIME, RawSeries, SourceContents, TimeChunk
from portfolio.ingest.sources.spool import Spool


def select_point_ids(
    config: PortfolioConfig, machines: Iterable[Equipment], aliases_by_id: Mapping[str, Sequence[str]]
) -> set[str]:
    """Return the ids in `aliases_by_id` that a point of `machines` maps, including ambiguous matches."""
    matches = [build_equipment_match(config, machine) for machine in machines]
    matcher = SeriesMatcher(matches, set())
    for point_id, aliases in aliases_by_id.items():
        matcher.select_series(RawSeries((point_id, *aliases), (), ValueParser()))
    candidates = (matcher.list_candidates(match, point) for match in matches for point in match.points)
    return {series.name for candidate_series in candidates for series in candidate_series}


def read_batches(
    batches: Sequence[SampleBatch], options: ExportOptions, matcher: SeriesMatcher, spool: Spool
) -> SourceContents:
    """Parse the `batches` of the points that `matcher` selects."""
    contents = SourceContents(is_twelve_hour=False)
    qualities: list[list[pa.Array]] = [
        [] if batch.quality is None else [_to_arrow(batch.quality)] for batch in batches
    ]
    has_opc_codes = any(OPC_GOOD in cast_to_text(q[0]).unique().to_pylist() for q in qualities if q)
    selected: dict[str, RawSeries | None] = {}
    for batch, quality in zip(batches, qualities, strict=True):
        if batch.point_id not in selected:
            names = (batch.point_id, *batch.aliases)
            parser = ValueParser(options.decimal, options.missing, options.good_quality)
            parser.has_opc_codes = has_opc_codes
            parser.unit = next(filter(None, (split_unit(name)[1] for name in names)), None)
            contents.series.append(new_series := RawSeries(names, (), parser))
            selected[batch.point_id] = new_series if matcher.select_series(new_series) else None
        if (series := selected[batch.point_id]) and len(batch.times):
            times = np.asarray(batch.times, np.int64)
            is_valid = (times >= MIN_EPOCH_DAY * DAY_SECONDS) & (times < MAX_EPOCH_DAY * DAY_SECONDS)
            contents.row_count += int(is_valid.sum())
            contents.skipped_rows += {"with an implausible time": int((~is_valid).sum())}
            chunk = TimeChunk(lambda: np.empty(0))
            chunk.set_times(np.where(is_valid, times, INVALID_TIME), spool)
            unit = find_common_unit(batch.unit or "")
            values = series.parser.parse_cells(_to_arrow(batch.values), quality, unit)
            series.chunks.append((chunk, spool.store_array(values)))
    return contents


def _to_arrow(cells: Cells) -> pa.Array:
    """Convert `cells` to an Arrow array; values of mixed types become text."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(cells)
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
