"""The workspace's inbox/. Stored files move to inbox/done/, and refused ones to inbox/refused/."""

import os
import time
import zipfile
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from sqlalchemy import select

from portfolio.storage.database.engine import upsert_rows
from portfolio.storage.database.service_schema import archived_file
from portfolio.storage.workspace import Workspace
from portfolio_workers.error_messages import format_error
lazy from portfolio_workers.jobs.runner import Job

DONE_DIRECTORY, REFUSED_DIRECTORY, REASON_SUFFIX = "done", "refused", ".why.txt"
TEMPORARY_SUFFIXES = (".part", ".partial", ".filepart", ".tmp", ".crdownload")
TRUNCATED_FILE_WAIT_TICKS = 30  # 15 minutes by default, for a paused upload to resume
ARCHIVE_WATCH_PERIOD = timedelta(days=1)


class FileVersion(NamedTuple):
    modified_ns: int
    size: int


def get_inbox_directory(workspace: Workspace) -> Path:
    return workspace.directory / "inbox"


def list_pending_files(workspace: Workspace) -> dict[Path, FileVersion]:
    """Return the inbox's files whose uploads appear to have finished, oldest first."""
    inbox, tick_seconds = get_inbox_directory(workspace), workspace.settings.tick_seconds
    entries = [path for path in inbox.glob("*") if path.name not in (DONE_DIRECTORY, REFUSED_DIRECTORY)]
    versions = {}
    for path in (path for entry in entries for path in (entry, *entry.rglob("*"))):
        if _is_ignored(path.relative_to(inbox)) or not path.is_file():
            continue
        with suppress(FileNotFoundError):
            status = path.stat()
            # An upload may set an old mtime, and on Windows ctime is the creation time.
            changed_at = (
                status.st_ctime if status.st_mtime > time.time() else max(status.st_ctime, status.st_mtime)
            )
            idle_ticks = (time.time() - changed_at) / tick_seconds
            if idle_ticks >= TRUNCATED_FILE_WAIT_TICKS or (idle_ticks >= 1 and not _appears_truncated(path)):
                versions[path] = FileVersion(status.st_mtime_ns, status.st_size)
    return dict(sorted(versions.items(), key=lambda item: (item[1].modified_ns, item[0])))


def list_refused_files(workspace: Workspace) -> list[str]:
    """Return the files in inbox/refused/, relative to the workspace."""
    refused_directory = get_inbox_directory(workspace) / REFUSED_DIRECTORY
    return sorted(
        path.relative_to(workspace.directory).as_posix()
        for path in refused_directory.rglob("*")
        if path.is_file() and not path.name.endswith(REASON_SUFFIX) and not path.name.startswith(".")
    )


def _is_ignored(relative_path: Path) -> bool:
    is_hidden = any(part.startswith((".", "~$")) for part in relative_path.parts)
    return is_hidden or relative_path.suffix.lower() in TEMPORARY_SUFFIXES


def _appears_truncated(path: Path) -> bool:
    """Return whether the file lacks the ending that its format normally has."""
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 4, 0))
            ending = file.read()
    except OSError:  # the ingest reports why it is unreadable
        return False
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt" | ".dat" | ".tab":
            return not ending.rstrip(b"\0").endswith((b"\n", b"\r"))  # UTF-16 pads the line break
        case ".zip" | ".xlsx" | ".xlsm" | ".xlsb" | ".ods":
            return not zipfile.is_zipfile(path)
        case ".parquet" | ".pq":
            return ending != b"PAR1"
    return not ending


def get_file_version(path: Path) -> FileVersion | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return FileVersion(status.st_mtime_ns, status.st_size)
    return None


def restore_changed_files(workspace: Workspace, now: datetime) -> None:
    """Move recently archived files that have since changed back to the inbox.

    An upload that pauses keeps its file open, and so resumes writing wherever the file has been moved.
    """
    inbox = get_inbox_directory(workspace)
    with workspace.database.read() as connection:
        query = select(archived_file).where(archived_file.c.archived_at > now - ARCHIVE_WATCH_PERIOD)
        rows = connection.execute(query).all()
    for row in rows:
        relative_path = Path(os.fsdecode(unquote_to_bytes(row.path)))
        path, original_path = inbox / relative_path, inbox.joinpath(*relative_path.parts[2:])
        with suppress(OSError):  # the next tick tries again
            if (
                get_file_version(path) not in (None, (row.modified_ns, row.size))
                and not original_path.exists()
            ):
                original_path.parent.mkdir(parents=True, exist_ok=True)
                path.rename(original_path)
                path.with_name(path.name + REASON_SUFFIX).unlink(missing_ok=True)


def archive_files(job: Job, refusals: dict[Path, list[str]], versions: dict[Path, FileVersion]) -> list[str]:
    """Move each file to done/, or with its reasons to refused/. Returns the errors of failed moves."""
    inbox, attempt_name = get_inbox_directory(job.workspace), f"{job.lease.job_id}-{job.lease.attempt}"
    targets = {
        path: Path(REFUSED_DIRECTORY if reasons else DONE_DIRECTORY, attempt_name, path.relative_to(inbox))
        for path, reasons in refusals.items()
    }
    rows = [
        {"path": quote(os.fsencode(target.as_posix())), "archived_at": job.now, **versions[path]._asdict()}
        for path, target in targets.items()
    ]
    with job.database.write() as connection:
        job.lease.check(connection)
        expired = archived_file.c.archived_at <= job.now - ARCHIVE_WATCH_PERIOD
        connection.execute(archived_file.delete().where(expired))
        upsert_rows(connection, archived_file, rows)
    errors = []
    for path, reasons in refusals.items():
        target = inbox / targets[path]
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if reasons:
                job.outcome.failures[str(path.relative_to(inbox))] = reasons[0]
                target.with_name(target.name + REASON_SUFFIX).write_text(
                    "\n".join([*reasons, ""]), "utf-8", "replace"
                )
            path.rename(target)
        except OSError as error:
            errors.append(f"cannot move {path} out of the inbox: {format_error(error)}")
    return errors
