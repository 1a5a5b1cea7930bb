"""The training task of one machine: brings its models in line with its data and its configuration.

A reference model is *stale* when the point map, or the data of its baseline, is no longer what it was
trained on. It is then refitted, and takes over the periods of every model that was retrained from it. Any
other new model is valid from a date, so that earlier days keep their results.
"""

import logging
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import groupby

from portfolio.core.equipment import Equipment
from portfolio.core.findings import ModelCard
from portfolio.core.timeseries import DayWindow, get_day_bounds
from portfolio.storage.model_files import DamagedModelError, ModelFiles
from portfolio.storage.results import model_registry
from portfolio.storage.results.model_registry import (
    BaselineSpans,
    ModelPeriod,
    ModelTimeline,
    ReferenceInputs,
    TrainingFailure,
    TrainingOutcome,
    TrainingSuccess,
)
from portfolio.storage.store import StoreUnavailableError
from portfolio_workers.error_messages import format_error
from portfolio_workers.pipeline import planning
from portfolio_workers.pipeline.assess import read_days
from portfolio_workers.pipeline.planning import Revisions
from portfolio_workers.runtime.task_context import TaskContext
lazy from portfolio.analysis.baseline_selection import DayHistory
lazy from portfolio_models.sensors.training import (
    EquipmentModel,
    get_usable_model,
    retrain_equipment_model,
    train_equipment_model,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingRequest:
    machine: Equipment
    timeline: ModelTimeline
    history: DayHistory  # `analysed` and `faulty` are filled in by the task
    analysed_revisions: Mapping[date, int]
    detected_faulty_days: frozenset[date]
    last_day: date | None  # later days are not used
    next_unassessed_day: date  # a new model is valid from here, unless `valid_from` is set
    valid_from: date | None
    extends_baseline: bool  # False: only replace models that are stale or missing


def has_stale_model(machine: Equipment, timeline: ModelTimeline, revisions: Revisions) -> bool:
    """Return whether a reference model is stale, or has unrecorded inputs that must be verified."""
    all_inputs = {period.reference_inputs for period in timeline.periods if period.model_id}
    return any(inputs is None or not _matches_inputs(machine, inputs, revisions) for inputs in all_inputs)


def build_reference_inputs(
    machine: Equipment, revisions: Revisions, baseline: BaselineSpans | None, card: ModelCard
) -> ReferenceInputs:
    """The range covers all of a configured `baseline`, so that data which arrive for it later are noticed."""
    times = (datetime.fromtimestamp(t, UTC) for start, end in baseline or () for t in (start, end - 1))
    days = [planning.get_local_date(machine.timezone, time) for time in times] or list(card.baseline_days)
    checksum = _compute_input_checksum(machine, revisions, min(days), max(days))
    return ReferenceInputs(baseline=baseline, first_day=min(days), last_day=max(days), checksum=checksum)


def train_machine(context: TaskContext, request: TrainingRequest) -> TrainingOutcome:
    try:
        return _Trainer(context, request).update_models()
    except StoreUnavailableError:
        raise
    except Exception as error:
        log_fields = {"job": context.lease.job_id, "machine": request.machine.id}
        log.info("training failed", exc_info=True, extra=log_fields)
        return TrainingFailure(request.machine.id, format_error(error))


def save_outcome(context: TaskContext, outcome: TrainingOutcome) -> TrainingOutcome:
    with context.database.write() as connection:
        model_registry.save_training_outcome(connection, outcome, context.lease.job_id, context.now)
        context.lease.check(connection)
    return outcome


class _Trainer:
    def __init__(self, context: TaskContext, request: TrainingRequest) -> None:
        self._context, self._request, self._machine = context, request, request.machine
        self._files = ModelFiles(context.store_url, self._machine.id)
        self._revisions = context.cubes.get_revisions(self._machine)
        self._dates = [day for day in self._revisions if day <= (request.last_day or date.max)]
        self._changed_days = frozenset(
            day
            for day, revision in request.analysed_revisions.items()
            if revision != planning.compute_day_revision(self._revisions, day)
        )
        self._new_cards: dict[str, ModelCard] = {}
        self._notes: list[str] = []

    def update_models(self) -> TrainingSuccess:
        timeline = self._request.timeline
        if self._dates:
            timeline = ModelTimeline.from_periods(self._refit_stale_models(timeline))
            timeline = self._add_next_model(timeline)
        else:
            self._notes.append("no data to train on; ingest its exports first")
        checksum = planning.compute_revision_checksum(self._revisions, self._request.last_day)
        note = "; ".join(dict.fromkeys(self._notes)) or None
        return TrainingSuccess(self._machine.id, note, checksum, timeline, self._new_cards)

    def _refit_stale_models(self, timeline: ModelTimeline) -> Iterator[ModelPeriod]:
        for reference_id, group in groupby(timeline.periods, lambda period: period.reference_id):
            periods = list(group)
            if reference_id is None:
                yield from periods
                continue
            reference = self._load_model(reference_id)
            inputs = periods[0].reference_inputs or self._infer_inputs(reference)
            if not (reference and self._is_valid(reference, inputs, periods[0].reference_inputs is None)):
                # The faults that a model found in data that have since been replaced are no evidence.
                is_point_unmapped = bool(reference and not get_usable_model(self._machine, reference))
                history = self._build_history(keep_outdated_faults=is_point_unmapped)
                refitted = self._train_reference(inputs.baseline, periods[0].first_day, history)
                if refitted.model_id != reference_id or refitted.reference_inputs is None:
                    yield refitted
                    continue
                inputs = refitted.reference_inputs
            for period in periods:
                is_intact = period.model_id and self._load_model(period.model_id)
                yield replace(
                    period, model_id=period.model_id if is_intact else reference_id, reference_inputs=inputs
                )

    def _add_next_model(self, timeline: ModelTimeline) -> ModelTimeline:
        request, current = self._request, timeline.current
        first_day = request.valid_from or request.next_unassessed_day
        if first_day <= self._dates[0] or not timeline.periods:
            first_day = date.min
        baseline, history = _get_baseline_spans(self._machine), self._build_history()
        if current.reference_inputs is None or current.reference_inputs.baseline != baseline:
            period = self._train_reference(baseline, first_day, history)
        elif request.extends_baseline and current.reference_id not in self._new_cards:
            period = replace(current, first_day=first_day, model_id=self._retrain(current, history))
        else:
            period = replace(current, first_day=first_day)
        if period.model_id == current.model_id and request.valid_from is None:
            return timeline
        if first_day > date.min:
            self._notes.append(f"valid from {first_day} (to reassess earlier days, use --valid-from)")
        return timeline.with_period(period)

    def _train_reference(
        self, baseline: BaselineSpans | None, first_day: date, history: DayHistory
    ) -> ModelPeriod:
        spans = tuple(
            (datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC))
            for start, end in baseline or ()
        )
        machine = replace(self._machine, baseline=None if baseline is None else spans)
        classifier = self._context.load_classifier()
        result = train_equipment_model(machine, self._dates, self._read_day, history, classifier)
        self._notes.append(result.reason)
        if result.model is None:
            return ModelPeriod(first_day)
        model_id = self._store_model(result.model)
        inputs = build_reference_inputs(machine, self._revisions, baseline, result.model.card)
        return ModelPeriod(first_day, model_id, model_id, inputs)

    def _retrain(self, period: ModelPeriod, history: DayHistory) -> str:
        assert period.model_id and period.reference_id
        machine = self._machine
        reference = self._context.load_model(machine.id, period.reference_id)
        current = self._context.load_model(machine.id, period.model_id)
        result = retrain_equipment_model(
            machine, self._dates, self._read_day, reference, current, history, self._context.load_classifier()
        )
        self._notes.append(result.reason)
        if result.model is reference:
            return period.reference_id
        return self._store_model(result.model) if result.model else period.model_id

    def _is_valid(self, reference: EquipmentModel, inputs: ReferenceInputs, is_inferred: bool) -> bool:
        history, baseline_days = self._request.history, reference.card.baseline_days
        return (
            get_usable_model(self._machine, reference) is not None
            and _matches_inputs(self._machine, inputs, self._revisions)
            and (history.labelled_faulty - history.confirmed_healthy).isdisjoint(baseline_days)
            and not (is_inferred and self._changed_days.intersection(baseline_days))
        )

    def _infer_inputs(self, reference: EquipmentModel | None) -> ReferenceInputs:
        """Return the inputs of a model from release 0.1.0, which did not record them."""
        baseline = _get_baseline_spans(self._machine)
        if reference is None:
            return ReferenceInputs(baseline=baseline, first_day=date.min, last_day=date.max, checksum=0)
        if reference.setup != EquipmentModel.compute_setup_hash(self._machine):
            baseline = tuple(get_day_bounds(d, self._machine.timezone) for d in reference.card.baseline_days)
        return build_reference_inputs(self._machine, self._revisions, baseline, reference.card)

    def _build_history(self, keep_outdated_faults: bool = False) -> DayHistory:
        request = self._request
        detected = request.detected_faulty_days - (
            frozenset() if keep_outdated_faults else self._changed_days
        )
        analysed = frozenset(request.analysed_revisions) - self._changed_days
        return replace(request.history, analysed=analysed, faulty=request.history.faulty | detected)

    def _load_model(self, model_id: str) -> EquipmentModel | None:
        try:
            return self._context.load_model(self._machine.id, model_id)
        except DamagedModelError:
            return None

    def _store_model(self, model: EquipmentModel) -> str:
        model_id = self._files.write(model.to_bytes())
        self._new_cards[model_id] = model.card
        return model_id

    def _read_day(self, day: date) -> DayWindow:
        return read_days(self._context.cubes, self._machine, [day])[0]


def _get_baseline_spans(machine: Equipment) -> BaselineSpans | None:
    if machine.baseline is None:
        return None
    return tuple((int(start.timestamp()), int(end.timestamp())) for start, end in machine.baseline)


def _matches_inputs(machine: Equipment, inputs: ReferenceInputs, revisions: Revisions) -> bool:
    return inputs.checksum == _compute_input_checksum(machine, revisions, inputs.first_day, inputs.last_day)


def _compute_input_checksum(machine: Equipment, revisions: Revisions, first_day: date, last_day: date) -> int:
    """Each revision already depends on the names and roles of the machine's points."""
    return planning.compute_revision_checksum(revisions, last_day, first_day) ^ zlib.crc32(
        machine.kind.encode()
    )
