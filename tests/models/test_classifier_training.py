import subprocess
import sys
from copy import deepcopy
from dataclasses import replace
from datetime import date, timedelta

import pytest
import safetensors.torch
import torch

from portfolio.analysis.classifier import DETECTION_THRESHOLD
from portfolio.core import points as p
from portfolio.core.labels import NO_FAULT, Label
from portfolio.equipment.ahu.classification import ACTUATORS, CLASSES
from portfolio.equipment.ahu.classifier_features import Observation
from portfolio.simulate import Fault, Unit, simulate
from portfolio_models.classifier import finetuning
from portfolio_models.classifier.evaluation import (
    COMPONENT_INDEX_BY_CLASS,
    COMPONENTS,
    compute_component_probabilities,
    find_flagged_components,
)
from portfolio_models.classifier.labelled_days import build_examples, select_usable_days
from portfolio_models.classifier.network import PRETRAINED_WEIGHTS_PATH, load_classifier
from portfolio_models.classifier.pretraining import simulate_examples
from portfolio_models.classifier.training import compute_outputs

FIRST_DAY = date(2026, 7, 1)
UNIT = Unit("library/ahu1", climate=16, weekends=True)
# Behind an open cooling valve, a heating leak looks healthy until the unit's cooling coil is known.
LEAK = Fault("heating_valve", "leaking", magnitude=0.4)
STUCK_VALVE = Fault("cooling_valve", "stuck", magnitude=0.6)


def label_day(run, day, fault):
    trend = run.day(day).without_lookback
    label = Label(run.machine.id, day, *((fault.component, fault.fault) if fault else (None, NO_FAULT)))
    return run.machine, Observation(trend, trend[p.SUPPLY_FAN_STATUS] > 0), label


def simulate_leak_on_odd_days(first_day, day_count, is_labelled_faulty=lambda index: index % 2):
    runs = simulate([UNIT, replace(UNIT, faults=(LEAK,))], first_day, day_count, 900)
    return [
        label_day(runs[index % 2], first_day + timedelta(index), LEAK if is_labelled_faulty(index) else None)
        for index in range(day_count)
    ]


def list_flagged_components(network, labelled):
    logits, _ = compute_outputs(network, build_examples(select_usable_days(labelled)))
    return [COMPONENTS[index] for index in find_flagged_components(logits)]


def compute_actuator_flag_rates(network, examples):
    """Return the fractions of days with an actuator fault, and of healthy days, that are flagged."""
    probabilities = compute_component_probabilities(compute_outputs(network, examples)[0])
    is_flagged = probabilities[:, 1 : 1 + len(ACTUATORS)].amax(1) >= DETECTION_THRESHOLD
    component = COMPONENT_INDEX_BY_CLASS[examples.class_index]
    masks = (component > 0) & (component <= len(ACTUATORS)), component == 0
    return [is_flagged[mask].float().mean() for mask in masks]


@pytest.fixture(scope="module")
def held_out():
    return simulate_examples(3000, seed=555)


@pytest.fixture(scope="module")
def repaired_days():
    """Repairs give faulty labels only."""
    first_day = date(2026, 4, 29)
    [run] = simulate([replace(UNIT, climate=13, faults=(STUCK_VALVE,))], first_day, 12, 900)
    return [label_day(run, first_day + timedelta(index), STUCK_VALVE) for index in range(12)]


def test_pretrained_weights_match_the_simulator_and_are_calibrated(held_out):
    detection_rate, false_alarm_rate = compute_actuator_flag_rates(load_classifier(), held_out)
    assert detection_rate > 0.6
    assert false_alarm_rate < 0.02
    confidence, predicted = compute_outputs(load_classifier(), held_out)[0].softmax(1).max(1)
    for in_bin in (confidence < 0.6, (confidence >= 0.6) & (confidence < 0.9), confidence >= 0.9):
        accuracy = (predicted == held_out.class_index)[in_bin].float().mean()
        assert accuracy.item() == pytest.approx(confidence[in_bin].mean().item(), abs=0.06)


def test_weight_files_keep_their_stored_layer_names():
    data = load_classifier().to_bytes()
    layers = {name.partition(".")[0] for name in safetensors.torch.load(data)}
    assert layers == {"format", "stretch", "convolve", "lstm", "verdict", "cause", "magnitude", "showing"}
    assert data == PRETRAINED_WEIGHTS_PATH.read_bytes()


@pytest.mark.slow
def test_finetuning_learns_a_missed_fault_and_retains_the_others(held_out):
    network = load_classifier(
        finetuning.finetune_classifier(simulate_leak_on_odd_days(FIRST_DAY, 24)).weights
    )
    later_days = simulate_leak_on_odd_days(date(2026, 8, 1), 10)
    assert LEAK.component not in list_flagged_components(load_classifier(), later_days)
    assert list_flagged_components(network, later_days) == ["", LEAK.component] * 5
    detection_rate, false_alarm_rate = compute_actuator_flag_rates(network, held_out)
    assert detection_rate > compute_actuator_flag_rates(load_classifier(), held_out)[0] - 0.05
    assert false_alarm_rate < 0.03


@pytest.mark.slow
def test_uninformative_labels_leave_the_pretrained_classifier(monkeypatch):
    monkeypatch.setattr(finetuning, "STEP_COUNT", 60)
    result = finetuning.finetune_classifier(simulate_leak_on_odd_days(FIRST_DAY, 24, lambda i: i // 2 % 2))
    assert result.weights is None
    assert "no gain" in result.reason


@pytest.mark.slow
def test_finetuning_on_repairs_preserves_the_magnitude(repaired_days):
    days = select_usable_days(repaired_days)
    before, after = (
        compute_outputs(network, build_examples(days))[1][:, days[0].class_index].mean().item()
        for network in (load_classifier(), finetuning.train_on_labels(days))
    )
    assert after == pytest.approx(before, abs=0.03)
    assert after == pytest.approx(STUCK_VALVE.magnitude, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shifted_class", "message"),
    [
        (("cooling_valve", "stuck"), "changed the magnitude of library/ahu1 cooling_valve stuck from"),
        (("heating_valve", "stuck"), "magnitude error on simulated days rose"),
    ],
)
def test_more_accurate_classifier_with_worse_magnitudes_is_not_kept(
    repaired_days, monkeypatch, shifted_class, message
):
    network = deepcopy(load_classifier())
    with torch.no_grad():
        network.class_head.bias[CLASSES.index(("cooling_valve", "stuck"))] += 5
        network.magnitude_head.bias[CLASSES.index(shifted_class)] += 0.3
    monkeypatch.setattr(finetuning, "train_on_labels", lambda days: network)
    result = finetuning.finetune_classifier(repaired_days)
    assert result.weights is None
    assert message in result.reason


def test_too_few_usable_labels_are_reported_without_an_error():
    days = simulate_leak_on_odd_days(FIRST_DAY, 8, lambda index: False)
    other_faults = [
        (*day, replace(label, component="supply_fan", fault="hunting")) for *day, label in days[3:]
    ]
    result = finetuning.finetune_classifier(days[:3] + other_faults)
    assert (result.weights, result.reason) == (None, "3 labelled days can be used, and fine-tuning needs 6")


@pytest.mark.slow
def test_pretraining_is_repeatable(tmp_path):
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        options = ["--days", "300", "--epochs", "2", "--out", path]
        subprocess.run([sys.executable, "-m", "portfolio_models.pretrain", *options], check=True)
    assert paths[0].read_bytes() == paths[1].read_bytes() != PRETRAINED_WEIGHTS_PATH.read_bytes()
