"""The examples, loss and optimization step that pre-training and fine-tuning share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import LRScheduler

from portfolio_models.classifier.network import MAGNITUDE_SCALE, ClassifierNetwork

ACTIVITY_LOSS_WEIGHT = 0.5
MAX_GRADIENT_NORM = 1.0
INFERENCE_BATCH_SIZE = 1024


@dataclass(frozen=True)
class Examples:
    """Labelled days. The first dimension of each tensor is the day."""

    features: Tensor  # (day, segment, feature), in half precision
    class_mask: Tensor  # (day, class)
    class_index: Tensor  # into CLASSES; 0 is healthy
    magnitude: Tensor  # NaN if unknown
    activity: Tensor  # (day, segment): 1 where the fault has an effect; NaN if unknown

    def __len__(self) -> int:
        return len(self.class_index)

    def __getitem__(self, rows: Tensor | slice) -> Examples:
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    return Examples(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Examples)))


def run_training_step(network: ClassifierNetwork, examples: Examples, *schedulers: LRScheduler) -> None:
    """Take one step with each scheduler's optimizer."""
    network.zero_grad()
    _compute_loss(network, examples).backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
    for scheduler in schedulers:
        scheduler.optimizer.step()
        scheduler.step()


def _compute_loss(network: ClassifierNetwork, examples: Examples) -> Tensor:
    logits, magnitudes, activity = network(examples.features.float(), examples.class_mask)
    error = select_by_class(magnitudes, examples.class_index) - examples.magnitude
    scaled_error = error / MAGNITUDE_SCALE[examples.class_index]
    magnitude_loss = scaled_error[examples.magnitude.isfinite()].abs().sum() / len(examples)
    is_known = examples.activity.isfinite()
    activity_loss = functional.binary_cross_entropy_with_logits(
        activity[is_known], examples.activity[is_known], reduction="sum"
    )
    class_loss = functional.cross_entropy(logits, examples.class_index)
    return class_loss + magnitude_loss + ACTIVITY_LOSS_WEIGHT * activity_loss / activity.numel()


def select_by_class(values: Tensor, class_index: Tensor) -> Tensor:
    """Return one element per day of `values`, which has shape (day, class)."""
    return values.gather(1, class_index[:, None])[:, 0]


@torch.no_grad()
def compute_outputs(network: ClassifierNetwork, examples: Examples) -> tuple[Tensor, Tensor]:
    """Return the class logits and the magnitudes, each with shape (day, class)."""
    batches = (examples[rows] for rows in torch.arange(len(examples)).split(INFERENCE_BATCH_SIZE))
    logits, magnitudes, _ = zip(*(network(b.features.float(), b.class_mask) for b in batches), strict=True)
    return torch.cat(logits), torch.cat(magnitudes)
