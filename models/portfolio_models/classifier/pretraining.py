"""Trains the classifier from random weights on simulated days."""

import numpy as np
import torch
from rich.progress import track
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR

from portfolio.equipment.ahu.classification import compute_class_mask
from portfolio.equipment.ahu.classifier_features import (
    SEGMENT_COUNT,
    average_segments,
    compute_segment_means,
    encode_features,
    select_steady_state_samples,
)
from portfolio.simulate.ahu.training_data import generate_scenarios
from portfolio_models.classifier.muon import Muon
from portfolio_models.classifier.network import ClassifierNetwork
from portfolio_models.classifier.training import (
    Examples,
    compute_outputs,
    concatenate_examples,
    run_training_step,
)

BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY, WARM_UP_FRACTION = 512, 1.2e-2, 0.05, 0.1
CHUNK_DAY_COUNT = 1500  # days simulated at a time
MAX_CHUNK_COUNT = 100_000  # per seed
# A day is labelled healthy if its fault has less effect than this.
MIN_EFFECT_K, MIN_EFFECT_HOURS = 1.0, 1.0


def simulate_examples(day_count: int, seed: int) -> Examples:
    """Simulate `day_count` days, and return those that can be classified. Seeds share no units."""
    sizes = [min(CHUNK_DAY_COUNT, day_count - offset) for offset in range(0, day_count, CHUNK_DAY_COUNT)]
    return concatenate_examples(
        [_simulate_chunk(size, seed * MAX_CHUNK_COUNT + index) for index, size in enumerate(sizes)]
    )


def _simulate_chunk(day_count: int, seed: int) -> Examples:
    usable = [
        (scenario, samples)
        for scenario in generate_scenarios(day_count, seed)
        if len(samples := select_steady_state_samples(scenario.machine, scenario.observation))
    ]
    days = compute_segment_means(
        [(scenario.machine, scenario.observation, samples) for scenario, samples in usable]
    )
    effects = np.concatenate([scenario.effect[samples] for scenario, samples in usable])[:, None]
    sample_counts = np.array([len(samples) for _, samples in usable])
    is_active = average_segments(effects, sample_counts)[:, :, 0] >= MIN_EFFECT_K
    has_effect = is_active.sum(axis=1) * days.hours / SEGMENT_COUNT >= MIN_EFFECT_HOURS
    class_index = has_effect * np.array([scenario.class_index for scenario, _ in usable])
    magnitude = [scenario.magnitude for scenario, _ in usable]
    class_mask = compute_class_mask(days)
    examples = Examples(
        features=torch.from_numpy(encode_features(days)).half(),
        class_mask=torch.from_numpy(class_mask),
        class_index=torch.from_numpy(class_index),
        magnitude=torch.from_numpy(np.where(class_index, magnitude, np.nan)).float(),
        activity=torch.from_numpy(np.where(class_index[:, None], is_active, np.nan)).float(),
    )
    return examples[torch.from_numpy(class_mask[np.arange(len(usable)), class_index])]


def train_network(examples: Examples, epoch_count: int, seed: int) -> ClassifierNetwork:
    """Muon trains the hidden weight matrices, and AdamW the other parameters."""
    torch.manual_seed(seed)
    network = ClassifierNetwork()
    batches = [rows for _ in range(epoch_count) for rows in torch.randperm(len(examples)).split(BATCH_SIZE)]
    hidden_layers = (network.segment_encoder, network.convolution, network.lstm, network.day_encoder)
    matrices = [weights for layer in hidden_layers for weights in layer.parameters() if weights.ndim > 1]
    others = [weights for weights in network.parameters() if weights not in set(matrices)]
    schedulers = [
        OneCycleLR(
            optimizer,
            LEARNING_RATE,
            len(batches),
            pct_start=WARM_UP_FRACTION,
            anneal_strategy="linear",
            cycle_momentum=False,
        )
        for optimizer in (
            Muon(matrices, LEARNING_RATE, WEIGHT_DECAY),
            torch.optim.AdamW(others, LEARNING_RATE, weight_decay=WEIGHT_DECAY),
        )
    ]
    for rows in track(batches, "Training"):
        run_training_step(network, examples[rows], *schedulers)
    return network.eval()


@torch.no_grad()
def calibrate_temperature(network: ClassifierNetwork, examples: Examples) -> None:
    """Apply temperature scaling (Guo et al., 2017) to the class head, in place."""
    logits, _ = compute_outputs(network, examples)
    temperature = min(
        np.arange(0.7, 2, 0.02),
        key=lambda value: functional.cross_entropy(logits / value, examples.class_index).item(),
    )
    for parameter in network.class_head.parameters():
        parameter.div_(temperature)
