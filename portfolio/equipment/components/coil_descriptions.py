"""Sentences that state what was measured across a coil."""

from math import isfinite

from portfolio.analysis.air_side import CLOSED_THRESHOLD, format_position
from portfolio.core import points
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import BoolArray
from portfolio.equipment.components.air_path import OPPOSITE_COIL, SETPOINT_TOLERANCE_K, CoilResponse


def describe_coil_response(response: CoilResponse, mask: BoolArray, has_valves: bool = True) -> str:
    """Describe the temperatures and the commands in the samples of `mask`."""
    air = response.air
    supply, error = compute_masked_mean(air.supply_temp, mask), compute_masked_mean(air.setpoint_error, mask)
    mixed = compute_masked_mean(air.trend[points.MIXED_AIR_TEMP], mask)
    if isfinite(change := supply - mixed):
        sentence = f"Supply air was {abs(change):.1f} K {'warmer' if change > 0 else 'colder'} than mixed air"
    else:
        sources = {"outdoor": air.outdoor_temp, "return": air.trend[points.RETURN_AIR_TEMP]}
        means = {name: compute_masked_mean(values, mask) for name, values in sources.items()}
        readings = " and ".join(
            f"{name} air at {mean:.1f} °C" for name, mean in means.items() if isfinite(mean)
        )
        sentence = f"Supply air was {supply:.1f} °C, from {readings},"
    command, opposing = (
        compute_masked_mean(one, mask) for one in (response.command, response.opposing_command)
    )
    sentence += f" for {format_duration(mask.sum() * air.trend.step)} with the {response.coil} "
    sentence += f"valve commanded {format_position(command)}" if has_valves else f"command at {command:.0%}"
    if opposing > CLOSED_THRESHOLD:
        sentence += f" and the {OPPOSITE_COIL[response.coil]} valve {format_position(opposing)}"
    if abs(error) >= SETPOINT_TOLERANCE_K:
        sentence += f", which left it {abs(error):.1f} K {'above' if error > 0 else 'below'} its set point"
    return f"{sentence}."
