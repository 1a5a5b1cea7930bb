"""The result of a screening check."""

from typing import NamedTuple

HOUR = 3600
# A low-confidence interval cannot open a fault. It only continues one that is open.
HIGH_CONFIDENCE, LOW_CONFIDENCE = 0.95, 0.3


class FlaggedInterval(NamedTuple):
    start: int  # sample indexes; `stop` is exclusive
    stop: int
    confidence: float = HIGH_CONFIDENCE
