"""The nightly digest: when it is due, its text, and its delivery exactly once to each address."""

import logging
import tempfile
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Row, exists, select

from portfolio.config.loader import PortfolioConfig
from portfolio.core.equipment import Building
from portfolio.core.errors import InputError
from portfolio.reporting.config import DigestConfig, get_digest_configs
from portfolio.reporting.daily_summary import DailySummary, load_daily_summary
from portfolio.reporting.digest_channels import create_notifiers
from portfolio.reporting.formatter import Formatter, format_count, format_date
from portfolio.reporting.html_report import write_report
from portfolio.reporting.queries.faults import FaultQueries
from portfolio.reporting.queries.filters import Filters
from portfolio.reporting.templating import templates
from portfolio.storage.database import schema
from portfolio.storage.database.engine import acquire_advisory_lock, upsert_rows
from portfolio.storage.database.follow_up_schema import digest
from portfolio.storage.jobs.kinds import ACTIVE_STATES
from portfolio.storage.workspace import Workspace

MAX_ENTRIES_PER_LIST = 10
RETRY_INTERVAL = timedelta(minutes=15)  # also how long a sender that crashed keeps its claim
NIGHTLY_JOB_GRACE_PERIOD = timedelta(hours=1)  # the digest waits this long for a job that started late
log = logging.getLogger(__name__)


def send_due_digests(workspace: Workspace, now: datetime) -> int:
    """Send the digests that are due at `now` and return their number. A failure is logged and retried."""
    sent_count = 0
    for recipient in get_digest_configs(workspace.config):
        with workspace.database.read() as connection:
            day = _find_due_day(connection, workspace.config, recipient, now)
        try:
            sent_count += bool(day and send_digest(workspace, recipient, day, now))
        except InputError as error:
            log.warning("%s", error)
    return sent_count


def _find_due_day(
    connection: Connection, config: PortfolioConfig, recipient: DigestConfig, now: datetime
) -> date | None:
    """Return the last complete day, once the recipient's buildings are analysed or `latest` has passed."""
    if not (buildings := _list_buildings(config, recipient)):
        return None
    day = get_last_complete_day(config, recipient, now)
    attempt = _get_attempt(connection, recipient, day)
    if attempt and (attempt.sent_at or now - attempt.tried_at < RETRY_INTERVAL):
        return None
    building, job = schema.building, schema.job
    analysed_names = set(connection.scalars(select(building.c.name).where(building.c.last_night >= day)))
    if all(each.name in analysed_names for each in buildings):
        return day
    has_active_job = exists().where(
        job.c.origin == "schedule",
        job.c.state.in_(ACTIVE_STATES),
        job.c.created_at > now - NIGHTLY_JOB_GRACE_PERIOD,
    )
    # A missing digest would be read as "no faults", so it is sent anyway and says what is missing.
    is_late = _get_local_time(config, recipient, now).time() >= recipient.latest
    return day if is_late and not connection.scalar(select(has_active_job)) else None


def _list_buildings(config: PortfolioConfig, recipient: DigestConfig) -> list[Building]:
    buildings = (config.buildings[name] for name in recipient.buildings or config.buildings)
    return [building for building in buildings if building.machines]


def _get_local_time(config: PortfolioConfig, recipient: DigestConfig, now: datetime) -> datetime:
    """Return the naive local time in the recipient's westernmost building."""
    timezones = {building.timezone for building in _list_buildings(config, recipient)} or {"UTC"}
    return min(now.astimezone(ZoneInfo(timezone)).replace(tzinfo=None) for timezone in timezones)


def get_last_complete_day(config: PortfolioConfig, recipient: DigestConfig, now: datetime) -> date:
    """Return the last day that has ended in all of the recipient's buildings."""
    return _get_local_time(config, recipient, now).date() - timedelta(1)


def find_undelivered_day(connection: Connection, recipient: DigestConfig, now: datetime) -> date | None:
    """Return the day of the recipient's latest digest, if some address has not received it."""
    query = select(digest).filter_by(recipient=recipient.name).order_by(digest.c.day.desc())
    attempt = connection.execute(query.limit(1)).first()
    return attempt.day if attempt and not attempt.sent_at and not _is_in_progress(attempt, now) else None


