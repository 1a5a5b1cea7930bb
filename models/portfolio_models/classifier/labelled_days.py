"""Converts users' labelled days to training examples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import torch

from portfolio.core.equipment import Equipment
from portfolio.core.labels import Label
from portfolio.equipment.ahu.classification import CLASSES, compute_class_mask
from portfolio.equipment.ahu.classifier_features import (
    SEGMENT_COUNT,
    TEMPERATURES,
    Indexes,
    Observation,
    SegmentMeans,
    compute_segment_means,
    encode_features,
    select_steady_state_samples,
)
from portfolio.equipment.ahu.faults import PLANT_BY_VALVE
from portfolio_models.classifier.training import Examples

# Data augmentation
MAX_VARIANT_COUNT, MAX_VARIANTS_PER_DAY = 4000, 60
MAX_CROPPED_FRACTION = 0.1  # at each end of the day
KEPT_FRACTION_RANGE = (0.05, 2)  # clipped to 1, so about half of the variants keep every sample
NO_BASELINE_PROBABILITY = 0.25
OFFSET_STD_K = 0.1

# To the classifier, a plant outage is a valve that is stuck closed.
_CLASS_BY_PLANT = {plant: (valve, "stuck") for valve, plant in PLANT_BY_VALVE.items()}


@dataclass(frozen=True)
class LabelledDay:
    machine: Equipment
    observation: Observation
    samples: Indexes  # the steady-state samples
    class_index: int
    date: date


def select_usable_days(candidates: Iterable[tuple[Equipment, Observation, Label]]) -> list[LabelledDay]:
    """Skip faults outside CLASSES, days with too little running, and faults that the points cannot show."""
    days = []
    for machine, observation, label in candidates:
        fault = _CLASS_BY_PLANT.get(label.component or "", (label.component, label.fault))
        fault = fault if label.kind else CLASSES[0]
        if machine.kind != "ahu" or fault not in CLASSES:
            continue
        samples = select_steady_state_samples(machine, observation)
        day = LabelledDay(machine, observation, samples, CLASSES.index(fault), label.day)
        if len(samples) and compute_class_mask(_compute_means([day]))[0, day.class_index]:
            days.append(day)
    return days


def build_examples(days: Sequence[LabelledDay]) -> Examples:
    return _encode_days(days, _compute_means(days))


def build_augmented_examples(days: Sequence[LabelledDay], rng: np.random.Generator) -> Examples:
    """Return variants of each day: cropped, subsampled, with small offsets, and without a baseline."""
    variant_count = min(max(MAX_VARIANT_COUNT // len(days), 1), MAX_VARIANTS_PER_DAY)
    variants = [_draw_variant(day, rng) for day in days for _ in range(variant_count)]
    segments = _compute_means(variants)
    for name in (*TEMPERATURES, "mixing", "coil"):
        segments.means[name] += rng.normal(0, OFFSET_STD_K, (len(variants), 1))
    return _encode_days(variants, segments)


def _draw_variant(day: LabelledDay, rng: np.random.Generator) -> LabelledDay:
    head_count, tail_count = (rng.uniform(0, MAX_CROPPED_FRACTION, 2) * len(day.samples)).astype(int)
    samples = day.samples[head_count : len(day.samples) - tail_count]
    kept_count = min(max(int(len(samples) * rng.uniform(*KEPT_FRACTION_RANGE)), SEGMENT_COUNT), len(samples))
    if rng.random() < NO_BASELINE_PROBABILITY:
        day = replace(day, observation=replace(day.observation, residuals=None))
    return replace(day, samples=np.sort(rng.choice(samples, kept_count, replace=False)))


def _compute_means(days: Sequence[LabelledDay]) -> SegmentMeans:
    return compute_segment_means([(day.machine, day.observation, day.samples) for day in days])


def _encode_days(days: Sequence[LabelledDay], segments: SegmentMeans) -> Examples:
    class_mask, class_index = compute_class_mask(segments), [day.class_index for day in days]
    class_mask[np.arange(len(days)), class_index] = True
    return Examples(
        features=torch.from_numpy(encode_features(segments)).half(),
        class_mask=torch.from_numpy(class_mask),
        class_index=torch.tensor(class_index),
        magnitude=torch.full((len(days),), torch.nan),
        activity=torch.full((len(days), SEGMENT_COUNT), torch.nan),
    )
