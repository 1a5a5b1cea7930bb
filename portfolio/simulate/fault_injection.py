"""Converts each unit's faults to arrays for the simulation loop, and to the findings expected of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from portfolio.core.findings import Finding
from portfolio.core.timeseries import BoolArray, FloatArray, get_day_bounds
from portfolio.simulate.fault_catalog import SENSOR_FAULTS, resolve_fault
from portfolio.simulate.specs import Unit
from portfolio.simulate.weather import Timestamps


@dataclass(frozen=True)
class FaultArrays:
    """The injected faults of a batch. The sensor arrays have shape (time, sensor, unit)."""

    sensor_error: FloatArray  # added to the reading
    sensor_frozen: BoolArray  # the controller keeps its last reading
    sensor_missing: BoolArray  # no value is logged
    # The other faults by (component, fault), with shape (time, unit); NaN while the fault is inactive.
    magnitudes: dict[tuple[str, str], FloatArray]

    def get_magnitude(self, component: str, fault: str, default: float) -> FloatArray:
        """Return the fault's magnitude, or `default` while it is inactive, with shape (time, unit)."""
        if (component, fault) not in self.magnitudes:
            return np.broadcast_to(np.float32(default), self.sensor_error[:, 0].shape)
        magnitude = self.magnitudes[component, fault]
        return np.where(np.isnan(magnitude), default, magnitude)

    def is_active(self, component: str, fault: str) -> BoolArray:
        return ~np.isnan(self.get_magnitude(component, fault, np.nan))


def build_fault_arrays(
    units: Sequence[Unit],
    sensors: Sequence[str],
    times: Timestamps,
    generators: Sequence[np.random.Generator],
) -> FaultArrays:
    shape = len(times), len(sensors), len(units)
    error, frozen, missing = np.zeros(shape, np.float32), np.zeros(shape, bool), np.zeros(shape, bool)
    magnitudes: dict[tuple[str, str], FloatArray] = defaultdict(
        lambda: np.full((len(times), len(units)), np.nan, np.float32)
    )
    for unit_index, unit in enumerate(units):
        for fault in unit.faults:
            _, magnitude = resolve_fault(unit, fault)
            magnitude = 1.0 if magnitude is None else magnitude
            start, end = fault.get_interval(unit.timezone, int(times[0]), int(times[-1]) + 1)
            rows = slice(*np.searchsorted(times, (start, end)))
            if fault.component in sensors and fault.fault in SENSOR_FAULTS:
                index = rows, sensors.index(fault.component), unit_index
                progress = (times[rows] - start) / max(end - start, 1)
                error[index] += magnitude * _compute_error_shape(
                    fault.fault, progress, generators[unit_index]
                )
                frozen[index] |= fault.fault in ("stuck", "dropout")
                missing[index] |= fault.fault == "dropout"
            else:
                magnitudes[fault.component, fault.fault][rows, unit_index] = magnitude
    frozen[0] = False  # there is no previous reading yet
    return FaultArrays(error, frozen, missing, dict(magnitudes))


def _compute_error_shape(fault: str, progress: FloatArray, rng: np.random.Generator) -> FloatArray | float:
    """Return a sensor fault's error for a magnitude of 1. `progress` runs from 0 to 1 over the fault."""
    if fault == "noise":
        # A child generator leaves the unit's other random draws equal to those of a fault-free run.
        return rng.spawn(1)[0].standard_normal(len(progress))
    return progress if fault == "drift" else float(fault in ("bias", "out_of_range"))


def build_expected_findings(unit: Unit, first_day: date, last_day: date) -> tuple[Finding, ...]:
    """Return one finding per injected fault, clipped to the simulated days."""
    run_start, run_end = (
        get_day_bounds(first_day, unit.timezone)[0],
        get_day_bounds(last_day, unit.timezone)[1],
    )
    findings = []
    for fault in unit.faults:
        kind, magnitude = resolve_fault(unit, fault)
        start, end = fault.get_interval(unit.timezone, run_start, run_end)
        findings.append(
            Finding(
                kind=kind,
                component=fault.component,
                fault=fault.fault,
                start=max(start, run_start),
                end=min(end, run_end),
                magnitude=magnitude,
            )
        )
    return tuple(finding for finding in findings if finding.start < finding.end)
