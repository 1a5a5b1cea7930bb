import numpy as np
import pytest

from portfolio.core import points as p
from tests.support.diagnosis_runner import (
    OCCUPIED_HOURS,
    build_columns,
    diagnose_unit,
    during,
    get_fault_names,
    list_findings,
)
from tests.support.synthetic_trends import between

SUPPLY_ONLY = (p.MIXED_AIR_TEMP, p.OUTDOOR_AIR_TEMP, p.RETURN_AIR_TEMP, p.OUTDOOR_DAMPER_COMMAND)
SETPOINT_NOT_MET = "supply_air_temp setpoint_not_met"


@pytest.mark.parametrize("step", [60, 300, 900, 3600])
def test_supply_air_far_off_its_set_point_is_reported_at_any_step(step):
    columns = build_columns(supply=during(8, 17, 23, 13), cooling=during(8, 17, 1, 0.5), without=SUPPLY_ONLY)
    (result,) = diagnose_unit(columns, step=step)
    (finding,) = list_findings(result)
    assert (result.coverage.status, str(finding.ref)) == ("faulty", SETPOINT_NOT_MET)
    assert finding.magnitude == pytest.approx(10, abs=0.2)
    assert finding.why.endswith("above its set point, for 9 h, with the cooling command at 100%.")
    assert finding.impact.hours_off_setpoint == 9


def test_a_unit_that_holds_its_set_point_is_healthy_without_a_model():
    (result,) = diagnose_unit(build_columns(without=SUPPLY_ONLY))
    assert (result.coverage.status, result.spans) == ("healthy", ())


@pytest.mark.parametrize(
    ("options", "extra_columns", "features"),
    [
        pytest.param({"supply": during(8, 10, 16, 13)}, {}, (), id="brief"),
        pytest.param({"supply": 14.5}, {}, (), id="small"),
        pytest.param({"supply": 30, "cooling": 0, "heating": 1}, {}, (), id="warm-up"),
        pytest.param({"supply": during(6, 11, 20, 13)}, {p.OCCUPIED: between(11, 18)}, (), id="unoccupied"),
        pytest.param({"setpoint": -17.8}, {}, (), id="disabled set point"),
        pytest.param({"supply": 9}, {}, ("dehumidification",), id="dehumidification"),
        pytest.param(
            {"supply": 20, "cooling": 0}, {p.OUTDOOR_DAMPER_COMMAND: 1}, ("night_purge",), id="purge"
        ),
    ],
)
def test_an_error_that_is_small_or_by_design_is_not_reported(options, extra_columns, features):
    columns = build_columns(**options, without=SUPPLY_ONLY) | extra_columns
    assert SETPOINT_NOT_MET not in get_fault_names(*diagnose_unit(columns, features=features))


@pytest.mark.parametrize(
    "extra_columns", [{}, {p.OCCUPIED: OCCUPIED_HOURS}, {p.OUTDOOR_DAMPER_COMMAND: during(6, 18, 0.2, 0)}]
)
def test_a_unit_without_a_fan_point_is_judged_by_its_other_points_and_says_so(extra_columns):
    without = (*SUPPLY_ONLY, p.SUPPLY_FAN_STATUS)
    healthy, faulty = diagnose_unit(
        build_columns(without=without) | extra_columns,
        build_columns(supply=during(8, 17, 23, 13), cooling=1, without=without) | extra_columns,
    )
    assert healthy.coverage.status == "healthy"
    assert "no fan point" in healthy.coverage.reason
    assert get_fault_names(faulty) == {SETPOINT_NOT_MET}


def test_a_dropout_of_the_supply_sensor_does_not_explain_its_other_readings():
    supply = during(9, 13, np.nan, 23)
    columns = build_columns(supply=supply, cooling=1, without=(p.MIXED_AIR_TEMP, p.OUTDOOR_DAMPER_COMMAND))
    assert get_fault_names(*diagnose_unit(columns)) == {SETPOINT_NOT_MET, "supply_air_temp dropout"}
