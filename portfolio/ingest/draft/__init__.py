"""`portfolio init`: drafts portfolio.toml from exports, a building model or a points sheet."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from portfolio.config.loader import parse_config
from portfolio.config.tables import CONFIG_FILE_NAME, validate_timezone
from portfolio.core.errors import InputError
from portfolio.core.text import decode_text
from portfolio.ingest.draft.brick import read_brick_model
from portfolio.ingest.draft.declared import FILES_DOUBT, DeclaredEquipment, draft_from_declarations
from portfolio.ingest.draft.from_exports import DEFAULT_BUILDING_NAME, draft_from_exports
from portfolio.ingest.draft.grouping import mark_numbered_copies
from portfolio.ingest.draft.haystack import read_haystack_model
from portfolio.ingest.draft.inventory import SeriesSummary, inspect_export
from portfolio.ingest.draft.points_sheet import is_points_sheet, read_points_sheet
from portfolio.ingest.draft.toml_writer import (
    CHECK_MARK,
    STARTER_CONFIG,
    DraftEntry,
    EquipmentDraft,
    render_config,
)
from portfolio.ingest.sources.files.discovery import (
    TABLE_SUFFIXES,
    InputFile,
    check_size,
    find_files,
    prefix_errors,
)

MODEL_SUFFIXES = (".ttl", ".json", ".zinc", ".trio")
MAX_MODEL_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Draft:
    text: str
    machines: list[EquipmentDraft] = field(default_factory=list)
    skip_reasons: list[str] = field(default_factory=list)  # for the files and points that were left out

    def __str__(self) -> str:
        if not self.machines:
            return f"Describe your equipment in {CONFIG_FILE_NAME}, then run `portfolio ingest FILE...`."
        point_count = sum(len(machine.points) for machine in self.machines)
        command = "pull" if "source" in self.machines[0].keys else "ingest FILE..."
        summary = (
            f"Drafted {CONFIG_FILE_NAME}: machines {len(self.machines):,}, points {point_count:,}. "
            f"Review the {self.text.count(CHECK_MARK):,} lines marked `{CHECK_MARK}`, "
            f"then run `portfolio {command}`."
        )
        return "\n".join([*(f"skipped {reason}" for reason in self.skip_reasons), summary])


def init_workspace(
    directory: str | Path,
    paths: Iterable[str | Path] = (),
    timezone: str | None = None,
    building: str | None = None,
) -> Draft:
    path = Path(directory) / CONFIG_FILE_NAME
    if path.exists() and path.read_bytes() not in (b"", STARTER_CONFIG.encode()):
        raise InputError(f"{path} exists, and is left as it is; use --print to see a draft to copy from")
    draft = draft_config(paths, timezone, building)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(draft.text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return draft


def draft_config(
    paths: Iterable[str | Path],
    timezone: str | None = None,
    building: str | None = None,
    source: str | None = None,
) -> Draft:
    """Draft from the files at `paths`. If they are a snapshot of a live source, `source` is its name."""
    default_timezone = _build_timezone_entry(timezone)
    if not (files := find_files(paths, TABLE_SUFFIXES + MODEL_SUFFIXES)):
        return Draft(STARTER_CONFIG)
    declared: list[DeclaredEquipment] = []
    all_series: list[SeriesSummary] = []
    skip_reasons = []
    for file in files:
        try:
            with prefix_errors(file):
                if file.suffix in MODEL_SUFFIXES:
                    declared += _read_model(file)
                elif is_points_sheet(file):
                    declared += read_points_sheet(file)
                else:
                    all_series += inspect_export(file, default_timezone.value)
        except InputError as error:
            skip_reasons.append(str(error))
    all_series = mark_numbered_copies(all_series)
    if declared:
        machines = draft_from_declarations(declared, all_series, building or DEFAULT_BUILDING_NAME)
    else:
        machines = draft_from_exports(all_series, building)
    if source:
        for machine in machines:
            _replace_files_with_source(machine, source)
    if _find_error(machines, default_timezone):
        machines = _remove_invalid_points(machines, default_timezone, skip_reasons)
    if not machines:
        raise InputError(
            skip_reasons[0] if skip_reasons else f"{files[0]}: no usable points were found in it"
        )
    text = render_config(machines, default_timezone)
    with prefix_errors("the draft is not valid, so correct the files that it is made from"):
        parse_config(text)
    return Draft(text, machines, skip_reasons)


def _build_timezone_entry(timezone: str | None) -> DraftEntry:
    if not timezone:
        return DraftEntry("UTC", ['set the time zone, such as "America/Chicago"'])
    try:
        return DraftEntry(validate_timezone(timezone))
    except ValueError as error:
        raise InputError(f"--timezone: {error}") from None


def _read_model(file: InputFile) -> list[DeclaredEquipment]:
    with file.open() as stream:
        data = stream.read(MAX_MODEL_BYTES + 1)
    check_size(len(data), MAX_MODEL_BYTES)
    text = decode_text(data)
    machines = read_brick_model(text) if file.suffix == ".ttl" else read_haystack_model(text, file.suffix)
    if not any(machine.points for machine in machines):
        raise InputError("it describes no air handler or VAV box with points")
    return machines


def _replace_files_with_source(machine: EquipmentDraft, source: str) -> None:
    machine.keys = {key: entry for key, entry in machine.keys.items() if key in ("kind", "fed_by")}
    machine.keys["source"] = DraftEntry(source)
    machine.building_doubts = [doubt for doubt in machine.building_doubts if doubt != FILES_DOUBT]


def _find_error(machines: list[EquipmentDraft], timezone: DraftEntry) -> str | None:
    try:
        parse_config(render_config(machines, timezone))
    except InputError as error:
        return str(error).removeprefix(f"{CONFIG_FILE_NAME}: ")
    return None


def _remove_invalid_points(
    machines: list[EquipmentDraft], timezone: DraftEntry, skip_reasons: list[str]
) -> list[EquipmentDraft]:
    """Return `machines` without the points that the configuration refuses, each added to `skip_reasons`."""
    for machine in machines:
        isolated = replace(
            machine, keys={key: entry for key, entry in machine.keys.items() if key != "fed_by"}
        )
        for name, entry in list(machine.points.items()) if _find_error([isolated], timezone) else ():
            if error := _find_error([replace(isolated, points={name: entry})], timezone):
                del machine.points[name]
                machine.doubts.append(f"{name} is left out: {' '.join(error.split())}")
                skip_reasons.append(error)
    names = {(machine.building, machine.name) for machine in machines if machine.points}
    for machine in machines:
        if "fed_by" in machine.keys and (machine.building, machine.keys["fed_by"].value) not in names:
            del machine.keys["fed_by"]
    return [machine for machine in machines if machine.points]
