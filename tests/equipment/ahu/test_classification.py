from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.accuracy.ahu.protocol import load_lbnl_2020
from portfolio.analysis.classifier import DETECTION_THRESHOLD, Diagnosis
from portfolio.core import points as p
from portfolio.core.errors import InputError
from portfolio.core.findings import Finding
from portfolio.equipment.ahu.classification import classify_days, is_detectable
from portfolio.equipment.ahu.classifier_features import SEGMENT_COUNT, Observation, average_segments
from portfolio.simulate import Fault, Unit, simulate
from portfolio.simulate.ahu.training_data import generate_scenarios
from portfolio_models.classifier.network import load_classifier
from portfolio_models.sensors.training import observe_with_model

SUMMER, SPRING, WINTER = date(2026, 7, 14), date(2026, 3, 24), date(2026, 1, 13)
UNIT = Unit("library/ahu1")


def diagnose_day(*faults, day=SUMMER, step=300, **options):
    (run,) = simulate([replace(UNIT, faults=faults, **options)], day, 1, step)
    return classify_days(
        load_classifier(), run.machine, observe_with_model(run.machine, [run.day(day)], None)
    )[0]


def make_earlier_finding(component, fault, magnitude, **fields):
    return Finding(
        kind="mechanical", component=component, fault=fault, magnitude=magnitude, start=0, end=1, **fields
    )


def test_it_names_the_stuck_open_heating_valve_of_a_real_unit(data):
    case = load_lbnl_2020("flexlab/szcav")
    day = next(day for day in case.days if day.date == date(2017, 3, 25))
    (diagnosis,) = classify_days(
        load_classifier(), case.machine, observe_with_model(case.machine, [day], None)
    )
    cause = diagnosis.causes[0]
    assert (cause.component, cause.fault) == ("heating_valve", "stuck")
    assert cause.magnitude > 0.7
    assert diagnosis.get_probability("heating_valve") >= DETECTION_THRESHOLD


@pytest.mark.parametrize("step", [60, 900, 3600])
@pytest.mark.parametrize(
    ("fault", "day"),
    [
        (Fault("outdoor_damper", "stuck", magnitude=0.9), WINTER),
        (Fault("outdoor_damper", "stuck", magnitude=0.0), SPRING),
        (Fault("cooling_valve", "stuck", magnitude=0.0), SUMMER),
        (Fault("cooling_valve", "leaking", magnitude=0.5), SPRING),
        (Fault("heating_valve", "stuck", magnitude=0.8), SPRING),
    ],
)
def test_it_names_the_component_from_the_first_night(fault, day, step):
    assert diagnose_day(fault, day=day, step=step).get_probability(fault.component) >= DETECTION_THRESHOLD
    assert diagnose_day(day=day, step=step).healthy_probability > 0.5


@pytest.mark.parametrize("position", [0.0, 0.4])
def test_it_says_about_where_a_damper_is_stuck(position):
    cause = diagnose_day(Fault("outdoor_damper", "stuck", magnitude=position), day=SPRING).causes[0]
    assert (cause.component, cause.fault) == ("outdoor_damper", "stuck")
    assert cause.magnitude == pytest.approx(position, abs=0.2)


@pytest.mark.parametrize(
    "options", [{"without": (p.MIXED_AIR_TEMP,)}, {"outdoor_air_only": True}, {"coils": ("cooling",)}]
)
def test_it_classifies_units_with_other_layouts(options):
    assert diagnose_day(**options).healthy_probability > 0.5
    diagnosis = diagnose_day(Fault("cooling_valve", "stuck", magnitude=0), **options)
    assert diagnosis.get_probability("cooling_valve") >= DETECTION_THRESHOLD


def test_a_fault_spans_the_hours_in_which_it_shows():
    outage = Fault("chilled_water", "unavailable", datetime(2026, 7, 14, 11), datetime(2026, 7, 14, 15))
    cause = diagnose_day(outage).causes[0]
    assert (cause.start, cause.end) == pytest.approx(outage.get_interval(UNIT.timezone, 0, 0), abs=3600)


