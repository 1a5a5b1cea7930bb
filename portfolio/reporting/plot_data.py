"""Figures as JSON data, in display units and local time. static/plots.js draws them with Plotly."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from portfolio.core.timeseries import BoolArray, FloatArray, Trend, find_true_runs
from portfolio.core.units import Unit

MAX_POINTS = 900  # for each line; about one for each pixel
SIGNIFICANT_DIGITS = 4
PERCENT_AXIS_RANGE = (-5, 105)


@dataclass(frozen=True)
class LineStyle:
    """Styles differ in dash or width as well as colour, for colour-blind readers and for print."""

    colour: str
    width: float = 1.4
    dash: str = ""


MEASURED = LineStyle("#17212b", 2)
EXPECTED = LineStyle("#0b5cad", 1.8, "6 3")
CORRECTED = LineStyle("#00875a", 2.2, "2 3")
SECONDARY_STYLES = (
    LineStyle("#c75300"),
    LineStyle("#7a4fb0", dash="9 3 2 3"),
    LineStyle("#0b8499", dash="3 3"),
    LineStyle("#8a6d00", dash="12 4"),
    LineStyle("#b8377f", 2, "1 3"),
    LineStyle("#66727e", dash="5 2 5 6"),
)


@dataclass(frozen=True)
class Line:
    name: str
    values: FloatArray  # in stored units, one for each sample of the figure's grid
    style: LineStyle


@dataclass(frozen=True)
class Panel:
    title: str
    unit: Unit
    lines: Sequence[Line]
    band: FloatArray | None = None  # half-width around the line whose style is EXPECTED
    height: int = 170  # pixels


@dataclass(frozen=True)
class Figure:
    """Panels on one time axis. `shaded` and `onset` are in epoch seconds."""

    grid: Trend
    timezone: str
    panels: Sequence[Panel]
    shaded: Sequence[tuple[int, int]] = ()
    onset: int | None = None


def serialize_figure(figure: Figure) -> dict[str, Any] | None:
    """Return the data that plots.js draws, without empty lines or empty ends; None if nothing remains.

    Every time is a number of seconds on the local wall clock after `origin`, a naive ISO date and time.
    A downsampled line has its own `times`; the others use the figure's.
    """
    panels = [(panel, lines) for panel in figure.panels if (lines := _drop_empty_lines(panel.lines))]
    if not panels:
        return None
    is_shown: BoolArray = np.logical_or.reduce(
        [np.isfinite(line.values) for _, lines in panels for line in lines]
    )
    for start, end in figure.shaded:  # a gap may be the fault itself
        is_shown[figure.grid.index(start) : figure.grid.index(end)] = True
    shown = np.arange(is_shown.argmax(), len(is_shown) - is_shown[::-1].argmax())
    times = figure.grid.times
    first_time, last_time = int(times[shown[0]]), int(times[shown[-1]])
    zone = ZoneInfo(figure.timezone)

    def to_local_time(epoch_seconds: int) -> datetime:
        return datetime.fromtimestamp(epoch_seconds, zone).replace(tzinfo=None)

    origin = to_local_time(first_time)

    @cache
    def to_offset(epoch_seconds: int) -> int:
        return int((to_local_time(epoch_seconds) - origin).total_seconds())

    def list_offsets(indexes: NDArray[np.intp]) -> list[int]:
        return list(map(to_offset, times[indexes].tolist()))

    is_downsampled = len(shown) > MAX_POINTS

    def serialize_panel(panel: Panel, lines: Sequence[Line]) -> dict[str, Any]:
        serialized_lines, bands = [], []
        for line in lines:
            indexes = shown[select_extreme_indexes(line.values[shown], MAX_POINTS)]
            values = panel.unit.from_stored(line.values[indexes].astype(float))
            serialized_lines.append(
                {
                    "name": line.name,
                    "style": asdict(line.style),
                    "times": list_offsets(indexes) if is_downsampled else None,
                    "values": _round_values(values),
                }
            )
            if line.style == EXPECTED and panel.band is not None:
                half_width = panel.unit.from_stored(panel.band[indexes].astype(float), difference=True)
                bands = _serialize_band(list_offsets(indexes), values - half_width, values + half_width)
        is_percentage = panel.unit.symbol == "%" and not bands
        is_in_range = all(0 <= np.nanmin(line.values) <= np.nanmax(line.values) <= 1 for line in lines)
        return {
            "title": f"{panel.title}, {panel.unit.symbol}" if panel.unit.symbol else panel.title,
            "height": panel.height,
            "range": PERCENT_AXIS_RANGE if is_percentage and is_in_range else None,
            "is_state": panel.unit.quantity == "state",
            "band": bands,
            "lines": serialized_lines,
        }

    has_onset = figure.onset is not None and first_time <= figure.onset <= last_time
    shaded = _merge_intervals(figure.shaded, first_time, last_time)
    return {
        "origin": origin.isoformat(),
        "range": [0, to_offset(last_time)],
        "times": None if is_downsampled else list_offsets(shown),
        "panels": [serialize_panel(panel, lines) for panel, lines in panels],
        "shaded": [[to_offset(start), to_offset(end)] for start, end in shaded],
        "onset": to_offset(figure.onset) if has_onset else None,
    }


def _drop_empty_lines(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if np.isfinite(line.values).any()]


def select_extreme_indexes(values: FloatArray, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` ascending indexes into the 1-D `values`, for plotting.

    A longer array is cut into equal blocks, and the minimum and maximum of each are kept, so that spikes
    remain visible. A block that is all NaN contributes one NaN, which breaks the line.
    """
    if len(values) <= max_count:
        return np.arange(len(values))
    block_size = -(-len(values) // (max_count // 2))
    blocks = np.append(values, np.full(-len(values) % block_size, np.nan)).reshape(-1, block_size)
    is_missing = np.isnan(blocks)
    extremes = [
        np.where(is_missing, np.inf, blocks).argmin(1),
        np.where(is_missing, -np.inf, blocks).argmax(1),
    ]
    return np.unique(extremes + block_size * np.arange(len(blocks)))


def _round_values(values: FloatArray) -> list[float | None]:
    """Round to `SIGNIFICANT_DIGITS` of the line's typical magnitude. NaN becomes None, for JSON."""
    is_finite = np.isfinite(values)
    magnitude = np.percentile(np.abs(values[is_finite]), 90) if is_finite.any() else 0
    decimals = SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(magnitude or 1)))
    return np.where(is_finite, values.round(decimals), None).tolist()  # type: ignore[call-overload]


def _serialize_band(times: list[int], low: FloatArray, high: FloatArray) -> list[dict[str, Any]]:
    """Return one outline for each run of finite values, because a filled area would bridge the gaps."""
    return [
        {
            "times": times[start:end],
            "low": _round_values(low[start:end]),
            "high": _round_values(high[start:end]),
        }
        for start, end in find_true_runs(np.isfinite(low + high))
    ]


def _merge_intervals(intervals: Sequence[tuple[int, int]], low: int, high: int) -> list[list[int]]:
    """Clip `intervals` to [low, high], and join those whose gap is narrower than a pixel."""
    clipped = ((max(start, low), min(end, high)) for start, end in intervals if start <= high and end >= low)
    merged: list[list[int]] = []
    for start, end in sorted(clipped):
        if merged and start - merged[-1][1] <= (high - low) / MAX_POINTS:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged
