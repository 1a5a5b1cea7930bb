"""Fine-tunes the classifier on a portfolio's labelled days, and decides whether to keep the result."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import OneCycleLR

from portfolio.core.equipment import Equipment
from portfolio.core.labels import Label
from portfolio.equipment.ahu.classification import CLASSES
from portfolio.equipment.ahu.classifier_features import Observation
from portfolio_models.classifier.evaluation import (
    Score,
    compute_magnitude_errors,
    compute_score,
)
from portfolio_models.classifier.labelled_days import (
    LabelledDay,
    build_augmented_examples,
    build_examples,
    select_usable_days,
)
from portfolio_models.classifier.network import MAGNITUDE_SCALE, ClassifierNetwork, load_classifier
from portfolio_models.classifier.pretraining import WARM_UP_FRACTION, simulate_examples
from portfolio_models.classifier.training import (
    Examples,
    compute_outputs,
    concatenate_examples,
    run_training_step,
    select_by_class,
)

MIN_DATE_COUNT, FOLD_COUNT = 6, 3
STEP_COUNT, LEARNING_RATE = 250, 1e-3
# Simulated days are replayed in each batch, so that the network retains the faults that have no labels.
LABELLED_BATCH_SIZE, REPLAY_BATCH_SIZE = 32, 96
SIMULATED_DAY_COUNT, SIMULATED_VALIDATION_COUNT, SIMULATION_SEED = 7500, 1500, 10_000

# Conditions for keeping the fine-tuned classifier
MAX_LOG_LOSS_RATIO = 0.9  # applies if accuracy is unchanged
DAYS_PER_EXTRA_FALSE_ALARM = 50  # applies if accuracy improves
MAX_MAGNITUDE_SHIFT = 0.05  # on labelled days, in units of MAGNITUDE_SCALE: 5% of travel, or 0.2 K
MAX_MAGNITUDE_ERROR_RATIO = 1.1  # on simulated days


@dataclass(frozen=True)
class FinetuningResult:
    weights: bytes | None  # None leaves the pre-trained classifier in use
    reason: str


def finetune_classifier(examples: Sequence[tuple[Equipment, Observation, Label]]) -> FinetuningResult:
    """Start from the pre-trained weights, so that the same labels always give the same classifier."""
    days = select_usable_days(examples)
    date_count = len({day.date for day in days})
    if date_count < MIN_DATE_COUNT:
        reason = f"{date_count} labelled days can be used, and fine-tuning needs {MIN_DATE_COUNT}"
        return FinetuningResult(None, reason)
    before, after = _cross_validate(days)
    summary = f"{after.accuracy:.0%} of {after.day_count} held-out days right, against {before.accuracy:.0%}"
    if after.false_alarm_count > before.false_alarm_count:
        summary += f", with {after.false_alarm_count} false alarms against {before.false_alarm_count}"
    if not _is_improvement(after, before):
        return FinetuningResult(None, f"fine-tuning was no gain: {summary}")
    network = train_on_labels(days)
    if regression := find_magnitude_regression(network, days):
        return FinetuningResult(None, f"fine-tuning was not kept, because {regression}: {summary}")
    return FinetuningResult(network.to_bytes(), f"fine-tuned: {summary}")


def train_on_labels(days: Sequence[LabelledDay]) -> ClassifierNetwork:
    """Return a fine-tuned copy of the pre-trained network."""
    rng = np.random.default_rng(0)
    labelled = _anchor_magnitudes(build_augmented_examples(days, rng))
    replay = _anchor_magnitudes(_get_simulated_examples()[SIMULATED_VALIDATION_COUNT:])
    sources = ((labelled, LABELLED_BATCH_SIZE), (replay, REPLAY_BATCH_SIZE))
    network = deepcopy(load_classifier()).train()
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    scheduler = OneCycleLR(optimizer, LEARNING_RATE, STEP_COUNT, pct_start=WARM_UP_FRACTION)
    for _ in range(STEP_COUNT):
        parts = [source[torch.from_numpy(rng.choice(len(source), size))] for source, size in sources]
        run_training_step(network, concatenate_examples(parts), scheduler)
    return network.eval()


def find_magnitude_regression(network: ClassifierNetwork, days: Sequence[LabelledDay]) -> str | None:
    """Describe how `network`'s magnitudes are worse than the pre-trained ones, or return None."""
    days_by_fault = defaultdict(list)
    for day in days:
        if day.class_index > 0:
            days_by_fault[day.machine.id, day.class_index].append(day)
    for (equipment_id, class_index), fault_days in days_by_fault.items():
        examples = build_examples(fault_days)
        before, after = (_estimate_magnitudes(n, examples).mean() for n in (load_classifier(), network))
        if abs(after - before) > MAX_MAGNITUDE_SHIFT * MAGNITUDE_SCALE[class_index]:
            name = " ".join((equipment_id, *CLASSES[class_index]))
            return f"it changed the magnitude of {name} from {before:.2f} to {after:.2f}"

    simulated = _get_simulated_examples()[:SIMULATED_VALIDATION_COUNT]
    error_before, error_after = (
        compute_magnitude_errors(compute_outputs(candidate, simulated)[1], simulated).nanmean()
        for candidate in (load_classifier(), network)
    )
    if error_after > MAX_MAGNITUDE_ERROR_RATIO * error_before:
        return f"its magnitude error on simulated days rose by {error_after / error_before - 1:.0%}"
    return None


def _anchor_magnitudes(examples: Examples) -> Examples:
    """Use the pre-trained estimates as the magnitude targets.

    Labels have no magnitudes, and without a target the estimates drift as the shared layers change.
    """
    targets = _estimate_magnitudes(load_classifier(), examples)
    return replace(examples, magnitude=targets.where(examples.class_index > 0, torch.nan))


def _estimate_magnitudes(network: ClassifierNetwork, examples: Examples) -> Tensor:
    """Return the magnitude of each day's labelled class."""
    return select_by_class(compute_outputs(network, examples)[1], examples.class_index)


@cache
def _get_simulated_examples() -> Examples:
    return simulate_examples(SIMULATED_DAY_COUNT, SIMULATION_SEED)


def _cross_validate(days: Sequence[LabelledDay]) -> tuple[Score, Score]:
    """Return the scores of the pre-trained and of the fine-tuned classifier on held-out days."""
    dates = sorted({day.date for day in days})
    folds, logits = [], []
    for fold in range(FOLD_COUNT):
        # Equipment shares its weather, so a date is held out for all equipment at once.
        held_out = set(dates[fold::FOLD_COUNT])
        network = train_on_labels([day for day in days if day.date not in held_out])
        folds.append(build_examples([day for day in days if day.date in held_out]))
        logits.append(compute_outputs(network, folds[-1])[0])
    examples = concatenate_examples(folds)
    pretrained_logits, _ = compute_outputs(load_classifier(), examples)
    return (
        compute_score(pretrained_logits, examples.class_index),
        compute_score(torch.cat(logits), examples.class_index),
    )


def _is_improvement(after: Score, before: Score) -> bool:
    extra_false_alarms = after.false_alarm_count - before.false_alarm_count
    if after.accuracy == before.accuracy:
        return extra_false_alarms <= 0 and after.log_loss < MAX_LOG_LOSS_RATIO * before.log_loss
    allowed_false_alarms = after.day_count // DAYS_PER_EXTRA_FALSE_ALARM
    return after.accuracy > before.accuracy and extra_false_alarms <= allowed_false_alarms
