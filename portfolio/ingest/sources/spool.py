"""Temporary storage for arrays between reading and merging, which bounds memory use."""

import tempfile
from collections.abc import Callable
from typing import IO

import numpy as np

from portfolio.core.errors import InputError

MAX_MEMORY_BYTES = 128 * 2**20

ArrayLoader = Callable[[], np.ndarray]


class Spool:
    """Stores arrays in memory up to `MAX_MEMORY_BYTES`, and later ones in a temporary file."""

    def __init__(self) -> None:
        self._memory_bytes = 0
        self._file: IO[bytes] | None = None

    def store_array(self, array: np.ndarray) -> ArrayLoader:
        """Store `array`, and return a function that loads it."""
        if self._memory_bytes < MAX_MEMORY_BYTES:
            self._memory_bytes += array.nbytes
            return lambda: array
        try:
            file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = file.seek(0, 2)
            file.write(np.ascontiguousarray(array).data)
            file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write a temporary file in {tempfile.gettempdir()} ({error.strerror}); set TMPDIR"
            ) from None
        shape, dtype = array.shape, array.dtype

        def load_array() -> np.ndarray:
            loaded = np.empty(shape, dtype)
            file.seek(offset)
            file.readinto(loaded.data)  # type: ignore[attr-defined]
            return loaded

        return load_array

    def close(self) -> None:
        if self._file:
            self._file.close()
