import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from portfolio.core import points as p
from portfolio.equipment.ahu.confirmation import find_damper_proof, find_valve_proof
from portfolio.equipment.ahu.faults import ProofType
from portfolio.equipment.components.air_path import AirPath
from tests.support.diagnosis_runner import (
    build_columns,
    diagnose_unit,
    during,
    get_fault_names,
    get_keys,
    list_findings,
    vary,
)
from tests.support.rule_runner import build_context
from tests.support.synthetic_trends import build_ahu, build_day

ECONOMIZING = {"mixed": 12, "outdoor": 5, "cooling": 0, "damper": 0.6}
OVERHEATING = build_columns(supply=24, mixed=6, outdoor=5, cooling=1, damper=1)


def build_air_path(columns, **options):
    return AirPath(build_context(build_ahu(columns, **options), build_day(columns, 900)))


@pytest.mark.parametrize("step", [60, 300, 900, 3600])
def test_a_valve_stuck_open_replaces_its_symptoms_at_any_step(step):
    (finding,) = list_findings(*diagnose_unit(OVERHEATING, step=step))
    assert str(finding.ref) == "heating_valve stuck"
    assert finding.why.startswith("Supply air was 18.0 K warmer than mixed air")
    assert any("above its set point" in sentence for sentence in finding.evidence)


def test_confidence_in_a_cause_rises_when_it_is_seen_again():
    first, second = list_findings(*diagnose_unit(OVERHEATING, OVERHEATING))
    assert first.confidence <= 0.85 < second.confidence


@pytest.mark.parametrize(
    ("columns", "coil", "options"),
    [
        pytest.param(build_columns(supply=16, **ECONOMIZING), "cooling", {}, id="air that is warmed"),
        pytest.param(build_columns(supply=18, setpoint=18, **ECONOMIZING), "heating", {}, id="heat recovery"),
        pytest.param(
            build_columns(supply=20, cooling=during(6, 18, 0.04, 0), setpoint=23),
            "cooling",
            {},
            id="oversized coil",
        ),
        pytest.param(
            build_columns(supply=21, mixed=14, outdoor=12, damper=0.8, without=(p.MIXED_AIR_TEMP,)),
            "heating",
            {},
            id="return air may explain it",
        ),
        pytest.param(
            build_columns(supply=28, setpoint=28), "heating", {"features": ("hot_gas_reheat",)}, id="hot gas"
        ),
        pytest.param(
            build_columns(supply=20, **ECONOMIZING | {"outdoor": -5}),
            "heating",
            {"features": ("freeze_protection",)},
            id="freeze protection",
        ),
    ],
)
def test_a_valve_has_no_proof_if_something_else_explains_the_air(columns, coil, options):
    assert find_valve_proof(build_air_path(columns, **options), coil, has_baseline=False) is None


def test_a_leak_that_cancels_the_other_coil_needs_a_baseline():
    air = build_air_path(build_columns(mixed=12.5, outdoor=12, damper=1))
    assert find_valve_proof(air, "heating", has_baseline=False) is None
    proof = find_valve_proof(air, "heating", has_baseline=True)
    assert proof.description.startswith("The cooling valve had to be about 50% open")


def test_a_heating_leak_behind_the_cooling_coil_shows_once_the_fan_stops():
    warm_night = {"outdoor": 22, "cooling": lambda hour: during(6, 18, 1, 0)(hour) * vary(0.6, 0.05)(hour)}
    assert not list_findings(*diagnose_unit(build_columns(mixed=23, **warm_night)))
    (finding,) = list_findings(*diagnose_unit(build_columns(mixed=during(18.5, 22, 40, 23), **warm_night)))
    assert (finding.component, finding.why[:16]) == ("heating_valve", "With the fan off")


def test_a_valve_that_never_controls_between_too_much_and_too_little_is_stuck():
    too_cold = build_columns(supply=11.5, mixed=14, outdoor=8, cooling=0, damper=0.6)
    too_warm = build_columns(supply=14.6, mixed=24, cooling=1)
    assert get_fault_names(diagnose_unit(too_cold, too_warm)[-1]) == {"cooling_valve stuck"}
    assert not list_findings(diagnose_unit(build_columns(), too_warm)[-1])


def test_a_damper_is_placed_by_its_measured_outdoor_air_fraction():
    columns = build_columns(supply=13, mixed=5, outdoor=3, cooling=0, heating=vary(0.5, 0.05))
    days = diagnose_unit(columns, columns, columns)
    assert (get_fault_names(*days), len(get_keys(*days))) == ({"outdoor_damper stuck"}, 1)
    assert list_findings(*days)[0].magnitude == pytest.approx(0.9, abs=0.01)
    assert "about 90% of it was outdoor air" in list_findings(*days)[0].why


def test_ordinary_leakage_through_a_shut_damper_is_no_proof():
    columns = build_columns(mixed=18, outdoor=0, damper=0.05)  # 22% outdoor air
    assert find_damper_proof(build_air_path(columns), has_baseline=True) is None


def test_a_damper_has_no_proof_from_supply_air_while_a_coil_works():
    columns = build_columns(outdoor=10, damper=0.2, without=(p.MIXED_AIR_TEMP,))
    assert find_damper_proof(build_air_path(columns), has_baseline=True) is None


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(st.sets(st.sampled_from(sorted(OVERHEATING))), st.integers(0, 999))
def test_every_proof_agrees_with_its_verdict_and_has_no_missing_number(missing_points, seed):
    rng = np.random.default_rng(seed)
    columns = {
        name: during(0, 12, *rng.choice([0, 0.5, 1, np.nan] if "command" in name else [5, 13, 30, np.nan], 2))
        for name in sorted(OVERHEATING.keys() - missing_points)
    }
    air = build_air_path(columns | {p.SUPPLY_FAN_STATUS: 1})
    for coil, contradiction in (("heating", "colder than"), ("cooling", "warmer than")):
        if proof := find_valve_proof(air, coil, has_baseline=True):
            assert "nan" not in proof.description
            assert proof.type is not ProofType.EXCESS_FLOW or contradiction not in proof.description
    if proof := find_damper_proof(air, has_baseline=False):
        assert "nan" not in proof.description
