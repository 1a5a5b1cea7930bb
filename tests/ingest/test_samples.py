"""A live source's batches pass through the same checks and merging as files."""

import numpy as np
import pandas as pd
import pytest

from portfolio.ingest import ingest_samples
from portfolio.ingest.report import RefusedError
from portfolio.ingest.sources.interfaces import SampleBatch
from portfolio.ingest.sources.samples import select_point_ids


def ingest_batches(harness, *batches, **options):
    return ingest_samples(
        harness.config, harness.cubes, harness.config.machines, batches, "historian", **options
    )


def test_batches_give_the_same_cube_as_a_long_file(harness):
    harness.map_points('supply_air_temp = { column = "SAT" }', "fan")
    times = harness.make_times(48)
    seconds, values = times.as_unit("s").astype(int).to_numpy(), 55 + np.arange(48) / 8
    quality = np.where(np.arange(48) == 7, 0, 192)
    rows = [f"{t},Site.AHU1.SAT,{v},°F,{q}" for t, v, q in zip(times, values, quality, strict=True)]
    rows += [f"{times[0]},Site.AHU1.Fan,Off,,192", f"{times[20]},Site.AHU1.Fan,On,,192"]
    harness.ingest_content(["time,point,value,units,quality", *rows])
    expected = harness.read_frame()
    assert expected.count().tolist() == [47, 47]
    ingest_batches(
        harness,
        SampleBatch("Site.AHU1.SAT", seconds[:30], values[:30], quality[:30], "°F"),
        SampleBatch("Site.AHU1.SAT", seconds[30:], values[30:], quality[30:], "°F"),
        SampleBatch("p:17", seconds[[0, 20]], [False, "On"], aliases=("Site.AHU1.Fan",)),
        start_over=True,
    )
    pd.testing.assert_frame_equal(harness.read_frame(), expected)


def test_an_implausible_point_is_refused_by_name(harness):
    with pytest.raises(RefusedError, match=r"historian: column 'SAT'.*looks like °F"):
        ingest_batches(harness, SampleBatch("SAT", [1736812800, 1736813100], [55, 56]))


def test_a_page_without_mapped_rows_stores_nothing(harness):
    assert ingest_batches(harness).machines == []
    assert (
        ingest_batches(harness, SampleBatch("SAT", [], []), SampleBatch("X", [1736812800], [1])).machines
        == []
    )


def test_only_mapped_ids_are_selected(harness):
    aliases = {"p:1": ["Site AHU1 SAT"], "p:2": ["Site AHU2 SAT"], "p:3": ["Site AHU1 RAT"]}
    assert select_point_ids(harness.config, harness.config.machines, aliases) == {"p:1"}
