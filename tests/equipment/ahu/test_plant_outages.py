import numpy as np
import pytest

from portfolio.core import points as p
from tests.support.diagnosis_runner import (
    build_columns,
    diagnose_building,
    diagnose_unit,
    during,
    get_fault_names,
    get_keys,
    list_findings,
    vary,
)

HEALTHY = build_columns()
NO_COOLING = build_columns(supply=25, cooling=1)
NO_CHILLED_WATER = "chilled_water unavailable"


def build_cool_day(outdoor, lockout=15):
    """A unit on full outdoor air, whose valve winds open to no effect below `lockout`."""

    def is_locked_out(hour):
        return outdoor(hour) < lockout

    return build_columns(
        supply=lambda hour: np.where(is_locked_out(hour), outdoor(hour) + 1, 12),
        mixed=outdoor,
        outdoor=outdoor,
        cooling=lambda hour: np.where(is_locked_out(hour), 1, vary(0.5, 0.05)(hour)),
        damper=1,
        setpoint=12,
    )


@pytest.mark.parametrize("without", [(), (p.MIXED_AIR_TEMP,), (p.MIXED_AIR_TEMP, p.SUPPLY_AIR_TEMP_SETPOINT)])
def test_one_unit_without_cooling_reports_the_plant_with_its_valve_as_the_alternative(without):
    (finding,) = list_findings(*diagnose_unit(build_columns(supply=25, cooling=1, without=without)))
    assert (str(finding.ref), str(finding.alternative)) == (NO_CHILLED_WATER, "cooling_valve stuck")
    assert "Measure the chilled water ahead of the valve" in finding.action


def test_one_unit_without_heating_reports_no_hot_water():
    columns = build_columns(supply=11, mixed=10, outdoor=-20, cooling=0, heating=1, damper=0.3, setpoint=18)
    assert get_fault_names(*diagnose_unit(columns)) == {"hot_water unavailable"}


def test_an_outage_is_one_fault_across_units_and_days():
    results = diagnose_building(
        {
            "ahu1": [
                NO_COOLING,
                NO_COOLING,
                build_columns(supply=14, mixed=13, outdoor=11, cooling=0, damper=0.8),
            ],
            "ahu2": [
                build_columns(supply=14, mixed=13, outdoor=11, cooling=0, damper=0.8),
                NO_COOLING,
                NO_COOLING,
            ],
        }
    )
    days = [*results["ahu1"], *results["ahu2"]]
    assert (get_fault_names(*days), len(get_keys(*days))) == ({NO_CHILLED_WATER}, 1)
    alone, together = (list_findings(day)[0] for day in results["ahu1"][:2])
    assert alone.confidence < together.confidence
    assert together.alternative is None


def test_units_without_an_inlet_temperature_that_lose_cooling_together_share_an_outage():
    without = (p.MIXED_AIR_TEMP, p.OUTDOOR_AIR_TEMP, p.RETURN_AIR_TEMP, p.OUTDOOR_DAMPER_COMMAND)
    failed = build_columns(supply=during(8, 17, 24, 13), cooling=1, without=without)
    results = diagnose_building(
        {"ahu1": [failed], "ahu2": [failed], "ahu3": [build_columns(without=without)]}
    )
    assert get_fault_names(*results["ahu1"], *results["ahu2"]) == {NO_CHILLED_WATER}
    assert results["ahu3"][0].coverage.status == "healthy"


def test_a_valve_is_stuck_shut_if_its_neighbour_has_water():
    results = diagnose_building({"ahu1": [HEALTHY, NO_COOLING], "ahu2": [HEALTHY, HEALTHY]})
    (finding,) = list_findings(*results["ahu1"])
    assert (str(finding.ref), finding.magnitude) == ("cooling_valve stuck", 0)
    assert not list_findings(*results["ahu2"])


def test_a_valve_that_worked_after_an_earlier_outage_is_not_stuck():
    results = diagnose_building(
        {"ahu1": [NO_COOLING, *[HEALTHY] * 3, NO_COOLING], "ahu2": [NO_COOLING, *[HEALTHY] * 4]}
    )
    assert get_fault_names(*results["ahu1"]) == {NO_CHILLED_WATER}


def test_a_lockout_is_learnt_from_a_day_on_which_cooling_returns_as_it_warms():
    cool, warming = build_cool_day(during(0, 24, 14.2, 14.2)), build_cool_day(during(12, 22, 16, 14.2))
    assert get_fault_names(*diagnose_unit(cool)) == {NO_CHILLED_WATER}
    assert not list_findings(*diagnose_unit(warming, cool))
    assert get_fault_names(*diagnose_unit(warming, NO_COOLING)) == {NO_CHILLED_WATER}


def test_cooling_below_a_learnt_lockout_refutes_it():
    warming, cool = build_cool_day(during(12, 22, 16, 14.2)), build_cool_day(during(0, 24, 14.2, 14.2))
    cooling_in_the_cold = build_columns(mixed=20, outdoor=8)
    assert get_fault_names(diagnose_unit(warming, cooling_in_the_cold, cool)[-1]) >= {NO_CHILLED_WATER}


def test_a_coil_at_its_capacity_on_a_hot_day_is_a_symptom_and_not_a_stuck_valve():
    overloaded = build_columns(supply=18, mixed=27, outdoor=38, cooling=1)
    assert get_fault_names(*diagnose_unit(*[overloaded] * 4)) == {"supply_air_temp setpoint_not_met"}


def test_an_outage_is_not_attributed_to_a_valve_that_is_known_to_be_stuck_open():
    overcooling = build_columns(supply=7, cooling=0, heating=1)
    days = diagnose_unit(overcooling, NO_COOLING)
    assert [get_fault_names(day) for day in days] == [{"cooling_valve stuck"}, {NO_CHILLED_WATER}]


def test_an_outage_closes_on_a_unit_whose_command_never_moves_once_it_meets_its_set_point():
    without = (p.MIXED_AIR_TEMP, p.OUTDOOR_AIR_TEMP, p.RETURN_AIR_TEMP, p.OUTDOOR_DAMPER_COMMAND)
    failed, recovered = (build_columns(supply=supply, cooling=0, without=without) for supply in (24, 13))
    days = diagnose_building({"ahu1": [NO_COOLING, HEALTHY, HEALTHY], "ahu2": [failed, recovered, recovered]})
    assert get_fault_names(days["ahu2"][0]) == {NO_CHILLED_WATER}
    assert not days["ahu2"][-1].open_keys
