"""Distinguishes staged capacity (compressors, burners) from a modulating valve, by the command signal."""

from typing import Literal

import numpy as np

from portfolio.analysis.air_side import CLOSED_THRESHOLD, FULLY_OPEN_THRESHOLD, get_valve_command
from portfolio.core.equipment import Coil, Equipment
from portfolio.core.timeseries import FloatArray, Trend

type CommandPattern = Literal["staged", "modulating", "unknown"]

# The smallest change of a staged command: one of several stages, averaged over part of a sample.
MIN_STAGE_STEP = 0.04
MIN_STAGE_STEP_RATIO = 0.8  # of a staged command's changes
MIN_LEVEL_SAMPLE_COUNT = 3  # at one exact part-load level
MIN_LEVEL_RATIO = 0.3  # of the part-load samples, at that level
MIN_SWITCH_COUNT = 6  # of a command that is only ever 0 or 1; a valve that winds up switches less often
MIN_SMALL_CHANGE_COUNT = 4


def classify_command(command: FloatArray) -> CommandPattern:
    """Classify about a day of a coil command (0 to 1, NaN where missing or stopped).

    A staged command jumps between a few exact levels. A modulating one makes small changes at part load.
    A command that does neither, such as a constant one, is "unknown".
    """
    command = np.round(command[np.isfinite(command)], 3)
    is_part_load = (command > CLOSED_THRESHOLD) & (command < FULLY_OPEN_THRESHOLD)
    steps = np.abs(np.diff(command))
    is_jump = steps >= MIN_STAGE_STEP
    small_change_count = np.count_nonzero((steps > 0) & ~is_jump & is_part_load[1:])
    jump_count = np.count_nonzero(is_jump)
    if jump_count >= max(2, MIN_STAGE_STEP_RATIO * np.count_nonzero(steps)):
        if not is_part_load.any():
            return "staged" if jump_count >= MIN_SWITCH_COUNT else "unknown"
        level_count = np.unique_counts(command[is_part_load]).counts.max()
        if level_count >= max(MIN_LEVEL_SAMPLE_COUNT, MIN_LEVEL_RATIO * is_part_load.sum()):
            return "staged"
    return "modulating" if small_change_count >= MIN_SMALL_CHANGE_COUNT else "unknown"


def is_staged(machine: Equipment, trend: Trend, coil: Coil) -> bool:
    """Return whether `coil` is staged: declared by `kind = "rtu"`, or seen in its command in `trend`."""
    return machine.kind == "rtu" or classify_command(get_valve_command(machine, trend, coil)) == "staged"