def _get_attempt(connection: Connection, recipient: DigestConfig, day: date) -> Row[Any] | None:
    return connection.execute(select(digest).filter_by(recipient=recipient.name, day=day)).first()


def _is_in_progress(attempt: Row[Any], now: datetime) -> bool:
    return not attempt.sent_at and not attempt.failed_at and now - attempt.tried_at < RETRY_INTERVAL


def send_digest(
    workspace: Workspace, recipient: DigestConfig, day: date, now: datetime, again: bool = False
) -> bool:
    """Send the digest of `day` to the addresses that lack it, or with `again` to all of them.

    Returns False if every address already has it. Raises InputError unless every address has it afterwards.
    """
    if day > get_last_complete_day(workspace.config, recipient, now):
        # Recording it as sent would suppress the real digest.
        raise InputError(f"digest {recipient.name!r}: {day} has not ended yet; choose an earlier day")
    claim = {"recipient": recipient.name, "day": day, "tried_at": now, "failed_at": None}
    with workspace.database.write() as connection:
        acquire_advisory_lock(connection, "digest")
        attempt = None if again else _get_attempt(connection, recipient, day)
        if attempt and attempt.sent_at:
            return False
        if attempt and _is_in_progress(attempt, now):
            raise InputError(
                f"digest {recipient.name!r}: another process began sending it at {attempt.tried_at:%H:%M} "
                "UTC and has not finished; --again sends it regardless"
            )
        upsert_rows(connection, digest, [claim])
    delivered_keys = set(attempt.delivered_to or ()) if attempt else set()
    outcome = {"failed_at": now}
    try:
        _deliver(workspace, recipient, day, delivered_keys)
        outcome = {"sent_at": now}
    finally:
        with workspace.database.write() as connection:
            upsert_rows(connection, digest, [claim | outcome | {"delivered_to": sorted(delivered_keys)}])
    return True


def _deliver(workspace: Workspace, recipient: DigestConfig, day: date, delivered_keys: set[str]) -> None:
    """Notify each address that is not in `delivered_keys`, and add those that accept the message."""
    notifiers = create_notifiers(recipient)
    subject, body = render_digest(workspace, recipient, day)
    with tempfile.TemporaryDirectory() as directory:
        attachment = None
        if recipient.attach_report:
            attachment = str(Path(directory, f"faults-{day}.html"))
            write_report(workspace, Path(attachment), day, recipient.buildings)
        for key, notifier in notifiers.items():
            # Apprise escapes a text body for any service that expects markup.
            if key not in delivered_keys and notifier.notify(
                body, subject, body_format="text", attach=attachment
            ):
                delivered_keys.add(key)
    if failure_count := len(notifiers.keys() - delivered_keys):
        scope = f" to {failure_count} of {len(notifiers)} addresses" if len(notifiers) > 1 else ""
        raise InputError(
            f"digest {recipient.name!r} was not delivered{scope}; check `to`, and that its server is up"
        )


def render_digest(workspace: Workspace, recipient: DigestConfig, day: date) -> tuple[str, str]:
    """Return the subject and the plain-text body."""
    formatter = Formatter(workspace.config)
    with workspace.database.read() as connection:
        queries = FaultQueries(connection, formatter, Filters(building=list(recipient.buildings)))
        summary = load_daily_summary(queries, day, MAX_ENTRIES_PER_LIST)
    template = templates.get_template("digest.txt")
    return _format_subject(summary), template.render(
        fmt=formatter, summary=summary, buildings=recipient.buildings
    )


def _format_subject(summary: DailySummary) -> str:
    parts = [
        format_count(summary.sections["new"].total, "new fault"),
        f"{summary.sections['continuing'].total:,} continuing",
    ]
    if summary.unassessed_count == summary.machine_count:
        parts = ["no machine was assessed"]
    elif summary.unassessed_count:
        parts.append(f"{format_count(summary.unassessed_count, 'machine')} not assessed")
    return f"HVAC faults, {format_date(summary.day)}: {', '.join(parts)}"
