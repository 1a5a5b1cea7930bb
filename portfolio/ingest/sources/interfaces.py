"""What a live source, such as a SQL historian or a Haystack server, passes to the ingest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

type Cells = Sequence[Any] | np.ndarray | pa.Array


@dataclass(frozen=True)
class SampleBatch:
    """Some samples of one point. `times`, `values` and `quality` have the same length."""

    point_id: str
    times: Sequence[int] | np.ndarray  # epoch seconds
    values: Cells  # numbers, booleans or text such as "On"; None is no sample
    quality: Cells | None = None  # status words, BACnet flags or OPC codes
    unit: str | None = None
    aliases: tuple[str, ...] = ()  # other names that a point's `column` may match
