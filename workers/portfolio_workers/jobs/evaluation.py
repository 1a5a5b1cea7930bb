"""Scores stored results against labelled days."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from portfolio.analysis.evaluation.label_metrics import Scores, score_labelled_days
from portfolio.core.errors import InputError
from portfolio.ingest.labels import read_labels
from portfolio.storage.results import evaluations
from portfolio.storage.workspace import Workspace
from portfolio_workers.jobs.runner import Outcome


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    trained_on: int  # labelled days that were in the models' training data, which inflates the scores
    outdated: int  # labelled days whose results come from a model that no longer applies to them
    failures: dict[str, str]


def evaluate_against_labels(
    workspace: Workspace,
    path: Path,
    targets: Collection[str],
    first: date | None,
    last: date | None,
    run_backfill: Callable[[Sequence[str]], Outcome],
) -> Evaluation:
    """Score the labels in `path`. `run_backfill` analyses machines whose labelled days have no results."""
    labels = [
        label
        for label in read_labels(path, workspace.config)
        if (first or date.min) <= label.day <= (last or date.max)
        and (not targets or label.equipment in targets or label.equipment.partition("/")[0] in targets)
    ]
    if not labels:
        raise InputError(f"{path} labels none of those machines and days")
    days = {(label.equipment, label.day) for label in labels}
    with workspace.database.read() as connection:
        missing_days = days - evaluations.get_statuses(connection, days).keys()
    unanalysed_ids = [
        machine_id
        for machine_id in sorted({machine_id for machine_id, _ in missing_days})
        if any(
            (machine_id, day) in missing_days
            for day in workspace.cubes.list_days(workspace.config.get_machine(machine_id))
        )
    ]
    failures = run_backfill(unanalysed_ids).failures if unanalysed_ids else {}
    with workspace.database.write() as connection:
        scores = score_labelled_days(labels, evaluations.get_findings(connection, days))
        training_day_count = evaluations.count_training_days(connection, days)
        outdated_day_count = evaluations.count_outdated_days(connection, days)
        record = scores.model_dump() | {"trained_on_days": training_day_count}
        evaluations.save_evaluation(connection, path.name, record)
    return Evaluation(scores, training_day_count, outdated_day_count, failures)
