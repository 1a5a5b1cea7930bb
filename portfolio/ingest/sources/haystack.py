"""A Project Haystack server, read over HTTP with the `read` and `hisRead` operations."""

import asyncio
import ssl
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

import aiohttp
from hs_py import NA, AuthError, Grid, Number, Ref
from hs_py.auth import authenticate
from hs_py.encoding import zinc
from hs_py.encoding.scanner import city_to_tz

from portfolio.config.loader import PortfolioConfig
from portfolio.config.sources import HaystackSourceConfig, resolve_variable
from portfolio.core.equipment import Equipment
from portfolio.core.text import normalize_text
from portfolio.ingest.sources.connector import (
    PageTooLargeError,
    SourceError,
    SourceUnavailableError,
    call_in_thread,
    retry_when_unavailable,
)
from portfolio.ingest.sources.interfaces import SampleBatch
from portfolio.ingest.sources.samples import select_point_ids

MAX_CONCURRENT_REQUESTS = 4  # the server may be a small controller
MAX_REPLY_BYTES = 128 * 2**20
MAX_REPLY_ROWS = 200_000  # the Zinc decoder's limit
_RETRYABLE_STATUSES = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}

Record = dict[str, Any]


class HaystackConnector:
    """The library's own client is not used: it cannot sign in again, and ignores `incomplete`."""

    can_select_points = True

    def __init__(self, config: HaystackSourceConfig, workspace_directory: Path) -> None:
        self._config, self._url = config, resolve_variable(config.url).rstrip("/")
        if not self._url.startswith(("http://", "https://")):
            raise SourceError("`url` must be the API's address, such as https://bas.example.org/api/demo")
        self._credentials = resolve_variable(config.username), resolve_variable(config.password)
        ca_file = workspace_directory / config.ca_file if config.ca_file else None
        try:
            self._ssl_context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise SourceError(f"cannot load ca_file {ca_file}: {error}") from None
        self._token: str | None = None
        self._sign_in_error: SourceError | None = None

    def read_records(self, filter_text: str) -> Grid:
        """Return the entities that match a Haystack filter."""
        return self._request_grids("read", [{"filter": filter_text}])[0]

    @cached_property
    def _points(self) -> dict[str, Record]:
        records = self.read_records(self._config.filter)
        return {f"@{record['id'].val}": record for record in records if isinstance(record.get("id"), Ref)}

    @cached_property
    def _aliases(self) -> dict[str, tuple[str, ...]]:
        equipment_names = {record["id"].val: _get_names(record) for record in self.read_records("equip")}
        names_by_id = {}
        for point_id, record in self._points.items():
            own_names = _get_names(record)
            prefixes = equipment_names.get(getattr(record.get("equipRef"), "val", None), [])
            qualified_names = [f"{prefix}/{name}" for prefix in prefixes for name in own_names]
            names_by_id[point_id] = [point_id.removeprefix("@"), *own_names, *qualified_names]
        # A name that two points share could give one machine the other's data.
        counts = Counter(key for names in names_by_id.values() for key in set(map(normalize_text, names)))
        return {
            point_id: tuple(name for name in names if counts[normalize_text(name)] == 1)
            for point_id, names in names_by_id.items()
        }

    def select_points(self, config: PortfolioConfig, machines: Sequence[Equipment]) -> set[str]:
        return select_point_ids(config, machines, self._aliases)

    def read_samples(self, point_ids: Collection[str], start: datetime, end: datetime) -> list[SampleBatch]:
        ids = sorted(point_ids)
        requests = [
            {"id": Ref(key[1:]), "range": _format_range(self._points[key], start, end)} for key in ids
        ]
        grids = self._request_grids("hisRead", requests)
        return [
            batch
            for point_id, grid in zip(ids, grids, strict=True)
            for batch in self._build_batches(point_id, grid, start, end)
        ]

    def _build_batches(self, point_id: str, grid: Grid, start: datetime, end: datetime) -> list[SampleBatch]:
        """Return one batch per unit, and always at least one, so that names match alike on every page."""
        if not (grid.has_col("ts") and grid.has_col("val")):
            raise SourceError(f"the history of {point_id} lacks the columns ts and val")
        default_unit = self._points[point_id].get("unit")
        samples_by_unit: dict[str | None, list[tuple[int, Any]]] = defaultdict(list, {default_unit: []})
        for row in grid:
            time, value, unit = row.get("ts"), row.get("val"), default_unit
            if not isinstance(time, datetime) or time.tzinfo is None:
                raise SourceError(f"the history of {point_id} has the invalid time {time!r}")
            if isinstance(value, Number):
                unit = value.unit or default_unit
                value = value.val
            if start.timestamp() <= time.timestamp() < end.timestamp():  # some servers ignore the range
                samples_by_unit[unit].append((int(time.timestamp()), "NA" if value is NA else value))
        return [
            SampleBatch(
                point_id,
                [time for time, _ in samples],
                [value for _, value in samples],
                unit=unit,
                aliases=self._aliases[point_id],
            )
            for unit, samples in samples_by_unit.items()
        ]

    @retry_when_unavailable
    def _request_grids(self, operation: str, requests: list[Record]) -> list[Grid]:
        if self._sign_in_error:  # repeated attempts could lock the account
            raise self._sign_in_error
        try:  # in a thread, because the caller may be running an event loop, as in a notebook
            return call_in_thread(lambda: asyncio.run(self._send_requests(operation, requests)))
        except AuthError as error:
            self._sign_in_error = SourceError(f"signing in as {self._credentials[0]!r} failed: {error}")
            raise self._sign_in_error from None
        except aiohttp.ClientSSLError as error:
            raise SourceError(f"{error}; if the server has a private certificate, set `ca_file`") from None
        except TimeoutError:
            raise SourceUnavailableError(
                f"{operation} took over {self._config.timeout} s; raise `timeout` or lower `page`"
            ) from None
        except aiohttp.ClientError as error:
            raise SourceUnavailableError(f"{operation} failed: {error}") from None

    async def _send_requests(self, operation: str, requests: list[Record]) -> list[Grid]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._ssl_context),
            timeout=aiohttp.ClientTimeout(total=self._config.timeout),
            middlewares=[_check_exchange],
        ) as session:
            if self._token is None:
                username, password = self._credentials
                self._token = await authenticate(session, self._url, username, password) if username else ""
            semaphore = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)

            async def send_request(request: Record) -> Grid:
                async with semaphore:
                    return await self._get_grid(session, operation, request)

            return await asyncio.gather(*map(send_request, requests))

    async def _get_grid(self, session: aiohttp.ClientSession, operation: str, request: Record) -> Grid:
        parameters = {name: zinc.encode_val(value) for name, value in request.items()}
        description = " ".join([operation, *parameters.values()])
        headers = {"Accept": "text/zinc"} | (
            {"Authorization": f"BEARER authToken={self._token}"} if self._token else {}
        )
        url = f"{self._url}/{operation}"
        async with session.get(url, params=parameters, headers=headers, allow_redirects=False) as response:
            if self._token and response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                self._token = None  # it may have expired, so the retry signs in again
                raise SourceUnavailableError(f"{description}: HTTP {response.status} {response.reason}")
            if response.status != HTTPStatus.OK:
                raise SourceError(f"{description}: HTTP {response.status} {response.reason}")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise PageTooLargeError(f"{description}: the reply is over {MAX_REPLY_BYTES >> 20} MB")
        return _decode_grid(body, description)


