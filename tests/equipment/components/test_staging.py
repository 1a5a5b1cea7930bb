import numpy as np
import pytest

from portfolio.core import points as p
from portfolio.equipment.components.staging import classify_command
from tests.support.diagnosis_runner import (
    OCCUPIED_HOURS,
    build_columns,
    diagnose_unit,
    get_fault_names,
    list_findings,
)

SAMPLES = np.arange(48)


def cycle_stages(hour):
    return np.where(hour % 1 < 0.5, 0.5, 1)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (np.where(SAMPLES % 6 < 3, 0.5, 1), "staged"),
        (np.where(SAMPLES % 6 < 3, 0.0, 1), "staged"),
        (np.tile([0, 0.08, 0.25, 0.25, 0.25, 0.17], 8), "staged"),  # averaged over each sample
        (0.5 + 0.1 * np.sin(SAMPLES / 8), "modulating"),
        (np.round(0.2 + 0.02 * np.sin(SAMPLES), 2), "modulating"),  # logged in whole percent
        (np.where(SAMPLES > 20, 1.0, 0), "unknown"),  # a valve that winds open
        (np.full(48, 0.25), "unknown"),
        (np.full(48, np.nan), "unknown"),
    ],
)
def test_a_command_is_classified_by_its_steps(command, expected):
    assert classify_command(command) == expected


@pytest.mark.parametrize("kind", ["ahu", "rtu"])
@pytest.mark.parametrize(
    ("without", "expected"),
    [((), "supply_air_temp setpoint_not_met"), ((p.SUPPLY_AIR_TEMP_SETPOINT,), "compressor no_cooling")],
)
def test_a_staged_unit_that_stops_cooling_is_never_told_to_check_a_valve(kind, without, expected):
    healthy, failed = diagnose_unit(
        build_columns(cooling=cycle_stages, without=without),
        build_columns(supply=25, cooling=1, without=without),
        kind=kind,
    )
    assert (healthy.coverage.status, get_fault_names(failed)) == ("healthy", {expected})
    (finding,) = list_findings(failed)
    assert "valve" not in " ".join([finding.why, finding.action, *finding.evidence])


def test_a_heating_stage_without_effect_is_reported_on_a_rooftop_unit():
    cold_day = {"mixed": 17, "outdoor": -5, "cooling": 0, "without": (p.SUPPLY_AIR_TEMP_SETPOINT,)}
    working, failed = diagnose_unit(
        build_columns(supply=35, heating=OCCUPIED_HOURS, **cold_day),
        build_columns(supply=18, heating=OCCUPIED_HOURS, **cold_day),
        kind="rtu",
    )
    assert (get_fault_names(working), get_fault_names(failed)) == (set(), {"heater no_heating"})
