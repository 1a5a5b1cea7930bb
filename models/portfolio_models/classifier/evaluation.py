"""Scores a classifier on labelled days."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from portfolio.analysis.classifier import DETECTION_THRESHOLD
from portfolio.equipment.ahu.classification import ACTUATORS, CLASSES
from portfolio_models.classifier.network import MAGNITUDE_SCALE, ClassifierNetwork
from portfolio_models.classifier.training import Examples, compute_outputs, select_by_class

COMPONENTS = tuple(dict(CLASSES))  # index 0 is healthy, followed by the actuators and the sensors
COMPONENT_INDEX_BY_CLASS = torch.tensor([COMPONENTS.index(component) for component, _ in CLASSES])
MIN_SCORED_PROBABILITY = 1e-3  # limits the log loss of one wrong label


@dataclass(frozen=True)
class Score:
    day_count: int
    accuracy: float  # a day is correct if its faulty component is flagged, or if it is healthy and none is
    false_alarm_count: int
    log_loss: float  # of the component


def compute_component_probabilities(logits: Tensor) -> Tensor:
    """Sum the class probabilities by component. The result has shape (day, component)."""
    return logits.softmax(dim=1) @ functional.one_hot(COMPONENT_INDEX_BY_CLASS).float()


def find_flagged_components(logits: Tensor) -> Tensor:
    """Return each day's flagged component as an index into COMPONENTS, or 0 if there is none."""
    confidence, index = compute_component_probabilities(logits)[:, 1:].max(dim=1)
    return (index + 1) * (confidence >= DETECTION_THRESHOLD)


def compute_score(logits: Tensor, class_index: Tensor) -> Score:
    expected, flagged = COMPONENT_INDEX_BY_CLASS[class_index], find_flagged_components(logits)
    probability = select_by_class(compute_component_probabilities(logits), expected)
    return Score(
        day_count=len(expected),
        accuracy=int((flagged == expected).sum()) / len(expected),
        false_alarm_count=int((flagged[expected == 0] > 0).sum()),
        log_loss=-probability.clamp(min=MIN_SCORED_PROBABILITY).log().mean().item(),
    )


def compute_magnitude_errors(magnitudes: Tensor, examples: Examples) -> Tensor:
    """Return each day's absolute error in units of MAGNITUDE_SCALE; NaN if the magnitude is unknown."""
    error = select_by_class(magnitudes, examples.class_index) - examples.magnitude
    return error.abs() / MAGNITUDE_SCALE[examples.class_index]


def format_report(network: ClassifierNetwork, examples: Examples) -> str:
    """Tabulate the detection rates, calibration and magnitude errors of actuator faults."""
    logits, magnitudes = compute_outputs(network, examples)
    confidence, index = compute_component_probabilities(logits)[:, 1 : 1 + len(ACTUATORS)].max(dim=1)
    expected = COMPONENT_INDEX_BY_CLASS[examples.class_index]
    is_correct, is_healthy = index + 1 == expected, expected == 0
    is_faulty = ~is_healthy & (expected <= len(ACTUATORS))

    lines = [f"log loss {functional.cross_entropy(logits, examples.class_index):.4f} on {len(examples)} days"]
    lines.append("threshold  faulty detected  right component  healthy flagged")
    for threshold in sorted({0.5, 0.6, 0.7, 0.8, 0.9, DETECTION_THRESHOLD}):
        is_flagged = confidence >= threshold
        outcomes = is_flagged[is_faulty], is_correct[is_flagged & is_faulty], is_flagged[is_healthy]
        lines.append(f"{threshold:9.2f}" + "".join(f"{column.float().mean():17.2%}" for column in outcomes))
    lines.append("confidence  stated  correct")
    for lower in (0.1, 0.3, 0.5, 0.7, 0.9):
        in_bin = (confidence >= lower) & (confidence < lower + 0.2)
        lines.append(
            f"from {lower:.1f}  {confidence[in_bin].mean():8.2f}{is_correct[in_bin].float().mean():9.2f}"
        )
    lines.append("position error              mean  90th percentile")
    errors = compute_magnitude_errors(magnitudes, examples)
    for class_index, (component, fault) in enumerate(CLASSES):
        class_errors = errors[examples.class_index == class_index]
        if component in ACTUATORS and len(class_errors):
            lines.append(
                f"{component + ' ' + fault:26}{class_errors.mean():6.2f}{class_errors.quantile(0.9):17.2f}"
            )
    return "\n".join(lines)
