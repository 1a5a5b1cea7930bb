from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from portfolio.core.timeseries import Trend, get_day_bounds
from portfolio.core.units import parse_unit
from portfolio.reporting import plot_data

TIMEZONE = "America/Chicago"


@given(
    st.lists(st.floats(-1e6, 1e6) | st.just(np.nan), min_size=1, max_size=200), st.integers(2, 50), st.data()
)
def test_downsampling_keeps_a_spike_at_any_index(values, max_count, data):
    values = np.array(values)
    spike_index = data.draw(st.integers(0, len(values) - 1))
    values[spike_index] = data.draw(st.sampled_from([-1e9, 1e9]))
    indexes = plot_data.select_extreme_indexes(values, max_count)
    assert spike_index in indexes and len(indexes) <= max_count
    assert (np.diff(indexes) > 0).all() and indexes[-1] < len(values)


@pytest.mark.parametrize(("step", "day_count"), [(300, 1), (300, 7), (60, 31)])
def test_every_value_is_drawn_at_the_local_time_of_its_sample(step, day_count):
    start = get_day_bounds(date(2026, 3, 8), TIMEZONE)[0]  # the clocks go forward on this day
    times = np.arange(start, start + day_count * 86400, step)
    samples = np.random.default_rng(0).integers(100, 999, (2, len(times))).astype(float)
    lines = [plot_data.Line("", values, plot_data.MEASURED) for values in samples]
    grid = Trend(start, step, ("a", "b"), samples.T)
    figure = plot_data.serialize_figure(
        plot_data.Figure(grid, TIMEZONE, [plot_data.Panel("", parse_unit("Pa"), lines)])
    )
    local_times = [
        datetime.fromtimestamp(each, ZoneInfo(TIMEZONE)).replace(tzinfo=None) for each in times.tolist()
    ]
    assert figure["origin"] == "2026-03-08T00:00:00"
    for line, values in zip(figure["panels"][0]["lines"], samples, strict=True):
        drawn_times = np.datetime64(figure["origin"]) + np.array(line["times"] or figure["times"], "m8[s]")
        expected_by_time = dict(zip(local_times, values, strict=True))
        assert line["values"] == [expected_by_time[each] for each in drawn_times.tolist()]
        assert min(len(times), plot_data.MAX_POINTS // 2) <= len(drawn_times) <= plot_data.MAX_POINTS
