"""The sensor and data faults, which every equipment type has."""

from functools import partial

from portfolio.analysis.interfaces import WILDCARD, FaultType

INTERMITTENT_CLEAR_DAYS = 3  # these faults come and go, so one clean day does not close them
_RECALIBRATE = "Hold a reference instrument beside the sensor, and recalibrate or replace it."
_declare_sensor_fault = partial(FaultType, WILDCARD, kind="sensor", clear_days=1)

BIAS = _declare_sensor_fault(
    "bias",
    title="{component} sensor bias",
    magnitude_title="{component} sensor reads {offset} {direction}",
    description="The reading has a constant offset, which an independent measurement corroborates.",
    action=_RECALIBRATE,
)
DRIFT = _declare_sensor_fault(
    "drift",
    title="{component} sensor drifting",
    magnitude_title="{component} sensor has drifted {offset} {direction}",
    description="The reading's corroborated offset grows from day to day.",
    action=_RECALIBRATE,
)
STUCK: FaultType = _declare_sensor_fault(
    "stuck",
    title="{component} sensor frozen",
    description="The reading stays at one value while the conditions change.",
    action="Look for an override on the point; then warm or load the sensor and see whether it responds.",
)
NOISE = _declare_sensor_fault(
    "noise",
    title="{component} sensor noisy",
    description="The reading scatters much more than in the baseline.",
    action="Check the sensor's terminals, shield and earth, and whether its cable runs beside a drive.",
    clear_days=INTERMITTENT_CLEAR_DAYS,
)
DROPOUT: FaultType = _declare_sensor_fault(
    "dropout",
    title="{component} sensor dropping out",
    description="The sensor has no samples while the machine's other sensors report.",
    action="Check the sensor's wiring and power, its controller's network link, and its trend log.",
    clear_days=INTERMITTENT_CLEAR_DAYS,
)
OUT_OF_RANGE = _declare_sensor_fault(
    "out_of_range",
    title="{component} sensor reads impossible values",
    description="The reading is outside the physically possible range.",
    action="Check the sensor's wiring for an open or short circuit, and its input's range.",
    clear_days=INTERMITTENT_CLEAR_DAYS,
)
SENSOR_FAULT_TYPES = (BIAS, DRIFT, STUCK, NOISE, DROPOUT, OUT_OF_RANGE)
FROZEN_FEED_ACTION = "Check the link between the controller and the trend logger."
NO_TELEMETRY = FaultType(
    "telemetry",
    "no_data",
    "data",
    title="No data",
    description="A machine that has sent data sends none for a day, or its log repeats its last values.",
    action="Check that the building's trend export still runs, and that its files reach the inbox.",
    clear_days=1,
)
NO_POINT_DATA = FaultType(
    WILDCARD,
    "no_data",
    "data",
    title="{component} has no data",
    description="A mapped sensor has never had a sample.",
    action="Check its column in portfolio.toml, and that the point is trended.",
    clear_days=1,
)
UNEXPLAINED_CHANGE = FaultType(
    WILDCARD,
    "unexplained_change",
    "performance",
    title="{component} changed, cause unknown",
    description="A point has left its usual relation to the others for days, and no cause is established.",
    action="Ask whether a set point, a sequence or the load changed. If not, check the sensor.",
    clear_days=21,  # such changes come and go with the load
)
COMMON_FAULT_TYPES = (*SENSOR_FAULT_TYPES, UNEXPLAINED_CHANGE, NO_TELEMETRY, NO_POINT_DATA)
