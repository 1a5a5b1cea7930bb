"""The directory or bucket that holds cubes and model files, and the error that signals its outage."""

import errno
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

lazy import aiohttp
lazy import botocore.exceptions
lazy import fsspec

PARTIAL_SUFFIX = ".partial"
# What a failed disk or network mount returns. Other local errors concern one file.
_LOCAL_OUTAGE_ERRNOS = {errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN}


class StoreUnavailableError(OSError):
    """The whole store is unreachable or not mounted. No machine or file is at fault, so retry the work."""


class Store:
    """Files addressed by `/`-separated names under `url`, which is a directory or an fsspec URL."""

    def __init__(self, url: str | Path) -> None:
        self.url = str(url).removeprefix("file://").rstrip("/")
        self.is_local = "://" not in self.url

    @cached_property
    def _filesystem(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file", auto_mkdir=True)
        return fsspec.url_to_fs(self.url, use_listings_cache=False)[0]

    def _get_path(self, name: str) -> str:
        return str(self._filesystem._strip_protocol(f"{self.url}/{name}"))

    def read_bytes(self, name: str) -> bytes:
        """Return a file's contents. Raises FileNotFoundError if it does not exist."""
        with self.translate_errors():
            return bytes(self._filesystem.cat_file(self._get_path(name)))

    def write_bytes(self, name: str, data: bytes) -> None:
        """Create or replace a file atomically."""
        path = self._get_path(name)
        with self.translate_errors():
            if not self.is_local:  # an object appears whole or not at all
                self._filesystem.pipe_file(path, data)
                return
            partial_path = Path(f"{path}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
            try:
                self._filesystem.pipe_file(partial_path, data)
                partial_path.replace(path)
            finally:
                partial_path.unlink(missing_ok=True)

    def delete_file(self, name: str) -> None:
        """Delete a file, if it exists."""
        with suppress(FileNotFoundError), self.translate_errors():
            self._filesystem.rm_file(self._get_path(name))

    def delete_empty_directories(self, directory: str) -> None:
        """Delete `directory` and the directories in it, where they hold no file. Buckets have none."""
        if self.is_local:
            for path, _, _ in Path(self.url, directory).walk(top_down=False):
                with suppress(OSError):
                    path.rmdir()

    def list_files(self, directory: str) -> list[str]:
        """Return the names of all files under `directory`, except those of unfinished writes."""
        root = self._get_path(directory)
        with self.translate_errors():
            paths = self._filesystem.find(root)
        return [directory + path.removeprefix(root) for path in paths if not path.endswith(PARTIAL_SUFFIX)]

    def exists(self, name: str) -> bool:
        with self.translate_errors():
            return bool(self._filesystem.exists(self._get_path(name)))

    def check_reachable(self) -> None:
        """Raise StoreUnavailableError unless the server answers and the bucket exists. Writes nothing."""
        if not self.is_local:
            with suppress(FileNotFoundError):
                self.read_bytes("reachability-probe")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise the backend errors that indicate an outage as StoreUnavailableError."""
        try:
            yield
        except StoreUnavailableError:
            raise
        except Exception as error:
            if self._is_outage(error):
                raise StoreUnavailableError(f"the store at {self.url} is unavailable: {error}") from error
            raise

    def _is_outage(self, error: Exception) -> bool:
        if self.is_local:
            return isinstance(error, OSError) and error.errno in _LOCAL_OUTAGE_ERRNOS
        if isinstance(error, FileNotFoundError):  # s3fs raises it for a missing bucket too
            response = getattr(error.__cause__, "response", {})
            return bool(response.get("Error", {}).get("Code") == "NoSuchBucket")
        botocore_errors = botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
        return isinstance(error, (OSError, aiohttp.ClientError, *botocore_errors))
