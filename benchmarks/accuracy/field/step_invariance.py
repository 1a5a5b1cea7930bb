"""The same unit logged at several steps, as samples and as means: its faults should not change."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.accuracy.ahu.protocol import load_lbnl_2020
from benchmarks.accuracy.sensors.protocol import FIELD_CONFIG, load_days
from benchmarks.support.workspace import create_workspace, raise_on_failure
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import DayWindow, Trend

VARIANTS = (
    (1, "sampled"),
    *((minutes, method) for minutes in (5, 15, 60) for method in ("sampled", "averaged")),
)


def resample_trend(machine: Equipment, trend: Trend, minutes: int, method: str) -> Trend:
    """Return a whole day's `trend` at a step of `minutes`. A state is averaged by majority."""
    factor = minutes * 60 // trend.step
    if method == "sampled":
        return replace(trend, step=minutes * 60, values=trend.values[::factor])
    values = pd.DataFrame(trend.values).groupby(np.arange(len(trend)) // factor).mean().to_numpy()
    is_state = [machine.points[name].quantity == "state" for name in trend.points]
    return replace(trend, step=minutes * 60, values=np.where(is_state, values.round(), values))


def load_units() -> dict[str, tuple[Equipment, list[DayWindow]]]:
    """Return the real units that were logged every minute: healthy days of one, and two whole records."""
    healthy, faulty = load_lbnl_2020("ers/mzvav-2-1"), load_lbnl_2020("flexlab/szcav")
    healthy_dates = {label.day for label in healthy.labels if label.kind is None}
    return {
        "mzvav-2-1": (healthy.machine, [day for day in healthy.days if day.date in healthy_dates]),
        "szcav": (faulty.machine, list(faulty.days)),
        "pnnl": load_days(FIELD_CONFIG, "pnnl/ahu", "field/pnnl-ahu.csv"),
    }


def main() -> None:
    entries = {
        f"{name}-{minutes}-{method}/ahu": (
            machine,
            [resample_trend(machine, day.without_lookback, minutes, method) for day in days],
            None,
        )
        for name, (machine, days) in load_units().items()
        for minutes, method in VARIANTS
    }
    with create_workspace(entries) as portfolio:
        raise_on_failure(portfolio.train())
        raise_on_failure(portfolio.backfill())
        intervals = portfolio.faults().query("kind != 'data'")
    for machine_id in entries:
        building = machine_id.partition("/")[0]
        rows = intervals[intervals.building == building]
        print(f"{building:<24}{', '.join(sorted(set(rows.component + ' ' + rows.fault))) or 'no fault'}")


if __name__ == "__main__":
    main()
