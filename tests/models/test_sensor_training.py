import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from benchmarks.accuracy.sensors.injected_bias import (
    FALSE_ALARMS,
    INDOOR_TEMPERATURES,
    count_detections,
    pool_counts,
    train_split_model,
)
from benchmarks.accuracy.sensors.protocol import (
    DetectionCounts,
    generate_ahu_splits,
)
from portfolio.analysis.baseline_selection import DayHistory
from portfolio.core import points as p
from portfolio_models.classifier import network
from portfolio_models.sensors.training import (
    EquipmentModel,
    assess_with_model,
    retrain_equipment_model,
    train_equipment_model,
)
from tests.support.sensor_pipeline import (
    BASELINE_DAYS,
    get_date,
    get_timestamp,
    inject_sensor_error,
    run_single_equipment,
    train_healthy_unit,
)

DATES = [get_date(n) for n in range(BASELINE_DAYS + 10)]


def test_a_model_is_the_same_each_time_and_after_storage():
    run, model = train_healthy_unit()
    assert (
        train_equipment_model(run.machine, DATES[:BASELINE_DAYS], run.day).model.to_bytes()
        == model.to_bytes()
    )
    stored = EquipmentModel.from_bytes(model.to_bytes())
    one, other = (assess_with_model(run.machine, [run.day(DATES[-1])], m)[0] for m in (model, stored))
    assert one.evidence.model_dump_json() == other.evidence.model_dump_json()
    assert stored.card == model.card


def test_model_file_keeps_the_keys_of_format_1():
    arrays = safetensors.numpy.load(train_healthy_unit()[1].to_bytes())
    relation_keys = {name.removeprefix("0.") for name in arrays if name.startswith("0.")}
    assert relation_keys == {"weights", "covariance", "day", "wander", "white"}
    statistics = json.loads(arrays["header"].tobytes())["profiles"][p.RETURN_AIR_TEMP]
    assert statistics.keys() == {"mean", "spread", "low", "unit", "longest_flat", "roughness"}
    assert (statistics["mean"], statistics["unit"]) == (pytest.approx(22, abs=3), 1)


def test_a_model_from_a_later_release_is_refused():
    arrays = safetensors.numpy.load(train_healthy_unit()[1].to_bytes()) | {"format": np.array([2])}
    with pytest.raises(ValueError, match="format 2"):
        EquipmentModel.from_bytes(safetensors.numpy.save(arrays))


def test_model_card_lists_detection_limits():
    scores = {score.point: score for score in train_healthy_unit()[1].card.sensors}
    for point in (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP):
        assert 1 <= scores[point].smallest_bias < 2
        assert (scores[point].fdr > 0.9, scores[point].far) == (True, 0)


def test_a_day_is_assessed_alike_alone_and_in_a_batch():
    run, model = train_healthy_unit()
    days = [run.day(day) for day in DATES[BASELINE_DAYS:]]
    together = assess_with_model(run.machine, days, model)
    for one, batched in zip(days, together, strict=True):
        single = assess_with_model(run.machine, [one], model)[0]
        assert single.evidence.normal_equations.score == pytest.approx(
            batched.evidence.normal_equations.score, abs=1e-4
        )
        for a, b in zip(single.series, batched.series, strict=True):
            np.testing.assert_array_equal(a.expected, b.expected)


def test_automatic_baseline_excludes_frozen_and_biased_days():
    run, _ = train_healthy_unit()
    run = inject_sensor_error(
        run, p.MIXED_AIR_TEMP, lambda x: x[0], get_timestamp(run, 2, 0), get_timestamp(run, 3, 0)
    )
    run = inject_sensor_error(
        run, p.RETURN_AIR_TEMP, lambda x: x + 2, get_timestamp(run, BASELINE_DAYS + 2, 0)
    )
    chosen = train_equipment_model(run.machine, DATES, run.day).model.card.baseline_days
    assert len(chosen) >= 9
    assert get_date(2) not in chosen
    assert max(chosen) < get_date(BASELINE_DAYS + 2)


def test_retraining_adds_only_analysed_healthy_days():
    run, model = train_healthy_unit()
    assert retrain_equipment_model(run.machine, DATES, run.day, model, model, DayHistory()).model is None
    history = DayHistory(analysed=frozenset(DATES[:-1]), faulty=frozenset([get_date(BASELINE_DAYS)]))
    retrained = retrain_equipment_model(run.machine, DATES, run.day, model, model, history).model
    added = set(retrained.card.baseline_days) - set(model.card.baseline_days)
    assert len(added) >= 3
    assert not added & {get_date(BASELINE_DAYS), DATES[-1]}


def test_confirmed_healthy_days_are_learnt_and_end_the_fault():
    run, model = train_healthy_unit()
    run = inject_sensor_error(
        run, p.RETURN_AIR_TEMP, lambda x: x + 2.5, get_timestamp(run, BASELINE_DAYS - 1, 0)
    )
    week = DATES[BASELINE_DAYS : BASELINE_DAYS + 5]
    assert run_single_equipment(run, model, BASELINE_DAYS + 8)[0].faults == {(p.RETURN_AIR_TEMP, "bias")}
    history = DayHistory(analysed=frozenset(week), faulty=frozenset(week), confirmed_healthy=frozenset(week))
    retrained = retrain_equipment_model(run.machine, DATES, run.day, model, model, history).model
    assert set(week) <= set(retrained.card.baseline_days)
    assert run_single_equipment(run, retrained, BASELINE_DAYS + 8)[0].faults == set()


def test_a_worse_model_does_not_replace_a_better_one():
    run, model = train_healthy_unit()
    # The old baseline is rewritten with random daily offsets.
    daily_offsets = np.random.default_rng(0).normal(0, 3, (3, BASELINE_DAYS)).repeat(288, axis=1)
    for point, offsets in zip(
        (p.SUPPLY_AIR_TEMP, p.MIXED_AIR_TEMP, p.RETURN_AIR_TEMP), daily_offsets, strict=True
    ):
        run = inject_sensor_error(
            run,
            point,
            lambda x, offsets=offsets: x + offsets,
            get_timestamp(run, 0, 0),
            get_timestamp(run, BASELINE_DAYS, 0),
        )
    result = retrain_equipment_model(run.machine, DATES, run.day, model, model, DayHistory(frozenset(DATES)))
    assert (result.model, "worse" in result.reason) == (None, True)


@pytest.mark.parametrize(
    ("baseline", "dates", "why"), [((), 14, "empty"), (None, 2, "needs 5"), (None, 0, "needs 5")]
)
def test_too_little_data_is_an_outcome_with_a_reason(baseline, dates, why):
    run, _ = train_healthy_unit()
    result = train_equipment_model(replace(run.machine, baseline=baseline), DATES[:dates], run.day)
    assert (result.model, why in result.reason) == (None, True)


def test_steps_on_held_out_days_of_real_air_handlers(data):
    counts = defaultdict(DetectionCounts)
    for split in list(generate_ahu_splits())[::3]:
        count_detections(
            counts,
            split,
            train_split_model(split),
            network.load_classifier(),
            INDOOR_TEMPERATURES,
            [("step", 2.0)],
        )
    steps = pool_counts(counts, "step", 2.0, INDOOR_TEMPERATURES)
    assert counts[FALSE_ALARMS].rate <= 0.0157
    assert steps.rate >= 0.9
    assert steps.recovery <= 0.3
