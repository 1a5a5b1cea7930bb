"""Named exclusive locks, which serialize the writers of a cube."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

lazy from filelock import FileLock

LockFactory = Callable[[str], AbstractContextManager[object]]


def create_file_lock(lock_directory: Path, name: str) -> AbstractContextManager[object]:
    """Return an operating-system lock. It is released when its process dies, and spans hosts on NFS."""
    return FileLock(lock_directory / hashlib.sha256(name.encode()).hexdigest()[:32])
