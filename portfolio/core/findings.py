"""The results of an analysis.

Sentences give temperatures as "21.3 °C" and differences as "6.1 K", so that pages can restate them in the
site's units. Times are seconds since 1970, UTC; an end is exclusive.
"""

from dataclasses import dataclass
from datetime import date
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from pydantic_core import CoreSchema, core_schema

from portfolio.core.timeseries import FloatArray

Kind = Literal["sensor", "mechanical", "control", "data", "performance", "opportunity"]
Status = Literal["healthy", "faulty", "off", "not_assessed", "failed"]


class Record(BaseModel):
    """An immutable value stored as JSON. Unknown fields are errors, so a renamed field cannot load empty."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values. Unlike `model_copy`, it rejects an unknown field."""
        if unknown := changes.keys() - self.__dict__.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        return self.model_copy(update=changes)


class FaultRef(NamedTuple):
    """Identifies a fault type. JSON and SQL store it as text, such as "cooling_valve leaking"."""

    component: str
    fault: str

    def __str__(self) -> str:
        return f"{self.component} {self.fault}"

    @classmethod
    def parse(cls, text: str | FaultRef) -> FaultRef:
        if isinstance(text, FaultRef):
            return text
        component, _, fault = text.rpartition(" ")  # a user's point name can contain spaces
        return cls(component, fault)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        serialization = core_schema.plain_serializer_function_ser_schema(str)
        return core_schema.no_info_plain_validator_function(cls.parse, serialization=serialization)


class Impact(Record):
    """What a fault wasted within one day. None is unknown, never zero."""

    heating_kwh: float | None = None
    cooling_kwh: float | None = None
    fan_kwh: float | None = None
    cost: float | None = None
    hours_off_setpoint: float | None = None
    degree_hours: float | None = None  # ranks faults that cannot be priced


class Finding(Record):
    """An unbroken interval of one fault, on one machine, within one local day."""

    kind: Kind
    component: str
    fault: str
    start: int
    end: int
    magnitude: float | None = None  # measured minus true for a sensor; a position for an actuator
    uncertainty: float | None = None  # the standard deviation of a sensor's offset
    confidence: float = 1.0
    alternative: FaultRef | None = None  # the next most likely cause
    why: str = ""  # one sentence, with the fault's own numbers
    action: str = ""  # what to check on site
    evidence: tuple[str, ...] = ()  # other symptoms of the same cause, a sentence each
    impact: Impact | None = None
    presumed: bool = False  # carried from an earlier day: this day can neither detect nor clear it

    @property
    def ref(self) -> FaultRef:
        return FaultRef(self.component, self.fault)

    @property
    def is_probable(self) -> bool:
        """An improbable finding cannot open a fault, but it can continue one."""
        return self.confidence > 0.5


class FaultSpan(Record):
    """A finding, assigned to a fault."""

    key: str  # equal on all days and machines of one fault, and in every rerun on the same evidence
    since: int  # when the unbroken interval that holds this finding began, on this day or an earlier one
    finding: Finding


class Coverage(Record):
    status: Status
    reason: str = ""
    running_hours: float = 0.0
    assessed_hours: float = 0.0
    sensors_assessed: int = 0


class DailyResult(Record):
    """The outcome of one equipment-day."""

    coverage: Coverage
    spans: tuple[FaultSpan, ...] = ()
    open_keys: tuple[str, ...] = ()  # faults not yet seen to end, whether or not they showed on this day


@dataclass(frozen=True)
class SensorSeries:
    """One sensor through one local day."""

    point: str
    start: int
    step: int
    measured: FloatArray
    expected: FloatArray  # NaN where the sensor was not assessed
    band: FloatArray  # half-width of the 95% interval around `expected`


class Method(IntEnum):
    """How a corrected sample was obtained."""

    MEASURED = 0
    OFFSET = 1  # the reading less its estimated offset
    SOFT_SENSOR = 2
    FORECAST = 3  # the BiLSTM, from the last good readings
    UNKNOWN = 4  # the reading is wrong and nothing can replace it: the value is NaN


@dataclass(frozen=True)
class Correction:
    """The reconstruction of a `Series` that a sensor fault touches, sample for sample."""

    point: str
    corrected: FloatArray
    band: FloatArray  # half-width of the 95% interval; 0 where the reading stands
    method: NDArray[np.int8]


class SensorScore(Record):
    """How a model did on baseline days that it was not fitted to, with faults injected."""

    point: str
    smallest_bias: float | None  # the least standing offset that it names; None if it cannot judge one
    fdr: float
    far: float
    mae: float  # of `expected`, on healthy samples
    # The calibration audit of the baseline: measured minus true in K, or None if no balance tests the sensor.
    calibration_offset: float | None = None
    calibration_std: float | None = None
    calibration_note: str = ""  # the balances that were used, or why there are none


class ModelCard(Record):
    baseline_days: tuple[date, ...]
    sensors: tuple[SensorScore, ...]
