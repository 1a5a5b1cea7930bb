"""The product's classifier, fine-tuned on labels, under the classification paper's protocol.

The occupied rows of MZVAV-2-2 are scored as faulty or healthy, with fan speed unmapped. The product
classifies whole days, so each test row gets the result computed from the test rows of its day.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import torch

from benchmarks.accuracy.ahu.protocol import Case, drop_fan_speed, load_lbnl_2020, split_folds
from benchmarks.papers.classifier_experiment import MISSING_FRACTION, NOISE_STD, TEST_FRACTION
from portfolio.analysis.classifier import DETECTION_THRESHOLD, Diagnosis
from portfolio.core import points as p
from portfolio.core.timeseries import BoolArray, DayWindow, FloatArray
from portfolio.equipment.ahu.classification import classify_days
from portfolio_models.classifier.finetuning import finetune_classifier, train_on_labels
from portfolio_models.classifier.labelled_days import select_usable_days
from portfolio_models.classifier.network import load_classifier
from portfolio_models.sensors.training import observe_with_model, train_equipment_model

CLASSIFIER_NAMES = ("pre-trained", "as the product chooses", "always fine-tuned")
TRAINING_FRACTION = 0.7  # of rows, as in the paper

type Splits = Iterator[tuple[list[DayWindow], list[DayWindow]]]  # training days and test days


def _transform_values(day: DayWindow, transform: Callable[[FloatArray], FloatArray]) -> DayWindow:
    trend = day.without_lookback
    return replace(day, trend=replace(trend, values=transform(trend.values).astype(np.float32)))


def _select_occupied_rows(day: DayWindow, mask: BoolArray | bool = True) -> DayWindow:
    is_selected = mask & (day.without_lookback[p.OCCUPIED] == 1)
    return _transform_values(day, lambda values: np.where(is_selected[:, None], values, np.nan))


def split_random_rows(case: Case) -> Splits:
    rng = np.random.default_rng(0)
    draws = [(day, rng.random(len(day.without_lookback))) for day in case.days]
    yield (
        [_select_occupied_rows(day, draw < TRAINING_FRACTION) for day, draw in draws],
        [_select_occupied_rows(day, draw >= 1 - TEST_FRACTION) for day, draw in draws],
    )


def split_by_day(case: Case) -> Splits:
    days = [_select_occupied_rows(day) for day in case.days]
    for fold in split_folds(case.days):
        yield [day for day in days if day.date not in fold], [day for day in days if day.date in fold]


def _build_test_variants(
    case: Case, training_days: Sequence[DayWindow], test_days: Sequence[DayWindow]
) -> list[Sequence[DayWindow]]:
    """Return the test days unchanged, with noise on the analog points, and with missing values."""
    rng = np.random.default_rng(0)
    is_analog = [point.quantity != "state" for point in case.machine.points.values()]
    std = np.nanstd(np.vstack([day.without_lookback.values for day in training_days]), axis=0)

    def add_noise(values: FloatArray) -> FloatArray:
        return values + rng.normal(0, NOISE_STD * std * is_analog, values.shape)

    def drop_values(values: FloatArray) -> FloatArray:
        return np.where(rng.random(values.shape) < MISSING_FRACTION, np.nan, values)

    transforms = add_noise, drop_values
    return [
        test_days,
        *([_transform_values(day, transform) for day in test_days] for transform in transforms),
    ]


def _is_flagged(diagnosis: Diagnosis) -> bool:
    causes = [cause for cause in diagnosis.causes if cause.kind == "mechanical"]
    return any(
        sum(cause.confidence for cause in causes if cause.component == component) >= DETECTION_THRESHOLD
        for component in {cause.component for cause in causes}
    )


def run_experiment(case: Case, splits: Splits) -> FloatArray:
    """Return the accuracy of each of CLASSIFIER_NAMES (rows) on each test variant (columns)."""
    labels = {label.day: label for label in case.labels}
    correct_counts, row_count = np.zeros((len(CLASSIFIER_NAMES), 3)), 0
    for training_days, test_days in splits:
        healthy = {day.date: day for day in training_days if labels[day.date].kind is None}
        baseline = tuple(
            (datetime.fromtimestamp(day.start, UTC), datetime.fromtimestamp(day.end, UTC))
            for day in healthy.values()
        )
        machine = replace(case.machine, baseline=baseline)
        model = train_equipment_model(machine, list(healthy), healthy.__getitem__).model
        observed = zip(training_days, observe_with_model(machine, training_days, model), strict=True)
        examples = [(machine, observation, labels[day.date]) for day, observation in observed]
        result = finetune_classifier(examples)
        print(f"  {result.reason}")
        chosen = load_classifier(result.weights)
        finetuned = chosen if result.weights else train_on_labels(select_usable_days(examples))

        counts = np.array([np.isfinite(day.without_lookback[p.OCCUPIED]).sum() for day in test_days])
        is_faulty = [labels[day.date].kind is not None for day in test_days]
        for column, days in enumerate(_build_test_variants(case, training_days, test_days)):
            observations = observe_with_model(machine, days, model)
            for row, network in enumerate((load_classifier(), chosen, finetuned)):
                outcomes = zip(classify_days(network, machine, observations), is_faulty, strict=True)
                is_correct = [bool(found) and _is_flagged(found) == expected for found, expected in outcomes]
                correct_counts[row, column] += counts @ is_correct
        row_count += counts.sum()
    return correct_counts / row_count


def main() -> None:
    torch.set_num_threads(1)
    case = drop_fan_speed(load_lbnl_2020("ers-sim/mzvav-2-2"))
    print("Targets for points lost: ≤ 0.3 to noise, ≤ 2 to missing values. The paper loses 0.3 and 5.7.")
    for title, split, target in (
        ("Random rows", split_random_rows, 0.97),
        ("Held-out days", split_by_day, 0.93),
    ):
        print(f"{title} (target: accuracy ≥ {target})")
        for name, accuracies in zip(CLASSIFIER_NAMES, run_experiment(case, split(case)), strict=True):
            noise_loss, missing_loss = 100 * (accuracies[0] - accuracies[1:])
            losses = f"{noise_loss:.1f} points lost to noise, {missing_loss:.1f} to missing values"
            print(f"  {name:<25}accuracy {accuracies[0]:.3f}; {losses}")


if __name__ == "__main__":
    main()
