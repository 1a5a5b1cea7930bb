"""Determines a series' unit from portfolio.toml and from its source."""

import math

import numpy as np

from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list
from portfolio.core.units import PERCENT, PERCENT_CLOSED, Unit, parse_unit
from portfolio.ingest.load.plausibility import MAX_PERCENT, guess_unit
from portfolio.ingest.load.point_series import MappedSeries

SIGNAL_RANGES_BY_UNIT = {"V": "[2, 10]", "mA": "[4, 20]", "psi": "[3, 15]"}  # examples for messages
MAX_OVERRANGE_SPANS = 2  # a pneumatic line runs from 0 to 20 psi for a spring range of 8 to 13
MAX_OVERRANGE_RATIO = 0.1


def resolve_unit(series: MappedSeries) -> Unit | None:
    """Return the unit of the raw values. Raises InputError, with a message that follows the column's name."""
    config, point, parser = series.config, series.point, series.raw.parser
    stated = parser.unit
    if stated and not all(_is_convertible(unit, stated) for unit in parser.cell_units):
        symbols = sorted({unit.symbol for unit in (stated, *parser.cell_units)})
        raise InputError(f"mixes the units {format_name_list(symbols)}; export it in one unit")
    if config.signal_range:
        return _build_signal_unit(series, *config.signal_range)
    declared = parse_unit(config.units) if config.units else None
    if stated and point.quantity == "fraction" and stated.name in SIGNAL_RANGES_BY_UNIT and config.check:
        raise InputError(
            f"is in {stated.symbol}; add its values at 0% and at 100%, as in "
            f"signal_range = {SIGNAL_RANGES_BY_UNIT[stated.name]}"
        )
    if declared and stated and not _are_equivalent(declared, stated):
        # Some tools switch between Pa and kPa with the size of the value.
        is_autoscaled = parser.cell_units and _differ_by_prefix(declared, stated)
        is_mixed = len(parser.cell_units) > 1 and _is_convertible(declared, stated)
        if is_autoscaled or is_mixed or (declared, stated) == (PERCENT, PERCENT_CLOSED):
            return stated
        if config.check:
            raise InputError(
                f"is in {stated.symbol}, says the file, and not in {declared.name}; "
                "correct `column` or `units`"
            )
    if not declared and point.quantity != "other":
        if stated and stated.quantity != point.quantity:
            raise InputError(
                f"is in {stated.symbol}, which does not measure a {point.quantity}; correct `column`"
            )
        if not stated and len(series.values):
            guess = guess_unit(point.quantity, series.values)
            raise InputError(
                f'has no units, in the file or in portfolio.toml; add them, as in units = "{guess}"'
            )
    unit = declared or stated
    is_near_zero = 0 < series.values.max(initial=0) < MAX_PERCENT / 100
    if series.raw.has_unscaled_percent and config.check and unit == PERCENT and is_near_zero:
        raise InputError(
            f"reaches only {series.values.max():.4g}, and an .xls or .xlsb file stores a cell that "
            "shows 57% as 0.57; save it as .xlsx or .csv"
        )
    return unit


def _build_signal_unit(series: MappedSeries, closed: float, opened: float) -> Unit:
    unit = Unit("signal_range", "", "fraction", 1 / (opened - closed), -closed / (opened - closed))
    is_far_outside = np.abs(unit.to_stored(series.values) - 0.5) > 0.5 + MAX_OVERRANGE_SPANS
    if series.config.check and is_far_outside.sum() > MAX_OVERRANGE_RATIO * len(series.values):
        raise InputError(
            f"runs from {series.values.min():.4g} to {series.values.max():.4g}, far outside "
            f"signal_range = [{closed:g}, {opened:g}]; correct it, or add check = false to the point"
        )
    return unit


def _is_convertible(first: Unit, second: Unit) -> bool:
    if first.quantity == "other":
        return first.name.rstrip("s") == second.name.rstrip("s")
    return first.quantity == second.quantity


def _are_equivalent(first: Unit, second: Unit) -> bool:
    factors = [first.scale, first.offset], [second.scale, second.offset]
    return first.quantity == second.quantity and np.allclose(*factors, rtol=1e-2)


def _differ_by_prefix(first: Unit, second: Unit) -> bool:
    return first.quantity == second.quantity and math.isclose(
        abs(math.log10(abs(first.scale / second.scale))), 3
    )
