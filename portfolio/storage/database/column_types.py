"""Column types that behave alike on SQLite and Postgres."""

import math
import struct
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import REAL, DateTime, Dialect, LargeBinary, TypeDecorator
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

from portfolio.core.timeseries import FloatArray

# Postgres's binary form of a real[]: dimensions, null flag, element type, length and lower bound,
# then each value prefixed by its size.
_ARRAY_HEADER = struct.Struct(">5i")
_ARRAY_ELEMENT = np.dtype([("size", ">i4"), ("value", ">f4")])
_REAL_OID = 700


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def to_utc_datetime(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def nan_to_none(value: Any) -> Any:
    """Return None for NaN or infinity, which the two databases would store differently."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


class UtcDateTime(TypeDecorator[datetime]):
    """A timezone-aware datetime, read back in UTC. SQLite would otherwise drop the offset."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is not None and value.tzinfo is None:
            raise ValueError(f"{value} has no time zone")
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Float32Array(TypeDecorator[FloatArray]):
    """A day of float32 samples, NaN included: real[] on Postgres, bytes on SQLite."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return ARRAY(REAL) if dialect.name == "postgresql" else LargeBinary()

    def process_bind_param(self, value: FloatArray | None, dialect: Dialect) -> Any:
        samples = np.asarray(value, "<f4")
        return samples.tolist() if dialect.name == "postgresql" else samples.tobytes()

    def column_expression(self, column: Any) -> Any:
        return _AsBytes(column)


class _Float32ArrayResult(TypeDecorator[FloatArray]):
    impl = LargeBinary
    cache_ok = True

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> FloatArray | None:
        if value is None:
            return None
        if dialect.name == "postgresql":
            return np.frombuffer(value[_ARRAY_HEADER.size :], _ARRAY_ELEMENT)["value"].astype(np.float32)
        return np.frombuffer(value, "<f4").copy()


class _AsBytes(FunctionElement[FloatArray]):
    """Selects an array as bytes, which avoids creating a Python float per sample."""

    type = _Float32ArrayResult()
    inherit_cache = True


@compiles(_AsBytes)
def _compile_as_bytes(element: _AsBytes, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    return f"array_send({column})" if compiler.dialect.name == "postgresql" else column


def encode_real_array(samples: FloatArray) -> bytes:
    """Encode `samples` as a real[] in the binary COPY format."""
    elements = np.empty(len(samples), _ARRAY_ELEMENT)
    elements["size"], elements["value"] = 4, samples
    return _ARRAY_HEADER.pack(1, 0, _REAL_OID, len(samples), 1) + elements.tobytes()
