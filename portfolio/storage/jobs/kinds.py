"""The kinds, states and origins of jobs. The values are stored in the `job` table."""

from enum import StrEnum
from typing import Self


class JobKind(StrEnum):
    """Each kind has a queue and a Dask priority.

    The service runs one job per queue at a time, so a night waits for its own data but never for a backfill.
    """

    queue: str
    priority: int

    INGEST = "ingest", "night", 20
    PULL = "pull", "night", 20
    TRAIN = "train", "train", 10
    NIGHT = "night", "night", 20
    RUN = "run", "night", 20
    BACKFILL = "backfill", "backfill", 0

    def __new__(cls, value: str, queue: str = "", priority: int = 0) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.queue, member.priority = value, queue, priority
        return member


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class JobOrigin(StrEnum):
    DIRECT = "direct"  # run by the process that created it
    QUEUE = "queue"  # queued by a user
    SCHEDULE = "schedule"  # queued by the service


ACTIVE_STATES = (JobState.QUEUED, JobState.RUNNING)
