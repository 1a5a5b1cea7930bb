"""What each network adds: the injected offsets again, with one network at a time removed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np
import torch

from benchmarks.accuracy.sensors.injected_bias import (
    AHU_OFFSET_K,
    FALSE_ALARMS,
    INDOOR_TEMPERATURES,
    Counts,
    count_detections,
    pool_counts,
    train_split_model,
)
from benchmarks.accuracy.sensors.protocol import (
    FIELD_CONFIG,
    SHAPES,
    DetectionCounts,
    Split,
    generate_ahu_splits,
    load_days,
)
from portfolio.analysis.assessment import BaselineModel, assess_days
from portfolio.analysis.classifier import Classifier
from portfolio_models.classifier.network import load_classifier


def generate_variants(model: BaselineModel) -> Iterator[tuple[str, BaselineModel, Classifier | None]]:
    ridge_only = replace(model, soft_sensors=replace(model.soft_sensors, corrector=None))
    persistence = replace(model, forecaster=lambda history, count: history[:, -1:].repeat(count, axis=1))
    yield "all three", model, load_classifier()
    yield "no CNN-BiLSTM-attention", ridge_only, load_classifier()
    yield "no BiLSTM", persistence, load_classifier()
    yield "no CNN-LSTM", model, None


def compute_errors(split: Split, model: BaselineModel) -> np.ndarray:
    """Return the absolute errors of `expected` on the healthy test days, in K."""
    series = (one for result in assess_days(split.machine, split.test, model, None) for one in result.series)
    return np.concatenate([abs(s.expected - s.measured) for s in series if s.point in INDOOR_TEMPERATURES])


def main() -> None:
    torch.set_num_threads(1)
    counts_by_variant: dict[str, Counts] = defaultdict(lambda: defaultdict(DetectionCounts))
    errors, faults = defaultdict(list), list(product(SHAPES, [AHU_OFFSET_K]))
    for split in generate_ahu_splits():
        for name, model, classifier in generate_variants(train_split_model(split)):
            count_detections(counts_by_variant[name], split, model, classifier, INDOOR_TEMPERATURES, faults)
            errors[name].append(compute_errors(split, model))
    print(
        f"{'Three AHUs pooled':<26}{'FAR':>7}" + "".join(f"{s:>10}" for s in SHAPES) + "  step recovery   MAE"
    )
    for name, counts in counts_by_variant.items():
        shapes = [pool_counts(counts, shape, AHU_OFFSET_K, INDOOR_TEMPERATURES) for shape in SHAPES]
        rates, mae = "".join(f"{one.rate:>10.1%}" for one in shapes), np.nanmean(np.concatenate(errors[name]))
        print(f"{name:<26}{counts[FALSE_ALARMS].rate:>7.2%}{rates}{shapes[0].recovery:>13.3f} K{mae:>6.3f} K")
    machine, days = load_days(FIELD_CONFIG, "ottawa/ahu", "field/ottawa-ahu.csv")
    year = Split("ottawa", machine, [day for i, day in enumerate(days) if i % 3], days[::3])
    for name, model, _ in islice(generate_variants(train_split_model(year)), 2):
        print(f"A year of Ottawa, {name}: MAE {np.nanmean(compute_errors(year, model)):.3f} K")


if __name__ == "__main__":
    main()
