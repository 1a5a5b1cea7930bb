"""Checks that a column can be the point that it is mapped to."""

import numpy as np
import pytest

from portfolio.core.errors import InputError
from tests.support.export_samples import format_export

WAVE = np.sin(np.linspace(0, 6, 200))


@pytest.mark.parametrize("valve", [[1, 1, 1], [0, 1, 0], [0, 1, 100], [0.5, 1, 0]])
def test_a_valve_at_one_percent_is_not_open(harness, valve):
    harness.map_points("valve")
    harness.ingest_content(
        ["time,Valve", *(f"{t},{v}" for t, v in zip(harness.make_times(3), valve, strict=True))]
    )
    assert harness.read_frame().valve.tolist() == pytest.approx([v / 100 for v in valve])


@pytest.mark.parametrize(
    ("point", "units", "column", "values", "description"),
    [
        ("supply_air_temp", "degC", "X", 55 + WAVE, "°F"),
        ("return_air_temp", "degC", "X", 72 + 0 * WAVE, "°F"),
        ("outdoor_air_temp", "degC", "X", 60 + 15 * WAVE, "°F"),
        ("return_air_temp", "degF", "X", 22 + WAVE, "°C"),
        ("supply_air_temp", "degF", "X", 13 + WAVE, "°C"),
        ("mixed_air_temp", "degC", "X", 290 + WAVE, "kelvin"),
        ("cooling_valve_command", "fraction", "X", 40 + 30 * WAVE, "percent"),
        ("cooling_valve_command", "fraction", "X", (200 * WAVE - 170).clip(0), "percent"),
        ("cooling_valve_command", "percent", "X", (0.5 + WAVE).clip(0, 1), "a fraction"),
        ("cooling_valve_command", "percent", "Supply Temp", 55 + WAVE, "a temperature"),
        ("supply_air_temp", "degF", "X", (50 + 70 * WAVE).clip(0, 100), "a valve"),
        ("supply_air_temp", "degF", "X", 45 + 44 * WAVE, "a valve"),
        ("supply_air_temp", "degC", "X", 0.5 + 0.4 * WAVE, "a valve"),
        ("mixed_air_temp", "degF", "Clg Vlv", 55 + 5 * WAVE, "a valve"),
        ("duct_static_pressure", "inH2O", "X", 300 + WAVE, "Pa"),
    ],
)
def test_a_wrong_mapping_is_refused_with_what_it_looks_like(
    harness, point, units, column, values, description
):
    harness.map_points(f'{point} = {{ column = "{column}", units = "{units}" }}')
    rows = [f"time,{column}", *(f"{t},{v:.3f}" for t, v in zip(harness.make_times(200), values, strict=True))]
    with pytest.raises(InputError, match=f"column '{column}' .* looks like {description}"):
        harness.ingest_content(rows)
    assert not harness.read_cube_files()
    harness.map_points(f'{point} = {{ column = "{column}", units = "{units}", check = false }}')
    harness.ingest_content(rows)
    assert len(harness.read_frame()) == 200


def test_wide_supply_air_range_is_accepted(harness):
    harness.ingest_content(
        ["time,SAT", *map("{},{}".format, harness.make_times(200), 33 + 23 * WAVE, strict=True)]
    )
    assert len(harness.read_frame()) == 200


@pytest.mark.parametrize("header", ["SAT (°F)", "SAT [%]"])
def test_units_that_the_file_contradicts_are_refused(harness, header):
    with pytest.raises(InputError, match="says the file, and not in degC"):
        harness.ingest_content([f"time,{header}", "2025-01-14 10:00,20"])


@pytest.mark.parametrize(
    "values", [np.where(WAVE > 0, 55 + WAVE, 0), np.full(200, -40), np.full(200, 327.67), np.full(200, 0)]
)
def test_a_failed_sensor_is_stored_for_the_analysis_to_find(harness, values):
    harness.map_points('supply_air_temp = { column = "SAT", units = "degF" }')
    harness.ingest_content(
        ["time,SAT", *(f"{t},{v}" for t, v in zip(harness.make_times(200), values, strict=True))]
    )
    assert harness.read_frame().sat.tolist() == pytest.approx((values - 32) / 1.8, abs=1e-4)


def test_missing_column_is_reported_and_stays_missing(harness):
    harness.map_points("sat", "fan")
    report = harness.ingest_content(["time,SAT", *(f"{t},13" for t in harness.make_times(12))])
    assert "no column 'Fan'" in report
    assert harness.read_frame().fan.isna().tolist() == [True] * 12


def test_quoted_fraction_in_the_configuration(harness):
    harness.map_points("sat", keys='min_outdoor_air = "0.2"')
    assert harness.machine.min_outdoor_air == 0.2


@pytest.mark.parametrize(
    ("keys", "header", "message"),
    [
        ('units = "percent"', "Valve (mA)", r"is in mA.*signal_range = \[4, 20\]"),
        ("signal_range = [2, 10]", "Valve", r"far outside signal_range = \[2, 10\]"),
        ("signal_range = [5, 5]", "Valve", "is not a range"),
    ],
)
def test_a_missing_or_wrong_signal_range_is_refused(harness, keys, header, message):
    with pytest.raises(InputError, match=message):
        harness.map_points(f'cooling_valve_command = {{ column = "Valve", {keys} }}')
        harness.ingest_content(format_export(harness.make_times(3), [4, 60, 100], header=f"time,{header}"))


@pytest.mark.parametrize("levels", [[0, 0.2], [0, 0.5, 1], [0.05, 0.1, 0.15]])
def test_fractions_declared_as_percent_are_refused_at_any_load(harness, levels):
    harness.map_points("valve", "fan")
    rows = format_export(harness.make_times(24), levels * 12, [1] * 24, header="time,Valve (%),Fan")
    with pytest.raises(InputError, match="looks like a fraction"):
        harness.ingest_content(rows)


@pytest.mark.parametrize(("fan", "earlier_value"), [(0, 0), (1, 40)])
def test_a_closed_valves_feedback_is_not_a_fraction(harness, fan, earlier_value):
    harness.map_points("valve", "fan")
    times = harness.make_times(25)
    harness.ingest_content(format_export(times[:1], [earlier_value], [1], header="time,Valve,Fan"))
    harness.ingest_content(format_export(times[1:], [0.2, 0.4] * 12, [fan] * 24, header="time,Valve,Fan"))
    assert harness.read_frame().valve.iloc[-1] == pytest.approx(0.004)


@pytest.mark.parametrize(
    ("codes", "valve", "states"),
    [
        ([1, 2], [0, 40], "1 = 0, 2 = 1"),
        ([2, 1], [0, 40], "1 = 1, 2 = 0"),
        ([1, 2], [40, 40], r"1 = \?, 2 = \?"),
    ],
)
def test_the_suggested_state_codes_fit_the_other_points(harness, codes, valve, states):
    harness.map_points("valve", "fan")
    with pytest.raises(InputError, match=rf"states = \{{ {states} \}}"):
        harness.ingest_content(
            format_export(harness.make_times(8), valve * 4, codes * 4, header="time,Valve,Fan")
        )