async def _check_exchange(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Apply to every request, including those of the sign-in."""
    if request.url.scheme != "https" and request.headers.get("Authorization", "").startswith("PLAINTEXT"):
        raise AuthError("the server asks for the password in plain text; use an https:// URL")
    response = await handler(request)
    if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR or response.status in _RETRYABLE_STATUSES:
        response.release()
        raise SourceUnavailableError(f"{request.url.path}: HTTP {response.status} {response.reason}")
    return response


def _decode_grid(body: bytearray, description: str) -> Grid:
    """Decode a reply. Errors and cut-off replies arrive as HTTP 200, with a tag in the grid's metadata."""
    if body.count(b"\n") > MAX_REPLY_ROWS:
        raise PageTooLargeError(f"{description}: the reply has over {MAX_REPLY_ROWS:,} rows")
    try:
        grid = zinc.decode_grid(body.decode())
    except (ValueError, LookupError) as error:
        raise SourceError(f"{description}: the reply is not a Zinc grid: {error!s:.100}") from None
    if grid.is_error:
        raise SourceError(f"{description}: the server reports an error: {grid.meta.get('dis')}")
    if "incomplete" in grid.meta:
        raise PageTooLargeError(f"{description}: the server cut the reply off")
    if not body.strip():
        raise SourceUnavailableError(f"{description}: the reply is empty")
    return grid


def _get_names(record: Record) -> list[str]:
    names = (record.get("dis"), record["id"].dis, record.get("navName"))
    return list(dict.fromkeys(name for name in names if isinstance(name, str) and name))


def _format_range(point: Record, start: datetime, end: datetime) -> str:
    """Format a `hisRead` range in the point's own timezone, as some servers require."""
    city = point.get("tz", "UTC")
    try:
        return ",".join(f"{time.astimezone(city_to_tz(city)).isoformat()} {city}" for time in (start, end))
    except KeyError, ValueError:
        raise SourceError(f"the point @{point['id'].val} has the unknown timezone {city!r}") from None