def test_days_that_cannot_be_judged_get_no_diagnosis():
    assert diagnose_day(day=date(2026, 7, 12)) is None  # a Sunday
    assert diagnose_day(hours=(7, 8)) is None
    assert (
        diagnose_day(without=(p.OUTDOOR_DAMPER_COMMAND, p.COOLING_VALVE_COMMAND, p.HEATING_VALVE_COMMAND))
        is None
    )
    assert diagnose_day(without=(p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP)) is None
    assert diagnose_day(kind="refrigeration") is None


def test_holes_in_the_fan_status_are_not_stops():
    (run,) = simulate([replace(UNIT, faults=(Fault("chilled_water", "unavailable"),))], SUMMER, 1)
    running = (run.trend[p.SUPPLY_FAN_STATUS] == 1) & (np.arange(len(run.trend)) % 5 > 0)
    (diagnosis,) = classify_days(load_classifier(), run.machine, [Observation(run.trend, running)])
    assert diagnosis.get_probability("cooling_valve") >= DETECTION_THRESHOLD


def test_a_day_shows_only_the_faults_that_its_commands_would_expose():
    summer, spring = diagnose_day(economizer=False), diagnose_day(day=SPRING)
    assert is_detectable(summer, make_earlier_finding("cooling_valve", "stuck", 0.5))
    assert not is_detectable(summer, make_earlier_finding("cooling_valve", "leaking", 0.1))
    assert not is_detectable(summer, make_earlier_finding("heating_valve", "stuck", 0.0))
    assert not is_detectable(summer, make_earlier_finding("outdoor_damper", "stuck", 0.2))
    assert is_detectable(spring, make_earlier_finding("cooling_valve", "leaking", 0.1))
    assert is_detectable(spring, make_earlier_finding("outdoor_damper", "stuck", 0.0))
    starved = make_earlier_finding("cooling_valve", "stuck", 0.2, alternative="chilled_water unavailable")
    assert not is_detectable(diagnose_day(day=WINTER), starved)
    assert is_detectable(summer, starved)


@settings(max_examples=3)
@given(st.integers(1_000_000, 2_000_000))
def test_any_day_gets_a_distribution_over_parts_that_the_unit_has(seed):
    for scenario in generate_scenarios(150, seed):
        machine, trend = scenario.machine, scenario.observation.trend
        (diagnosis,) = classify_days(load_classifier(), machine, [scenario.observation])
        if diagnosis is None:
            continue
        assert Diagnosis.model_validate_json(diagnosis.model_dump_json()) == diagnosis
        assert (
            0.8
            <= diagnosis.healthy_probability + sum(cause.confidence for cause in diagnosis.causes)
            <= 1.001
        )
        for cause in diagnosis.causes:
            assert {cause.component, f"{cause.component}_command"} & set(machine.points)
            assert trend.start <= cause.start < cause.end <= trend.end


def test_a_day_is_diagnosed_alike_alone_and_in_a_batch():
    (run,) = simulate([replace(UNIT, faults=(Fault("outdoor_damper", "stuck"),))], SPRING, 6)
    days = observe_with_model(run.machine, [run.day(date(2026, 3, day)) for day in range(24, 30)], None)
    alone = [classify_days(load_classifier(), run.machine, [day])[0] for day in days]
    together = classify_days(load_classifier(), run.machine, days)
    assert [d and d.healthy_probability for d in together] == pytest.approx(
        [d and d.healthy_probability for d in alone], abs=1e-3
    )


@given(st.lists(st.integers(1, 80), min_size=1, max_size=4))
def test_segments_never_mix_days(counts):
    rows = np.repeat(np.arange(len(counts), dtype=np.float32), counts)[:, None]
    means = average_segments(rows, np.array(counts))[:, :, 0]
    assert (means == np.repeat(np.arange(len(counts))[:, None], SEGMENT_COUNT, axis=1)).all()


@pytest.mark.parametrize(
    ("weights", "message"),
    [(b"not weights", "damaged"), (safetensors.torch.save({"format": torch.tensor(99)}), "another version")],
)
def test_unusable_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        load_classifier(weights)
