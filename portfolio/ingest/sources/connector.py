"""The interface of a live source, and the paging and retrying that all sources share."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from datetime import datetime, timedelta
from typing import Protocol

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from portfolio.config.loader import PortfolioConfig
from portfolio.core.equipment import Equipment
from portfolio.ingest.sources.interfaces import SampleBatch

MAX_REQUEST_ATTEMPTS = 3
MIN_PAGE_DURATION = timedelta(minutes=10)


class SourceError(OSError):
    """The source rejected a request, or its reply cannot be used. Repeating the request will not help."""


class SourceUnavailableError(SourceError):
    """The source is unreachable, timed out or dropped the connection. The request may be repeated."""


class PageTooLargeError(SourceError):
    """The reply was or would be cut off. A request for a shorter period may succeed."""


class Connector(Protocol):
    """Read-only access to a live source. Every method raises SourceError rather than return partial data."""

    can_select_points: bool  # whether `read_samples` reads less when given fewer points

    def select_points(self, config: PortfolioConfig, machines: Sequence[Equipment]) -> set[str]:
        """Return the ids to pass to `read_samples` for `machines`."""

    def read_samples(self, point_ids: Collection[str], start: datetime, end: datetime) -> list[SampleBatch]:
        """Return all samples of `point_ids` in [start, end). Other points may be included."""


retry_when_unavailable = retry(
    retry=retry_if_exception_type(SourceUnavailableError),
    stop=stop_after_attempt(MAX_REQUEST_ATTEMPTS),
    wait=wait_exponential(),
    reraise=True,
)


def read_pages(
    connector: Connector, point_ids: Collection[str], start: datetime, end: datetime, page_duration: timedelta
) -> Iterator[tuple[datetime, list[SampleBatch]]]:
    """Yield the end time and samples of each page of [start, end), halving pages that prove too large."""
    while start < end:
        page_end = min(start + page_duration, end)
        try:
            batches = connector.read_samples(point_ids, start, page_end)
        except PageTooLargeError:
            page_duration = timedelta(seconds=(page_end - start).total_seconds() // 2)
            if page_duration < MIN_PAGE_DURATION:
                raise
        else:
            yield page_end, batches
            start = page_end


def call_in_thread[T](function: Callable[[], T], timeout_seconds: float | None = None) -> T:
    """Return `function()`, or raise TimeoutError. In a daemon thread, a hung call cannot block exit."""
    future: Future[T] = Future()

    def set_result() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=set_result, daemon=True).start()
    return future.result(timeout_seconds)
