"""The addresses of a digest's Apprise URL, each of which can be notified on its own."""

import copy
import hashlib
import logging
import os
from collections import Counter

lazy from apprise import Apprise, NotifyBase, OverflowMode

from portfolio.core.errors import InputError
from portfolio.reporting.config import DigestConfig


def create_notifiers(config: DigestConfig) -> dict[str, Apprise]:
    """Return one notifier for each address of `config.to`, by a key that is safe to store.

    Apprise reports one result for a URL with several addresses. Notifying them separately lets a retry
    skip the addresses that already have the message.
    """
    notifiers = {}
    occurrences: Counter[str] = Counter()
    for service in _parse_services(config):
        if service.overflow_mode == OverflowMode.UPSTREAM:  # a chat service would reject a long message
            service.overflow_mode = OverflowMode.SPLIT
        for single_service in _split_by_target(service):
            masked_url = single_service.url(privacy=True)
            occurrences[masked_url] += 1  # URLs that differ only in a secret have the same masked form
            key = hashlib.sha256(f"{masked_url} {occurrences[masked_url]}".encode()).hexdigest()
            notifiers[key] = Apprise(single_service)
    return notifiers


def _split_by_target(service: NotifyBase) -> list[NotifyBase]:
    targets = getattr(service, "targets", None)
    if not isinstance(targets, list) or len(targets) < 2 or len(targets) != len(service):
        return [service]
    copies = [copy.copy(service) for _ in targets]
    for service_copy, target in zip(copies, targets, strict=True):
        service_copy.targets = [target]  # type: ignore[attr-defined]
    return copies


def _parse_services(config: DigestConfig) -> list[NotifyBase]:
    """Parse `config.to`. Errors omit the URL, which may contain a password."""
    url = os.environ.get(config.to[1:].strip("{}")) if config.to.startswith("$") else config.to
    if not url:
        raise InputError(f"digest {config.name!r}: the variable {config.to} is not set")
    services, apprise_logger = Apprise(), logging.getLogger("apprise")
    # Apprise logs a URL that it cannot parse, including its token. This filter drops all of its records.
    apprise_logger.addFilter(drop_records := logging.Filter(__name__))
    try:
        is_valid = services.add(url)
    finally:
        apprise_logger.removeFilter(drop_records)
    if not is_valid:
        raise InputError(
            f"digest {config.name!r}: `to` is not an Apprise URL, such as mailtos://… or slack://…"
        )
    return list(services)
