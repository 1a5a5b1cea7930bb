"""Everything shown about one fault, on its page and in the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Row

from portfolio.core.equipment import Equipment
from portfolio.core.findings import Impact
from portfolio.core.timeseries import Trend, get_day_bounds
from portfolio.reporting import figures, plot_data
from portfolio.reporting.formatter import Formatter
from portfolio.reporting.queries import faults
from portfolio.storage.telemetry.cube_store import CubeStore

PLOT_DAYS = 3


@dataclass(frozen=True)
class DailyOccurrence:
    """A fault on one day, over all its machines."""

    day: date
    spans: Sequence[Row[Any]]

    @property
    def latest_span(self) -> Row[Any]:
        return max(self.spans, key=lambda span: (not span.presumed, span.end_time, span.confidence))

    @property
    def is_presumed(self) -> bool:
        return all(span.presumed for span in self.spans)

    @property
    def impact(self) -> Impact:
        return sum_impact(self.spans)


@dataclass(frozen=True)
class AffectedMachine:
    id: str
    day_count: int
    last_day: date


@dataclass(frozen=True)
class Plot:
    """A serialized figure, or the reason why there is none."""

    figure: dict[str, Any] | None
    skip_reason: str = ""


RETIRED_PLOT = Plot(None, "This machine is no longer in portfolio.toml, so its data cannot be plotted.")


class FaultDetail:
    """`fault` is a row of `fault`, or of `fault_day` for the fault as it stood after a past day."""

    def __init__(
        self, connection: Connection, cubes: CubeStore, formatter: Formatter, fault: Row[Any]
    ) -> None:
        self._connection, self._cubes, self._formatter = connection, cubes, formatter
        self.fault = fault
        self.spans = [
            span for span in faults.list_fault_spans(connection, fault.id) if span.day <= fault.last_day
        ]
        self.impact = sum_impact(self.spans)
        self.occurrences = [
            DailyOccurrence(day, list(spans)) for day, spans in groupby(self.spans, lambda span: span.day)
        ]

    @property
    def evidence(self) -> dict[str, str]:
        """The supporting sentences of the last day, each with the id of the first machine that has it."""
        spans = self.occurrences[-1].spans if self.occurrences else ()
        latest_spans = {span.machine: span for span in spans}
        machine_ids: dict[str, str] = {}
        for machine_id, span in sorted(latest_spans.items()):
            for sentence in span.evidence:
                machine_ids.setdefault(sentence, machine_id)
        return machine_ids

    @property
    def affected_machines(self) -> list[AffectedMachine]:
        """The machines on which the fault was detected."""
        days_by_machine: dict[str, set[date]] = {}
        for span in self.spans:
            if not span.presumed:
                days_by_machine.setdefault(span.machine, set()).add(span.day)
        return [AffectedMachine(name, len(days), max(days)) for name, days in sorted(days_by_machine.items())]

    @property
    def fits_one_plot(self) -> bool:
        return (self.fault.last_day - self.fault.first_day).days < PLOT_DAYS

    @property
    def onset_days(self) -> tuple[date, date]:
        first_day = self.fault.first_day
        return first_day - timedelta(1), self.fault.last_day if self.fits_one_plot else first_day + timedelta(
            1
        )

    @property
    def latest_days(self) -> tuple[date, date]:
        last_day = self.fault.last_day
        return self.onset_days if self.fits_one_plot else (last_day - timedelta(PLOT_DAYS - 1), last_day)

    def select_machine(self, days: tuple[date, date]) -> str:
        """Return a machine on which the fault was detected within `days`, preferably the upstream one."""
        machine_ids = {span.machine for span in self.spans if days[0] <= span.day <= days[1]}
        if (upstream_id := self._formatter.get_upstream_id(self.fault)) and upstream_id in machine_ids:
            return upstream_id
        return min(filter(self._formatter.get_equipment, machine_ids), default=self.fault.machine)

    def build_plot(self, days: tuple[date, date], machine_id: str | None = None) -> Plot:
        machine = self._formatter.get_equipment(machine_id or self.select_machine(days))
        if machine is None:
            return RETIRED_PLOT
        return build_plot(
            self._cubes,
            machine,
            days,
            lambda trend: figures.build_fault_figure(
                self._connection, self._formatter, machine, trend, self.fault, self.spans, days
            ),
        )


def build_plot(
    cubes: CubeStore,
    machine: Equipment,
    days: tuple[date, date],
    build_figure: Callable[[Trend], plot_data.Figure],
) -> Plot:
    """Read the first to the last of `days` from the machine's cube, and plot them with `build_figure`."""
    start, end = get_day_bounds(days[0], machine.timezone)[0], get_day_bounds(days[1], machine.timezone)[1]
    try:
        trend = cubes.read(machine, start, end)
    except Exception as error:  # a damaged cube raises whatever its codec or its store does
        return Plot(None, f"The stored data of {machine.id} cannot be read: {error}")
    figure = plot_data.serialize_figure(build_figure(trend)) if trend else None
    return Plot(figure, "" if figure else "No data is stored for these days.")


def sum_impact(spans: Sequence[Row[Any]]) -> Impact:
    """Sum each field of Impact over `spans`. A field that no span has stays None."""
    values_by_field = {
        name: [value for span in spans if (value := getattr(span, name)) is not None]
        for name in Impact.model_fields
    }
    return Impact(**{name: sum(values) for name, values in values_by_field.items() if values})
