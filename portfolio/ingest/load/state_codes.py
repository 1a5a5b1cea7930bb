"""Checks that an on/off point holds two states, and infers the meaning of codes such as 1 and 2."""

from collections.abc import Iterable

import numpy as np

from portfolio.core.errors import InputError
from portfolio.core.timeseries import FloatArray
from portfolio.ingest.sources.series import EpochSeconds, RawSeries

type Samples = tuple[EpochSeconds, FloatArray]  # sorted by time

MAX_STATE_CODES = 8  # more distinct values are a measurement
MAX_GLITCH_RATIO = 0.02
BINARY_CODES = ({0, 100}, {0, 255}, {100}, {255})
MIN_ACTIVITY_RATIO = 2  # of an activity signal's mean while on to its mean while off


def infer_state_codes(status: Samples, activity_signals: Iterable[Samples]) -> dict[int, int] | None:
    """Map the two codes of `status` to 0 (off) and 1 (on), or return None if the data does not tell.

    On is the code under which the first decisive one of `activity_signals`, such as the fan speed, is higher.
    """
    times, codes = status
    unique_codes = [
        int(code) for code in np.unique(codes).tolist() if code.is_integer()
    ]  # not averaged transitions
    if len(unique_codes) != 2:
        return None
    for signal_times, values in activity_signals:
        is_known = (signal_times >= times[0]) & np.isfinite(values)
        states, values = codes[np.searchsorted(times, signal_times[is_known], "right") - 1], values[is_known]
        groups = [values[states == code] - values.min(initial=np.inf) for code in unique_codes]
        if all(map(len, groups)):
            means = [float(group.mean()) for group in groups]
            if max(means) > MIN_ACTIVITY_RATIO * min(means):
                return {code: int(mean == max(means)) for code, mean in zip(unique_codes, means, strict=True)}
    return None


def needs_state_codes(values: FloatArray) -> bool:
    """Return whether the finite raw `values` are something other than 0 for off and one value for on."""
    codes, is_outside = set(np.unique(values).tolist()), (values < 0) | (values > 1)
    return codes == {1, 2} or (
        int(is_outside.sum()) > MAX_GLITCH_RATIO * len(values) and codes not in BINARY_CODES
    )


def check_state_values(status: RawSeries, values: FloatArray, activity_signals: Iterable[RawSeries]) -> None:
    """Raise InputError unless `values`, a subsample of `status`, are on/off."""
    if not needs_state_codes(values):
        return
    codes = np.unique(values)
    if len(codes) > MAX_STATE_CODES:
        raise InputError(
            f"runs from {codes[0]:.4g} to {codes[-1]:.4g}, which looks like a measurement, not on/off"
        )
    problem = f"holds {', '.join(f'{code:g}' for code in codes)}, which looks like a list of modes"
    activity_samples = (signal.load_leading_samples() for signal in activity_signals)
    if states := infer_state_codes(status.load_leading_samples(), activity_samples):
        table = ", ".join(f"{code} = {state}" for code, state in states.items())
        raise InputError(
            f"{problem}; the other points suggest states = {{ {table} }}, where 0 is off and 1 is on"
        )
    table = ", ".join(f"{code:g} = ?" for code in codes)
    raise InputError(f"{problem}; add states = {{ {table} }} with 0 for off or 1 for on in place of each ?")
