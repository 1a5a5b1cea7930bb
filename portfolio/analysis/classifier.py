"""The interface of a fault classifier network, and its stored output."""

from typing import NamedTuple, Protocol

from portfolio.core.findings import Finding, Record
from portfolio.core.timeseries import BoolArray, FloatArray

CLASSIFIER_RESULT = "classifier"  # its key among the rule results
# A component is reported from this probability, summed over its faults. Pre-training prints the false alarm
# rate that it gives.
DETECTION_THRESHOLD = 0.7


class Prediction(NamedTuple):
    probability: FloatArray  # day × class
    magnitude: FloatArray  # day × class: a position from 0 to 1, or a bias in K
    fault_active_probability: FloatArray  # day × segment: the probability that the fault has an effect


class Classifier(Protocol):
    def predict(self, features: FloatArray, possible: BoolArray) -> Prediction:
        """Classify `features` (day × segment × feature) among the classes in `possible` (day × class)."""


class Diagnosis(Record):
    causes: tuple[Finding, ...]  # the most likely first; confidence is a calibrated probability
    healthy_probability: float
    # For each actuator judged, (low, high): a leak is detectable above high, and sticking outside the range.
    undetectable_ranges: dict[str, tuple[float, float]] = {}
    observable_sensors: tuple[str, ...] = ()  # sensors whose bias was detectable
    has_baseline: bool = False  # whether the input had the residuals of a baseline model

    def get_probability(self, component: str) -> float:
        """Return the probability that `component` is faulty, summed over its faults."""
        return sum(cause.confidence for cause in self.causes if cause.component == component)
