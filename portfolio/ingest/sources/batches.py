"""Batches of table rows, held as one Arrow array per column."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from portfolio.core.errors import InputError

Batch = dict[int, pa.Array]  # by column index
MERGED_BATCH_CELLS = 2**21


def cast_to_text(cells: pa.Array) -> pa.Array:
    """Cast a column of any type to strings. Nulls become empty strings."""
    try:
        return cells.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(f"a column of type {cells.type} cannot be read") from None


def factorize_cells(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the unique values of `cells`, and each row's index into them."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def merge_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Concatenate `batches` up to `MERGED_BATCH_CELLS`, since a batch has an overhead for each series."""
    for first in batches:
        parts = [first]
        while sum(len(cells) for part in parts for cells in part.values()) < MERGED_BATCH_CELLS:
            if (part := next(batches, None)) is None:
                break
            parts.append(part)
        yield {index: pa.concat_arrays([part[index] for part in parts]) for index in first}


def prefetch_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield `batches`, reading the next one in a thread while the caller processes the current one."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = pool.submit(next, batches, None)
            yield batch
